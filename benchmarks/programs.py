"""Time whole commands with a warm build: `gpusync run` on the CPU, beside compute-sanitizer on the GPU."""

from __future__ import annotations

import importlib.util
import math
import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks import BENCHMARKS
from benchmarks.contenders import compile_cuda, has_clang, require_cuda
from benchmarks.stopwatch import median_seconds, time_each
from gpusync.bench.processes import run_to_end
from gpusync.bench.suite import Absent, Case, Failed, Setting, Suite

SANITIZER_PREFIX = "========="


class Program(NamedTuple):
    file: str
    """In benchmarks/: CUDA C++, HIP, or a pytest suite."""
    arguments: tuple[str, ...] = ()
    """The first chooses the kernels, and the rest their sizes."""
    prints: float | None = None
    """The number that it must print, unless it checks its own result and says so by its exit status."""
    flags: tuple[str, ...] = ()
    gpu: str | None = None
    """The only GPU that runs it, if its flags name one."""

    def __str__(self) -> str:
        return " ".join((self.file, *self.arguments))

    @property
    def path(self) -> Path:
        return BENCHMARKS / self.file


def _checked(job: str, size: int, prints: float) -> Program:
    return Program("checked_programs.cu", (job, str(size)), prints)


def _untuned(file: str, *flags: str, gpu: str | None = None) -> Program:
    return Program(f"untuned/{file}", flags=("-O2", *flags), gpu=gpu)


# Each prints its first result. These values come from plain loops on the host, over the same rand().
TUNED = {
    "tiled product, 256²": _checked("matmul", 256, 67.8328),
    "tiled product, 1,024²": _checked("matmul", 1024, 257.178),
    "softmax, 4,096²": _checked("softmax", 4096, 0.00032906),
    "histogram of 2^24": _checked("histogram", 1 << 24, 9.20163e-41),
    "CUB radix sort of 2^17": _checked("sort", 1 << 17, 1.73319e-06),
    "CUB radix sort of 2^20": _checked("sort", 1 << 20, 5.6345e-07),
}
UNTUNED = {
    "stencil, 20 steps": _untuned("stencil.cu"),
    "sparse updates": _untuned("sparse_updates.cu"),
    "attention": _untuned("attention.cu"),
    "single-pass scan": _untuned("scan.cu"),
    "Hopper GEMM": _untuned("hopper_gemm.cu", "-gencode", "arch=compute_90a,code=sm_90a", gpu="sm_90"),
    "k-means in HIP": _untuned("k_means.hip"),
    "Triton suite": _untuned("triton_suite.py"),
}
PROGRAMS = [*TUNED.values(), *UNTUNED.values()]
"""A case is an index here."""


@dataclass(frozen=True)
class Checker:
    """`gpusync run`, with its default settings."""

    name: str = "gpusync"

    def build(self, setting: Setting) -> None:
        """The command builds each program in a first run, which is not timed."""

    def time(self, setting: Setting, cases: list[Case]) -> list[float]:
        warm = set()

        def measure(program: Program) -> float:
            if not _can_build(program):
                return math.nan
            sources = [program.path, *program.flags, "--", *program.arguments]
            words = _pytest(program) or sources

            def run() -> None:
                done = run_to_end([sys.executable, "-m", "gpusync", "run", *words], setting)
                if not re.search("^clean: ", done.stderr, re.MULTILINE):
                    raise Failed("gave no clean verdict")
                _expect_printed(program, done.stdout.splitlines())

            if (kernels := (program.file, program.arguments[:1])) not in warm:
                run()
                warm.add(kernels)
            return median_seconds(run)

        return time_each([PROGRAMS[index] for (index,) in cases], measure)


@dataclass(frozen=True)
class Sanitizer:
    """One of compute-sanitizer's tools, on a program that nvcc has built for the GPU."""

    name: str

    def build(self, setting: Setting) -> None:
        require_cuda(setting)
        if not shutil.which("compute-sanitizer"):
            raise Absent("needs compute-sanitizer on the PATH")

    def time(self, setting: Setting, cases: list[Case]) -> list[float]:
        warm = set()

        def measure(program: Program) -> float:
            gpu = setting.device.target.name.removesuffix("a")
            if program.file.endswith(".hip") or not _can_build(program) or program.gpu not in (None, gpu):
                return math.nan
            flags = [*program.flags, *([] if program.gpu else [f"-arch={gpu}"]), "-lineinfo"]
            suite = _pytest(program)
            words = suite or [compile_cuda(program.path, flags, setting), *program.arguments]

            def run() -> None:
                tool = ["compute-sanitizer", "--tool", self.name, "--error-exitcode", "1"]
                lines = run_to_end([*tool, *words], setting).stdout.splitlines()
                summaries = [
                    line for line in lines if line.startswith(SANITIZER_PREFIX) and "SUMMARY" in line
                ]
                if not summaries or not all("SUMMARY: 0 " in line for line in summaries):
                    raise Failed(f"gave no clean verdict: {' '.join(summaries) or 'it printed no summary'}")
                _expect_printed(program, [line for line in lines if not line.startswith(SANITIZER_PREFIX)])

            # The first run reads the tool from disk, and a suite's first run compiles its kernels.
            if (cached := program.file if suite else self.name) not in warm:
                run()
                warm.add(cached)
            return median_seconds(run)

        return time_each([PROGRAMS[index] for (index,) in cases], measure)


def _can_build(program: Program) -> bool:
    if program.file.endswith(".py"):
        return all(map(importlib.util.find_spec, ("pytest", "torch", "triton")))
    return not program.file.endswith(".hip") or has_clang()


def _pytest(program: Program) -> list[str | Path]:
    """The command that runs a suite, with none of the checkout's settings. Other programs have none."""
    if not program.file.endswith(".py"):
        return []
    options = ["-q", "-c", os.devnull, "-p", "no:cacheprovider"]
    return [sys.executable, "-m", "pytest", *options, program.path]


def _expect_printed(program: Program, lines: Sequence[str]) -> None:
    """The last of six digits may differ, since a GPU's exponential is approximate."""
    if program.prints is None:
        return
    try:
        is_right = math.isclose(float("\n".join(lines)), program.prints, rel_tol=1e-5)
    except ValueError:
        is_right = False
    if not is_right:
        raise Failed(f"printed {' '.join(lines)!r}, not {program.prints}")


def _suite(name: str, title: str, programs: dict[str, Program], *notes: str) -> Suite:
    return Suite(
        name,
        title,
        lambda device: {label: (PROGRAMS.index(program),) for label, program in programs.items()},
        (Checker(), Sanitizer("racecheck"), Sanitizer("memcheck")),
        runs_on="any",
        notes=(
            "gpusync, on the CPU, looks for races in all memory and between streams, for bad barriers, "
            "hangs, stray accesses and unset values, in as many schedules as a kernel needs",
            "racecheck, on the GPU, looks for races in shared memory alone, in one run",
            "memcheck, on the GPU, looks for stray and misaligned accesses and failed calls, but not races",
            *notes,
        ),
    )


SUITES = (
    _suite("programs", "A whole command that checks a program, with a warm build", TUNED),
    _suite(
        "untuned",
        "The same for programs that the checker was not tuned to",
        UNTUNED,
        "a row is empty if it lacks what it needs: clang for HIP, or pytest, torch and Triton for the suite",
    ),
)
