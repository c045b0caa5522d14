"""Run a contender in a process of its own.

Such a process takes its cases as arguments, such as `132,256`. It ends by printing the word `seconds`,
and then a number for each case.
"""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpusync.bench import timing
from gpusync.bench.suite import Absent, Case, Failed, Setting

TIME_LIMIT = 300


@dataclass(frozen=True)
class Script:
    name: str
    file: Path
    function: str
    """Takes a timer from `timing` and the numbers of a case, and returns seconds."""
    needs: tuple[str, ...] = ()
    cold: bool = False
    """Time `timing._cold_start` in place of the cases."""
    variables: Mapping[str, str] = field(default_factory=dict)

    def build(self, setting: Setting) -> None:
        for module in self.needs:
            if importlib.util.find_spec(module) is None:
                raise Absent(f"needs the Python package {module}")

    def time(self, setting: Setting, cases: list[Case]) -> list[float]:
        command = [sys.executable, "-P", timing.__file__, str(self.file), self.function]
        if not self.cold:
            return time_cases([*command, "warm"], cases, setting, **self.variables)
        # The better of two runs counts. Both have empty caches, but the first may read its code from disk.
        runs = [
            time_cases([*command, "cold"], [], setting, **self.variables, **_empty_caches(setting))
            for _ in range(2)
        ]
        return list(map(min, *runs))


def time_cases(
    command: Sequence[str | Path], cases: list[Case], setting: Setting, **variables: str
) -> list[float]:
    done = run_to_end([*command, *(",".join(map(str, case)) for case in cases)], setting, **variables)
    return [float(word) for word in done.stdout.rpartition("seconds")[2].split()]


def _empty_caches(setting: Setting) -> dict[str, str]:
    names = ("CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "NUMBA_CACHE_DIR", "TRITON_CACHE_DIR")
    return {name: tempfile.mkdtemp(dir=setting.scratch) for name in names}


def _only_this_gpu(setting: Setting) -> dict[str, str]:
    platform, _, ordinal = setting.device.name.partition(":")
    if not ordinal:
        return {}
    variable = f"{platform.upper()}_VISIBLE_DEVICES"
    visible = os.environ.get(variable)
    return {variable: visible.split(",")[int(ordinal)] if visible else ordinal}


def run_to_end(
    command: Sequence[str | Path], setting: Setting, status: int = 0, /, **variables: str
) -> subprocess.CompletedProcess[str]:
    """Raises Failed, with the last lines that the command wrote, unless it ends in time with this status."""
    environment = os.environ | _only_this_gpu(setting) | variables
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=TIME_LIMIT)
    except subprocess.TimeoutExpired:
        raise Failed(f"did not end within {TIME_LIMIT} seconds") from None
    if done.returncode != status:
        last_lines = (done.stderr or done.stdout).splitlines()[-4:]
        raise Failed("\n".join(last_lines) or f"ended with status {done.returncode}")
    return done
