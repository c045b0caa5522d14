"""Compiling OpenCL C, and passing its kernels their arguments."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest

import gpusync as gs
from tests.support import slow

TILES = """
kernel void k(global int* out, local int* first, local int* second) {
  local int fixed[2][32];
  int i = get_local_id(0);
  first[i] = i;
  second[i] = 100 * i;
  fixed[i / 32][i % 32] = 1;
  BARRIER;
  out[i] = first[63 - i] + second[i] + fixed[1][5];
}
"""
BARRIER = {"BARRIER": "barrier(CLK_LOCAL_MEM_FENCE)"}


@dataclasses.dataclass
class LocalMemory:
    """As PyOpenCL has it."""

    size: int


def test_each_local_argument_has_its_own_memory_and_bounds(load):
    launch, out = load(TILES, defines=BARRIER)["k"][1, 64], np.zeros(64, np.int32)
    launch(out, gs.local_memory(64, np.int32), LocalMemory(256))
    assert out.tolist() == [64 + 99 * i for i in range(64)]
    assert gs.check(launch, out, gs.local_memory(256), gs.local_memory((8, 8), np.int32)).ok
    (finding,) = gs.check(launch, out, gs.local_memory(252), gs.local_memory(1024)).findings
    assert (finding.kind, finding.locations[0].line) == ("bounds", 5)
    assert "`first[63]`" in finding.message


def test_findings_have_the_names_and_lines_of_the_source(load):
    kernel = load(TILES.replace("first[63 - i]", "first[i]"), defines=["BARRIER="])["k"]
    report = gs.check(kernel[1, 64], np.zeros(64, np.int32), *[gs.local_memory(256)] * 2)
    assert "`fixed[1, 5]`" in report.findings[0].message
    assert {location.line for location in report.findings[0].locations} == {7, 9}
    assert str(kernel.entry) == "k(int* out, __local int* first, __local int* second)"


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (256, TypeError, r"argument 'first': `__local int\* first` takes only a size"),
        (np.zeros(64, np.int32), TypeError, "gs.local_memory"),
        (gs.local_memory(65536), gs.LaunchError, "shared memory"),
    ],
    ids=["number", "array", "too much"],
)
def test_a_wrong_local_argument_is_refused(load, value, error, message):
    with pytest.raises(error, match=message):
        gs.check(load(TILES, defines=BARRIER)["k"][1, 64], np.zeros(64, np.int32), value, LocalMemory(256))


BY_VALUE = """
typedef float real;
typedef struct { char tag; float4 v; short pair[2]; } Record;
constant int table[2] = {10, 20};
kernel void k(global real* out, constant int* c, uchar u, float3 v, int2 n, Record r) {
  vstore8((float8)(c[1] + table[c[0]], u, v.z, n.y, r.tag, r.v.x, r.v.w, r.pair[1]), 0, out);
}
"""
RECORD = np.dtype(
    {"names": ["tag", "v", "pair"], "formats": ["i1", "4f4", "2i2"], "offsets": [0, 16, 32], "itemsize": 48}
)


@pytest.mark.parametrize(
    ("v", "n", "r"),
    [
        ((1, 2, 3.5), (4, -5), (6, (7, 0, 0, 8.5), (0, -9))),
        (np.float32([1, 2, 3.5]), np.int32([4, -5]), np.array((6, [7, 0, 0, 8.5], [0, -9]), RECORD)),
    ],
    ids=["tuples", "NumPy"],
)
def test_vectors_and_structs_are_passed_by_value(load, v, n, r):
    launch = load(BY_VALUE)["k"][1, 1]
    for _ in range(2):
        out = np.zeros(8, np.float32)
        launch(out, c=np.int32([1, 2]), u=200, v=v, n=n, r=r)
        assert out.tolist() == [22, 200, 3.5, -5, 6, 7, 8.5, -9]


def test_a_wrong_argument_is_named(load):
    launch, record = load(BY_VALUE)["k"][1, 1], np.zeros((), RECORD)
    out, c = np.zeros(8, np.float32), np.int32([1, 2])
    with pytest.raises(TypeError, match="`float3 v` has 3 numbers, and was given 4"):
        launch(out, c, 0, (1, 2, 3, 4), (0, 0), record)
    with pytest.raises(TypeError, match=r"0\.5 cannot be passed as an integer of `int2 n`"):
        launch(out, c, 0, (1, 2, 3), (0.5, 0), record)
    with pytest.raises(TypeError, match=r"`float\* out` points to float32"):
        launch(np.zeros(8), c, 0, (1, 2, 3), (0, 0), record)


def result_of(module, block=1):
    out = np.zeros(1, np.int32)
    module["k"][1, block](out)
    return out[0]


@pytest.mark.parametrize(
    ("body", "flags", "version"),
    [
        ("int memory_order_relaxed; int* p = 0; private int* q = p;", "", 120),
        ("work_group_barrier(0);", "", 200),
        ("atomic_work_item_fence(1, memory_order_acquire, memory_scope_all_devices);", "", 300),
        ("", "-cl-std=CL2.0 -cl-fast-relaxed-math -cl-opt-disable", 200),
    ],
)
def test_the_standard_is_the_oldest_that_takes_the_source(load, body, flags, version):
    text = f"kernel void k(global int* out) {{ {body} *out = __OPENCL_C_VERSION__ + __OPENCL_VERSION__; }}"
    assert result_of(load(text, flags=flags)) == 2 * version


def test_an_error_is_not_hidden_among_those_of_another_standard(load):
    with pytest.raises(gs.CompileError, match=r"source0\.cl:2:1: error.*misspelt(.|\n)*1 error generated"):
        load("kernel void k() { work_group_barrier(0);\nmisspelt; }")
    with pytest.raises(gs.CompileError, match="work_group_barrier"):
        load("kernel void k() { work_group_barrier(0); }", flags="-cl-std=CL1.2")
    with pytest.raises(ValueError, match="OpenCL C needs one of the AMD targets"):
        load("kernel void k() {}", arch="sm_90")


def test_sources_load_as_people_write_them(load, tmp_path):
    (tmp_path / "near.h").write_text("inline int twice(int x) { return 2 * x; }")
    text = """\ufeff#include "near.h"
        #pragma OPENCL EXTENSION cl_amd_fp64 : enable
        __attribute__((overloadable)) int hadd(float own) { return own; }  // café
        kernel void inner(global int* out) { atomic_add(out, twice(hadd(1.5f))); }
        kernel void k(global int* out) { global float* other = out; inner(other); }
        """.replace("\n", "\r\n")
    assert result_of(load(text), block=1024) == 2048


@pytest.mark.parametrize(
    ("parameter", "statement", "name"),
    [
        (
            "image2d_t x",
            "const sampler_t s = 0; *out = read_imagei(x, s, (int2)0).x",
            "image function read_imagei",
        ),
        ("read_only pipe int x", "read_pipe(x, out)", "pipe function read_pipe"),
        (
            "queue_t x",
            "enqueue_kernel(x, 0, ndrange_1D(1), ^{ *out = 1; })",
            "enqueue function enqueue_kernel",
        ),
    ],
    ids=["image", "pipe", "enqueue"],
)
def test_what_is_not_modelled_is_refused_by_name(load, parameter, statement, name):
    kernel = load(f"kernel void k(global int* out, {parameter}) {{ {statement}; }}")["k"]
    report = gs.check(kernel[1, 1], np.zeros(1, np.int32), None)
    assert report.inconclusive
    assert name in str(report)


@slow
def test_the_command_that_is_suggested_runs(tmp_path):
    path = tmp_path / "k.cl"
    path.write_text(
        BY_VALUE.replace("Record r)", "Record r, local float* tile)").replace(
            "vstore8", "if (!get_global_id(0)) vstore8"
        )
    )
    asked = subprocess.run(
        [sys.executable, "-m", "gpusync", "check", path], capture_output=True, text=True, check=False
    )
    (command,) = (line for line in (asked.stdout + asked.stderr).splitlines() if "gpusync check" in line)
    assert "tile=local(float32[1024])" in command
    subprocess.run(f"{sys.executable} -m {command}", shell=True, check=True)
