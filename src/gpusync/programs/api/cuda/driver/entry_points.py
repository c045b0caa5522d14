"""Find the driver's functions by name. One that is not covered is found too, and stops the run if called."""

from __future__ import annotations

import bisect

from gpusync.programs.api.cuda.codes import CODES
from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.errors import Error, require
from gpusync.programs.process.mappings import WARP

_FOUND, _NOT_FOUND, _TOO_NEW = range(3)
"""The values of CUdriverProcAddressQueryResult, and of cudaDriverEntryPointQueryResult."""
_LEGACY, _PER_THREAD = 1, 2


@covers("cudaGetDriverEntryPoint")
def get_entry_point(runtime: Runtime, symbol: int, out: int, flags: int, status: int) -> None:
    get_address(runtime, symbol, out, Int(runtime.header.version), flags, status)


@covers("cuGetProcAddress")
def get_address_or_fail(runtime: Runtime, symbol: int, out: int, version: Int, flags: int) -> None:
    """The first form has no status."""
    get_address(runtime, symbol, out, version, flags, 0)
    require(runtime.process.word(out), Error.NOT_FOUND)


@covers("cuGetProcAddress_v2 cudaGetDriverEntryPointByVersion")
def get_address(runtime: Runtime, symbol: int, out: int, version: Int, flags: int, status: int) -> None:
    require(symbol and flags <= _PER_THREAD and (runtime.is_driver_call or version <= runtime.header.version))
    name = runtime.process.string(symbol)
    versions = runtime.header.driver_versions.get(name, [])
    form = bisect.bisect(versions, version)
    if form > 1:
        name += f"_v{form}"
    if flags == _PER_THREAD or (flags != _LEGACY and runtime.request.function.endswith("_ptsz")):
        name += "_ptsz"
    runtime.put(out, "Q", runtime.process.address_of(name) if form else 0)
    runtime.put_optional(status, "i", _FOUND if form else _TOO_NEW if versions else _NOT_FOUND)


@covers("cuGetExportTable")
def get_export_table(runtime: Runtime) -> int:
    """The tables are undocumented. NVIDIA's compilers and NVML ask for one, and can do without."""
    if not runtime.caller.startswith(("libnvrtc", "libnvJitLink", "libnvidia-ml", WARP)):
        raise runtime.not_covered(f"calls cuGetExportTable from {runtime.caller}")
    return runtime.number(CODES[Error.NOT_SUPPORTED])
