"""A cache of built files, named by what they were built from. An entry appears whole or not at all.

An entry's files lie in a folder that is named by their checksum, which is verified at every use.
"""

import contextlib
import fcntl
import hashlib
import os
import secrets
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import platformdirs

from edgesdk.base.errors import InputError
from edgesdk.base.files import replacing

DEFAULT_LIMIT_MIB = 2048
# An entry this recently used may be about to be linked or opened by another process.
_IN_USE_SECONDS = 600
# Kernels are smaller than this and slow to build. Programs are larger, and quickly linked again.
_SMALL_BYTES = 256 << 10
_CHUNK_BYTES = 256 << 10
# Versions that lay an entry out differently may share the cache.
_SUFFIX = ".v2"


def cache_folder() -> Path:
    return Path(os.environ.get("EDGESDK_CACHE") or _default_folder()).absolute()


def _default_folder() -> Path:
    """The user's cache folder, or a private temporary one if the home folder is read-only or absent."""
    usual = Path(platformdirs.user_cache_dir("edgesdk")).absolute()
    nearest = next(filter(os.path.exists, (usual, *usual.parents)))
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return usual
    temporary = Path(tempfile.gettempdir(), f"edgesdk-cache-{os.getuid()}")
    with contextlib.suppress(FileExistsError):
        temporary.mkdir(0o700)
    # The cache holds code that will run, so a folder that someone else could have filled will not do.
    found = temporary.lstat()
    return temporary if (found.st_uid, found.st_mode) == (os.getuid(), stat.S_IFDIR | 0o700) else usual


def digest(*parts: str | bytes) -> str:
    """A name for a sequence of contents."""
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()[:24]


def lookup(kind: str, key: str) -> Path | None:
    """The folder of the entry's files, if it exists and is undamaged, now marked as recently used."""
    entry = _entry(kind, key)
    try:
        os.utime(entry)
        return next(filter(_is_intact, entry.iterdir()), None)
    except (FileNotFoundError, NotADirectoryError):
        return None


def cached(kind: str, key: str, build: Callable[[Path], object]) -> Path:
    """The folder of the entry's files. If there is none, or it is damaged, `build` first fills an empty one."""
    if found := lookup(kind, key):
        return found
    entry = _entry(kind, key)
    with workspace() as scaffold:
        draft = scaffold / "entry" / kind
        draft.mkdir(parents=True)
        build(draft)
        name = _checksum(draft)
        with locked("lock"):
            if found := lookup(kind, key):  # another process built it first, and may be using it
                return found
            if entry.exists():
                entry.rename(scaffold / "damaged")
                # Under its old path, the loader would hand out a damaged library that this process had open.
                name += f"-{secrets.token_hex(4)}"
            draft.rename(draft.with_name(name))
            draft.parent.rename(entry)
    _trim_now_and_then()
    return entry / name


def confirm(paths: Iterable[Path]) -> None:
    """Call this after reading files of the cache, so that damage since their lookup is not passed on."""
    entries = _entries()
    places = (path.relative_to(entries).parts[:2] for path in paths if path.is_relative_to(entries))
    for place in {place for place in places if len(place) == 2 and place[0].endswith(_SUFFIX)}:
        if not _is_intact(folder := entries.joinpath(*place)):
            # Not an InputError, which callers may remember as the fault of a layer.
            raise OSError(f"{folder} was damaged or removed while in use. Run the command again to rebuild it")


@contextlib.contextmanager
def workspace() -> Iterator[Path]:
    """An empty folder on the cache's disk, for a while. Trimming removes any that a killed process left."""
    _entries().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="building-", dir=_entries()) as folder:
        yield Path(folder)


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Keeps out every other thread and process that asks for this name."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with (cache_folder() / name).open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if another thread has forked


def write_note(kind: str, key: str, content: bytes) -> None:
    """Keeps something that, unlike an entry's files, may later be replaced."""
    with replacing(_entry(kind, key) / "note") as file:
        file.write(digest(content).encode() + b"\n" + content)


def read_note(kind: str, key: str) -> bytes | None:
    """None if the note is missing or damaged."""
    try:
        checksum, _, content = (_entry(kind, key) / "note").read_bytes().partition(b"\n")
    except OSError:
        return None
    return content if checksum == digest(content).encode() else None


def cached_answer(kind: str, key: str, ask: Callable[[], bool]) -> bool:
    """A yes or no that is slow to find out."""

    def note(folder: Path) -> None:
        if ask():
            (folder / "yes").touch()

    return (cached(kind, key, note) / "yes").exists()


def trim(limit_bytes: int) -> None:
    """Removes the least recently used entries, large ones first, until the rest fit. Spares any that may be in use."""
    entries = []
    for folder in _entries().iterdir():
        with contextlib.suppress(FileNotFoundError):
            size = sum(os.stat(name, dir_fd=place).st_size for *_, names, place in os.fwalk(folder) for name in names)
            entries.append((folder.stat().st_mtime, size, folder))
    total = sum(size for _, size, _ in entries)
    idle = [entry for entry in entries if entry[0] < time.time() - _IN_USE_SECONDS]
    for _, size, folder in sorted(idle, key=lambda entry: (entry[1] < _SMALL_BYTES, entry[0])):
        if total <= limit_bytes:
            break
        # Renamed first, so that an interrupted removal leaves no half entry under its name.
        with contextlib.suppress(OSError):
            shutil.rmtree(folder.rename(folder.with_name(f"removing-{os.getpid()}-{folder.name}")))
        total -= size


def _entries() -> Path:
    return cache_folder() / "entries"


def _entry(kind: str, key: str) -> Path:
    return _entries() / f"{kind}-{key}{_SUFFIX}"


def _checksum(folder: Path) -> str:
    """Covers each file's name, size, content and whether it can be executed."""
    lines = []
    for parent, _, names, descriptor in os.fwalk(folder):
        place = parent.removeprefix(str(folder))
        for name in names:
            with os.fdopen(os.open(name, os.O_RDONLY, dir_fd=descriptor), "rb", buffering=0) as file:
                crc, status = 0, os.fstat(file.fileno())
                while chunk := file.read(_CHUNK_BYTES):
                    crc = zlib.crc32(chunk, crc)
            lines.append(repr((place, name, status.st_size, crc, status.st_mode & 0o100)))
    return digest(*sorted(lines))


def _is_intact(folder: Path) -> bool:
    try:
        return folder.is_dir() and _checksum(folder) == folder.name.partition("-")[0]
    except OSError:
        return False


def _trim_now_and_then() -> None:
    stamp = cache_folder() / "trimmed"
    if stamp.exists() and time.time() - stamp.stat().st_mtime < _IN_USE_SECONDS:
        return
    limit = os.environ.get("EDGESDK_CACHE_MIB", str(DEFAULT_LIMIT_MIB))
    if not limit.isdecimal():
        raise InputError(f"EDGESDK_CACHE_MIB must be a whole number of MiB, not {limit!r}")
    stamp.touch()
    trim(int(limit) << 20)
