"""Markers and helpers that the tests of every part share."""

import os
import shutil
from pathlib import Path

import pytest

from gpusync.checker.fixes import search
from gpusync.checker.run import side_by_side
from gpusync.ir.source import CompileError
from gpusync.loading.compilers.nvcc import find_nvcc
from gpusync.runtime.lookahead import Lookahead

IS_SLOW = bool(os.environ.get("GPUSYNC_SLOW"))
slow = pytest.mark.skipif(not IS_SLOW, reason="slow; set GPUSYNC_SLOW=1")

try:
    NVCC = find_nvcc()
except CompileError:
    NVCC = None
# pip installs ptxas beside nvcc, in a folder that is not on the PATH.
PTXAS = NVCC and (shutil.which("ptxas", path=Path(NVCC).parent) or shutil.which("ptxas"))
needs_nvcc = pytest.mark.skipif(not NVCC, reason="needs nvcc")
needs_ptxas = pytest.mark.skipif(not PTXAS, reason="needs ptxas")


def slow_unless(is_quick, case):
    """A test's parameter that runs only with GPUSYNC_SLOW=1, unless it is among the quick ones."""
    return case if is_quick else pytest.param(case, marks=slow)


def use_cores(monkeypatch, count):
    """Have checks use so many cores for even the shortest runs, and look as far ahead as they ever would."""
    take = Lookahead.take

    def take_with_time_to_spare(self, key, then=(), meanwhile=bool):
        while count > 1 and meanwhile():
            pass
        return take(self, key, then)

    monkeypatch.setenv("GPUSYNC_CORES", str(count))
    monkeypatch.setattr(Lookahead, "take", take_with_time_to_spare)
    monkeypatch.setattr(side_by_side, "WORTH_A_CORE", 0)
    monkeypatch.setattr(search, "STEPS_PER_INSTRUCTION", 0)
