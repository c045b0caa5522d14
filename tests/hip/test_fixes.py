"""A faulty HIP kernel gives one finding, whose diff mends it and leaves its results right.

The comment above a kernel gives its launch and the kind that it `finds`. Then comes the right `out[0]`, with
a text that its verified diff `adds`; or else a text that the finding only `hints`.
The verdicts are model-labelled, from LLVM's AMDGPUUsage.
"""

import functools
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker import inspection
from gpusync.checker.patches import apply_changes
from gpusync.checker.sweep.choice import swept
from tests.programs.test_agents import runner
from tests.support import IS_SLOW, slow

FOLDER = Path(__file__).with_name("faulty")
PROGRAMS = Path(__file__).parents[1] / "programs/cases"
QUICK = {
    "second_load_of_a_line",
    "plain_flag",
    "bare_barrier_in_a_macro",
    "barrier_on_shared_memory",
    "ballot_in_32_bits",
    "bit_array_of_zeros",
    "optimised_lock",
    "signal_on_the_way_out",
    "steps_unrolled_by_a_template",
    "ticket_through_a_wrapper",
}


class Case(NamedTuple):
    path: Path
    grid: str
    block: str
    kind: str
    out0: str
    text: str
    kernel: str

    def __str__(self):
        return self.kernel

    def check(self, module):
        launch = module[self.kernel][int(self.grid), int(self.block)]
        return gs.check(launch, *np.zeros((3, 2048), np.int32), schedules=None if IS_SLOW else 8)


COMMENT = r"// grid=(\d+) block=(\d+) finds=(\w+) (?:out0=(\S+) adds|hints): (.*)\nKERNEL\((\w+)\)"
CASES = [
    Case(path, *fields)
    for path in sorted(FOLDER.glob("*.hip"))
    for fields in re.findall(COMMENT, path.read_text())
    if IS_SLOW or fields[-1] in QUICK
]
load = functools.cache(gs.load)


@functools.cache
def findings(case):
    return case.check(load(case.path)).findings


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_fault_is_one_finding_with_advice_in_hips_words(case):
    (finding,) = findings(case)
    assert finding.kind == case.kind
    assert finding.verified == bool(case.out0), finding
    added = "\n".join(line for line in finding.diff.splitlines() if line.startswith("+"))
    assert case.text in (added if case.out0 else finding.fix), finding
    assert not (finding.verified and finding.caveat), finding
    words = " ".join([finding.message, finding.fix, *finding.notes, *(at.label for at in finding.locations)])
    assert not re.search(r"\bwarps?\b|cuda|gs\.|atomic\w+_block", words), finding


@pytest.mark.parametrize("path", sorted({case.path for case in CASES}), ids=lambda path: path.stem)
def test_the_diffs_compile_and_mend(path, tmp_path):
    cases = [case for case in CASES if case.path == path and case.out0]
    changes = [change for case in cases for finding in findings(case) for change in finding.changes]
    shutil.copy(FOLDER / "kernel.h", tmp_path)
    mended = tmp_path / path.name
    mended.write_text("".join(apply_changes(path.read_text().splitlines(keepends=True), changes)))
    for arch in ["gfx942", "gfx1100"] if IS_SLOW and path.stem == "waves" else ["gfx942"]:
        for case in cases:
            report = case.check(load(mended, arch=arch))
            assert report.ok, report
            assert report.outputs[2][0] == int(case.out0), case


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="programs run on Linux")
@pytest.mark.parametrize("source", sorted(PROGRAMS.glob("*.hip")), ids=lambda path: path.stem)
def test_a_whole_program_is_right_with_its_fix(source, tmp_path, capfd):
    (finding,) = runner(tmp_path, source)().findings
    assert finding.verified and not finding.caveat, finding
    mended = tmp_path / "mended" / source.name
    mended.parent.mkdir()
    mended.write_text("".join(apply_changes(source.read_text().splitlines(keepends=True), finding.changes)))
    capfd.readouterr()
    report = runner(mended.parent, mended)()
    assert report.ok and capfd.readouterr().out == "ok\n", report


def test_a_fix_in_a_header_is_compiled_by_whatever_path_that_is_included(tmp_path):
    folder = tmp_path / "é #1"
    (folder / "include").mkdir(parents=True)
    (folder / "link").symlink_to("include")
    swap = "#pragma once\n__device__ void swap(int* d) {\n"
    swap += "\td[threadIdx.x] = 1;\n\td[2 + threadIdx.x] = d[1];\n}\n"
    (folder / "include/swap.h").write_text(swap, newline="\r\n")
    includes = f'#include <hip/hip_runtime.h>\n#include "{folder}/link/swap.h"\n#include "include/swap.h"\n'
    (folder / "k.cpp").write_text(includes + "__global__ void k(int* d) { swap(d); }\n")
    (finding,) = gs.check(
        gs.load(folder / "k.cpp", arch="gfx1100")["k"][1, 2], np.zeros(4, np.int32)
    ).findings
    assert finding.verified and not finding.caveat and "+\t__syncwarp();\r\n" in finding.diff, finding


@slow
@pytest.mark.parametrize(
    ("call", "mended"),
    [
        ("atomicAdd(n, 1)", "atomicAdd_system(n, 1)"),
        ("atomicInc(n, 9)", '__builtin_amdgcn_atomic_inc32(n, 9, __ATOMIC_RELAXED, "")'),
        ("unsafeAtomicAdd((float*)n, 1)", "atomicAdd_system((float*)n, 1)"),
    ],
)
def test_a_classic_atomic_reaches_another_gpu(tmp_path, call, mended):
    path = tmp_path / "k.hip"
    path.write_text(f"#include <hip/hip_runtime.h>\n__global__ void k(unsigned* n) {{ {call}; }}\n")
    launch, counter = gs.load(path)["k"][1, 1], np.zeros(1, np.uint32)
    (finding,) = gs.check_together(gs.on(0, launch, counter), gs.on(1, launch, counter)).findings
    assert finding.verified and not finding.caveat and mended in finding.diff, finding


def test_a_hang_of_the_optimised_code_says_so():
    (case,) = (case for case in CASES if case.kernel == "optimised_lock")
    (finding,) = findings(case)
    assert finding.message.startswith("once optimised, ")


def test_code_for_32_lanes_is_marked_and_shown_to_be_clean_there():
    (case,) = (case for case in CASES if case.kernel == "ballot_in_32_bits")
    (finding,) = findings(case)
    marked = {at.text[at.start : at.end] for at in finding.locations if at.role == "link"}
    assert marked == {"31", "unsigned", "__popc", "1u"}
    assert "on gfx1100" in finding.notes[0]


HALF_SWEPT = """#include <hip/hip_runtime.h>
extern "C" __global__ void k(const int* data, int* out) {
  int sum = data[blockIdx.x * blockDim.x + threadIdx.x];
  for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_down(sum, offset);
  if (threadIdx.x % warpSize == 0) atomicAdd(out, sum);
}
"""


def test_a_fix_for_32_lanes_is_verified_when_the_sweep_could_prove_only_one_width(tmp_path, monkeypatch):
    """The fix must touch the same bytes on both widths, and only the engine leaves out read-only arrays."""

    def on_32_lanes(subject, *rest):
        return swept(subject, *rest) if subject.rules.lanes == 32 else None

    monkeypatch.setattr(inspection, "swept", on_32_lanes)
    (tmp_path / "k.hip").write_text(HALF_SWEPT)
    data, out = np.arange(1 << 18, dtype=np.int32), np.zeros(1, np.int32)
    (finding,) = gs.check(gs.load(tmp_path / "k.hip")["k"][1, 128], data, out).findings
    assert finding.verified and "warpSize / 2" in finding.diff
