"""Time what Python adds to a kernel: launching it, compiling it, and importing the compiler."""

from pathlib import Path

from gpusync.bench.processes import Script
from gpusync.bench.suite import Suite

_SCALE = Path(__file__).with_name("scale.py")
LAUNCH = Suite(
    "launch",
    "A launch from Python, with three arguments",
    lambda device: {"torch tensors": (1,), "own arrays": (0,)},
    (Script("gpusync", _SCALE, "scale"),),
)
COMPILE = Suite(
    "compile",
    "From source to result, with empty caches",
    lambda device: {"import and first kernel": (), "a new small kernel": ()},
    (Script("gpusync", _SCALE, "scale", cold=True),),
)
