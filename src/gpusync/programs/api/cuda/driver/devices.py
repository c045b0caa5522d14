"""Start the driver, and ask about its GPUs and errors."""

from __future__ import annotations

from gpusync.programs.api.cuda import properties
from gpusync.programs.api.cuda.codes import MESSAGES
from gpusync.programs.api.cuda.devices import put_text
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.errors import Error, require
from gpusync.programs.process.mappings import WARP


@covers("cuInit")
def initialise(runtime: Runtime, flags: Int) -> None:
    require(not flags, Error.INVALID_VALUE, "its flags must be 0")
    runtime.contexts.is_initialised = True


@covers("cuGetErrorName cuGetErrorString")
def describe_result(runtime: Runtime, result: Int, out: int) -> None:
    runtime.put(out, "Q", 0)
    text = runtime.header.driver.name("cudaError_enum", result)
    require(text)
    if "String" in runtime.request.function:
        text = MESSAGES.get(runtime.header.name("cudaError", result), text)
    runtime.put(out, "Q", runtime.process.constant(text))


@covers("cuDeviceGet")
def get_device(runtime: Runtime, out: int, gpu: Int) -> None:
    runtime.device.gpus.check(gpu)
    runtime.put(out, "i", gpu)


@covers("cuDeviceGetName")
def get_name(runtime: Runtime, out: int, size: Int, gpu: Int) -> None:
    put_text(runtime, out, size, runtime.properties(gpu)["name"])


@covers("cuDeviceGetUuid")
def get_uuid(runtime: Runtime, out: int, gpu: Int) -> None:
    runtime.put(out, "16s", runtime.properties(gpu)["uuid"])


@covers("cuDeviceTotalMem")
def get_total_memory(runtime: Runtime, out: int, gpu: Int) -> None:
    runtime.put(out, "Q", runtime.properties(gpu)["totalGlobalMem"])


@covers("cuDeviceComputeCapability")
def get_capability(runtime: Runtime, major: int, minor: int, gpu: Int) -> None:
    known = runtime.properties(gpu)
    runtime.put(major, "i", known["major"])
    runtime.put(minor, "i", known["minor"])


@covers("cuDeviceGetAttribute")
def get_attribute(runtime: Runtime, out: int, attribute: Int, gpu: Int) -> None:
    """Attributes have the runtime's numbers. Those that it lacks, such as virtual memory, read as 0."""
    runtime.device.gpus.check(gpu)
    require(runtime.header.driver.name("CUdevice_attribute_enum", attribute))
    name = runtime.header.name("cudaDeviceAttr", attribute)
    # If Warp is told of memory pools, it calls its static runtime as it starts.
    is_absent = not name or (name == "cudaDevAttrMemoryPoolsSupported" and runtime.caller == WARP)
    runtime.put(out, "i", 0 if is_absent else properties.attribute(runtime.properties(gpu), name))
