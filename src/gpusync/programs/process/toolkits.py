"""Find the headers of the CUDA toolkits at hand, and know the vendors' libraries and functions by name."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import subprocess
from pathlib import Path

from gpusync.cache import cached, stamp
from gpusync.ir.source import CompileError
from gpusync.loading.compilers.builds import package_folders
from gpusync.loading.compilers.nvcc import Build, find_nvcc

LIBRARIES = "cuda|cu|cublas|cublasLt|cufft|curand|cusparse|cusolver|cudnn|nccl"
"""NVIDIA's libraries, whose names also prefix their functions. The glue replaces all, covered or not."""
FUNCTION = re.compile(rf"(__cuda|{LIBRARIES})[A-Z]\w*", re.ASCII)
LIBRARY_FILE = re.compile(rf"lib(cudart|{LIBRARIES})\.so[.\d]*", re.ASCII)
AMD_LIBRARIES = "hiprtc|(hip|roc)(blas|blaslt|fft|rand|sparse|solver)|rccl"
AMD_FUNCTION = re.compile(
    rf"(__hip|hip|nccl|{AMD_LIBRARIES})[A-Z]\w*|roc(blas|fft|rand|sparse|solver)_\w+", re.ASCII
)
_HEADERS = (
    "cuda_runtime_api.h cuda_profiler_api.h cuda_gl_interop.h crt/host_runtime.h crt/device_functions.h "
    "cuda.h cublas_api.h cublasLt.h"
).split()
_DECLARED = re.compile(rb"(?:API(?:_CDECL)?\s+|#define cu\w+ +(?:\w+\()?)((?:__)?cu[a-zA-Z]*[A-Z]\w*)")


@functools.cache
def _folders() -> list[Path]:
    """The folders of CUDA headers: nvcc's own first, and then those of NVIDIA's wheels and of the system."""
    own = []
    with contextlib.suppress(CompileError):
        command = [find_nvcc(), "--dryrun", "-E", "-x", "cu", "/dev/null"]
        key = ascii(Build().identity()).encode()
        steps = cached(ascii(command), key, lambda: subprocess.run(command, capture_output=True).stderr)
        own = re.findall(r' INCLUDES="-I([^"]+)"', os.fsdecode(steps))
    installed = package_folders("nvidia")
    of_wheels = [folder for each in installed for folder in sorted(each.glob("cu*/include"), reverse=True)]
    return [*map(Path, own), *of_wheels, Path("/usr/local/cuda/include"), Path("/usr/include")]


def _copies(header: str) -> list[Path]:
    return [folder / header for folder in _folders() if (folder / header).is_file()]


def types_header(release: int | None) -> Path:
    """The driver_types.h of a major release, since structs differ between them. Any will do for None."""
    for header in _copies("cuda_runtime_api.h"):
        if not release or re.search(rb"#define CUDART_VERSION\s+%d\d{3}\b" % release, header.read_bytes()):
            return header.with_name("driver_types.h")
    wheel = f"nvidia-cuda-runtime-cu{release}" if release and release < 13 else "nvidia-cuda-runtime"
    raise CompileError(
        f"the headers of CUDA {release or 'the program was built with'} were not found",
        fix=f"put the nvcc that built the program on the PATH, or install the headers: pip install {wheel}",
    )


def _declaring() -> list[Path]:
    return [path for header in _HEADERS for path in _copies(header)[:1]]


def header_stamps() -> object:
    """A value that changes whenever the result of `declared` may have changed."""
    return [(str(path), stamp(path.stat())) for path in _declaring()]


def declared() -> set[str]:
    """The functions of the runtime, the driver and cuBLAS, as far as their headers are at hand."""
    return {name.decode() for path in _declaring() for name in _DECLARED.findall(path.read_bytes())}
