"""Accuracy, time and memory of calibration on the corpus: the tables of docs/quantization.md.

EDGESDK_CORPUS=... python benchmarks/quantization.py [accuracy] [efforts] [export] [memory] [--models NAME...]
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import edgesdk
from edgesdk.calibration.fidelity import Error

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.corpus import IMAGENET

CORPUS = Path(os.environ["EDGESDK_CORPUS"]).resolve()
DATA = CORPUS / "data"
TORCH = {"resize": 256, "crop": 224} | IMAGENET
CLASSIFIERS = ["mobilenet_v2_torch_float", "mobilenet_v3_large_torch_float", "efficientnet_b0_torch_float"]
SETTINGS = {name: {"preprocess": TORCH} for name in CLASSIFIERS} | {
    "resnet8_cifar10_float": {
        "preprocess": {"arrays": True, "mean": 0, "std": 1},
        "calibration": {"data": str(DATA / "cifar10_calib.npz")},
    },
    "deeplabv3_257_float": {"preprocess": {"resize": [257, 257], "mean": 127.5, "std": 127.5}},
    "yolox_nano_fp16": {
        "preprocess": {"letterbox": "top-left", "pad_value": 114, "color": "bgr", "mean": 0, "std": 1},
        "postprocess": {"task": "detection", "format": "yolox"},
    },
}
# A child's peak memory starts from its parent's, so a small process stands between this one and the compile.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)
"""


def config_for(model, folder, **changes):
    base = {"model": str(CORPUS / f"models/{model}.tflite"), "output": str(folder / "model.edge")}
    return base | {"calibration": {"data": str(DATA / "imagenet/calib")}} | SETTINGS[model] | changes


def scored(model, config, folder):
    if model in CLASSIFIERS:
        return edgesdk.evaluate(DATA / "imagenet/eval", labels=DATA / "imagenet/labels.csv", config=config)
    if not model.startswith("resnet8"):
        return edgesdk.evaluate(DATA / "photos/*.jpg", config=config)
    with np.load(DATA / "cifar10_eval.npz") as whole:
        np.savez(folder / "lossless.npz", **{key: whole[key][whole["lossless"]] for key in ("images", "labels")})
    return edgesdk.evaluate(folder / "lossless.npz", config=config)


def cold_compile(config, folder):
    """Seconds, CPU seconds and the largest process's peak MB, for `edgesdk compile` with an empty cache."""
    (folder / "edgesdk.yaml").write_text(json.dumps(config))
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        command = [sys.executable, "-c", MEASURE, sys.executable, "-m", "edgesdk", "compile", "-q"]
        usage = subprocess.check_output(command, cwd=folder, env=os.environ | {"EDGESDK_CACHE": cache}, text=True)
        return time.perf_counter() - start, *map(float, usage.split())


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def heading(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def accuracy(models, folder):
    heading("model", "target", "bits", "SQNR (dB)", "agreement (%)", "top-1 (%), float", "bundle", "estimated time")
    for model in models:
        others = [("cortex-a76", "auto"), ("host", 8)] if model in CLASSIFIERS else []
        for target, bits in [("cortex-a53", "auto"), *others]:
            config = config_for(model, folder, target=target, quantization={"bits": bits})
            latency = edgesdk.compile(config).summary["quantization"]["relative_latency"]
            result = scored(model, config, folder)
            top1 = (result[side].get("top1", "") for side in ("source", "bundle"))
            figures = result["outputs"][0]["sqnr_db"], result["agreement"], *top1
            row(model, target if bits == "auto" else "any", bits, *figures, f"{latency:.2f}x")


def efforts(models, folder):
    heading("model", "effort", "SQNR (dB)", "cold compile (s)", "CPU (s)", "peak memory (MB)")
    for model in models:
        for effort in ("fast", "default"):
            config = config_for(model, folder, quantization={"effort": effort})
            costs = cold_compile(config, folder)
            row(model, effort, scored(model, config, folder)["outputs"][0]["sqnr_db"], *map(round, costs))


def export(models, folder):
    heading("model", "SQNR (dB)", "top-1 (%)")
    with (DATA / "imagenet/labels.csv").open() as file:
        labels = {Path(entry["file"]).name: int(entry["label"]) for entry in csv.DictReader(file)}
    for model in filter(CLASSIFIERS.__contains__, models):
        config = config_for(model, folder)
        edgesdk.export(folder / "int8.tflite", config=config, float_io=True)
        interpreters = [Interpreter(model_path=str(path)) for path in (config["model"], folder / "int8.tflite")]
        error, right = Error(), []
        for path in sorted((DATA / "imagenet/eval").iterdir()):
            expected, actual = (litert_output(interpreter, centre_crop(path)) for interpreter in interpreters)
            error += Error.between(expected, actual)
            right.append(actual.argmax() == labels[path.name])
        row(model, error.sqnr, 100 * float(np.mean(right)))


def centre_crop(path):
    pixels = np.asarray(Image.open(path).convert("RGB"))
    top, left = ((side - 224) // 2 for side in pixels.shape[:2])
    return ((pixels[None, top : top + 224, left : left + 224] - TORCH["mean"]) / TORCH["std"]).astype(np.float32)


def litert_output(interpreter, image):
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def memory(models, folder):
    heading("model", "samples", "cold compile (s)", "CPU (s)", "peak memory (MB)")
    photos = sorted((DATA / "imagenet/calib").iterdir())
    for copies in (1, 10):
        (data := folder / f"copies{copies}").mkdir()
        for copy in range(copies):
            for photo in photos:  # Calibration would leave exact copies out.
                Image.open(photo).rotate(copy).save(data / f"{copy}{photo.name}")
        config = config_for(models[-1], folder, calibration={"data": str(data)})
        row(models[-1], copies * len(photos), *map(round, cold_compile(config, folder)))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (accuracy, efforts, export, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=", ".join(tables))
    parser.add_argument("--models", nargs="+", choices=SETTINGS)
    arguments = parser.parse_args()
    for name in arguments.tables or tables:
        with tempfile.TemporaryDirectory() as scratch:
            tables[name](arguments.models or (CLASSIFIERS if name == "memory" else list(SETTINGS)), Path(scratch))
