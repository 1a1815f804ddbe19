"""Finds a data set's labels: in class folders, a CSV file, arrays, a COCO JSON file or a folder of masks."""

import csv
import json
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from edgesdk.calibration.arrays import ARRAY_SUFFIXES, StoredArray, list_arrays
from edgesdk.calibration.datasets import Sample, Samples
from edgesdk.calibration.evaluation.metrics import UNLABELLED, Objects
from edgesdk.calibration.files import find_files
from edgesdk.errors import InputError
from edgesdk.graph.tensor import Array
from edgesdk.textfiles import read_text

log = logging.getLogger(__name__)
Task = Literal["classification", "segmentation", "detection"]

_FILE_COLUMNS = ("file", "filename", "file_name", "path", "image")
_LABEL_NAMES = ("labels", "label", "class", "classes", "class_id", "targets", "target", "y", "masks", "mask")


@dataclass(frozen=True)
class Classes:
    """How a data set's labels become the model's class numbers."""

    count: int | None
    by_name: Mapping[str, int]
    # Added to a label that is a number. None if the user gave none.
    offset: int | None

    def named(self, name: str) -> int | None:
        return self.by_name.get(plain_name(name))

    def number(self, label: str, where: str) -> int:
        number = int(label) + (self.offset or 0) if re.fullmatch(r"\d{1,9}", label) else self.named(label)
        if number is None:
            raise InputError(f"{where}: the label {label!r} is neither a number nor one of `postprocess.labels`")
        return number


def plain_name(name: str) -> str:
    return name.strip().lower().replace("_", " ")


@dataclass(frozen=True)
class Truth:
    task: Task
    # The label of the sample with this number: class numbers, a mask or Objects.
    of: Callable[[int, Sample], Any]


def locate(data: Path, labels: Path | None) -> tuple[list[Path], Path | None]:
    """The paths of the samples and of their labels, when `data` may stand for both."""
    if labels is not None:
        if not labels.exists():
            raise InputError(f"--labels: {labels} does not exist")
        return [data], labels
    if data.suffix.lower() in (".csv", ".json") and not data.is_dir():
        names = list(_read_table(data) if data.suffix.lower() == ".csv" else _read_coco(data)[0])
        for folder in (data.parent, data.parent / "images"):
            if names and (folder / names[0]).exists():
                return [folder / name for name in names], data
        raise InputError(f"the files that {data} lists are not beside it; give their folder, and it as --labels")
    if (data / "images").is_dir() and (data / "masks").is_dir():
        return [data / "images"], data / "masks"
    if (table := data / "labels.csv").is_file():
        return [data], table
    return [data], None


def find_truth(data: Path, labels: Path | None, samples: Samples, classes: Callable[[Task], Classes]) -> Truth | None:
    if labels is None:
        return _from_arrays(samples.paths, samples, classes) or _from_folders(data, samples, classes)
    if labels.is_dir():
        return _from_masks(labels, samples, classes("segmentation"))
    if labels.suffix.lower() == ".json":
        return _from_coco(labels, samples, classes("detection"))
    if labels.suffix.lower() not in ARRAY_SUFFIXES:
        return _from_table(labels, samples, classes("classification"))
    if truth := _from_arrays([labels], samples, classes, alone=True):
        return truth
    raise InputError(f"{labels} has no array called `labels`")


def _by_file(entries: Mapping[str, Any], source: Path, paths: Iterable[Path]) -> dict[Path, Any]:
    """Each file's entry: the one whose path ends most like the file's. No entry serves two files."""
    endings: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for name in entries:
        parts = Path(name).parts
        for start in range(len(parts)):
            endings[parts[start:]].append(name)
    owners: dict[str, Path] = {}
    for path in paths:
        parts = path.absolute().parts
        matches = next((endings[parts[start:]] for start in range(len(parts)) if parts[start:] in endings), [])
        if len(matches) != 1:
            raise InputError(f"{source} has {'several labels' if matches else 'no label'} for {path}")
        if (owner := owners.setdefault(matches[0], path)) != path:
            raise InputError(f"{source} has one label, {matches[0]}, for both {owner} and {path}")
    return {path: entries[name] for name, path in owners.items()}


def _read_table(path: Path) -> dict[str, str]:
    lines = [line for line in read_text(path).splitlines() if line.strip() and not re.fullmatch("sep=.", line)]
    delimiter = max(",;\t", key=lines[0].count) if lines else ","
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter) if any(row)]
    except csv.Error as error:
        raise InputError(f"cannot read {path}: {error}") from None
    heading = [cell.lower() for cell in rows[0]] if rows else []
    file, label = (
        next((heading.index(n) for n in names if n in heading), None) for names in (_FILE_COLUMNS, _LABEL_NAMES)
    )
    rows = rows if file is None and label is None else rows[1:]
    file, label = file if file is not None else int(label == 0), label if label is not None else int(file != 1)
    if not rows or any(len(row) <= max(file, label) for row in rows):
        raise InputError(f"{path}: expected a file and its label on every line")
    return {row[file].replace("\\", "/"): row[label] for row in rows}


def _from_table(path: Path, samples: Samples, classes: Classes) -> Truth:
    labels = _by_file(_read_table(path), path, samples.paths)
    numbers = {file: classes.number(label, str(path)) for file, label in labels.items()}
    return Truth("classification", lambda _, sample: np.array(numbers[sample.path]))


def _from_folders(data: Path, samples: Samples, classes_for: Callable[[Task], Classes]) -> Truth | None:
    if not data.is_dir() or any(path.parent == data for path in samples.paths):
        return None
    folders = {path: path.relative_to(data).parts[0] for path in samples.paths}
    names = sorted(set(folders.values()))
    try:
        classes = classes_for("classification")
    except InputError:  # Not a classifier, so the folders mean something else.
        return None
    if all(name.isdecimal() or classes.named(name) is not None for name in names):
        numbers = {name: classes.number(name, str(data)) for name in names}
    elif len(names) + (classes.offset or 0) == classes.count:
        log.info("Class numbers follow the alphabetical order of the %d folders", len(names))
        numbers = {name: number for number, name in enumerate(names, classes.offset or 0)}
    else:
        log.warning("The folders in %s are not class numbers or names in `postprocess.labels`, so not labels", data)
        return None
    return Truth("classification", lambda _, sample: np.array(numbers[folders[sample.path]]))


def _from_arrays(
    paths: Sequence[Path], samples: Samples, classes_for: Callable[[Task], Classes], *, alone: bool = False
) -> Truth | None:
    """Labels in the order of the samples. `alone` says that the files hold nothing else."""
    stored = [
        _label_array(list_arrays(path), alone) if path.suffix.lower() in ARRAY_SUFFIXES else None for path in paths
    ]
    arrays = [array for array in stored if array]
    if len(arrays) < len(stored):
        if arrays:
            raise InputError(f"{arrays[0].path} has labels, but {paths[stored.index(None)]} has none")
        return None
    task: Task = "segmentation" if len(arrays[0].shape) > 2 else "classification"
    classes = classes_for(task)
    labels = np.concatenate([next(array.rows(array.shape or (1,), [0])) for array in arrays])
    if task == "classification" and labels.ndim == 2 and labels.shape[1] > 1:
        labels = labels.argmax(axis=1)
    if not np.array_equal(labels, np.round(labels)):
        raise InputError(f"{arrays[0].name} must hold class numbers")
    if len(labels) % len(samples):
        raise InputError(f"{arrays[0].name} has {len(labels)} labels for {len(samples)} samples")
    rows = labels.reshape(len(samples), -1, *labels.shape[1:3])
    if task == "segmentation":
        return Truth(task, lambda number, _: _shifted(rows[number, 0], classes))
    return Truth(task, lambda number, _: rows[number].astype(np.int64) + (classes.offset or 0))


def _label_array(arrays: list[StoredArray], alone: bool) -> StoredArray | None:
    if alone and len(arrays) == 1:
        return arrays[0]
    return next((array for name in _LABEL_NAMES for array in arrays if array.key == name), None)


def _from_masks(folder: Path, samples: Samples, classes: Classes) -> Truth:
    files = [file for file in find_files([folder]) if file.suffix.lower() not in (".jpg", ".jpeg")]
    named = {str(file.with_suffix("")).removesuffix("_mask"): file for file in files}
    stems = {Path(name).name for name in named}
    for path in samples.paths:
        if path.stem not in stems:
            raise InputError(f"{folder} has no mask for {path.name}; expected {path.stem}.png or {path.stem}_mask.png")
    masks = _by_file(named, folder, (path.with_suffix("") for path in samples.paths))

    def read(_: int, sample: Sample) -> Array:
        path = masks[sample.path.with_suffix("")]
        try:
            with Image.open(path) as image:
                mask = np.asarray(image)
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"cannot read the mask {path}: {error}") from None
        if mask.ndim == 3 and (mask[..., :3] != mask[..., :1]).any():
            raise InputError(f"{path} is in colour; a mask holds class numbers, as grey values or palette indices")
        return _shifted(mask if mask.ndim == 2 else mask[..., 0], classes)

    return Truth("segmentation", read)


def _shifted(mask: Array, classes: Classes) -> Array:
    """A model of two classes takes white as its second, since that is how such masks are drawn."""
    numbers = mask.astype(np.int32)
    if classes.count == 2 and not (numbers == 1).any():
        return np.asarray(numbers == UNLABELLED, np.int32)
    return np.where(numbers == UNLABELLED, numbers, numbers + (classes.offset or 0))


def _read_coco(path: Path) -> tuple[dict[str, list[list[float]]], dict[int, str]]:
    """Each file's rows of (x, y, width, height, category, crowd), and the categories' names."""
    try:
        document = json.loads(path.read_bytes())
        objects: dict[Any, list[list[float]]] = {image["id"]: [] for image in document["images"]}
        categories = {int(category["id"]): str(category["name"]) for category in document["categories"]}
        for entry in document["annotations"]:
            x, y, width, height = map(float, entry["bbox"])
            objects[entry["image_id"]].append([x, y, width, height, entry["category_id"], entry.get("iscrowd", 0)])
            if entry["category_id"] not in categories:
                raise LookupError(f"no category {entry['category_id']}")
        return {str(image["file_name"]): objects[image["id"]] for image in document["images"]}, categories
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"cannot read {path} as COCO annotations ({type(error).__name__}: {error})") from None


def _from_coco(path: Path, samples: Samples, classes: Classes) -> Truth:
    rows, categories = _read_coco(path)
    numbers = _category_numbers(categories, classes, path)
    by_file = _by_file(rows, path, samples.paths)

    def objects(_: int, sample: Sample) -> Objects:
        table = np.array(by_file[sample.path], np.float64).reshape(-1, 6)
        corners = np.hstack([table[:, :2], table[:, :2] + table[:, 2:4]])
        return Objects(corners, np.array([numbers[int(each)] for each in table[:, 4]], np.int64), table[:, 5] > 0)

    return Truth("detection", objects)


def _category_numbers(categories: Mapping[int, str], classes: Classes, path: Path) -> dict[int, int]:
    if classes.offset is not None:
        return {category: category + classes.offset for category in categories}
    named = {category: number for category, name in categories.items() if (number := classes.named(name)) is not None}
    if len(named) == len(categories):
        return named
    if len(categories) == classes.count:
        return {category: number for number, category in enumerate(sorted(categories))}
    raise InputError(
        f"cannot tell which class each category of {path} is: give their names in `postprocess.labels`, or "
        "--label-offset, which is added to a category's id"
    )
