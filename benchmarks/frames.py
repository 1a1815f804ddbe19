"""Times a frame's preprocessing against OpenCV's `cvtColor`, `resize` and padding, on one thread.

The two take turns, and each figure is the median CPU time of a call from Python. The input is 416x416 BGR bytes.
"""

import ctypes
import functools
import statistics
import sys
import time
from pathlib import Path

import cv2
import numpy as np

from edgesdk.runtime.edgesdk_runtime import Model, frame_of

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.cameras import echo, random_frame

SIDE, PAD, TURNS, CALLS = 416, 114, 40, 10
CASES = [((1280, 720), None), ((1920, 1080), None), ((640, 480), None), ((1280, 720), (600, 300, 728, 396))]


def with_opencv(pixels, crop, buffers):
    """Converts only the crop, and allocates nothing after the first call."""
    height = len(pixels) * 2 // 3
    left, top, right, bottom = crop or (0, 0, pixels.shape[1], height)
    luma, chroma = pixels[top:bottom, left:right], pixels[height + top // 2 : height + bottom // 2, left:right]
    buffers[0] = cv2.cvtColorTwoPlane(luma, chroma.reshape(len(chroma), -1, 2), cv2.COLOR_YUV2BGR_NV12, buffers[0])
    rows = round((bottom - top) * SIDE / (right - left))
    buffers[1] = cv2.resize(buffers[0], (SIDE, rows), buffers[1])
    buffers[2] = cv2.copyMakeBorder(buffers[1], 0, SIDE - rows, 0, 0, cv2.BORDER_CONSTANT, buffers[2], (PAD,) * 3)


def milliseconds(*calls):
    times = [[] for _ in calls]
    for _ in range(TURNS):
        for call, taken in zip(calls, times, strict=True):
            start = time.thread_time()
            for _ in range(CALLS):
                call()
            taken.append((time.thread_time() - start) / CALLS * 1e3)
    return [statistics.median(taken) for taken in times]


def main():
    cv2.setNumThreads(1)
    settings = {"letterbox": "top-left", "pad_value": PAD, "color": "bgr"}
    models = [
        Model(echo((1, SIDE, SIDE, 3), interpolation=name, **settings)) for name in ("opencv-bilinear", "bilinear")
    ]
    print(f"| NV12 frame | OpenCV {cv2.__version__} | opencv-bilinear | speed-up | bilinear |\n" + "| --- " * 5 + "|")
    for size, crop in CASES:
        pixels = random_frame(np.random.default_rng(0), "nv12", *size)
        frame = ctypes.byref(frame_of(pixels, "nv12", crop))
        loads = [functools.partial(model._library.edgesdk_load_frame, model._handle, frame) for model in models]
        assert not any(load() for load in loads)
        theirs, ours, smoothed = milliseconds(functools.partial(with_opencv, pixels, crop, [None] * 3), *loads)
        name = "{}x{}".format(*size) + (f", a crop of {crop[2] - crop[0]}x{crop[3] - crop[1]}" if crop else "")
        print(f"| {name} | {theirs:.3f} ms | {ours:.3f} ms | {theirs / ours:.1f} | {smoothed:.3f} ms |")


if __name__ == "__main__":
    main()
