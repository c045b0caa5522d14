"""Say what memory an address is in."""

from __future__ import annotations

from gpusync.programs.api.cuda.runtime import Runtime
from gpusync.programs.api.cuda.table import Int, covers
from gpusync.programs.device.memory import Kind
from gpusync.programs.errors import Error, Refused, require

_HOST, _DEVICE = 1, 2
"""Values of CUmemorytype."""
_READ_WRITE = 3
_NO_GPU = -2
_FORMATS = {
    **dict.fromkeys(("CONTEXT", "DEVICE_POINTER", "HOST_POINTER", "BUFFER_ID", "MEMPOOL_HANDLE"), "Q"),
    **dict.fromkeys(("RANGE_START_ADDR", "RANGE_SIZE"), "Q"),
    **dict.fromkeys(("MEMORY_TYPE", "IS_MANAGED", "DEVICE_ORDINAL", "ACCESS_FLAGS"), "i"),
    "MAPPED": "?",
}


def _attributes(runtime: Runtime, address: int) -> dict[str, int]:
    """Empty for the host's own memory, and without the pointers that do not exist."""
    on_device = runtime.memory.on_device(address)
    if not (block := runtime.memory.holding(on_device)):
        return {}
    return {
        "CONTEXT": 0 if block.pool else runtime.handle(runtime.contexts.owner(block)),
        "MEMORY_TYPE": _DEVICE if block.kind in (Kind.DEVICE, Kind.MANAGED) else _HOST,
        "DEVICE_POINTER": on_device,
        **({} if block.kind is Kind.DEVICE else {"HOST_POINTER": address}),
        "BUFFER_ID": block.address,
        "IS_MANAGED": block.kind is Kind.MANAGED,
        "DEVICE_ORDINAL": block.owner,
        "RANGE_START_ADDR": address - (on_device - block.address),
        "RANGE_SIZE": block.size,
        "MAPPED": True,
        "ACCESS_FLAGS": _READ_WRITE,
        "MEMPOOL_HANDLE": runtime.handle(block.pool) if block.pool else 0,
    }


def _name(runtime: Runtime, attribute: int) -> str:
    whole = runtime.header.driver.name("CUpointer_attribute_enum", attribute)
    require(whole)
    if (name := whole.removeprefix("CU_POINTER_ATTRIBUTE_")) not in _FORMATS:
        raise runtime.not_covered(f"asks for {whole}")
    return name


@covers("cuPointerGetAttribute")
def get_attribute(runtime: Runtime, out: int, attribute: Int, address: int) -> None:
    name, known = _name(runtime, attribute), _attributes(runtime, address)
    require(name in known)
    runtime.put(out, _FORMATS[name], known[name])


@covers("cuPointerGetAttributes")
def get_attributes(runtime: Runtime, count: Int, attributes: int, outs: int, address: int) -> None:
    """This form gives null values for the host's own memory, and does not fail."""
    require(count > 0)
    known = {"DEVICE_ORDINAL": _NO_GPU} | _attributes(runtime, address)
    names = [_name(runtime, attribute) for attribute in runtime.process.unpack(f"{count}i", attributes)]
    for name, out in zip(names, runtime.process.unpack(f"{count}Q", outs), strict=True):
        runtime.put(out, _FORMATS[name], known.get(name, 0))


@covers("cuMemGetAddressRange")
def get_range(runtime: Runtime, start: int, size: int, address: int) -> None:
    if not (block := runtime.memory.holding(address)):
        raise Refused(Error.NOT_FOUND)
    runtime.put_optional(start, "Q", block.address)
    runtime.put_optional(size, "Q", block.size)
