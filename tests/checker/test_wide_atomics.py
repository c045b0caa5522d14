"""The checker finds, fixes and tunes the faults of atomics on 16-bit floats, vectors and pairs."""

from contextlib import nullcontext

import ml_dtypes
import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.sweep.lowering import Unsupported, lower
from gpusync.frontends.python.compiler import compile_kernel
from gpusync.frontends.python.signature import ArrayArgument, ConstantArgument
from gpusync.ir.ops import Op
from gpusync.ir.types import float32
from gpusync.targets.lookup import target_named
from tests.checker.support import changed, check, on_case, written
from tests.support import IS_SLOW, slow

HAND_OVER = """
    cells = flags.view({dtype})
    if gs.block_id() == 0:
        data[0] = 7
        {signal}
    else:
        while not {test}:
            pass
        out[0] = data[0]
"""
LOAD_PAIR = 'gs.atomic_load(cells, 0, "{1}", "device", count=2)[1]'
LOAD_SECOND = 'gs.atomic_load(cells, 1, "{1}", "device")'
SIGNALS = {
    "byte": ("gs.uint8", 'gs.atomic_store(cells, 1, 1, "{0}", "device")', LOAD_SECOND),
    "bfloat16": ("gs.bfloat16", 'gs.atomic_add(cells, 1, 1, "{0}", "device")', LOAD_SECOND),
    "float16 max": ("gs.float16", 'gs.atomic_max(cells, 1, 1, "{0}", "device")', LOAD_SECOND),
    "vector": ("gs.float32", 'gs.atomic_add(cells, 0, (1, 2, 3, 4), "{0}", "device")', LOAD_SECOND),
    "pair store": ("gs.int64", 'gs.atomic_store(cells, 0, (1, 2), "{0}", "device")', LOAD_PAIR),
    "pair exchange": ("gs.int64", 'gs.atomic_exchange(cells, 0, (0, 2), "{0}", "device")', LOAD_PAIR),
    "pair swap": (
        "gs.int64",
        'gs.atomic_cas(cells, 0, (0, 0), (1, 2), "{0}", "device")',
        'gs.atomic_cas(cells, 0, (1, 2), (3, 4), "{1}", "device")[0]',
    ),
}


def hand_over(folder, name, *orders):
    dtype, signal, test = SIGNALS[name]
    return written(
        folder, HAND_OVER.format(dtype=dtype, signal=signal.format(*orders), test=test.format(*orders))
    )


@pytest.mark.parametrize("name", SIGNALS if IS_SLOW else ["bfloat16", "vector", "pair swap"])
def test_a_relaxed_signal_is_a_race_that_its_fix_removes(name, tmp_path):
    path = hand_over(tmp_path, name, "relaxed", "relaxed")
    [finding] = check(path).findings
    assert (finding.kind, finding.verified) == ("race", True)
    mended = changed(tmp_path, path, finding.changes)
    assert mended.read_text() == hand_over(tmp_path, name, "release", "acquire").read_text()
    report = check(mended)
    assert report.ok and report.outputs[2][0] == 7


@pytest.mark.parametrize("name", [pytest.param("vector", marks=slow), "pair exchange"])
def test_tune_keeps_the_orders_that_are_needed(name, tmp_path):
    path = hand_over(tmp_path, name, "seq_cst", "seq_cst")
    tuned = changed(tmp_path, path, on_case(gs.tune, path).changes)
    assert tuned.read_text() == hand_over(tmp_path, name, "release", "acquire").read_text()


def test_a_plain_increment_of_a_16_bit_float_becomes_an_atomic_add(tmp_path):
    path = written(tmp_path, "sums = out.view(gs.bfloat16)\nsums[1] += 1")
    [finding] = check(path).findings
    assert finding.verified and 'gs.atomic_add(sums, 1, 1, "relaxed", "device")' in finding.fix
    assert check(changed(tmp_path, path, finding.changes)).outputs[2].view(ml_dtypes.bfloat16)[1] == 2


@gs.kernel
def accumulate(x, scope: gs.Const[str]):
    gs.atomic_add(x, 0, (gs.global_id() < 128, 0), "relaxed", scope)


@pytest.mark.parametrize("blocks", [2, 128], ids=["engine", "sweep"])
@pytest.mark.parametrize("dtype", [pytest.param(np.float32, marks=slow), ml_dtypes.bfloat16])
def test_a_vector_add_needs_a_scope_that_holds_its_blocks(dtype, blocks):
    report = gs.check(accumulate[blocks, 64], np.zeros(2, dtype), "device")
    assert report.ok and report.outputs[0].tolist() == [128, 0]
    assert ("every schedule" in str(report)) == (blocks == 128)
    report = gs.check(accumulate[blocks, 64], np.zeros(2, dtype), "block")
    assert [finding.kind for finding in report.findings] == ["race"]


@pytest.mark.parametrize(("target", "updates"), [("sm_80", 2), ("sm_90", 1)])
def test_the_sweep_refuses_an_update_of_several_values(target, updates):
    arguments = ArrayArgument(float32, 1, True), ConstantArgument("device")
    program = compile_kernel(accumulate.definition, arguments, target_named(target).traits).program
    assert sum(each.op is Op.ATOMIC_UPDATE for each in program.instructions()) == updates
    with pytest.raises(Unsupported) if updates == 1 else nullcontext():
        lower(program, {}, 16)


@pytest.mark.parametrize(("element", "kinds"), [(3, ["race"]), (4, [])])
def test_a_plain_store_races_with_each_element_of_a_vector(element, kinds, tmp_path):
    body = f"""
        halves = data.view(gs.float16)
        if gs.block_id():
            halves[{element}] = 1
        else:
            gs.atomic_add(halves, 0, (1, 1, 1, 1), "relaxed", "device")
    """
    assert [finding.kind for finding in check(written(tmp_path, body)).findings] == kinds


@pytest.mark.parametrize("expected", ["(1, 0)", "(0, 1)", "(0, 0)"])
def test_a_swap_that_fails_on_either_half_writes_neither(expected, tmp_path):
    body = f"""
        pairs = flags.view(gs.int64)
        if gs.block_id():
            out[0] = pairs[0] + pairs[1]
        else:
            gs.atomic_cas(pairs, 0, {expected}, (5, 6), "relaxed", "device")
    """
    assert check(written(tmp_path, body)).ok == (expected != "(0, 0)")


READS = {
    True: 'gs.atomic_load(pairs, 0, "relaxed", "device", count=2)',
    False: 'gs.atomic_load(pairs, 0, "relaxed", "device"), gs.atomic_load(pairs, 1, "relaxed", "device")',
}


@pytest.mark.parametrize("as_one", READS)
def test_only_a_pair_that_is_read_as_one_cannot_tear(as_one, tmp_path):
    body = f"""
        pairs = flags.view(gs.int64)
        if gs.block_id():
            key, value = {READS[as_one]}
            assert key == value
        else:
            gs.atomic_store(pairs, 0, (5, 5), "relaxed", "device")
    """
    assert check(written(tmp_path, body)).ok == as_one


@pytest.mark.parametrize(("order", "kinds"), [("relaxed", ["race"]), ("release", [])])
def test_a_pair_that_is_data_needs_its_signal_to_release(order, kinds, tmp_path):
    body = f"""
        pairs = data.view(gs.int64)
        if gs.block_id() == 0:
            gs.atomic_store(pairs, 0, (5, 6), "relaxed", "device")
            gs.atomic_store(flags, 0, 1, "{order}", "device")
        else:
            while not gs.atomic_load(flags, 0, "acquire", "device"):
                pass
            out[0] = gs.atomic_load(pairs, 0, "relaxed", "device", count=2)[1]
    """
    assert [finding.kind for finding in check(written(tmp_path, body)).findings] == kinds


@gs.kernel
def quantise(x, out, stride):
    i = gs.global_id()
    out[i // stride] = gs.fast_divide(gs.fast_exp(x[i]), gs.rsqrt(x[i]))


@pytest.mark.parametrize("blocks", [1, pytest.param(128, marks=slow)], ids=["engine", "sweep"])
def test_float8_and_approximations_compute_as_on_the_cpu(blocks):
    x = np.linspace(0, 8, 64 * blocks).astype(ml_dtypes.float8_e5m2)
    out = np.zeros(len(x), ml_dtypes.float8_e4m3fn)
    report = gs.check(quantise[blocks, 64], x, out, 1)
    quantise[blocks, 64](x, out, 1)
    assert report.ok and report.outputs[1].tobytes() == out.tobytes()
    assert [finding.kind for finding in gs.check(quantise[blocks, 64], x, out, 2).findings] == ["race"]


BESIDE_A_PAIR = """
    cells = flags.view(gs.int64)
    if gs.block_id() == 0:
        gs.atomic_cas(cells, 0, (0, 0), (1, 2))
    else:
        {wait}
        gs.atomic_add(cells, {half}, 1)
"""


def test_the_hint_for_atomics_of_two_sizes_names_them(tmp_path):
    body = BESIDE_A_PAIR.format(wait="", half=0).replace(
        "gs.atomic_cas(cells, 0, (0, 0), (1, 2))", "gs.atomic_add(flags, 0, 1)"
    )
    [finding] = check(written(tmp_path, body)).findings
    assert "atomics of 4 and of 8 bytes" in finding.fix


@pytest.mark.parametrize("half", [0, 1])
def test_an_atomic_on_half_of_a_pair_races_unless_it_is_ordered(half, tmp_path):
    """Morally strong accesses must overlap completely (PTX ISA 8.7)."""
    [finding] = check(written(tmp_path, BESIDE_A_PAIR.format(wait="", half=half))).findings
    assert "atomics of 8 and of 16 bytes" in finding.fix
    wait = f"while not {LOAD_PAIR.format('', 'acquire')}: pass"
    assert check(written(tmp_path, BESIDE_A_PAIR.format(wait=wait, half=half))).ok
