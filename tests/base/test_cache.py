import ctypes
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import edgesdk
from edgesdk.base.cache import (
    cache_folder,
    cached,
    cached_answer,
    confirm,
    digest,
    locked,
    lookup,
    read_note,
    trim,
    write_note,
)
from edgesdk.base.errors import InputError
from edgesdk.codegen import toolchain
from edgesdk.codegen.toolchain import compile_c, link_library, triple
from edgesdk.targets.cpus import host_cpu
from support.projects import write_project

SHARED_CACHE = str(cache_folder())


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGESDK_CACHE", str(tmp_path))


def entry(key, size=1000, age=0):
    folder = cached("test", key, lambda draft: (draft / "file").write_bytes(bytes(size)))
    os.utime(folder.parent, (time.time() - age,) * 2)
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


def zero_a_block(path):
    with path.open("r+b") as file:
        size = path.stat().st_size
        file.seek(size // 3)
        file.write(bytes(min(4096, size - size // 3)))


DAMAGES = {
    "zeroed": zero_a_block,
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "missing": lambda path: path.unlink(),
    "renamed": lambda path: path.rename(path.with_name("other")),
    "joined by another": lambda path: path.with_name("other").touch(),
    "not executable": lambda path: path.chmod(0o644),
    "folder missing": lambda path: shutil.rmtree(path.parent.parent),
}
CONTENT = np.random.default_rng(0).bytes(600_000)


def program():
    def build(draft):
        (draft / "bin").mkdir()
        (draft / "bin" / "runner").write_bytes(CONTENT)
        (draft / "bin" / "runner").chmod(0o755)

    return cached("test", "a", build) / "bin" / "runner"


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_rebuilt(damage):
    DAMAGES[damage](used := program())
    assert lookup("test", "a") is None
    with pytest.raises(OSError, match="damaged or removed while in use"):
        confirm([used])
    rebuilt = program()
    assert rebuilt.read_bytes() == CONTENT and os.access(rebuilt, os.X_OK)
    assert list(rebuilt.parent.iterdir()) == [rebuilt]
    assert program() == rebuilt


def test_all_who_find_the_same_damage_get_one_lasting_folder():
    with ThreadPoolExecutor(6) as pool:
        for _ in range(10):
            zero_a_block(program())
            (path,) = set(pool.map(lambda _: program(), range(6)))
            assert path.read_bytes() == CONTENT


def test_a_yes_does_not_decay_into_a_no(tmp_path):
    assert cached_answer("test", "a", lambda: True)
    next(tmp_path.rglob("yes")).unlink()
    assert cached_answer("test", "a", lambda: True)


@pytest.mark.parametrize("damage", ["zeroed", "truncated", "missing"])
def test_a_damaged_note_is_forgotten(tmp_path, damage):
    write_note("test", "a", b"earlier")
    write_note("test", "a", CONTENT)
    assert read_note("test", "a") == CONTENT
    DAMAGES[damage](next(tmp_path.rglob("note")))
    assert read_note("test", "a") is None


def test_without_a_writable_home_the_cache_is_a_private_temporary_folder(tmp_path, monkeypatch):
    for name in ("EDGESDK_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", os.devnull)  # Not even root can write there.
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    entry, folder = cached("test", "a", lambda draft: (draft / "file").touch()), cache_folder()
    assert entry.is_relative_to(folder) and folder.parent == tmp_path and folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert cache_folder().is_relative_to(os.devnull)
    folder.rename(tmp_path / "elsewhere").chmod(0o700)
    folder.symlink_to(tmp_path / "elsewhere")
    assert cache_folder().is_relative_to(os.devnull)


def test_zig_keeps_nothing_at_home_and_its_damage_is_found(tmp_path, home, monkeypatch):
    def library(number):
        source = f"#include <stdlib.h>\nint edgesdk_f(char *text) {{ return atoi(text) + {number}; }}"
        return link_library("f.so", target, [compile_c(source, target)])

    monkeypatch.delenv("XDG_CACHE_HOME")
    target = triple(host_cpu().arch)
    library(1)
    zero_a_block(next(tmp_path.glob("entries/zig-*/**/libc.so.6")))
    assert ctypes.CDLL(library(2)).edgesdk_f(b"40") == 42
    assert [path.name for path in home.iterdir()] == [".ssh"]  # which every test's home starts with


@pytest.mark.parametrize(
    ("arch", "more"), [("x86_64", {"fma.o", "fmaf.o"}), pytest.param("aarch64", set(), marks=pytest.mark.slow)]
)
def test_a_static_link_needs_few_of_musl_s_files_and_builds_none_again(tmp_path, monkeypatch, arch, more):
    monkeypatch.setenv("EDGESDK_CACHE", SHARED_CACHE)
    target = triple(arch, static=True)
    monkeypatch.chdir(toolchain._ZIG.parents[1])  # as in a project that holds its own environment
    code = compile_c("int main(void) { return 0; }", target)
    toolchain._system_libraries(target, ["cc"])
    run_zig, objects = toolchain._run_zig, set()

    def watched(arguments, cache, folder):
        run_zig(arguments, cache, folder)
        objects.update(path.name for path in cache.rglob("*.o"))

    monkeypatch.setattr(toolchain, "_run_zig", watched)
    toolchain.run_linker(tmp_path / "empty", target, code)
    assert objects == {"crt1.o", "compiler_rt_zcu.o", "zigc_zcu.o"} | more


def test_a_shared_library_s_link_copies_few_files_and_builds_none_again(monkeypatch):
    target = triple(host_cpu().arch)
    code = compile_c("int edgesdk_f(void) { return 0; }", target)
    link_library("first.so", target, [code])
    run_zig, built = toolchain._run_zig, []

    def watched(arguments, cache, folder):
        run_zig(arguments, cache, folder)
        built.extend(path.suffix for path in cache.glob("o/*/*"))

    monkeypatch.setattr(toolchain, "_run_zig", watched)
    link_library("second.so", target, [code])
    assert ".a" in built and not {".o", ".s"}.intersection(built)


def test_a_lock_keeps_out_only_those_who_ask_for_its_name():
    def enter(name):
        with locked(name):
            entered.append(name)

    entered = []
    with ThreadPoolExecutor(2) as pool, locked("held"):
        pool.submit(enter, "held")
        pool.submit(enter, "free").result()
        entered.append("released")
    assert entered == ["free", "released", "held"]


def test_an_object_that_is_damaged_after_its_lookup_is_not_linked():
    target = triple(host_cpu().arch)
    code = compile_c('const char edgesdk_text[] = "right";', target)
    code.write_bytes(code.read_bytes().replace(b"right", b"wrong"))
    with pytest.raises(OSError, match="damaged or removed while in use"):
        link_library("f.so", target, [code])


@pytest.mark.slow
def test_no_damage_reaches_a_bundle_or_a_result(tmp_path):
    def emulated():
        command = [sys.executable, "-m", "edgesdk", "emulate", "inputs.npy", "--json"]
        return subprocess.run(command, cwd=config.parent, capture_output=True, check=True).stdout

    def damage_all(damage):
        for entry in (tmp_path / "entries").iterdir():
            if files := [path for path in entry.rglob("*") if path.is_file()]:
                largest = max(files, key=lambda path: path.stat().st_size)
                # No process survives a change to a library that it has open, so damage a copy.
                Path(shutil.copy(largest, tmp_path / "copy")).replace(largest)
                DAMAGES[damage](largest)

    config = write_project(tmp_path / "project")
    bundle, results = edgesdk.compile(config).path.read_bytes(), emulated()
    for damage in ("zeroed", "truncated", "missing"):
        damage_all(damage)
        assert emulated() == results
        damage_all(damage)
        assert edgesdk.compile(config).path.read_bytes() == bundle
