import os
import time

import pytest

from edgesdk.codegen.cache import cached, digest, lookup, trim
from edgesdk.errors import InputError


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGESDK_CACHE", str(tmp_path))


def entry(key, size=1000, age=0):
    folder = cached("test", key, lambda draft: (draft / "file").write_bytes(bytes(size)))
    os.utime(folder, (time.time() - age,) * 2)
    return folder


def test_the_same_bytes_cut_differently_have_different_names():
    assert digest("ab", "c") != digest("a", "bc")


def test_an_entry_is_built_once():
    entry("a", size=1)
    assert (entry("a", size=2) / "file").stat().st_size == 1


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failed_build_leaves_nothing(tmp_path, failure):
    def build(draft):
        (draft / "half").write_text("written")
        raise failure

    with pytest.raises(failure):
        cached("test", "a", build)
    assert list((tmp_path / "entries").iterdir()) == []


def test_the_first_of_two_builders_wins():
    def overtaken(draft):
        (draft / "file").write_text("late")
        entry("a", size=1)

    assert (cached("test", "a", overtaken) / "file").read_bytes() == bytes(1)


def test_trimming_removes_the_least_recently_used_and_spares_those_in_use():
    folders = [entry("old", age=9000), entry("revived", age=8000), entry("middle", age=7000), entry("new", age=6000)]
    assert lookup("test", "revived")
    trim(2000)
    assert [folder.exists() for folder in folders] == [False, True, False, True]
    trim(0)
    assert [folder.exists() for folder in folders] == [False, True, False, False]


def test_large_entries_go_before_older_small_ones():
    small, large = entry("small", age=9000), entry("large", size=1 << 20, age=1000)
    trim(1 << 20)
    assert (small.exists(), large.exists()) == (True, False)


def test_building_keeps_the_cache_under_its_cap(tmp_path, monkeypatch):
    old = entry("old", size=2 << 20, age=9000)
    (tmp_path / "trimmed").unlink()
    monkeypatch.setenv("EDGESDK_CACHE_MIB", "1")
    assert entry("new").exists()
    assert not old.exists()


def test_a_cap_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("EDGESDK_CACHE_MIB", "2G")
    with pytest.raises(InputError, match="EDGESDK_CACHE_MIB"):
        entry("a")
