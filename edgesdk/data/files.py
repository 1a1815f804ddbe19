"""Finds the input files that paths, folders and globs stand for."""

import glob
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from edgesdk.base.errors import InputError
from edgesdk.data.arrays import ARRAY_SUFFIXES
from edgesdk.data.images import IMAGE_SUFFIXES
from edgesdk.data.sounds import SOUND_SUFFIXES
from edgesdk.data.videos import VIDEO_SUFFIXES

log = logging.getLogger(__name__)

SAMPLE_SUFFIXES = IMAGE_SUFFIXES | ARRAY_SUFFIXES | VIDEO_SUFFIXES | SOUND_SUFFIXES
# What file managers and archivers leave in a folder, besides names that start with a dot.
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
# Pictures with results drawn on them are never read back from a folder.
ANNOTATED_PICTURE, ANNOTATED_VIDEO = ".annotated.jpg", ".annotated.mp4"


def find_files(paths: Iterable[str | Path], *, quiet: bool = False) -> list[Path]:
    """The files of each path in turn. Those of a folder or a glob are sorted by name."""
    return [file for path in paths for file in _expand(Path(path).expanduser(), quiet)]


def _expand(path: Path, quiet: bool) -> list[Path]:
    if path.is_file():
        return [path]
    if path.is_dir():
        found = list(_walk(path))
    elif matches := _matches(path):
        found = list(dict.fromkeys(file for match in matches for file in (_walk(match) if match.is_dir() else [match])))
    else:
        raise InputError(f"no file matches {path}" if glob.has_magic(str(path)) else f"{path} does not exist")
    usable = [file for file in found if file.suffix.lower() in IMAGE_SUFFIXES | ARRAY_SUFFIXES]
    # A phone leaves a short video beside each photo, and its frames would outnumber the photos.
    usable = usable or [file for file in found if file.suffix.lower() in SAMPLE_SUFFIXES]
    others = sorted(set(found) - set(usable))
    if not usable:
        raise InputError(
            f"{path} holds no images, .npy or .npz files, videos or WAV files"
            + (f", only {others[0].name}" if others else "")
        )
    if others and not quiet:
        log.warning("Skipped %d file(s) in %s, such as %s: not images or arrays", len(others), path, others[0].name)
    return sorted(usable)


def _matches(pattern: Path) -> list[Path]:
    # Only what follows the last real folder is a pattern: a project may live in "data [old]".
    root = next(parent for parent in pattern.parents if parent.is_dir())
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return [root / name for name in names if all(map(_is_content, Path(name).parts))]


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        return
    try:
        entries = [entry for entry in os.scandir(folder) if _is_content(entry.name)]
    except OSError as error:
        raise InputError(f"cannot list {folder}: {error.strerror}") from None
    for entry in entries:
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*above, real))
        else:
            yield folder / entry.name


def _is_content(name: str) -> bool:
    return name == ".." or not (
        name.startswith(".") or name.lower() in _CLUTTER or name.endswith((ANNOTATED_PICTURE, ANNOTATED_VIDEO))
    )
