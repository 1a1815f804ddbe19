"""Times LSTMs, variables, top-k, spectra and detection beside LiteRT, as operators.py does the other operators.

    python benchmarks/signals.py [--cpu x86-avx2] [NAME...]

The output is the last table in docs/operator-speed.md.
"""

import numpy as np
from operators import BOTH, FLOAT, main

from support.detectors import detection
from support.sequences import lstm, streaming_model

# Batch, time steps, features, cells.
SEQUENCES = (1, 28, 28, 20), (1, 50, 128, 256)
# Boxes and classes.
ANCHORS = (100, 5), (1917, 90)


def recurrent(**options):
    return lambda net, shape: lstm(net, net.input(shape[:3]), shape[3], **options)


def top_k(net, shape):
    """The shape's last number is k."""
    return net.op("TOPK_V2", net.input(shape[:-1]), shape[-1], outputs=2, dtype=[None, np.int32])[1]


def spectrum(net, shape):
    return net.op(
        "COMPLEX_ABS", net.op("RFFT2D", net.input(shape), list(shape[1:]), dtype=np.complex64), dtype=np.float32
    )


def boxes(**options):
    return lambda net, shape: detection(net, *shape, **options)[0]


CASES = {
    "lstm": (BOTH, SEQUENCES, recurrent()),
    "lstm, hybrid": (FLOAT, SEQUENCES, recurrent(hybrid=True)),
    "lstm, one step": (BOTH, ((1, 1, 16, 32), (1, 1, 256, 512)), recurrent()),
    "lstm, one step, hybrid": (FLOAT, ((1, 1, 16, 32), (1, 1, 256, 512)), recurrent(hybrid=True)),
    "lstm, time-major batch": (BOTH, ((8, 2, 16, 32), (20, 16, 128, 256)), recurrent(time_major=True)),
    "lstm, all options": (BOTH, SEQUENCES, recurrent(peephole=True, normalized=True, projection=64)),
    "variable and convolution": (BOTH, ((8, 3), (256, 40)), lambda net, shape: streaming_model(net, *shape)),
    "top-k of classes": (BOTH, ((1, 10, 3), (1, 1001, 5)), top_k),
    "top-k of a heat map": (BOTH, ((1, 1024, 10), (1, 128000, 100)), top_k),
    "top-k of many rows": (BOTH, ((8, 16, 2), (1000, 64, 5)), top_k),
    "top-k, whole row": (BOTH, ((1, 32, 32), (1, 10000, 10000)), top_k),
    "spectrogram": (FLOAT, ((1, 1, 256), (98, 1, 512)), spectrum),
    "2D spectrum": (FLOAT, ((1, 8, 8), (4, 128, 128)), spectrum),
    "detection, fast": (("uint8", "float32"), ANCHORS, boxes(nms_score_threshold=1e-8)),
    "detection, fast, 100 boxes": (FLOAT, ANCHORS, boxes(max_detections=100)),
    "detection, regular": (("uint8", "float32"), ANCHORS, boxes(use_regular_nms=True, max_detections=100)),
    "detection, regular, sparse": (
        FLOAT,
        ANCHORS,
        boxes(use_regular_nms=True, max_detections=100, nms_score_threshold=0.999),
    ),
}

if __name__ == "__main__":
    main(CASES)
