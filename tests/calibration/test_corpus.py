"""Real models keep the figures of docs/quantization.md, less up to 2 dB: calibration's sums differ between PCs."""

import pytest

import edgesdk
from support import needs
from support.accuracy import CLASSIFIERS, anomaly_score_error, config_for, scored

pytestmark = pytest.mark.slow

MOBILENET_V2, MOBILENET_V3, EFFICIENTNET = CLASSIFIERS


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("model", "target", "bits", "least_db", "most_drop"),
    [
        exhaustive(MOBILENET_V2, "cortex-a53", "auto", 29.1, 1),
        (MOBILENET_V2, "cortex-a76", "auto", 23.5, 1),
        exhaustive(MOBILENET_V2, "host", 8, 23.4, 1),
        exhaustive(MOBILENET_V3, "cortex-a53", "auto", 27.8, 1),
        exhaustive(MOBILENET_V3, "cortex-a76", "auto", 23.4, 1),
        exhaustive(MOBILENET_V3, "host", 8, 16.5, 2),
        exhaustive(EFFICIENTNET, "cortex-a53", "auto", 26.4, 1),
        (EFFICIENTNET, "cortex-a76", "auto", 22.4, 1),
        exhaustive(EFFICIENTNET, "host", 8, 12.1, 3),
        ("resnet8_cifar10_float", "cortex-a53", "auto", 31.4, 0.5),
        exhaustive("deeplabv3_257_float", "cortex-a53", "auto", 35.4, 1),
        ("yolox_nano_fp16", "cortex-a53", "auto", 32.3, 5),
    ],
)
def test_a_bundle_keeps_its_accuracy(tmp_path, model, target, bits, least_db, most_drop):
    config = config_for(needs.corpus(), model, tmp_path, target=target, quantization={"bits": bits})
    assert edgesdk.compile(config).summary["quantization"]["relative_latency"] <= 1.2
    result = scored(needs.corpus(), model, config, tmp_path)
    assert result["outputs"][0]["sqnr_db"] >= least_db and result["drop"] <= most_drop
    in_float = {MOBILENET_V2: 81.4, MOBILENET_V3: 90.3, EFFICIENTNET: 89.8, "resnet8_cifar10_float": 88.1}
    if model in in_float:
        assert result["source"]["top1"] == pytest.approx(in_float[model], abs=0.1)


@pytest.mark.parametrize("target", ["cortex-a53", "cortex-a76"])
def test_the_anomaly_score_holds_on_louder_and_quieter_clips(tmp_path, target):
    assert anomaly_score_error(needs.corpus(), tmp_path, target)[0] < 0.1
