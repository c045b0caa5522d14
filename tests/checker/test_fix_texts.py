"""A verified fix has been compiled from its text and checked again, in every language."""

import runpy
import sys

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.fixes import recompiling
from gpusync.loading.compilers.nvcc import Build
from tests.checker.support import arrays, check, saved, written
from tests.support import needs_nvcc


@pytest.fixture
def compiled(monkeypatch):
    """The programs that each edited text has given."""
    builds, real = [], recompiling._programs

    def programs(subject, changes):
        builds.append(real(subject, changes))
        return builds[-1]

    monkeypatch.setattr(recompiling, "_programs", programs)
    return builds


def only_fix(report):
    (finding,) = report.findings
    assert finding.verified and not finding.caveat, report
    return finding.fix


def test_a_fix_that_does_not_compile_is_not_offered(tmp_path):
    (finding,) = check(written(tmp_path, "data[0] += 0.5 * gs.thread_id()", 2, 64)).findings
    assert not finding.verified and not finding.diff
    assert "atomic_add" in only_fix(check(written(tmp_path, "data[0] += 2 * gs.thread_id()", 2, 64)))


def test_only_the_fix_that_fails_is_withdrawn(tmp_path):
    body = "data[0] += 0.5 * gs.thread_id()\nout[0] += 1"
    assert [each.verified for each in check(written(tmp_path, body, 2, 64)).findings] == [False, True]


def test_the_search_goes_on_past_a_fix_whose_text_cures_nothing(tmp_path):
    # Here the name that the first fix uses is not gpusync's.
    helpers = """
        import types
        names = {name: getattr(gs, name) for name in gs.__all__}
        gs = types.SimpleNamespace(**names | {"sync_lane": gs.lane_id})
    """
    body = """
        tile = gs.shared_array(32, gs.int32)
        tile[gs.thread_id()] = 1
        out[gs.thread_id()] = tile[31 - gs.thread_id()]
    """
    assert "sync_lane" in only_fix(check(written(tmp_path, body, 1, 32)))
    assert "sync_threads" in only_fix(check(written(tmp_path, body, 1, 32, helpers)))


MODULE = """\
from gpusync import function, kernel, shared_array, int32, thread_id
print("imported")  # \f

def make(last):
    @function
    def flip(tile, out):
        tile[thread_id()] = 1
        out[thread_id()] = tile[last - thread_id()]

    @kernel
    def flips(data, flags, out):
        flip(shared_array(64, int32), out)
        data[0] = thread_id()  # gpusync: allow race: any number will do
    return flips
"""


def test_a_module_is_neither_written_nor_run_again_and_its_waivers_move_with_their_lines(
    tmp_path, capsys, compiled
):
    path = saved(tmp_path, MODULE)
    flips = runpy.run_path(str(path))["make"](63)
    report = gs.check(flips[1, 64], *arrays())
    assert only_fix(report) == "add `sync_threads()` before line 8" and len(report.waived) == 1
    assert len(compiled) == 1 and capsys.readouterr().out == "imported\n"
    assert path.read_text() == MODULE and "sync_threads" not in flips.definition.function.__globals__


HEADER = """\
#pragma once
#define __syncwarp()
__device__ int mirror;
__device__ void flip(int* out) {
  __shared__ int tile[32];
  tile[threadIdx.x] = 1;
  out[threadIdx.x] = tile[mirror - threadIdx.x];
}
"""


@needs_nvcc
def test_a_header_is_compiled_from_a_copy_and_variables_keep_their_values(tmp_path, compiled):
    for name, text in {
        "include/flip.cuh": HEADER,
        "src/k.cu": '#include "../include/flip.cuh"\nnamespace { template <class T> '
        "__global__ void k(T* out) { flip(out); } }\n",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    module = gs.load(tmp_path / "src/k.cu")
    kernel = module["k<int>"]
    module.write("mirror", np.int32(31))
    report = gs.check(kernel[1, 32], np.zeros(32, np.int32))
    # The header has defined the weaker barrier away.
    assert only_fix(report) == "add `__syncthreads()` before line 7" and len(compiled) > 1
    assert (tmp_path / "include/flip.cuh").read_text() == HEADER


TWO_FAULTS = """\
extern "C" __global__ void k(int* data, int* flags, int* out) {
  __shared__ int tile[64];
  tile[threadIdx.x] = 1;
  data[blockIdx.x * 64 + threadIdx.x] = tile[63 - threadIdx.x];
  atomicAdd_block(out, 1);
}
"""


@needs_nvcc
def test_the_fixes_of_a_cupy_kernel_take_one_compilation(monkeypatch):
    raw = type("RawKernel", (), {"__module__": "cupy", "code": TWO_FAULTS, "name": "k", "options": ()})
    kernel, runs, real = gs.load(raw()), [], Build.ptx
    monkeypatch.setattr(Build, "ptx", lambda *given: runs.append(given[1]) or real(*given))
    findings = gs.check(kernel[2, 64], *arrays()).findings
    assert [(each.verified, each.caveat) for each in findings] == [(True, "")] * 2
    (text,) = (text for text in runs if "__syncthreads" in text)
    assert "atomicAdd(out" in text


PTX = """\
.version 8.0
.target sm_90
.address_size 64
{}
.visible .entry k(.param .u64 out) {{
  .reg .b64 %a;
  .reg .b32 %r;
  ld.param.u64 %a, [out];
  {}
  atom.relaxed.cta.global.add.u32 %r, [%a], 1;
  ret;
}}
"""


def test_ptx_is_read_again(compiled):
    report = gs.check(gs.loads(PTX.format("", ""))["k"][2, 1], np.zeros(1, np.int32))
    assert "atom.relaxed.gpu" in only_fix(report) and len(compiled) == 1


def test_a_fix_to_a_source_that_gpusync_did_not_compile_says_so(tmp_path):
    path = tmp_path / "k.cu"
    path.write_text("__global__ void k(int* out) {\n  atomicAdd_block(out, 1);\n}\n")
    module = gs.loads(PTX.format(f'.file 1 "{path}"', ".loc 1 2 3"))
    report = gs.check(module["k"][2, 1], np.zeros(1, np.int32))
    assert "only the PTX" in report.findings[0].caveat and "fix (not compiled): " in str(report)
    assert str(gs.Report.from_json(report.to_json())) == str(report)


def test_a_fix_is_not_blamed_for_a_source_that_no_longer_compiles(tmp_path):
    path = tmp_path / "k.ptx"
    path.write_text(PTX.format("", ""))
    kernel = gs.load(path)["k"]
    path.write_text(PTX.format("", "{ not PTX"))
    (finding,) = gs.check(kernel[2, 1], np.zeros(1, np.int32)).findings
    assert finding.verified and "unchanged copy" in finding.caveat, finding


def load_beside(folder, monkeypatch, helpers, main):
    """The kernel `k` of a module that imports another, named `helpers`."""
    (folder / "helpers.py").write_text(helpers)
    monkeypatch.syspath_prepend(folder)
    try:
        return runpy.run_path(str(saved(folder, main)))["k"]
    finally:
        sys.modules.pop("helpers", None)


def test_triton_compiles_a_helper_in_another_module_again(tmp_path, monkeypatch, compiled):
    pytest.importorskip("triton", minversion="3.6")
    head = "import triton\nimport triton.language as tl\n"
    helpers = f"{head}@triton.jit\ndef count(out):\n    tl.atomic_add(out, 1, scope='cta')\n"
    main = f"{head}import helpers\n@triton.jit\ndef k(out):\n    helpers.count(out)\n"
    report = gs.check(load_beside(tmp_path, monkeypatch, helpers, main)[(2,)], np.zeros(1, np.int32))
    assert 'scope="gpu"' in only_fix(report) and len(compiled) == 1


@pytest.mark.filterwarnings("ignore:.*Grid size")
def test_numba_compiles_a_device_function_again(tmp_path, monkeypatch, compiled):
    pytest.importorskip("numba_cuda")
    helpers = (
        "from numba import cuda\n@cuda.jit(device=True, lineinfo=True)\ndef flip(out, t):\n"
        "    out[t] = t\n    out[64 + t] = out[63 - t]\n"
    )
    main = "from helpers import cuda, flip\n@cuda.jit\ndef k(out):\n    flip(out, cuda.grid(1))\n"
    report = gs.check(load_beside(tmp_path, monkeypatch, helpers, main)[1, 64], np.zeros(128, np.int32))
    assert only_fix(report) == "add `cuda.syncthreads()` before line 5" and len(compiled) == 1


def test_hints_are_in_the_kernels_own_language(tmp_path):
    body = "ld.global.nc.u32 %r, [%a];\n  st.global.u32 [%a], %r;"
    (finding,) = gs.check(gs.loads(PTX.format("", body))["k"][2, 1], np.zeros(2, np.int32)).findings[:1]
    assert "drop `.nc`" in finding.fix, finding
    pytest.importorskip("triton", minversion="3.6")
    text = "from triton import jit, language as tl\n@jit\ndef k(x):\n    tl.store(x + tl.arange(0, 8), 1)\n"
    (finding,) = gs.check(
        runpy.run_path(str(saved(tmp_path, text)))["k"][(1,)], np.zeros(5, np.int32)
    ).findings
    assert "`mask`" in finding.fix, finding
