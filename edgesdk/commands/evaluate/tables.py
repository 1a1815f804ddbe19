"""Reads a table of files and their labels, as spreadsheets and data frames save it."""

import csv
import re
from pathlib import Path

from edgesdk.base.errors import InputError
from edgesdk.base.textfiles import read_text
from edgesdk.data.files import SAMPLE_SUFFIXES

LABEL_NAMES = ("labels", "label", "class", "classes", "class_id", "targets", "target", "y", "masks", "mask")
_LABEL_HEADINGS = (*LABEL_NAMES, "label_id", "class_name", "label_name", "category", "category_id")
_FILE_HEADINGS = ("file", "filename", "file_name", "path", "image")


def read_table(path: Path) -> dict[str, str]:
    """Each file's label. Rows that name no file are titles, headings or notes."""
    lines = read_text(path).replace("\xa0", " ").splitlines(keepends=True)
    try:
        readings = [
            [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
            for delimiter in ",;\t| "
        ]
    except csv.Error as error:
        raise InputError(f"cannot read {path}: {error}") from None
    rows = max(readings, key=lambda reading: sum(map(_is_entry, reading)))
    first = next((number for number, row in enumerate(rows) if _is_entry(row)), None)
    if first is None:
        raise InputError(f"{path}: expected a file and its label on every line")
    file, label = _columns(rows[:first], rows[first], path)
    table: dict[str, str] = {}
    for number, row in enumerate(rows, 1):
        if file < len(row) and _is_file(row[file]):
            if label >= len(row) or not row[label]:
                raise InputError(f"{path}, line {number}: {row[file]} has no label")
            if table.setdefault(row[file].replace("\\", "/"), row[label]) != row[label]:
                raise InputError(f"{path}, line {number}: {row[file]} has a second, different label")
    return table


def _is_file(cell: str) -> bool:
    return Path(cell).suffix.lower() in SAMPLE_SUFFIXES


def _is_entry(row: list[str]) -> bool:
    return any(map(_is_file, row)) and sum(map(bool, row)) > 1


def _columns(above: list[list[str]], entry: list[str], path: Path) -> tuple[int, int]:
    """The columns of the files and of the labels, from the rows above the first entry or else from that entry."""
    files = [column for column, cell in enumerate(entry) if _is_file(cell)]
    for row in reversed(above):
        headings = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in row]
        labels = [headings.index(name) for name in _LABEL_HEADINGS if name in headings]
        if labels := [column for column in labels if column not in files]:
            named = [column for column in files if set(headings[column : column + 1]) & set(_FILE_HEADINGS)]
            return (named or files)[0], labels[0]
    others = [column for column, cell in enumerate(entry) if cell and column not in files]
    if len(others) == 1 or (others and files == [0] and not any(sum(map(bool, row)) > 2 for row in above)):
        return files[0], others[0]
    raise InputError(f"cannot tell which column of {path} holds the labels: give it the heading `label`")
