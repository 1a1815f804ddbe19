"""Default settings on real models. benchmarks/quantization.py has the rest of the corpus."""

import numpy as np
import pytest

import edgesdk
from support import needs
from support.corpus import IMAGENET

pytestmark = pytest.mark.slow


def compiled(folder, model, data, preprocess):
    settings = {
        "model": str(needs.corpus_model(model)),
        "target": "host",
        "output": str(folder / "model.edge"),
        "preprocess": preprocess,
        "calibration": {"data": str(needs.corpus(data))},
    }
    edgesdk.compile(settings)
    return settings


def test_mobilenet_v3_keeps_its_logits(tmp_path):
    torch = {"resize": 256, "crop": 224} | IMAGENET
    settings = compiled(tmp_path, "mobilenet_v3_large_torch_float", "data/imagenet/calib", torch)
    photos, labels = needs.corpus("data/imagenet/eval"), needs.corpus("data/imagenet/labels.csv")
    result = edgesdk.evaluate(photos, labels=labels, config=settings)
    assert result["source"]["top1"] == pytest.approx(90.3, abs=0.1)
    assert result["outputs"][0]["sqnr_db"] >= 20 and result["drop"] <= 1


def test_resnet8_keeps_its_accuracy(tmp_path):
    pixels = {"arrays": True, "mean": 0, "std": 1}
    settings = compiled(tmp_path, "resnet8_cifar10_float", "data/cifar10_calib.npz", pixels)
    with np.load(needs.corpus("data/cifar10_eval.npz")) as whole:
        np.savez(tmp_path / "lossless.npz", **{key: whole[key][whole["lossless"]] for key in ("images", "labels")})
    result = edgesdk.evaluate(tmp_path / "lossless.npz", config=settings)
    assert result["source"]["top1"] == pytest.approx(88.1) and result["drop"] <= 0.5
