import zipfile

import flatbuffers
import numpy as np

from edgesdk.importer.metadata import Metadata, read_metadata
from edgesdk.importer.writer import write_model
from support import needs
from support.projects import small_net


def described(mean, std):
    """The metadata of a model with one normalized input, and one output whose labels are in names.txt."""
    builder = flatbuffers.Builder()

    def table(offsets, kinds=()):
        builder.StartObject(7)
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        for field, kind in kinds:
            builder.PrependUint8Slot(field, kind, 0)
        return builder.EndObject()

    def listed(offset):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    options = table({field: builder.CreateNumpyVector(np.float32(x)) for field, x in enumerate((mean, std))})
    image = table({4: listed(table({1: options}, [(0, 1)]))})
    scores = table({6: listed(table({0: builder.CreateString("names.txt")}, [(2, 2)]))})
    builder.Finish(table({3: listed(table({2: listed(image), 3: listed(scores)}))}))
    return bytes(builder.Output())


def save(path, metadata, labels=None):
    source = small_net().model()
    source.metadata["TFLITE_METADATA"] = metadata
    path.write_bytes(write_model(source))
    if labels:
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("names.txt", labels)
    return path


def test_normalization_and_labels(tmp_path):
    metadata = described([123.675, 116.28, 103.53], [58.395])
    path = save(tmp_path / "model.tflite", metadata, "\ufeffcat\r\n\r\nmésange\r\n")
    assert read_metadata(path) == Metadata((123.675, 116.28, 103.53), (58.395,), ("cat", "", "mésange"))
    assert read_metadata(save(path, metadata)) == Metadata((123.675, 116.28, 103.53), (58.395,))


def test_damaged_metadata_counts_as_none(tmp_path, caplog):
    path = save(tmp_path / "model.tflite", described([1], [0]))
    assert read_metadata(path) == Metadata()
    assert "damaged" in caplog.text
    metadata, random = described([1], [2]), np.random.default_rng(0)
    whole = save(path, metadata, "cat").read_bytes()
    for position in [*range(whole.index(metadata), whole.index(metadata) + len(metadata)), *range(-130, 0)]:
        damaged = bytearray(whole)
        damaged[position] = random.integers(256)
        path.write_bytes(damaged)
        assert all(value > 0 for value in read_metadata(path).std or ())


def test_published_models():
    ssd = read_metadata(needs.corpus_model("ssd_mobilenet_v1_coco_uint8"))
    assert (ssd.mean, ssd.std, len(ssd.labels), ssd.labels[17]) == ((127.5,), (127.5,), 90, "dog")
    assert read_metadata(needs.corpus_model("resnet8_cifar10_int8")) == Metadata()
