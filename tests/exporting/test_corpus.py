"""Exports of real models are accurate, mostly int8, and fit for Arm's Ethos-U."""

import pytest

from support import needs
from support.export_accuracy import export, scores
from support.exports import narrow_share, vela_share

pytestmark = pytest.mark.slow


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("model", "least_db", "every"),
    [
        ("MobileNetV3-Large", 19.9, 4),
        exhaustive("MobileNetV2", 22.7, 1),
        exhaustive("EfficientNet-B0", 18, 1),
        exhaustive("DeiT-Tiny", 18, 1),
        exhaustive("YOLOX-Nano", 18, 1),
        exhaustive("MobileNetV2.onnx", 22.7, 1),
        exhaustive("YOLOX-Nano.onnx", 16.2, 1),
    ],
)
def test_an_export_keeps_its_accuracy(tmp_path, model, least_db, every):
    path = export(needs.corpus(), model, tmp_path)
    decibels, in_float, exported = scores(needs.corpus(), model, path, every)
    assert decibels >= least_db and narrow_share(path) >= 0.7
    if "YOLOX" in model:
        assert in_float > 28 and exported >= in_float - 1.5
    if path.suffix == ".tflite" and model != "DeiT-Tiny":
        assert vela_share(path, tmp_path) >= 0.9
