"""Frames of every format, against Pillow and OpenCV."""

import ctypes
import json
import mmap
import subprocess

import cv2
import numpy as np
import pytest
from PIL import Image

from edgesdk.graph import Quantization
from edgesdk.runtime.edgesdk_runtime import Frame, Model, ModelError
from edgesdk.targets.cpus import CPUS
from support.cameras import TO_RGB, YUV, as_rgb, echo, random_frame
from support.qemu import emulator

WIDTH, HEIGHT = 37, 22
SHAPE = (1, HEIGHT, WIDTH, 3)
PILLOW = {"bilinear": 2, "bicubic": 3, "nearest": 0, "area": 4, "lanczos": 1}
OPENCV = "opencv-bilinear"


def cases(formats, count=6, low=0, high=256):
    """Frames whose rows are padded, each with a crop and with the picture that OpenCV finds there."""
    random = np.random.default_rng(0)
    for format in formats:
        for number in range(count):
            width, height = (random.integers(1, (5, 40, 300)[number % 3], 2) * (1 + (format in YUV))).tolist()
            pixels = random_frame(random, format, width + 6, height, low, high)[:, :width]
            (left, right), (top, bottom) = (sorted(random.choice(n + 1, 2, False).tolist()) for n in (width, height))
            crop = (left, top, right, bottom) if number % 2 else (0, 0, width, height)
            yield pixels, format, crop, as_rgb(pixels.copy(), format)[crop[1] : crop[3], crop[0] : crop[2]]


@pytest.mark.parametrize("name", PILLOW)
def test_pillows_filters_give_its_bytes(name):
    model = Model(echo(SHAPE, interpolation=name))
    for pixels, format, crop, picture in cases(TO_RGB):
        expected = Image.fromarray(picture).resize((WIDTH, HEIGHT), PILLOW[name])
        np.testing.assert_array_equal(model.run_frame(pixels, format, crop)[0][0], expected, f"{format} {crop}")


def test_opencvs_bilinear():
    model = Model(echo(SHAPE, interpolation=OPENCV))
    # YUV is interpolated before it is converted, which agrees as long as no colour is out of gamut.
    for levels, frames in ((0, cases(TO_RGB.keys() - YUV)), (1, cases(YUV, 12, 88, 168))):
        for pixels, format, crop, picture in frames:
            found = model.run_frame(pixels, format, crop)[0][0].astype(int)
            assert np.abs(found - cv2.resize(picture, (WIDTH, HEIGHT))).max() <= levels, (format, crop)


@pytest.mark.parametrize("interpolation", ["bilinear", OPENCV])
def test_letterboxes_of_every_proportion(interpolation):
    model = Model(echo(SHAPE, letterbox=True, pad_value=114, interpolation=interpolation))
    for pixels, format, crop, picture in cases(["rgb"], 40):
        ratio = min(WIDTH / picture.shape[1], HEIGHT / len(picture))
        width, height = size = [max(1, round(side * ratio)) for side in picture.shape[1::-1]]
        scaled = cv2.resize(picture, size) if interpolation == OPENCV else Image.fromarray(picture).resize(size, 2)
        expected = np.full(SHAPE[1:], 114, np.uint8)
        expected[(HEIGHT - height) // 2 :, (WIDTH - width) // 2 :][:height, :width] = scaled
        np.testing.assert_array_equal(model.run_frame(pixels, format, crop)[0][0], expected)


@pytest.mark.parametrize(("standard", "red", "blue"), [("bt601", 0.299, 0.114), ("bt709", 0.2126, 0.0722)])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("interpolation", ["bilinear", OPENCV])
def test_yuv_standards(standard, red, blue, full, interpolation):
    model = Model(echo(SHAPE, interpolation=interpolation))
    for rgb in np.random.default_rng(0).uniform(0, 1, (20, 3)):
        y = rgb @ [red, 1 - red - blue, blue]
        u, v = (rgb[[2, 0]] - y) / [2 - 2 * blue, 2 - 2 * red] * (255 if full else 224) + 128
        y = y * 255 if full else y * 219 + 16
        frame = np.tile(np.rint([[y, u], [y, v]]).astype(np.uint8), (2, 2, 1))
        found = model.run_frame(frame, "yuyv", yuv=standard + "-full" * full)[0]
        assert np.abs(found - rgb * 255).max() <= 2.2  # half a level of Y, of U, and of the result


def test_four_channels_in_planes_of_floats():
    model = Model(echo((2, 4, 9, 20), "float32", color="bgra", mean=(1, 2, 3, 4), std=2, interpolation=OPENCV))
    pixels = random_frame(np.random.default_rng(0), "rgba", 50, 31)
    expected = ((cv2.resize(pixels, (20, 9))[..., [2, 1, 0, 3]] - np.float32([1, 2, 3, 4])) / 2).transpose(2, 0, 1)
    np.testing.assert_array_equal(model.run_frame(pixels, "rgba")[0], [expected] * 2)
    assert (model.run_frame(pixels[..., :3])[0][:, 3] == (255 - 4) / 2).all()


def test_grey_in_int8():
    model = Model(echo((1, HEIGHT, WIDTH, 1), "int8", Quantization.of(1 / 255, -128), mean=0, std=255))
    for pixels, format, crop, picture in cases(TO_RGB, 3):
        expected = np.asarray(Image.fromarray(picture).convert("L").resize((WIDTH, HEIGHT), 2), int) - 128
        np.testing.assert_array_equal(model.run_frame(pixels, format, crop)[0][0, ..., 0], expected)


def odd_frame(format, width, height):
    """The planes of a frame with odd sides, as (rows, bytes), and those of the even one that it is cut from."""
    even = random_frame(np.random.default_rng(1), format, width + 1, height + 1)
    if format in YUV[2:]:
        chroma = even[height + 1 :].reshape(2 if format == "i420" else 1, (height + 1) // 2, -1)
        return [even[:height, :width], *chroma], even
    return [even[:height, : width + (format in YUV)].reshape(height, -1)], even


@pytest.mark.parametrize("interpolation", ["bilinear", OPENCV])
@pytest.mark.parametrize("format", TO_RGB)
def test_odd_sides_in_separate_planes_are_read_within_bounds(format, interpolation):
    """Each plane ends where readable memory does."""
    model, page = Model(echo(SHAPE, interpolation=interpolation)), mmap.PAGESIZE
    for width, height in ((1, 1), (3, 5), (33, 9), (47, 3)):
        (planes, even), frame = odd_frame(format, width, height), Frame(list(TO_RGB).index(format), width, height)
        pages = [np.frombuffer(mmap.mmap(-1, 2 * page), np.uint8) for _ in planes]
        for number, (plane, memory) in enumerate(zip(planes, pages, strict=True)):
            memory[page - plane.size : page] = plane.ravel()
            assert ctypes.CDLL(None).mprotect(memory[page:].ctypes, page, 0) == 0
            frame.planes[number] = memory[page - plane.size :].ctypes.data
        assert model._library.edgesdk_run_frame(model._handle, ctypes.byref(frame), None) == 0
        if width > 1:
            np.testing.assert_array_equal(model.outputs(), model.run_frame(even, format, (0, 0, width, height)))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((8, 8), {}, r"uint8\[height, width, 3\]"),
        ((8, 8), {"format": "nv12"}, "with even sides"),
        ((8, 7, 2), {"format": "yuyv"}, "even width"),
        ((0, 8, 3), {}, "must be"),
        ((8, 8, 3), {"format": "jpeg"}, "one of rgb"),
        ((8, 8, 3), {"crop": (0, 0, 9, 8)}, "within 8x8"),
        ((8, 8, 3), {"crop": (0, 0, 0, 0)}, "within 8x8"),
        ((1, 16385, 3), {}, "limit for a side"),
    ],
)
def test_a_bad_frame_is_refused(shape, options, message):
    with pytest.raises(ValueError, match=message):
        Model(echo(SHAPE)).run_frame(np.zeros(shape, np.uint8), **options)


def test_what_is_missing_is_named():
    with pytest.raises(ModelError, match=r"takes no frames.*preprocess\.mean"):
        Model(echo(SHAPE, "float32")).run_frame(np.zeros((8, 8, 3), np.uint8))
    with pytest.raises(ModelError, match="`postprocess` section"):
        Model(echo(SHAPE)).results()


CLASSES = {"task": "classification", "labels": ['a "b"\\\n', "é"], "logits": True, "top_k": HEIGHT * WIDTH * 3}


@pytest.mark.slow
@pytest.mark.parametrize("interpolation", ["lanczos", OPENCV])
@pytest.mark.parametrize("core", ["cortex-a53", pytest.param("cortex-a9", marks=pytest.mark.exhaustive)])
def test_the_runner_on_arm_gives_the_same_bytes_and_results(interpolation, core, tmp_path):
    settings = {
        "postprocess": CLASSES,
        "views": [(1, HEIGHT * WIDTH * 3)],
        "interpolation": interpolation,
        "letterbox": True,
    }
    model, cpu = Model(echo(SHAPE, **settings)), CPUS[core]
    runner = [*emulator(cpu), echo(SHAPE, cpu=cpu, board=True, **settings) / "runner"]

    def frames(*options, content):
        return subprocess.run([*runner, "frames", *options, "-"], input=content, capture_output=True, check=False)

    for format in TO_RGB:
        planes, even = odd_frame(format, 101, 45)
        stride = planes[0].shape[1] // 2 * 2 + 10
        strides = [stride, *[stride // (len(planes) - 1 or 1)] * (len(planes) - 1)]
        content = b"".join(
            np.pad(p, ((0, 0), (0, s - p.shape[1]))).tobytes() for p, s in zip(planes, strides, strict=True)
        )
        for crop in ((80, 40, 101, 45), (3, 1, 101, 45)):  # enlarged, and shrunk
            options = ["--format", format, "--size", "101x45", f"--stride={stride}", "--crop={},{},{},{}".format(*crop)]
            (expected,) = model.run_frame(even, format, crop)
            assert frames(*options, "-o", "-", content=content * 2).stdout == expected.tobytes() * 2
        assert json.loads(frames(*options, content=content).stdout) == model.results()
    for wrong, message in (
        ("--stride=9", b"stride of 9"),
        ("--crop=0,0,200,9", b"not within"),
        ("--size=102x46", b"middle"),
    ):
        done = frames(*options, wrong, content=content)
        assert done.returncode == 2 and message in done.stderr
