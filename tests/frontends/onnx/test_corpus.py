"""Real ONNX files from several exporters."""

import pytest

import edgesdk
from edgesdk.frontends import import_model, read_model
from edgesdk.passes import optimize
from support import needs
from support.importing import layers
from support.onnx_corpus import SETTINGS, frames, worst_sqnr

pytestmark = pytest.mark.slow

# On these, ONNX Runtime with and without its optimizations agrees with itself to only 86 and 103 dB.
NOISY_DB = {"yunet_dynamic": 84, "ppocr_v4_det": 94}


@pytest.mark.parametrize("name", [name for name in SETTINGS if name not in ("mobilenet_v2_qdq", "minilm")])
def test_agrees_with_onnx_runtime_in_float(tmp_path, name):
    path = needs.corpus(f"onnx/{name}.onnx")
    config = {"model": path, "target": "host", "quantization": {"bits": 32}, **SETTINGS[name]}
    bundle = edgesdk.compile(config, tmp_path / "model.edge")
    found = worst_sqnr(path, name, bundle, edgesdk.load(bundle.path), frames(needs.corpus(), name, 4))
    assert found > NOISY_DB.get(name, 100)


@pytest.mark.parametrize(
    ("name", "twin", "extra"),
    [("yolox_nano", "yolox_nano_fp16", {}), ("mobilenet_v2", "mobilenet_v2_torch_float", {"Remap": 1, "Reshape": 1})],
)
def test_the_same_layers_as_the_tflite_file(name, twin, extra):
    """MobileNetV2's TFLite file takes its input channels-last."""
    files = needs.corpus(f"onnx/{name}.onnx"), needs.corpus_model(twin)
    ours, theirs = (layers(optimize(import_model(read_model(file)))) for file in files)
    assert ours == theirs | extra
