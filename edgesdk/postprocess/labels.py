"""Reads class names from text files, as editors and spreadsheets save them."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path

from edgesdk.errors import InputError

MAX_BYTES = 16 * 2**20
MAX_CLASSES = 10**6

# What label files put where a data set skips a number.
PLACEHOLDERS = ("???", "n/a")

_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[,;:\t]\s*|\s+)(\S.*)")
_HEADING = re.compile(r'"?(#|(class[ _]?)?(id|index|number|label))?"?\s*[,;\t].*', re.IGNORECASE)


def read_text(path: Path) -> str:
    """A file in UTF-8 or UTF-16, with or without a byte order mark."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES // 2**20} MiB, the limit for a text file")
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8 or CSV UTF-8") from None


def read_labels(path: Path) -> tuple[str, ...]:
    """One name a line, or a class's number and then its name on each line."""
    lines = [line.strip().rstrip(",;\t ") for line in read_text(path).splitlines()]
    rows = {number: line for number, line in enumerate(lines, 1) if line and not re.fullmatch("sep=.?", line)}
    if not rows:
        raise InputError(f"{path} holds no labels")
    if numbered := _numbered(list(rows.values())):
        return tuple(numbered.get(number, PLACEHOLDERS[0]) for number in range(max(numbered) + 1))
    if "" in lines[: max(rows)]:
        raise InputError(
            f"{path}, line {lines.index('') + 1} is empty: delete it, or write {PLACEHOLDERS[0]} for a class with no name"
        )
    return tuple(map(_unquoted, rows.values()))


def label_of(labels: Sequence[str], number: int) -> str | None:
    return labels[number] if 0 <= number < len(labels) else None


def _numbered(lines: list[str]) -> dict[int, str]:
    """Names by number, if every line has a number of its own and they start at 0 or 1: "20 km/h" is a name."""
    body = lines[1:] if _HEADING.fullmatch(lines[0]) else lines
    matches = [_NUMBERED.fullmatch(re.sub(r'^"(\d+)"', r"\1", line)) for line in body]
    names = {int(match[1]): _unquoted(match[2]) for match in matches if match}
    return names if names and len(names) == len(body) and min(names) <= 1 and max(names) < MAX_CLASSES else {}


def _unquoted(cell: str) -> str:
    """A spreadsheet quotes a name that has a comma."""
    return next(csv.reader([cell]))[0].strip() if re.fullmatch(r'"([^"]|""){0,1000}"', cell) else cell
