"""Kernels and mock arrays that the runtime's tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import gpusync as gs


@gs.kernel
def add(x, y, out):
    i = gs.global_id()
    if i < len(out):
        out[i] = x[i] + y[i]


@gs.kernel
def put(out, value):
    out[0] = value


@gs.kernel
def copy(source, destination):
    for i in range(len(destination)):
        destination[i] = source[i]


def seven(version, instruction=""):
    """PTX of this version, for a kernel that stores 7. It is for sm_90 if it is given an instruction."""
    return f"""// Made by a compiler of .version 1.0
/* and a
   comment */
.version {version}
.target {"sm_90" if instruction else "sm_75"}
.address_size 64
.visible .entry seven(.param .u64 out) {{
    .reg .b64 %out;
    ld.param.u64 %out, [out];
    {instruction}
    st.u32 [%out], 7;
    ret;
}}
"""


class ByDlpack:
    """An array of some library that speaks only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class ByOldDlpack(ByDlpack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class ByInterface:
    """An array of some library that speaks only the CUDA array interface."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


def run_script(folder, source, **environment):
    path = folder / "script.py"
    path.write_text(textwrap.dedent(source))
    environment = os.environ | {"PYTHONPATH": str(Path(gs.__file__).parents[1])} | environment
    return subprocess.run(
        [sys.executable, path], capture_output=True, text=True, env=environment, timeout=120
    )
