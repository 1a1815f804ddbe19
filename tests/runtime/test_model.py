import ast
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from edgesdk.runtime import edgesdk_runtime
from edgesdk.runtime.edgesdk_runtime import Model, ModelError, aligned_bytes

# The zero point is 3 and the state starts at 0, so each such frame adds one to it.
FRAME = np.full((1, 6, 6, 4), 4, np.int8)


def count(model):
    (output,) = model.run(FRAME)
    return int(output.max())


def test_state_carries_on_until_a_reset_and_belongs_to_one_instance(program):
    model, other = Model(program), Model(program)
    assert [count(model), count(model), count(other), count(model)] == [1, 2, 1, 3]
    assert (model.states()[0] == 3).all()
    model.reset()
    assert count(model) == 1


def test_weights_are_mapped_read_only_from_their_file(program):
    with Model(program):
        maps = Path("/proc/self/maps").read_text().splitlines()
    assert {line.split()[1] for line in maps if line.endswith(str(program.resolve() / "weights.bin"))} == {"r--p"}


def test_the_file_suits_the_oldest_python_on_boards_and_needs_only_numpy():
    tree = ast.parse(Path(edgesdk_runtime.__file__).read_bytes(), feature_version=(3, 9))
    modules = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    modules += [name.name for node in ast.walk(tree) if isinstance(node, ast.Import) for name in node.names]
    assert {module.split(".")[0] for module in modules} - sys.stdlib_module_names == {"numpy"}


def test_outputs_belong_to_the_caller(program):
    model = Model(program)
    (first,) = model.run(FRAME)
    model.run(FRAME)
    assert (first == 1).all()


def test_any_memory_order_is_taken(program):
    frame = np.random.default_rng(0).integers(-100, 100, FRAME.shape, np.int8)
    expected = Model(program).run(frame)
    for same in (np.asfortranarray(frame), np.repeat(frame, 2, axis=3)[..., ::2]):
        assert np.array_equal(Model(program).run(same), expected)


@pytest.mark.parametrize("wrong", [FRAME[0], FRAME[:, :1], FRAME.astype(np.uint8), FRAME / 1, FRAME.tolist(), None])
def test_a_wrong_input_is_refused_with_what_was_expected(program, wrong):
    model = Model(program)
    with pytest.raises(ValueError, match=r"input 'input0' must be int8\[1, 6, 6, 4\], not"):
        model.run(wrong)
    assert count(model) == 1


@pytest.mark.parametrize("inputs", [(), (FRAME, FRAME)])
def test_a_wrong_number_of_inputs_is_refused(program, inputs):
    with pytest.raises(ValueError, match="one array for each input"):
        Model(program).run(*inputs)


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 2**32 + 1}, {"cores": [64]}, {"priority": 100}])
def test_wrong_options_are_refused(program, options):
    with pytest.raises(ValueError, match="must be from"):
        Model(program, **options)


def test_threads_that_share_an_instance_take_turns(program):
    model = Model(program)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: count(model), range(120))) == list(range(1, 121))


def test_a_closed_model_refuses_to_run(program):
    with Model(program, priority=-5) as model:
        assert count(model) == 1
    model.close()
    with pytest.raises(ModelError, match="not open"):
        count(model)


def test_an_observer_changes_what_later_layers_read(program):
    seen = []

    def visit(name, array):
        seen.append(name)
        array += name == "elementwise0/out"

    assert (Model(program).observe([FRAME], visit)[0] == 2).all()
    assert seen == ["input0", "elementwise0/out", "pool1/out"]
    seen.clear()
    assert (Model(program).observe([FRAME], visit, only={"pool1/out"})[0] == 1).all()
    assert seen == ["pool1/out"]


def test_models_share_a_scratch_space_and_keep_their_state(program):
    shared = aligned_bytes(4096)
    first, second = (Model(program, spaces={"main": shared}) for _ in range(2))
    assert [count(first), count(first), count(second)] == [1, 2, 1]
    assert shared.any()
    shared[...] = 99
    assert [count(first), count(second)] == [3, 2]


@pytest.mark.parametrize(
    ("spaces", "words"),
    [
        ({"main": aligned_bytes(8)}, "needs .* bytes, not 8"),
        ({"main": aligned_bytes(4096)[1:]}, "aligned to 64"),
        ({"main": aligned_bytes(4096)[::2]}, "contiguous"),
        ({"sram": aligned_bytes(4096)}, "no memory space 'sram'"),
    ],
)
def test_unfit_spaces_are_refused(program, spaces, words):
    with pytest.raises((ValueError, ModelError), match=words):
        Model(program, spaces=spaces)


def test_other_formats_and_broken_folders_are_refused(program, tmp_path):
    with pytest.raises(ModelError, match="not a whole edgesdk release"):
        Model(tmp_path)
    folder = shutil.copytree(program, tmp_path / "copy")
    (folder / "weights.bin").write_bytes(b"short")
    with pytest.raises(ModelError, match=r"weights\.bin is damaged"):
        Model(folder)
    (folder / "manifest.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(ModelError, match="has format 2"):
        Model(folder)
    (folder / "manifest.json").write_text("{")
    with pytest.raises(ModelError, match="damaged"):
        Model(folder)
