"""Reads the frames of a video file, through PyAV."""

import itertools
import math
import re
import threading
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from edgesdk.base.errors import InputError
from edgesdk.data.images import AnyImage, DeepImage

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"}
VIDEO_SUFFIXES |= {".y4m", ".h264", ".h265", ".hevc", ".mjpeg"}
# FFmpeg knows many more, some of which are playlists that open other files and addresses.
_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,yuv4mpegpipe,h264,hevc,mjpeg"
_DEEP_GREY = re.compile(r"gray(\d+)([lb]e)")


class Video:
    """Frames are upright pictures, RGB or deep grey. Asking for them in rising order decodes each once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._rest: Iterator[Any] | None = None
        self._next = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Video, (self.path,)

    def count(self) -> int:
        """By decoding, since the number that a file states is often absent or wrong."""
        if count := sum(1 for _ in self._frames()):
            return count
        raise InputError(f"the video {self.path} has no frames")

    def rate(self) -> Fraction:
        with _open(self.path) as container:
            return Fraction(container.streams.video[0].average_rate or 25)

    def picture(self, number: int) -> AnyImage:
        with self._lock:
            if self._rest is None or number < self._next:
                self._rest, self._next = self._frames(), 0
            rest, self._rest = self._rest, None  # A failure leaves no decoder half way.
            frame = next(itertools.islice(rest, number - self._next, None), None)
            if frame is None:
                raise InputError(f"the video {self.path} changed while it was being read")
            self._rest, self._next = rest, number + 1
            return _picture(frame)

    def _frames(self) -> Iterator[Any]:
        av = pyav()  # Not in the handler, which may run after imports have stopped working.
        with _open(self.path) as container:
            if not container.streams.video:
                raise InputError(f"{self.path} holds no video")
            try:
                yield from container.decode(video=0)
            except av.FFmpegError as error:
                raise InputError(f"cannot read the video {self.path}: {error.strerror}") from None


def _picture(frame: Any) -> AnyImage:
    """Deep grey is a thermal or depth camera's, whose counts matter. Deep colour is only a finer 0..255."""
    if not (deep := _DEEP_GREY.fullmatch(frame.format.name)):
        return _as_displayed(frame.to_image(), frame)
    bits, stored = int(deep[1]), np.frombuffer(frame.planes[0], "<u2" if deep[2] == "le" else ">u2")
    counts = Image.fromarray(stored.reshape(frame.height, -1)[:, : frame.width].astype(np.uint16))
    return DeepImage(np.atleast_3d(np.asarray(_as_displayed(counts, frame))), white=2**bits - 1 if bits < 16 else None)


def _as_displayed(image: Image.Image, frame: Any) -> Image.Image:
    """The display matrix may mirror as well as turn, which `frame.rotation` cannot tell."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return image
    (a, b), (c, d) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
    turned = image.rotate(round(math.degrees(math.atan2(-b, d))), expand=True)
    return ImageOps.mirror(turned) if a * d < b * c else turned


def pyav() -> Any:
    try:
        import av
    except ImportError:
        raise InputError('video files need PyAV: pip install "edgesdk[video]"') from None
    return av


def _open(path: Path) -> Any:
    try:
        return pyav().open(str(path.absolute()), options={"format_whitelist": _CONTAINERS})
    except pyav().FFmpegError as error:
        raise InputError(f"cannot read the video {path}: {error.strerror}") from None
