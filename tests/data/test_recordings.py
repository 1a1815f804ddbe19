"""Videos and WAV files as inputs."""

import pickle
import wave

import av
import numpy as np
import pytest
from scipy.io import wavfile

from edgesdk.base.errors import InputError
from edgesdk.config.postprocess import Postprocess
from edgesdk.config.preprocess import Preprocess
from edgesdk.data.datasets import open_samples
from edgesdk.graph import Quantization, Tensor
from edgesdk.postprocess.results import Interpreter
from support.command import edgesdk_command
from support.litert import LiteRT, sqnr
from support.projects import small_net, write_project
from support.tflite import Net

IMAGE = Tensor("image", (1, 8, 8, 3), np.dtype(np.uint8))
AUDIO = Tensor("audio", (1, 100), np.dtype(np.float32))
LEVELS = range(20, 240, 20)


def write_video(path, codec="h264"):
    """Each frame is one grey level, in its left half."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 12, width=64, height=48)
        for level in LEVELS:
            pixels = np.pad(np.full((48, 32, 3), level, np.uint8), ((0, 0), (0, 32), (0, 0)))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def write_frame(path, pixels, format, degrees=0, mirrored=False):
    """A video of one frame, without loss."""
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 12, width=pixels.shape[1], height=len(pixels), pix_fmt=format)
        stream.set_display_rotation(degrees, hflip=mirrored)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels, format)), *stream.encode()])
    return path


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "h264"), ("a.MKV", "h264"), ("a.avi", "mpeg4"), ("a.ts", "h264"), ("a.h265", "hevc")]
)
def test_each_frame_is_a_sample_in_order(tmp_path, name, codec):
    write_video(tmp_path / name, codec)
    samples = pickle.loads(pickle.dumps(open_samples(tmp_path, [IMAGE])))
    np.testing.assert_allclose([sample.inputs[0][0, 4, 1, 1] for sample in samples], LEVELS, atol=4)
    shown = [sample.picture.load().getpixel((5, 5))[1] for sample in reversed(list(samples.select([2, 7])))]
    np.testing.assert_allclose(shown, [LEVELS[7], LEVELS[2]], atol=4)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_phones_video_is_turned_and_mirrored(tmp_path, degrees, mirrored):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 10), np.uint8)
    (sample,) = open_samples(write_frame(tmp_path / "a.mkv", pixels, "gray", degrees, mirrored), [IMAGE])
    turned = np.rot90(pixels, degrees // 90)
    np.testing.assert_array_equal(np.asarray(sample.picture.load())[..., 0], turned[:, ::-1] if mirrored else turned)


def test_a_thermal_video_keeps_its_counts(tmp_path):
    counts = np.arange(8000, 8060, dtype=np.uint16).reshape(6, 10)
    path, tensor = write_frame(tmp_path / "a.mkv", counts, "gray16le"), Tensor("heat", (1, 6, 10, 1), AUDIO.dtype)
    (sample,) = open_samples(path, [tensor], Preprocess(mean=0, std=1, bit_depth="raw"))
    np.testing.assert_array_equal(sample.inputs[0][0, ..., 0], counts)
    with pytest.raises(InputError, match="depth is unclear"):
        list(open_samples(path, [tensor], Preprocess(mean=0, std=255)))


def test_a_video_is_annotated_as_a_video_that_is_not_read_back(tmp_path):
    write_video(tmp_path / "a.mp4"), write_video(tmp_path / "a.mkv")
    interpret = Interpreter(Postprocess(task="classification"), [IMAGE], [AUDIO], annotate=tmp_path)
    with interpret.open_files:
        saved = {interpret(sample, [np.zeros(AUDIO.shape)])["picture"] for sample in open_samples(tmp_path, [IMAGE])}
    assert len(saved) == len(open_samples(tmp_path, [IMAGE]).paths) == 2
    for path in saved:
        with av.open(path) as video:
            assert (len(list(video.decode(video=0))), video.streams.video[0].average_rate) == (len(LEVELS), 12)


@pytest.mark.parametrize(("name", "tensor"), [("a.mp4", IMAGE), ("a.wav", AUDIO)])
def test_another_kind_of_file_is_refused(tmp_path, name, tensor):
    (tmp_path / name).write_text("not a recording")
    with pytest.raises(InputError, match=name):
        open_samples(tmp_path, [tensor])


@pytest.mark.parametrize("kind", ["int16", "int32", "uint8", "float32", "24 bits"])
def test_a_wav_file_is_cut_into_windows(tmp_path, kind):
    stereo, path = np.random.default_rng(0).integers(-128, 128, (250, 2)) / 128, tmp_path / "a.wav"
    if kind == "24 bits":
        with wave.open(str(path), "wb") as file:
            file.setparams((2, 3, 16000, 0, "NONE", ""))
            file.writeframes((stereo * 2**31).astype("<i4").view(np.uint8).reshape(-1, 4)[:, 1:].tobytes())
    else:
        stored = {"int16": stereo * 2**15, "int32": stereo * 2**31, "uint8": stereo * 128 + 128}.get(kind, stereo)
        wavfile.write(path, 16000, stored.astype(kind))
    expected = np.pad(stereo.mean(axis=1), (0, 50)).reshape(3, 1, 100)
    for dtype, quantization, scale in (
        ("float32", None, 1),
        ("int16", None, 2**15),
        ("int16", Quantization.of(1 / 256), 256),
    ):
        samples = open_samples(path, [Tensor("audio", AUDIO.shape, np.dtype(dtype), quantization)], sequence=True)
        np.testing.assert_array_equal([sample.inputs[0] for sample in samples], expected * scale)
    assert [sample.reset for sample in samples] == [True, False, False]


def test_a_sound_must_suit_the_model(tmp_path):
    wavfile.write(tmp_path / "a.wav", 44100, np.zeros(10, np.int16))
    with pytest.raises(InputError, match=r"44100.*sample_rate"):
        open_samples(tmp_path, [AUDIO])
    assert len(open_samples(tmp_path, [AUDIO], Preprocess(sample_rate=44100))) == 1
    with pytest.raises(InputError, match="spectrogram"):
        open_samples(tmp_path, [IMAGE])


def video_project(folder):
    net, path = small_net("float32"), write_video(folder / "a.mp4")
    inputs = [sample.inputs[0] / np.float32(255) for sample in open_samples(path, [IMAGE])]
    return net, path, inputs, {"preprocess": {"mean": 0, "std": 255}, "postprocess": {"task": "classification"}}


def sound_project(folder):
    net, sound = Net(), np.random.default_rng(0).integers(-9000, 9000, 4000, np.int16)
    net.dense(net.input(AUDIO.shape), 4)
    wavfile.write(folder / "a.wav", 16000, sound)
    return net, folder / "a.wav", sound.reshape(-1, *AUDIO.shape) / np.float32(2**15), {}


@pytest.mark.slow
@pytest.mark.parametrize("project", [video_project, sound_project])
def test_a_recording_goes_from_calibration_to_a_board(tmp_path, project):
    net, path, inputs, settings = project(tmp_path)
    write_project(tmp_path, net, calibration={"data": path.name}, **settings)
    edgesdk_command("compile", cwd=tmp_path)
    for command in (["deploy"], ["run", path, "-o", "out.npz"], ["compare", path]):
        printed = edgesdk_command(*command, "--board", "virtual", cwd=tmp_path).stdout
    assert f"identical on {len(inputs)} samples" in printed
    (outputs,) = np.load(tmp_path / "out.npz").values()
    expected = np.stack([LiteRT(net.model()).run(x)[0] for x in inputs])
    assert sqnr(expected, outputs.reshape(expected.shape)) > 30
