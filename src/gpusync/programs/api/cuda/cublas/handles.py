"""Handles and their settings, statuses, and cuBLAS's own copies."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpusync.programs.api.cuda import copies
from gpusync.programs.api.cuda.codes import Status
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.device.work import Blocking, call_name
from gpusync.programs.errors import Error, require

_MODES = {
    "PointerMode": (0, 1),
    "AtomicsMode": (0, 1),
    "MathMode": (*range(5), *range(16, 21)),
    "SmCountTarget": range(1 << 31),
}
"""The values that each setting may have. Only the pointer mode changes a result here."""
_WORKSPACE_ALIGNMENT = 256
_MESSAGES = {
    Status.SUCCESS: "success",
    Status.NOT_INITIALIZED: "the library was not initialized",
    Status.INVALID_VALUE: "an unsupported value or parameter was passed to the function",
    Status.EXECUTION_FAILED: "the function failed to launch on the GPU",
    Status.NOT_SUPPORTED: "the requested functionality is not supported",
}
"""What cublasGetStatusString gives for the statuses that are returned here. Any other is given its name."""


@dataclass(eq=False)
class Handle:
    stream: int = 0
    modes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_MODES, 0))


def handle_at(runtime: Runtime, handle: int) -> Handle:
    return runtime.find(handle, Handle, Error.NOT_INITIALISED)


@covers("cublasCreate cublasLtCreate")
def create(runtime: Runtime, out: int) -> None:
    runtime.hand_out(out, Handle())


@covers("cublasDestroy cublasLtDestroy")
def destroy(runtime: Runtime, handle: int) -> Blocking[None]:
    """By the reference, each of the two "will implicitly call cudaDeviceSynchronize()"."""
    handle_at(runtime, handle)
    runtime.destroy(handle, Handle)
    return runtime.device.synchronize(runtime.gpu)


@covers("cublasSetStream")
def set_stream(runtime: Runtime, handle: int, stream: int) -> None:
    handle_at(runtime, handle).stream = stream


@covers("cublasGetStream")
def get_stream(runtime: Runtime, handle: int, out: int) -> None:
    runtime.put(out, "Q", handle_at(runtime, handle).stream)


@covers(" ".join(f"cublasSet{mode}" for mode in _MODES))
def set_mode(runtime: Runtime, handle: int, value: Int) -> None:
    modes, mode = handle_at(runtime, handle).modes, call_name(runtime.request).removeprefix("cublasSet")
    require(value in _MODES[mode])
    modes[mode] = value


@covers(" ".join(f"cublasGet{mode}" for mode in _MODES))
def get_mode(runtime: Runtime, handle: int, out: int) -> None:
    modes, mode = handle_at(runtime, handle).modes, call_name(runtime.request).removeprefix("cublasGet")
    runtime.put(out, "i", modes[mode])


@covers("cublasSetWorkspace")
def set_workspace(runtime: Runtime, handle: int, address: int) -> None:
    """The workspace is validated, but never used."""
    handle_at(runtime, handle)
    require(address % _WORKSPACE_ALIGNMENT == 0, reason="the workspace is not aligned to 256 bytes")


@covers("cublasLtGetVersion")
def version(runtime: Runtime) -> int:
    """The toolkit's version, as in 130000."""
    major, minor = divmod(runtime.header.version // 10, 100)
    return major * 10000 + minor * 100


@covers("cublasGetVersion")
def get_version(runtime: Runtime, handle: int, out: int) -> None:
    runtime.put(out, "i", version(runtime))


@covers("cublasGetProperty cublasLtGetProperty")
def get_property(runtime: Runtime, part: Int, out: int) -> None:
    require(0 <= part <= 2)
    runtime.put(out, "i", version(runtime) // 100 ** (2 - part) % 100)


@covers("cublasGetStatusName cublasGetStatusString cublasLtGetStatusName cublasLtGetStatusString")
def describe_status(runtime: Runtime, number: Int) -> int:
    status = next((each for each in Status if each.value == number), None)
    if status is None:
        return runtime.process.constant("unrecognized status")
    name = f"CUBLAS_STATUS_{status.name}"
    return runtime.process.constant(
        _MESSAGES.get(status, name) if "String" in runtime.request.function else name
    )


@covers("cublasLoggerConfigure")
def configure_logger(runtime: Runtime) -> None:
    pass


@covers("cublasSetMatrix cublasGetMatrix cublasSetMatrixAsync cublasGetMatrixAsync")
def copy_matrix(
    runtime: Runtime,
    rows: Int,
    columns: Int,
    size: Int,
    source: int,
    source_leading: Int,
    target: int,
    target_leading: Int,
    stream: int,
) -> Blocking[None]:
    require(min(rows, columns) >= 0 and min(size, source_leading, target_leading) > 0)
    direction = copies.HOST_TO_DEVICE if "Set" in runtime.request.function else copies.DEVICE_TO_HOST
    sides = target, target_leading * size, source, source_leading * size
    if source_leading == target_leading == rows:
        return copies.memcpy(runtime, target, source, rows * columns * size, Int(direction), stream)
    return copies.memcpy_2d(runtime, *sides, rows * size, columns, Int(direction), stream)


@covers("cublasSetVector cublasGetVector cublasSetVectorAsync cublasGetVectorAsync")
def copy_vector(
    runtime: Runtime,
    count: Int,
    size: Int,
    source: int,
    source_step: Int,
    target: int,
    target_step: Int,
    stream: int,
) -> Blocking[None]:
    return copy_matrix(runtime, Int(1), count, size, source, source_step, target, target_step, stream)
