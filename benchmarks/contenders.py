"""Run the CUDA C++ programs and Python scripts in peers/ as contenders."""

import os
import shutil
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from benchmarks import BENCHMARKS
from gpusync.bench.processes import Script, run_to_end, time_cases
from gpusync.bench.suite import Absent, Case, Setting
from gpusync.ir.source import CompileError
from gpusync.loading.compilers.clang import find_clang, find_headers

PEERS = BENCHMARKS / "peers"
_building: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


@dataclass(frozen=True)
class CudaProgram:
    name: str
    file: str
    """The program is given `name` as its first argument, since one file may hold several peers."""

    def build(self, setting: Setting) -> None:
        self._program(setting)

    def time(self, setting: Setting, cases: list[Case]) -> list[float]:
        return time_cases([self._program(setting), self.name], cases, setting)

    def _program(self, setting: Setting) -> Path:
        require_cuda(setting)
        return compile_cuda(PEERS / self.file, ["-O3", f"-arch={setting.device.target.name}"], setting)


def python_peer(name: str, file: str, function: str, *needs: str, cold: bool = False) -> Script:
    """The checkout goes on the script's path, since some peers draw their inputs with `benchmarks.keys`."""
    path = os.pathsep.join(filter(None, [str(BENCHMARKS.parent), os.environ.get("PYTHONPATH")]))
    return Script(name, PEERS / file, function, needs, cold, {"PYTHONPATH": path})


def require_cuda(setting: Setting) -> None:
    if not setting.device.name.startswith("cuda"):
        raise Absent("needs an NVIDIA GPU")
    if not shutil.which("nvcc"):
        raise Absent("needs nvcc on the PATH")


def has_clang() -> bool:
    try:
        find_clang(), find_headers()
    except CompileError:
        return False
    return True


def compile_cuda(source: Path, flags: list[str], setting: Setting) -> Path:
    """The executable of a source, which is built once for all the contenders that share it."""
    program = setting.scratch / source.stem
    with _building[program]:
        if not program.exists():
            run_to_end(["nvcc", *flags, source, "-o", program], setting)
    return program
