"""AMD code objects, and what their assembly must and must not have."""

import math
import re
import shutil
import subprocess

import numpy as np
import pytest

import gpusync as gs
from gpusync.ir.program import pack
from gpusync.targets.amdgpu import rocm
from gpusync.targets.amdgpu.chips import CHIPS
from tests.targets.kernels import ARGUMENTS, everything

NAMES = [chip.name for chip in CHIPS]
FLOATS, INTEGERS = np.zeros(4, np.float32), np.zeros(4, np.int32)


@pytest.mark.parametrize("chip", CHIPS, ids=NAMES)
def test_every_operation_links_with_its_arguments_where_the_runtime_packs_them(chip, linker, tmp_path):
    code = everything.compile(*ARGUMENTS, target=chip.name)
    assert code.binary.startswith(b"\x7fELF")
    if not shutil.which("llvm-readobj"):
        pytest.skip("needs llvm-readobj")
    (tmp_path / "kernel.hsaco").write_bytes(code.binary)
    notes = subprocess.check_output(["llvm-readobj", "--notes", tmp_path / "kernel.hsaco"], text=True)
    found = re.findall(r"\.offset: +(\d+)\s+\.size: +(\d+)\s+\.value_kind: +(?!hidden)\w", notes)
    offsets, _ = pack(code.parameters)
    assert [(int(at), int(size)) for at, size in found] == [
        (offset, type_.size) for offset, type_ in zip(offsets, code.parameters, strict=True)
    ]
    assert re.search(rf"\.name: +{code.symbol}\n", notes)
    assert re.search(rf"\.wavefront_size: +{chip.lanes}\n", notes)
    assert re.search(r"\.max_flat_workgroup_size: +1024\n", notes)
    assert "hostcall" not in notes


@gs.kernel
def arithmetic(x):
    thread = gs.thread_id()
    x[thread] = x[thread + 1] * x[thread + 2] + x[thread + 3]


@pytest.mark.parametrize("chip", NAMES)
def test_floats_are_neither_fused_nor_flushed(chip):
    assembly = arithmetic.compile(FLOATS, target=chip).assembly
    assert re.findall(r"v_(?:dual_)?(\w+)_f32", assembly) == ["mul", "add"]
    assert ".amdhsa_float_denorm_mode_32 3" in assembly


@gs.kernel
def timed(x, time):
    start = gs.clock()
    x[gs.thread_id()] = x[gs.thread_id() + 1]
    gs.memory_fence()
    time[0] = gs.clock() - start


@pytest.mark.parametrize("chip", NAMES)
def test_what_is_timed_stays_between_the_clocks(chip):
    assembly = timed.compile(FLOATS, np.zeros(1, np.int64), target=chip).assembly
    order = re.findall(r"s_memtime|GET_REALTIME|SHADER_CYCLES_LO|global_load|global_store", assembly)
    assert order == [order[0], "global_load", "global_store", order[0], "global_store"]


@gs.kernel
def wait_then_vote(flags, out):
    polls = 0
    while True:
        while True:
            polls += 1
            if gs.atomic_load(flags, gs.thread_id(), "relaxed"):
                break
        out[gs.thread_id()] = gs.ballot(polls > 3)
        if polls > 100:
            return


def test_lanes_that_leave_an_inner_loop_wait_for_the_others():
    """Folded into one loop, each lane would go on to the vote as soon as its own flag had changed."""
    assembly = wait_then_vote.compile(INTEGERS, INTEGERS, target="gfx942").assembly
    label, body = re.findall(r"(\.LBB\w+):\n((?:\t.*\n)*?\tglobal_load.*sc1\n(?:\t.*\n)*)", assembly)[0]
    assert f"s_cbranch_execnz {label}\n" in body


@gs.kernel
def exponential(x):
    x[0] = math.exp(x[0])


def test_missing_rocm_is_one_clear_message(monkeypatch, tmp_path):
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    monkeypatch.delenv("HIP_DEVICE_LIB_PATH", raising=False)
    assert "v_exp_f32" in exponential.compile(FLOATS, target="gfx942").assembly
    with pytest.raises(gs.CompileError, match=r"(?s)exp of a float64 needs ROCm's.*math\.exp.*set ROCM_PATH"):
        exponential.compile(np.zeros(1), target="gfx942")


@pytest.mark.skipif(not rocm.find_ocml(), reason="needs ROCm's ocml.bc")
def test_rocms_maths_is_linked_in(linker):
    code = exponential.compile(np.zeros(1), target="gfx1100")
    assert "v_ldexp_f64" in code.assembly
    assert code.binary


def test_only_the_binary_needs_a_linker(monkeypatch):
    monkeypatch.setattr(rocm, "find_linker", lambda: None)
    code = arithmetic.compile(INTEGERS, target="gfx90a")
    assert "s_endpgm" in code.assembly
    with pytest.raises(gs.CompileError, match=r"(?s)needs the linker ld\.lld.*pip install 'gpusync\[hip\]'"):
        _ = code.binary
