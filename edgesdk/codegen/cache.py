"""A cache of built files, named by what they were built from. An entry appears whole or not at all."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import platformdirs

from edgesdk.errors import InputError

DEFAULT_LIMIT_MIB = 2048
# An entry this recently used may be about to be linked or opened by another process.
_IN_USE_SECONDS = 600
_TRIM_EVERY_SECONDS = 60
# Kernels are smaller than this and slow to build. Programs are larger, and quickly linked again.
_SMALL_BYTES = 256 << 10


def cache_folder() -> Path:
    return Path(os.environ.get("EDGESDK_CACHE") or platformdirs.user_cache_dir("edgesdk")).absolute()


def digest(*parts: str | bytes) -> str:
    """A name for a sequence of contents."""
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()[:24]


def lookup(kind: str, key: str) -> Path | None:
    """The entry's folder, if it exists, now marked as recently used."""
    folder = cache_folder() / "entries" / f"{kind}-{key}"
    try:
        os.utime(folder)
    except FileNotFoundError:
        return None
    return folder


def cached(kind: str, key: str, build: Callable[[Path], object]) -> Path:
    """The entry's folder. If there is none, `build` first fills an empty one."""
    if found := lookup(kind, key):
        return found
    entries = cache_folder() / "entries"
    entries.mkdir(parents=True, exist_ok=True)
    folder = entries / f"{kind}-{key}"
    with tempfile.TemporaryDirectory(prefix="building-", dir=entries) as scaffold:
        draft = Path(scaffold, kind)
        draft.mkdir()
        build(draft)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():  # otherwise another process built the same entry first
                raise
    _trim_now_and_then()
    return folder


def cached_answer(kind: str, key: str, ask: Callable[[], bool]) -> bool:
    """A yes or no that is slow to find out."""

    def note(folder: Path) -> None:
        if ask():
            (folder / "yes").touch()

    return (cached(kind, key, note) / "yes").exists()


def trim(limit_bytes: int) -> None:
    """Removes the least recently used entries, large ones first, until the rest fit. Spares any that may be in use."""
    entries = []
    for folder in (cache_folder() / "entries").iterdir():
        with contextlib.suppress(FileNotFoundError):
            entries.append((folder.stat().st_mtime, sum(path.stat().st_size for path in folder.rglob("*")), folder))
    total = sum(size for _, size, _ in entries)
    idle = [entry for entry in entries if entry[0] < time.time() - _IN_USE_SECONDS]
    for _, size, folder in sorted(idle, key=lambda entry: (entry[1] < _SMALL_BYTES, entry[0])):
        if total <= limit_bytes:
            break
        # Renamed first, so that an interrupted removal leaves no half entry under its name.
        with contextlib.suppress(OSError):
            shutil.rmtree(folder.rename(folder.with_name(f"removing-{os.getpid()}-{folder.name}")))
        total -= size


def _trim_now_and_then() -> None:
    stamp = cache_folder() / "trimmed"
    if stamp.exists() and time.time() - stamp.stat().st_mtime < _TRIM_EVERY_SECONDS:
        return
    limit = os.environ.get("EDGESDK_CACHE_MIB", str(DEFAULT_LIMIT_MIB))
    if not limit.isdecimal():
        raise InputError(f"EDGESDK_CACHE_MIB must be a whole number of MiB, not {limit!r}")
    stamp.touch()
    trim(int(limit) << 20)
