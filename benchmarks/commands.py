"""Time each command that checks or tunes, on one job that argmax/ has in every language."""

import functools
import importlib.util
import math
import os
import random
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks import BENCHMARKS
from benchmarks.contenders import has_clang
from benchmarks.stopwatch import median_seconds, time_each
from gpusync.bench.processes import run_to_end
from gpusync.bench.suite import Case, Setting, Suite

SMALL, MEDIUM, LARGE = 1 << 12, 1 << 16, 1 << 20
CONSTANT = "12345"
"""Each kernel holds this number. A kernel with another number in its place is new to every cache."""
RELEASE = re.compile(r'.* RELEASE\n|(?<=sem=)"release"')
"""The lock's release in each kernel: a whole line, or Triton's keyword."""
ONE_KERNEL = "--grid {blocks} --block 256 --arg int32[{threads}]=range --arg int32[2] --arg int32[1]"
PYTEST = f"pytest -q -c {os.devnull} -p no:cacheprovider --gpusync-check"


class Command(NamedTuple):
    words: str
    """What follows `python -m`, with fields for the files' folder and the size of the launch."""
    needs: tuple[str, ...] = ()
    """The Python packages that it needs, or `clang`."""
    build: str = ""
    """A command that runs before it, and is not timed."""

    def __str__(self) -> str:
        return self.words


COMMANDS = {
    "check script.py": Command("gpusync check {folder}/in_gpusync.py"),
    "check kernel.cu": Command(f"gpusync check {{folder}}/argmax.cu {ONE_KERNEL}"),
    "check kernel.hip": Command(
        f"gpusync check {{folder}}/argmax.cu --target gfx942 {ONE_KERNEL}", ("clang",)
    ),
    "check kernel.cl": Command(f"gpusync check {{folder}}/argmax.cl {ONE_KERNEL}", ("clang",)),
    "run app.cu": Command("gpusync run {folder}/argmax.cu -- {threads}"),
    "run app.hip": Command("gpusync run {folder}/argmax.cu --offload-arch=gfx942 -- {threads}", ("clang",)),
    "run ./app": Command(
        "gpusync run {folder}/app {threads}",
        build="nvcc -arch=sm_90 -lineinfo {folder}/argmax.cu -o {folder}/app",
    ),
    "pytest, gpusync": Command(f"{PYTEST} {{folder}}/in_gpusync.py", ("pytest",)),
    "pytest, Triton": Command(f"{PYTEST} {{folder}}/in_triton.py", ("pytest", "torch", "triton")),
    "pytest, Numba": Command(f"{PYTEST} {{folder}}/in_numba.py", ("pytest", "numba_cuda")),
    "pytest, CuPy": Command(f"{PYTEST} {{folder}}/in_cupy.py", ("pytest", "cupy")),
    "tune script.py": Command("gpusync tune {folder}/in_gpusync.py"),
    "tune kernel.cu": Command(f"gpusync tune {{folder}}/argmax.cu {ONE_KERNEL}"),
}


@dataclass(frozen=True)
class Column:
    """One way to run every command."""

    name: str
    threads: int
    is_edited: bool = False
    """Whether the kernel is new to the caches in each run."""
    is_faulty: bool = False
    """Whether the release is missing. The command must then report a finding."""
    has_cache: bool = True

    def build(self, setting: Setting) -> None:
        """A first run of each command fills the cache, and is not timed."""

    def time(self, setting: Setting, cases: list[Case]) -> list[float]:
        commands = [list(COMMANDS.values())[index] for (index,) in cases]
        return time_each(commands, functools.partial(self._measure, setting))

    def _measure(self, setting: Setting, command: Command) -> float:
        if not all(map(_is_present, command.needs)) or (command.build and not shutil.which("nvcc")):
            return math.nan
        run = self._prepare(setting, command)
        if self.has_cache:
            run()
        if not self.is_edited:
            return median_seconds(run)
        return median_seconds(self._prepare(setting, command), samples=1)

    def _prepare(self, setting: Setting, command: Command) -> Callable[[], object]:
        folder = setting.scratch / "argmax"
        folder.mkdir(exist_ok=True)
        constant = str(random.randrange(1 << 30)) if self.is_edited else CONSTANT
        for source in (BENCHMARKS / "argmax").glob("*.*"):
            text = source.read_text().replace(CONSTANT, constant)
            if self.is_faulty:
                text = RELEASE.sub(lambda found: "" if "\n" in found[0] else '"relaxed"', text)
            Path(folder, source.name).write_text(text)
        fields = {"folder": folder, "threads": self.threads, "blocks": self.threads // 256}
        build, words = (
            [word.format(**fields) for word in each.split()] for each in (command.build, command.words)
        )
        if build:
            run_to_end(build, setting)
        variables = {"THREADS": str(self.threads)}
        if not self.has_cache:
            variables["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=setting.scratch)
        return lambda: run_to_end([sys.executable, "-m", *words], setting, int(self.is_faulty), **variables)


def _is_present(need: str) -> bool:
    return has_clang() if need == "clang" else importlib.util.find_spec(need) is not None


SUITES = (
    Suite(
        "commands",
        "A whole command that checks or tunes an argmax under a lock",
        lambda device: {label: (index,) for index, label in enumerate(COMMANDS)},
        (
            Column("2^12 threads", SMALL),
            Column("2^16", MEDIUM),
            Column("2^20", LARGE),
            Column("edited", SMALL, is_edited=True),
            Column("faulty", SMALL, is_edited=True, is_faulty=True),
            Column("faulty, 2^20", LARGE, is_edited=True, is_faulty=True),
            Column("empty cache", SMALL, is_edited=True, has_cache=False),
        ),
        runs_on="cpu",
        notes=(
            "the first three columns repeat a command, and in the others the kernel has just been edited",
            "a faulty kernel lacks its release, so that time includes finding and verifying the fix",
            "a row is empty if it lacks its Python packages, clang, or nvcc on the PATH",
        ),
    ),
)
