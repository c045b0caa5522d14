"""HIP kernels load, run on the CPU and are checked, through `gs.load` and `gpusync check`."""

from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import gpusync as gs
from gpusync.cli.main import app
from gpusync.loading.compilers.inlining import inlined

SOURCE = Path(__file__).with_name("values.hip")
SMALL = """#include <hip/hip_runtime.h>
__global__ void k(int* out) { out[threadIdx.x % warpSize] = threadIdx.x; }
"""


@pytest.fixture(scope="module")
def module():
    return gs.load(SOURCE)


def line_of(text):
    return next(n for n, line in enumerate(SOURCE.read_text().splitlines(), 1) if text in line)


def test_calls_structs_arrays_and_variables(module):
    out = np.zeros(10, np.int32)
    module.write("offset", np.float32(0.5))
    arguments = (np.int8(21), np.float32(0), np.float32(0), np.float32(7.5), out), 3
    report = gs.check(module["language"][1, 1], *arguments)
    assert report.ok, report
    module["language"][1, 1](*arguments)
    assert out.tolist() == [9, 3, 55, 42, 0, 9, 8, 131, 0, 2]
    assert module.read("table", np.int32).tolist() == [1, 2, 3, 4]


def test_large_structs_are_copied_through_dynamic_shared_memory(module):
    records = np.arange(8 * 41.0).reshape(8, 41)
    launch = module["reverse"].configure(1, 8, shared_bytes=records.nbytes)
    report = gs.check(launch, records)
    assert report.ok, report
    assert (report.outputs[0] == records[::-1]).all()


def test_atomics(module):
    counts, extremes = np.zeros(6, np.int32), np.zeros(2, np.float32)
    module["updates"][3, 65](counts, extremes)
    xor = np.bitwise_xor.reduce(np.arange(1, 196))
    assert counts.tolist() == [-390, -194, 5, xor, -1, 17 * 195]
    assert extremes.tolist() == [97.5, 194]


def test_printf_and_assert(module, capfd):
    module["speak"][1, 1](3)
    assert capfd.readouterr().out == f"3 apples  1.50 {-1 << 40} x%\n"
    with pytest.raises(AssertionError, match=rf"(?s)values.hip:{line_of('assert(')}.*n < 5"):
        module["speak"][1, 1](5)


def test_a_finding_has_the_names_and_the_line_of_the_source(module):
    launch, out = module["past_the_tile"][1, 8], np.zeros(8, np.int32)
    assert gs.check(launch, out, 3).ok
    text = str(gs.check(launch, out, row=4))
    assert "error[bounds]" in text and "`tile" in text and f"values.hip:{line_of('tile[row]')}:" in text


def test_a_local_array_may_not_be_indexed_into_its_neighbour(module):
    launch, out = module["past_a_local_array"][1, 1], np.zeros(1, np.int32)
    assert gs.check(launch, out, 4).ok
    report = gs.check(launch, out, 5)
    assert [each.kind for each in report.findings] == ["bounds"]
    assert "4 bytes at offset 16 are outside the 16 of items" in str(report)


def test_a_variable_may_not_be_used_before_it_is_set(module):
    launch, out = module["variables"][1, 4], np.zeros(8, np.int32)
    report = gs.check(launch, out, 0)
    assert report.ok and report.outputs[0][:4].tolist() == [12] * 4
    for bit, name in enumerate(["sum", "limit", "target", "colour"]):
        report = gs.check(launch, out, 1 << bit)
        assert report.findings[0].kind == "uninitialised" and f"a read of `{name}`" in str(report)
    launch(out, 1)
    assert out.tolist() == [12] * 4 + [1] * 4


def test_a_variable_may_start_as_nan(module):
    out = np.zeros(2, np.int32)
    module["remainders"][1, 1](out)
    assert out.tolist() == [1, -4]
    assert str([module.read(name, np.float32).tolist() for name in ("special", "specials")]) == (
        "[[nan, -0.0], [1.0, nan]]"
    )


def test_bitcode_that_llvm_cannot_read_is_a_clear_error():
    with pytest.raises(gs.CompileError, match="LLVM cannot read the bitcode"):
        inlined(b"BC\xc0\xde" + bytes(60))


def test_what_is_not_modelled_is_named_all_at_once_if_it_is_reached(module):
    assert gs.check(module["exotic"][1, 1], np.zeros(1, np.int32)).ok
    report = gs.check(module["exotic"][1, 1], np.ones(1, np.int32))
    assert not report.ok and not report.findings
    assert "llvm.amdgcn.s.getpc" in str(report) and "llvm.amdgcn.s.getreg" in str(report)


def test_a_buffer_gives_zeros_past_its_length_but_not_past_its_array(module):
    launch, given, out = (
        module["through_a_buffer"][1, 2],
        np.arange(1, 7, dtype=np.int32),
        np.ones(8, np.int32),
    )
    report = gs.check(launch, given, out, 24)
    assert report.ok, report
    assert report.outputs[1].tolist() == [1, 2, 3, 4, 5, 6, 0, 0]
    assert [each.kind for each in gs.check(launch, given, out, 32).findings] == ["bounds"]


def test_a_template_is_instantiated_by_name_and_keeps_its_launch_bounds(module):
    out, kernel = np.zeros(128, np.int16), module["count<short, 3>"]
    kernel[1, 3](out)
    assert out[:3].tolist() == [64, 67, 70]
    with pytest.raises(gs.LaunchError, match="launch bounds of 64"):
        kernel[1, 128](out)


def test_a_kernel_is_checked_only_for_the_arch_that_it_was_given(module):
    pinned = gs.load(module.file, arch="gfx942")
    with pytest.raises(gs.LaunchError, match=r"compiled for gfx942.*arch='gfx90a'"):
        gs.check(pinned["speak"][1, 1], 1, target="gfx90a")


@pytest.mark.parametrize(
    ("name", "options", "status"),
    [("k.hip", [], 0), ("k.cpp", ["--target", "gfx1100"], 1), ("k.cu", ["--", "--offload-arch=gfx90a"], 0)],
)
def test_the_command_takes_cpp_for_hip_when_it_is_given_an_amd_target(tmp_path, name, options, status):
    (tmp_path / name).write_text(SMALL)
    launch = ["--grid", "1", "--block", "64", "--arg", "int32[64]"]
    result = CliRunner().invoke(app, ["check", str(tmp_path / name), *launch, *options])
    assert result.exit_code == status, result.output
    assert f"on {options[-1].rpartition('=')[2] if options else 'gfx942'}" in result.output


def test_llvm_ir_is_loaded_from_a_file(module, tmp_path):
    (tmp_path / "k.ll").write_text(module.ptx)
    assert gs.check(gs.load(tmp_path / "k.ll")["past_the_tile"][1, 8], np.zeros(8, np.int32), 4).findings
