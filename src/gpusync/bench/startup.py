"""Time what Python adds to a kernel: launching it, compiling it, and importing the compiler."""

from pathlib import Path

from gpusync.bench.peers import Script
from gpusync.bench.suite import Suite


def _contenders(cold: bool) -> tuple[Script, ...]:
    return (
        Script("gpusync", Path(__file__).with_name("scale.py"), "scale", cold=cold),
        Script("Triton", "with_triton.py", "scale", ("triton", "torch"), cold),
        Script("Numba", "with_numba.py", "scale", ("numba_cuda", "torch"), cold),
        Script("CuPy", "with_cupy.py", "scale", ("cupy",), cold),
    )


LAUNCH = Suite(
    "launch",
    "A launch from Python, with three arguments",
    lambda device: {"torch tensors": (1,), "own arrays": (0,)},
    _contenders(cold=False),
)
COMPILE = Suite(
    "compile",
    "From source to result, with empty caches",
    lambda device: {"import and first kernel": (), "a new small kernel": ()},
    _contenders(cold=True),
)
