"""Host helpers become C functions, whatever state the cache is in."""

import ctypes

import pytest

import gpusync as gs
from gpusync.ir.layout import I64
from gpusync.runtime import native
from gpusync.targets.cpu import jit


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "gpusync"


def scaled(factor, number):
    @gs.function
    def scale(x: I64) -> I64:
        return x * factor

    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(native.load(scale)["scale"])(number)


def test_a_second_load_compiles_nothing(cache, monkeypatch):
    assert scaled(3, 5) == 15
    monkeypatch.delattr(jit, "object_code")
    assert scaled(3, 6) == 18


def test_a_changed_helper_is_not_stale(cache):
    assert [scaled(3, 5), scaled(4, 5)] == [15, 20]
    assert len(list(cache.iterdir())) == 1


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + data[:98:-1]]
)
def test_a_damaged_cache_is_repaired(cache, damage):
    scaled(3, 5)
    (path,) = cache.iterdir()
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    assert scaled(3, 5) == 15
    assert path.read_bytes() == whole


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    cache.write_text("a file in the directory's place")
    assert scaled(3, 5) == 15
