"""Give CuPy allocators under which the checker sees most, and runs fastest."""

from __future__ import annotations

import functools
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpusync.programs.python.client import Client


def replace_allocators(client: Client, cupy: Any) -> None:
    cuda = cupy.cuda

    def pageable(size: int) -> Any:
        buffer = np.empty(size, np.uint8)
        return cuda.PinnedMemoryPointer(SimpleNamespace(ptr=buffer.ctypes.data, size=size, buffer=buffer), 0)

    # Each array is an allocation of its own, with its own bounds and unset bytes.
    free = functools.partial(client.call, "gpusyncFree")
    allocator = cuda.PythonFunctionAllocator(
        lambda size, _: cuda.runtime.malloc(size), lambda at, _: free(at)
    )
    cuda.set_allocator(allocator.malloc)
    # While any memory is pinned, all work must be checked against the host's accesses, which is slow. So only
    # the user's own memory is pinned, and not the buffers through which CuPy uploads arrays.
    cuda.set_pinned_memory_allocator(pageable)
    cuda.alloc_pinned_memory = cuda.pinned_memory.alloc_pinned_memory = (
        cupy.get_default_pinned_memory_pool().malloc
    )
