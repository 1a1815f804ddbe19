"""Which class each label of a data set stands for."""

import json

import numpy as np
import pytest
from PIL import Image

from edgesdk.base.errors import InputError
from edgesdk.commands.evaluate.ground_truth import Classes, find_truth
from edgesdk.commands.evaluate.tables import read_table
from edgesdk.data.datasets import open_samples
from edgesdk.graph import Tensor


def truths(folder, files, labels=None, names=(), count=None, offset=None):
    for file in files:
        (folder / file).parent.mkdir(exist_ok=True)
        Image.new("L", (8, 8)).save(folder / file)
    samples = open_samples([folder / file for file in files], [Tensor("x", (1, 8, 8, 1), np.dtype(np.uint8))])
    classes = Classes(count or len(names), {name: number for number, name in enumerate(names)}, offset)
    truth = find_truth(folder, labels and folder / labels, samples, lambda _: classes)
    return [truth.of(number, sample) for number, sample in enumerate(samples)]


@pytest.mark.parametrize(
    ("folders", "names", "offset", "expected"),
    [
        (["1", "2"], ["1", "2", "3"], None, [0, 1]),
        (["1", "2"], ["1", "2", "3"], 0, [1, 2]),
        (["0", "1", "2"], ["1", "2", "3"], None, [0, 1, 2]),
        (["01", "10", "other"], ["other", "10", "1"], None, [2, 1, 0]),
        (["1_Star", "me\u0301sange"], ["mésange", "1 star"], None, [1, 0]),
    ],
)
def test_class_folders_match_names_before_numbers(tmp_path, folders, names, offset, expected):
    assert truths(tmp_path, [f"{folder}/a.png" for folder in folders], names=names, offset=offset) == expected


def test_a_table_labels_recordings_too_and_drops_no_file(tmp_path):
    (table := tmp_path / "labels.csv").write_text("file,label\na.wav,yes\nb.MP4,no\n")
    assert read_table(table) == {"a.wav": "yes", "b.MP4": "no"}
    table.write_text("file,label\na.png,\nb.png,no\n")
    with pytest.raises(InputError, match=r"line 2: a\.png has no label"):
        read_table(table)


def test_alphabetical_order_never_contradicts_the_names(tmp_path):
    with pytest.raises(InputError, match="cats is none of"):
        truths(tmp_path, ["cats/a.png", "dog/a.png"], names=["dog", "cat"])


@pytest.mark.parametrize(
    "text",
    [
        "Test set, March\n\nfile,label\na.png,3.0\nb.png,0.0\n",
        "Test set;;\nFile Name;Note;Class ID\na.png;x;3,0\n;;\nb.png;;0,0\nTotal;;2\n",
        "Test set\na.png\t3\nb.png\t0\n",
        ",image_id,label\n0,a.png,3\n1,b.png,0\n",
        "species,photo\nd,a.png\na,b.png\n",
        "a.png 3.000e+00\nb.png 0.000e+00\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text)
    assert truths(tmp_path, ["a.png", "b.png"], "labels.csv", names="abcd") == [3, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,1.5", "'1.5' is neither"),
        ("a.png,1\na.png,2", "line 2: a.png has a second"),
        ("b.png,1\na.png,", "line 2: a.png has no label"),
        ("photo,fold,species\na.png,1,2", "which column"),
    ],
)
def test_tables_that_are_ambiguous(tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        truths(tmp_path, ["a.png"], "labels.csv", names="abcd")


def objects(folder, used, **classes):
    """The class and the width of each object that is scored. An object is as wide as its category's id."""
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": n, "name": name} for n, name in enumerate(["person", "cat", "dog"], 1)],
        "annotations": [{"image_id": 1, "category_id": n, "bbox": [0, 0, n, 1]} for n in used],
    }
    (folder / "coco.json").write_text(json.dumps(document))
    (found,) = truths(folder, ["a.png"], "coco.json", **classes)
    return list(zip(found.classes.tolist(), found.corners[:, 2].tolist(), strict=True))


def test_a_detector_with_fewer_classes_than_the_file(tmp_path):
    assert objects(tmp_path, [1, 2, 3], names=["cat"]) == [(0, 2)]
    assert objects(tmp_path, [1, 2, 3], names=["dog", "person"]) == [(1, 1), (0, 3)]
    assert objects(tmp_path, [1, 2, 3], count=1, offset=-1) == [(0, 1)]
    assert objects(tmp_path, [3], count=1) == [(0, 3)]
    for classes in ({"count": 1}, {"names": ["face"]}, {"names": ["cat", "dgo"]}, {"count": 1, "offset": 5}):
        with pytest.raises(InputError, match="label-offset"):
            objects(tmp_path, [1, 2, 3], **classes)
