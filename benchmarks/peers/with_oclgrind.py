"""The kernels of with_pocl.py, on Oclgrind with its race detector."""

import math
import os
import runpy
import shutil
import sys
from pathlib import Path


def textbook(timer, kernel, blocks, cores):
    if not shutil.which("oclgrind"):
        return math.nan
    if "OCLGRIND_DATA_RACES" not in os.environ:
        # It takes the place of OpenCL in the process that it starts. Printing its reports is not timed.
        options = ["--data-races", "--num-threads", str(cores), "--max-errors", "0"]
        os.execvp("oclgrind", ["oclgrind", *options, sys.executable, *sys.orig_argv[1:]])
    opencl = runpy.run_path(Path(__file__).with_name("with_pocl.py"))
    return opencl["textbook"](timer, kernel, "Oclgrind", blocks)
