import os
import subprocess
import sys

import numpy as np
import pytest

import graphmill as gm
from graphmill.common.memory import _cgroup_limits
from graphmill.storage.cache import cached


def entry(name, built=None):
    def build(path):
        path.write_bytes(name.encode() * 1000)
        if built is not None:
            built.append(name)

    return cached("test", [name], build, ".bin")


def held(folder):
    return sorted(path.read_text()[0] for path in folder.glob("*/data.bin"))


def test_the_longest_unused_goes_first_and_is_built_again(empty_cache, monkeypatch):
    monkeypatch.setenv("GRAPHMILL_CACHE_SIZE", "3.5kB")
    built = []
    for age, name in enumerate("abca"):
        os.utime(entry(name, built).path, (age, age))
    entry("d", built)
    assert held(empty_cache) == ["a", "c", "d"]
    assert entry("b", built).content.to_pybytes() == b"b" * 1000
    assert built == [*"abcdb"]


def test_what_any_process_has_mapped_stays(empty_cache, monkeypatch):
    monkeypatch.setenv("GRAPHMILL_CACHE_SIZE", "1")
    view = np.frombuffer(entry("a").content, np.uint8)[:10]
    script = "from graphmill.storage.cache import cached\n"
    script += "cached('x', [], lambda path: path.write_text('b'), '.bin')"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert held(empty_cache) == ["a", "b"]
    del view
    entry("c")
    assert held(empty_cache) == ["c"]


def test_the_users_own_files_in_the_folder_stay(empty_cache, monkeypatch):
    monkeypatch.setenv("GRAPHMILL_CACHE_SIZE", "1")
    scratch = empty_cache.with_name("scratch")
    theirs, stale = [empty_cache / "cora" / "edges.csv", scratch / "notes.txt"], scratch / ".draft-0"
    for path in [*theirs, stale]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("some text")
        os.utime(path, (1, 1))
    entry("a")
    assert all(path.exists() for path in theirs)
    assert not stale.exists()


def test_a_bad_cap_is_named(empty_cache, monkeypatch):
    monkeypatch.setenv("GRAPHMILL_CACHE_SIZE", "plenty")
    with pytest.raises(gm.InputError, match="GRAPHMILL_CACHE_SIZE is 'plenty'"):
        entry("a")


def test_a_containers_memory_limit_is_read_in_either_version(tmp_path):
    files = {"pod/memory.max": "7", "pod/job/memory.max": "max", "memory/memory.limit_in_bytes": "9"}
    for name, text in (files | {"membership": "0::/pod/job\n4:memory:/elsewhere\n2:cpu:/\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _cgroup_limits(tmp_path / "membership", tmp_path) == [7, 9]
