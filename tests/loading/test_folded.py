"""A race in the source is found although nvcc's optimiser removes it."""

import functools
import shutil
from pathlib import Path

import numpy as np
import pytest

import gpusync as gs
from gpusync.frontends.ptx.module import PtxModule
from gpusync.loading.compilers import nvcc
from gpusync.loading.compilers.inputs import Inputs
from gpusync.loading.cuda_source import cuda_file
from gpusync.loading.lost_stores import lines_without_stores
from tests.programs.test_agents import runner

SOURCE = Path(__file__).with_name("folded.cu")
FOLDED = "__shared__ int s; if (threadIdx.x == 0) s = 42; __syncthreads(); out[threadIdx.x] = s;"


@functools.cache
def load(*defines):
    return gs.load(SOURCE, defines)


def check(module, kernel):
    return gs.check(module[kernel][1, 64], np.zeros(128, np.int32))


@pytest.mark.parametrize("kernel", ["broadcast", "with_a_tile", "half_of_a_pair<42>"])
def test_a_removed_race_is_one_finding_with_its_fix(kernel):
    (finding,) = check(load(), kernel).findings
    assert finding.kind == "race" and finding.verified and "__syncthreads()" in finding.diff, finding
    assert not finding.caveat
    assert check(load("FIXED"), kernel).ok


@pytest.mark.parametrize("kernel", ["cancelled", "put_back", "cancelled_in_helpers", "cancelled_on_one_line"])
def test_stores_to_global_memory_that_cancel_out_still_race(kernel):
    findings = check(load(), kernel).findings
    assert {each.kind for each in findings} == {"race"}
    assert "optimiser removes the store" in " ".join(findings[0].notes)
    assert check(load("FIXED"), kernel).ok


def test_stores_that_are_only_merged_need_no_second_build():
    module = PtxModule(load().ptx)
    (symbol,) = (each for each in module.kernels if "merged" in each)
    assert not lines_without_stores(module.program(symbol), None)


def test_a_kernel_on_one_line_gets_a_barrier_between_its_statements(tmp_path):
    (tmp_path / "k.cu").write_text(
        f"__global__ void k(int* out) {{ {FOLDED} }}".replace("__syncthreads();", "")
    )
    (finding,) = check(gs.load(tmp_path / "k.cu"), "k").findings
    assert finding.verified and "s = 42;  __syncthreads(); out[" in finding.diff, finding


def test_a_waiver_covers_a_removed_race():
    report = check(load(), "waived")
    assert report.ok and report.waived


def test_a_program_has_the_finding_once(tmp_path):
    report = runner(tmp_path, SOURCE, "-DPROGRAM")()
    (finding,) = report.findings
    assert finding.verified and "optimiser removes `s`" in " ".join(finding.notes), finding
    assert not report.limit


def test_a_source_that_has_changed_is_not_built_again(tmp_path):
    module = gs.load(copy := shutil.copy(SOURCE, tmp_path))
    Path(copy).write_text("")
    assert "not looked for, since the source has changed" in " ".join(str(check(module, "broadcast")).split())


def test_a_second_build_that_is_not_modelled_is_inconclusive(tmp_path):
    unused = 'int count; asm("mov.u32 %0, %%pm0;" : "=r"(count)); int kept[2]; kept[*out] = count;'
    (tmp_path / "k.cu").write_text(f"__global__ void k(int* out) {{ {unused} {FOLDED} }}")
    report = check(gs.load(tmp_path / "k.cu"), "k")
    assert not report.findings and "removes `s`" in report.launches[0].limit, report


@pytest.mark.parametrize(
    ("header", "is_needed"),
    [
        ("__shared__ int s;", True),
        ("extern __shared__ int s[];", False),
        ("__shared__ typename Scan::TempStorage storage;", False),
        ("int s;", False),
    ],
)
def test_only_a_static_shared_variable_needs_a_second_build(tmp_path, header, is_needed):
    (tmp_path / "k.cuh").write_text(header)
    source = cuda_file(nvcc.Build(), tmp_path / "k.cu")
    source.note_inputs(Inputs.of([str(tmp_path / "k.cuh")]))
    assert source.may_lose_variables == is_needed
