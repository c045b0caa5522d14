"""What the language refuses, with the user's line and what to write."""

import textwrap

import numpy as np
import pytest

import gpusync as gs

OUTER = """
TABLE, ARRAY, LOCK = [1, 2], np.zeros(3), gs.Mutex("block")
def plain(a):
    return a
@gs.function
def endless(a):
    return endless(a) + 1
@gs.function
def sometimes(a):
    if a:
        return a
@gs.function(inline=False)
def apart(a):
    return gs.local_array(2, gs.int32)
@gs.record
class Box:
    item: int
@gs.kernel
def kernel(x, mask, n):
"""
REFUSED = {
    "y = [1, 2]": "kernels have no lists",
    "y = {1: 2}": "kernels have no dicts",
    "y = 1j": "kernels have no complex values",
    "raise ValueError": "assert condition",
    "import os": "import it outside",
    "global z": "no global statements",
    "try: pass\nexcept ValueError: pass": "no try statements",
    "return 1": "a kernel returns no value",
    "yield": "kernels have no generators",
    "x[0] = missing": "name 'missing' is not defined",
    "x[0] = y; y = 1": "y is read before it is assigned",
    "x[0] = TABLE[0]": "TABLE is a list",
    "x[0] = ARRAY[0]": "pass it as an argument",
    "x[0] = plain(1)": "decorate it with @gs.function",
    "x[0] = np.sum(x)": "sum cannot be called in a kernel",
    "x[0] = gs.nothing()": "gpusync has no attribute 'nothing'",
    "x[0] = endless(n)": "endless calls itself without end",
    "x[0] = sometimes(n)": "on one path and None on another",
    "x[0] = sometimes()": "missing a required argument: 'a'",
    "x[0] = x + 1": "index the array",
    "x[0] = x.sum()": "an array has no 'sum'",
    "x[0, 1] = 1": "has 2 indices here",
    "x[n / 2] = 1": "use // to divide integers",
    "x[n > 0] = 1": "a bool cannot be an index",
    "x[:] = 1": "write a loop",
    "x[0] = 2**31": "2147483648 does not fit int32",
    "x[0] = 1 // 0": "by zero",
    "x[0] = 2 ** 10**9": "this constant is too large",
    "x[0] = n ** -1": "negative power",
    "x[0] = n & 1.0": "& is not defined for a run-time int64 and 1.0",
    "x[0] = mask[0] + n": "no integer type holds both uint64 and int64",
    "x[0] = mask[0] == n": "no integer type holds both uint64 and int64",
    "y = x if n else 1": "this value is a 1-dimensional array of int32 on one path and 1 on another",
    "a, b = 1, 2, 3": "cannot unpack a tuple of 3 into 2 names",
    "if x: pass": "neither true nor false",
    "for i in n: pass": "cannot loop over a run-time int64",
    "for i in range(1.5): pass": "must be an integer",
    "for i in range(0, n, 0): pass": "step cannot be zero",
    "for i in gs.static_range(n): pass": "known at compile time",
    "for i in gs.static_range(10**30): pass": "unrolls at most",
    "with LOCK: pass": "LOCK is a Mutex from outside the kernel",
    "y = sum((z := k) for k in (1, 2))": "cannot assign with :=",
    "with x: pass": "not a context manager",
    "Box(1).item = 2": "dataclasses.replace",
    "print(x)": "cannot print a 1-dimensional array",
    "print(f'{n:x}')": "takes no format",
    "gs.sync_threads": "sync_threads is not called",
    "gs.thread_id(3)": "there is no axis 3",
    "gs.thread_id(0, 1)": "call it as thread_id(axis=0)",
    "gs.shared_array(n, gs.int32)": "gs.Const[int]",
    "gs.shared_array(0, gs.int32)": "at least one element",
    "gs.shared_array(4, 'text')": "expected a dtype",
    "gs.local_array(2**40, gs.int32)": "the limit is",
    "gs.fence('aquire')": "'aquire' is not a valid order",
    "gs.fence('release', 'gpu')": '"cluster", "device" or "system"',
    "gs.fence('release', 'device', 'local')": "'local' is not a valid space",
    "gs.fence(5, 0)": "the number 0 is not a valid scope",
    "scope = 1; gs.atomic_add(x, 0, 1, 0, scope)": "the number 1 is not a valid scope",
    "gs.atomic_load(x, 0, scope=True)": "the number True is not a valid scope",
    "gs.fence(gs.Scope.DEVICE)": "Scope.DEVICE is not a valid order",
    "gs.fence('release' if n else 'acquire')": "use gs.Order",
    "gs.atomic_store(x, 0, 1, 'acquire')": 'a store cannot have order "acquire"',
    "gs.atomic_load(x, 0, gs.Order.ACQ_REL)": 'a load cannot have order "acq_rel"',
    "gs.atomic_add(x[0], 0, 1)": "pass the array and the index apart",
    "gs.atomic_add(x, 0, 0.5)": "this value is a float",
    "gs.atomic_add(x, 0, (1, 2, 3))": "no vector of 3",
    "gs.atomic_cas(x.view(gs.int32), 0, (0, 0), (1, 2))": "one element, or a pair of 64-bit elements",
    "gs.atomic_store(x.view(gs.int64), 0, (1, 2, 3, 4))": "one element, or a pair of 64-bit elements",
    "gs.atomic_load(x, 0, count=4)": "count can only be 2",
    "gs.atomic_add(x.view(gs.float8_e5m2), 0, 1)": "no atomics on float8_e5m2 but loads and stores",
    "gs.atomic_add(x.view(gs.int16), 0, 1)": "no atomics on int16",
    "gs.atomic_or(x.view(gs.float32), 0, 1)": "atomic_or needs integers",
    "gs.atomic_add(gs.local_array(1, gs.int32), 0, 1)": "no other thread can see",
    "gs.load_vector(x, 0, 8)": "no vector of 8 int32",
    "gs.load_vector(x[::2], 0)": "contiguous",
    "gs.bitcast(n, gs.float32)": "differ in size",
    "gs.shuffle_idx(n, 0, width=64)": "up to the warp's 32 lanes",
    "gs.shuffle_up(x, 1)": "expected a number",
    "gs.ballot(True, mask=0.5)": "a mask must be an integer",
    "gs.ballot(0xFFFFFFFF, n > 0)": "the mask comes last",
    "gs.shuffle_down(0xFFFFFFFF, n, 16)": "the mask comes last",
    "gs.shuffle_idx(gs.uint32(-1), n, 0)": "the mask comes last",
    "gs.shuffle_down(gs.lane_mask(), x[0], 16)": "the mask comes last",
    "gs.shuffle_up(n, x[0], 1)": "the mask comes last",
    "gs.shuffle_xor((1 << n) - 1, x[0], 1, 32)": "the mask comes last",
    "gs.shuffle_idx(gs.uint32(mask[0]), x[0] / 2, n)": "the mask comes last",
    "gs.shuffle_idx(0xFFFF, x[0], 2)": "the mask comes last",
    "gs.match_any(0xFFFFFFFF, n)": "the mask comes last",
    "gs.match_any(gs.lane_mask(), x[0])": "the mask comes last",
    "gs.match_all(mask[0], gs.lane_id() % 4)": "the mask comes last",
    "gs.syncthreads()": "did you mean 'sync_threads'?",
    "gs.atomicAdd(x, 0, 1)": "did you mean 'atomic_add'?",
    "gs.lane_sum(n, op='mean')": "'mean' is not a known operation",
    "gs.block_sum(1.5, 'xor')": "^ is not defined",
}


def refusal(module, body):
    program = module(OUTER + textwrap.indent(body, "    ") + "\n")
    with pytest.raises(gs.CompileError) as caught:
        program.kernel.compile(np.zeros(4, np.int32), np.zeros(4, np.uint64), 3, target="sm_90")
    return program, caught.value


@pytest.mark.parametrize("body", REFUSED)
def test_refusal(module, body):
    program, error = refusal(module, body)
    assert REFUSED[body] in str(error)
    assert f"{program.__file__}:{program.kernel.definition.span.line + 2}" in str(error)


def test_the_whole_message(module):
    program, error = refusal(module, 'é = "é"; gs.atomic_store(x, 0, 1, "acquire")')
    assert str(error) == textwrap.dedent(f"""\
        {program.__file__}:23: error: a store cannot have order "acquire"
            é = "é"; gs.atomic_store(x, 0, 1, "acquire")
                     ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
        fix: use "relaxed", "release" or "seq_cst\"""")


def test_a_variable_keeps_its_kind_round_a_loop(module):
    _, error = refusal(module, "best = None\nfor i in range(n):\n    best = x[i] if best is None else best")
    assert "best is None before this block, which may repeat, and a run-time int32 in it" in str(error)


@pytest.mark.parametrize("path", ["if n", "for i in range(n)"])
def test_no_type_holds_a_uint64_and_a_signed_integer(module, path):
    assert "y is given both" in str(refusal(module, f"y = n\n{path}: y = mask[0]\nx[0] = y")[1])


def test_scopes_and_widths_that_cannot_be_mistaken_are_taken(module):
    body = """
    gs.fence(5, gs.Scope(4)), gs.fence(5, n), gs.fence(5, gs.Scope.BLOCK if n else gs.Scope.DEVICE)
    gs.shuffle_down(mask[0], 1, 16), gs.shuffle_down(mask[0], n, width=16), gs.shuffle_idx(n / 2, n, 8)
    gs.shuffle_idx(x[0], n, None, mask[1]), gs.shuffle_xor(x[0], n, None), gs.shuffle_up(n, x[0], 8, None)
    gs.shuffle_idx(x[0], n, 8, gs.lane_mask()), gs.match_any(mask[0], mask[1]), gs.match_all(mask[0], mask=n)
    gs.match_any(x[0], n), gs.match_any(mask[0], 0xFFFF), gs.match_any(mask[0], (1 << n) - 1)
    for offset in range(n):
        gs.shuffle_down(x[0], offset, 16), gs.shuffle_idx(mask[0], n, 8, mask=mask[1])
    """
    code = module(OUTER + body).kernel.compile(np.zeros(4, np.int32), np.zeros(4, np.uint64), 3)
    assert "fence.sc.gpu" in code.assembly and "shfl.sync.down" in code.assembly


def test_an_array_cannot_outlive_the_iteration_that_declares_it(module):
    body = "for i in range(n):\n    new = gs.local_array(4, gs.int32)\n    new[0] = x[1]\n    x = new"
    assert "x carries an array into the next iteration" in str(refusal(module, body)[1])


def test_a_local_array_cannot_outlive_its_function(module):
    assert "apart returns a local array" in str(refusal(module, "apart(n)")[1])


def test_unrolling_has_a_limit(module):
    _, error = refusal(module, "for i in gs.static_range(9999):\n    for j in gs.static_range(9999): pass")
    assert "more than 50,000 unrolled iterations" in str(error)


def test_a_function_with_no_source():
    namespace = {}
    exec("def hidden(): pass", namespace)
    with pytest.raises(gs.CompileError, match="cannot find the source of hidden"):
        gs.kernel(namespace["hidden"])[1, 1]()


def test_a_primitive_on_the_host():
    with pytest.raises(RuntimeError, match=r"thread_id\(\) can be called only inside a kernel"):
        gs.thread_id()
