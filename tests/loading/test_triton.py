import linecache
import runpy
import sys
from types import ModuleType

import numpy as np
import pytest

import gpusync as gs
from tests.support import slow

triton = pytest.importorskip("triton", minversion="3.6")
tl = triton.language


@triton.heuristics({"BLOCK": lambda given: triton.next_power_of_2(given["columns"])})
@triton.jit
def softmax(x, out, columns, step, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)
    row = tl.program_id(0) * columns + places * step
    values = tl.load(x + row, mask=places < columns, other=-float("inf"))
    weights = tl.exp(values - tl.max(values, 0))
    tl.store(out + row, weights / tl.sum(weights, 0), mask=places < columns)


@triton.jit
def total(x, out, count, scale, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, scale * tl.sum(tl.load(x + places, mask=places < count, other=0), 0))


@triton.jit
def locked(x, out, lock, TAKE: tl.constexpr, GIVE: tl.constexpr):
    places = tl.arange(0, 128)
    row = tl.load(x + tl.program_id(0) * 128 + places)
    while tl.atomic_cas(lock, 0, 1, sem=TAKE) == 1:
        pass
    tl.store(out + places, tl.load(out + places) + row)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0, sem=GIVE)


def test_softmax_is_clean():
    x = np.random.default_rng(0).standard_normal((3, 781), np.float32)
    report = gs.check(softmax[(3,)], x, np.zeros_like(x), 781, 1, num_warps=8)
    assert report.ok
    assert report.launches[0].block == (256, 1, 1)
    np.testing.assert_allclose(report.outputs[1], np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


def test_a_sum_is_clean_and_runs_on_the_cpu():
    x, out = np.arange(3000, dtype=np.float32), np.zeros(1, np.float32)

    def grid(given):
        return (triton.cdiv(given["count"], given["BLOCK"]),)

    assert gs.check(total[grid], x, out, len(x), 0.5, BLOCK=1024).ok
    gs.load(total)[grid](x, out, len(x), 0.5, BLOCK=1024)
    assert out[0] == x.sum() / 2


def test_a_relaxed_lock_is_flagged_at_its_python_line():
    arguments = np.ones((4, 128), np.float32), np.zeros(128, np.float32), np.zeros(1, np.int32)
    (finding,) = gs.check(locked[(4,)], *arguments, "relaxed", "relaxed").findings
    assert finding.kind == "race"
    assert finding.locations[0].file == __file__
    assert "tl.store(out + places" in finding.locations[0].text
    clean = gs.check(locked[(4,)], *arguments, "acquire", "release")
    assert clean.ok
    assert (clean.outputs[1] == 4).all()


def test_a_configuration_with_a_hook_is_refused_by_name():
    tuned = triton.runtime.Autotuner.__new__(triton.runtime.Autotuner)
    tuned.fn, tuned.configs = total, [triton.Config({"BLOCK": 64}, pre_hook=print)]
    with pytest.raises(gs.LaunchError, match="has a pre_hook"):
        gs.check(tuned[(1,)], np.zeros(1, np.float32), np.zeros(1, np.float32), 1, 1.0)


def test_a_copy_of_a_kernel_is_reported_in_its_own_file(tmp_path):
    source = (
        "import triton, triton.language as tl\n@triton.jit\ndef k(x):\n    tl.store(x, tl.program_id(0))\n"
    )
    for path in (tmp_path / "first.py", tmp_path / "second.py"):
        path.write_text(source)
        (finding,) = gs.check(runpy.run_path(str(path))["k"][(2,)], np.zeros(1, np.int32)).findings
        assert finding.locations[0].file == str(path)


def defined(path, name, source):
    path.write_text(f"import triton, triton.language as tl\n{source}\n")
    linecache.checkcache(str(path))
    return runpy.run_path(str(path))[name]


def races_of(path, source, target):
    report = gs.check(defined(path, "k", source)[(2,)], np.zeros(2, np.int32), target=target)
    return [(each.locations[0].file, each.locations[0].line) for each in report.findings]


@pytest.fixture
def other_module(monkeypatch):
    monkeypatch.setitem(sys.modules, "other", module := ModuleType("other"))
    return module


@pytest.mark.parametrize("target", ["sm_90", pytest.param("gfx942", marks=slow)])
def test_a_changed_constant_of_another_module_is_seen(tmp_path, other_module, target):
    path = tmp_path / "k.py"
    store = "tl.store(x + other.STEP * tl.program_id(0), tl.program_id(0))"
    source = f"import other\n@triton.jit\ndef k(x):\n    {store}"
    for step, races in ((1, []), (0, [(str(path), 5)])):
        other_module.STEP = step
        assert races_of(path, source, target) == races


@slow
def test_lines_added_among_the_decorators_move_a_finding(tmp_path):
    path = tmp_path / "k.py"
    for added in (0, 1):
        source = "@triton.jit\n" + "# A comment.\n" * added + "def k(x):\n    tl.store(x, tl.program_id(0))"
        assert races_of(path, source, "sm_90") == [(str(path), 4 + added)]


@slow
def test_a_copy_of_a_helper_is_reported_in_its_own_file(tmp_path, other_module):
    for path in (tmp_path / "first.py", tmp_path / "second.py"):
        other_module.put = defined(path, "put", "@triton.jit\ndef put(x):\n    tl.store(x, tl.program_id(0))")
        source = "import other\n@triton.jit\ndef k(x):\n    other.put(x)"
        assert races_of(tmp_path / "k.py", source, "sm_90") == [(str(path), 4)]


def test_autotuning_is_refused_by_name():
    tuned = triton.runtime.Autotuner.__new__(triton.runtime.Autotuner)
    tuned.fn, tuned.configs = total, [triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})]
    with pytest.raises(gs.LaunchError, match="total is autotuned"):
        gs.check(tuned[(1,)], np.zeros(1, np.float32), np.zeros(1, np.float32), 1, 1.0)


@triton.jit
def doubled(x, out):
    tl.store(out + tl.arange(0, 128), 2 * tl.load(x + tl.arange(0, 128)).to(tl.float32))


def test_float8_and_reinterpreted_arrays():
    ml_dtypes = pytest.importorskip("ml_dtypes")
    x = (np.arange(128) % 8).astype(ml_dtypes.float8_e4m3fn)
    wrapped = triton.runtime.jit.TensorWrapper.__new__(triton.runtime.jit.TensorWrapper)
    wrapped.base, wrapped.dtype = x.view(np.uint8), tl.float8e4nv
    for given in x, wrapped:
        report = gs.check(doubled[(1,)], given, np.zeros(128, np.float32))
        assert report.ok and (report.outputs[1] == 2 * (np.arange(128) % 8)).all()


@triton.jit
def fill_each(table):
    tl.store(tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)) + tl.arange(0, 128), 1.0)


def test_a_table_of_pointers_is_inconclusive_and_a_null_pointer_is_a_fault():
    row = np.zeros(128, np.float32)
    report = gs.check(fill_each[(1,)], np.array([row.ctypes.data]))
    assert (
        report.inconclusive and not report.findings and "stored in `table`" in " ".join(str(report).split())
    )
    assert [each.kind for each in gs.check(fill_each[(1,)], np.array([0])).findings] == ["bounds"]


@triton.jit
def look_back(status, out, IS_ATOMIC: tl.constexpr):
    block, before = tl.program_id(0), 0
    if block > 0:
        before = tl.load(status + block - 1, volatile=True)
        while before == 0:
            before = tl.load(status + block - 1, volatile=True)
    if IS_ATOMIC:
        tl.atomic_xchg(status + block, before + 1, sem="relaxed")
    else:
        tl.store(status + block, before + 1)
    tl.store(out + block, before)


@pytest.mark.parametrize("is_atomic", [True, False])
def test_a_plain_store_to_a_look_backs_flag_is_told_to_be_atomic(is_atomic):
    report = gs.check(look_back[(3,)], *np.zeros((2, 3), np.int32), IS_ATOMIC=is_atomic, num_warps=1)
    assert report.ok == is_atomic, report
    assert is_atomic or "set it with `tl.atomic_xchg`" in report.findings[0].fix, report


@triton.jit
def claim(slots, count, IS_CLAMPED: tl.constexpr):
    places = tl.arange(0, 32)
    if IS_CLAMPED:
        places = tl.where(places < count, places, 0)
    zeros = tl.zeros([32], tl.int32)
    tl.atomic_cas(slots + places, zeros, (tl.arange(0, 32) < count).to(tl.int32))


@pytest.mark.parametrize("is_clamped", [True, False])
def test_a_swap_that_strays_is_not_told_to_take_a_mask(is_clamped):
    report = gs.check(claim[(1,)], np.zeros(20, np.int32), 20, IS_CLAMPED=is_clamped, num_warps=1)
    assert report.ok == is_clamped, report
    assert is_clamped or "takes no mask" in report.findings[0].fix, report
