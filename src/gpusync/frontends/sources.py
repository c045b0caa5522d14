"""Interpret the names in compiled code: whether a path is a library's, and which variable a symbol means."""

from __future__ import annotations

import functools
import os
import re

_LIBRARY = re.compile(
    r"""/targets/[\w-]+/include/ | (^/usr/local/cuda | ^/opt/cuda | /(cuda[-/] | CUDA/v)\d[\d.]*)/include/
    | /include/(cuda/std/ | cuda/__ | cooperative_groups | crt/)
    | /(sm_\d+_\w+ | device_\w*functions)\.h(pp)?$
    | /(cccl | libcudacxx | cub | thrust)/(?!.*\.cu$) | ^/usr/include/ | /lib/clang/
    | -packages/(nvidia | triton | numba | numba_cuda | cupy | warp | tilelang)/(?!(.*/)?tests/)
    | /include/(hip | gpusync | rocprim | hipcub | hsa)/ | ^/opt/rocm
    | /triton/language/ | /numba/cuda/(?!tests/)""",
    re.VERBOSE,
)


@functools.lru_cache(maxsize=1024)
def source_file(path: str) -> tuple[str, bool]:
    """A file's path, tidied, and whether it belongs to a toolkit or a compiler rather than to its user."""
    path = os.path.normpath(path)
    return path, _LIBRARY.search(re.sub(r"\\+", "/", path)) is not None


def readable(symbol: str) -> str:
    """The last identifier of a mangled C++ variable: `tile` for `_ZZ6kernelPiE4tile`."""
    if symbol.startswith("_Z"):
        symbol = symbol.partition(".static.")[0]  # Relocatable HIP adds its file's id.
        # A static local's name follows the E that ends its function's name, which may have digits too.
        start = "(?<=E)" if symbol.startswith("_ZZ") else ""
        for match in re.finditer(start + r"(?=([1-9]\d{0,2})([A-Za-z_]\w*))", symbol):
            length, rest = int(match[1]), match[2]
            if len(rest) >= length and re.fullmatch(r"E?|_\d+", rest[length:]):
                return rest[:length]
    return symbol
