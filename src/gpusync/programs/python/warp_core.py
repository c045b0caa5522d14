"""Take over the functions of Warp's core that call its static runtime, which is stripped.

The memory functions are reimplemented here, and the others are refused. The rest of Warp's core calls the
driver, and works as it is.
"""

from __future__ import annotations

import ctypes
import functools
import re
from typing import Any

from gpusync.programs.python.client import Client

_CURRENT_STREAM = (1 << 64) - 1
_INFERRED = 4
"""As the direction of a copy."""


_NEEDS_RUNTIME = re.compile(r"wp_(\w+_device(_\w+_size)?$|cuda_graph_|cuda_\w+_peer_|memcpy_(p2p|batch))")


class WarpCore:
    """Each method has the name and the parameters of the function that it replaces."""

    def __init__(self, client: Client, core: Any) -> None:
        self._client, self._call, self._core = client, client.call, core
        # Warp sets `argtypes` and `restype` on each function, and a bound method takes no attributes.
        for name in dir(WarpCore):
            if name.startswith("wp_"):
                setattr(self, name, functools.partial(getattr(self, name)))

    def __getattr__(self, name: str) -> Any:
        function = getattr(self._core, name)
        if _NEEDS_RUNTIME.match(name):
            return lambda *_: self._client.refuse(f"calls Warp's `{name}`")
        return function

    def _stream(self, context: int, stream: Any = _CURRENT_STREAM) -> Any:
        is_current = getattr(stream, "value", stream) == _CURRENT_STREAM
        return self._core.wp_cuda_context_get_stream(context) if is_current else stream

    def _result(self, function: str, *arguments: Any) -> int:
        self._call(function, ctypes.byref(result := ctypes.c_uint64()), *arguments)
        return result.value

    def wp_alloc_device_default(self, context: int, size: int, tag: object) -> int:
        return self._result("cudaMalloc", size)

    def wp_alloc_device_managed(self, context: int, size: int, tag: object) -> int:
        return self._result("cudaMallocManaged", size, 1)

    def wp_alloc_pinned(self, size: int, tag: object) -> int:
        return self._result("cudaMallocHost", size)

    def wp_free_device_default(self, context: int, address: int) -> None:
        self._call("gpusyncFree", address)

    def wp_free_pinned(self, address: int) -> None:
        self._call("cudaFreeHost", address)

    def wp_memcpy_d2d(self, context: int, target: Any, source: Any, size: int, stream: Any) -> bool:
        self._call("cudaMemcpyAsync", target, source, size, _INFERRED, self._stream(context, stream))
        return True

    wp_memcpy_h2d = wp_memcpy_d2h = wp_memcpy_d2d

    def wp_memset_device(self, context: int, target: Any, value: int, size: int, stream: Any) -> bool:
        self._call("cudaMemsetAsync", target, value, size, self._stream(context, stream))
        return True

    def wp_memtile_device(self, context: int, target: Any, value: Any, size: int, count: int) -> None:
        tiled = ctypes.string_at(value, size) * count
        self.wp_memcpy_h2d(context, target, tiled, len(tiled), _CURRENT_STREAM)

    def wp_cuda_context_check(self, context: int) -> int:
        self._call("cudaDeviceSynchronize")
        return 0

    def wp_cuda_stream_destroy(self, context: int, stream: int) -> None:
        self._call("cudaStreamDestroy", stream)

    def wp_cuda_stream_unregister(self, context: int, stream: int) -> None:
        """No handle is used twice, so the core may keep its record of the stream."""

    def wp_cuda_stream_is_capturing(self, stream: int) -> bool:
        self._call("cudaStreamIsCapturing", stream, ctypes.byref(status := ctypes.c_int()))
        return bool(status.value)

    def wp_cuda_stream_is_blocking(self, stream: int) -> bool:
        self._call("cudaStreamGetFlags", stream, ctypes.byref(flags := ctypes.c_int()))
        return not flags.value

    def wp_cuda_event_elapsed_time(self, start: int, end: int) -> float:
        self._call("cudaEventElapsedTime", ctypes.byref(milliseconds := ctypes.c_float()), start, end)
        return milliseconds.value
