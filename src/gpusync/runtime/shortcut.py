"""Generate the few lines that repeat a launch with arguments like those of an earlier one.

A shortcut decides nothing. It tests that the new arguments agree with the old in all that the full path
looked at, packs them and starts the kernel. Anything else it declines, and the full path takes over, so each
refusal is worded in one place.
"""

from __future__ import annotations

import functools
import struct
import sys
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

from gpusync.runtime.call import Loaded
from gpusync.runtime.device import Device
from gpusync.runtime.interop import Spelling, ambient_stream, library_of
from gpusync.runtime.views import View

Shortcut = Callable[[Any, tuple[Any, ...], dict[str, Any]], bool]
"""Takes a launch, its positional arguments and its keywords. Returns whether it started the kernel."""

_VIEW = Spelling(
    facts=("{0}.dtype", "{0}.gpu", "{0}.mapped", "{0}.readonly", "{0}.contiguous"),
    address="{0}.address",
    shape="{0}.shape",
    strides="{0}.strides",
    stream="{0}.stream",
)
"""For the libraries that have no spelling of their own."""

_TEMPLATE = """\
def shortcut(launch, args, keywords):
    try:
        {lines}
        parameters = pack({fields})
    except Exception:
        return False
    start, keep = launch.prepare(executable, device, stream, {cooperative})
    start(parameters)
    {keep}
    return True
"""


class Script:
    """The source of one shortcut. Values never appear in it, only the names that `constant` gives them."""

    def __init__(self, loaded: Loaded, device: Device, stream: int | None) -> None:
        self._device = device
        self._uses = iter(loaded.compilation.arrays)
        self._names: dict[str, Any] = {name: sys.modules.get(name) for name in ("torch", "cupy")}
        self._names |= {"executable": loaded.executable, "device": device}
        self._lines: list[str] = []
        self._fields: list[str] = []
        self._streams = {} if stream is None else {"launch.placement.stream": None}
        self._kept: list[str] = []
        self._sizes: list[str] = []
        self._locals = 0
        self.require(f"{self.constant(loaded.compilation.is_current)}()")

    def constant(self, value: object) -> str:
        name = f"c{len(self._names)}"
        self._names[name] = value
        return name

    def unpack(self, source: str, count: int) -> list[str]:
        """Name the items of a sequence, which must have `count` of them."""
        names = [f"v{self._locals + index}" for index in range(count)]
        self._locals += count
        self._lines.append(f"[{', '.join(names)}] = {source}")
        return names

    def let(self, source: str) -> str:
        if source.isidentifier():
            return source
        self._locals += 1
        self._lines.append(f"v{self._locals - 1} = {source}")
        return f"v{self._locals - 1}"

    def require(self, condition: str) -> None:
        self._lines.append(f"if not ({condition}): return False")

    def require_type(self, source: str, value: object) -> None:
        self.require(f"type({source}) is {self.constant(type(value))}")

    def field(self, source: str) -> None:
        """Give the kernel's next parameter."""
        self._fields.append(source)

    def layout(self, packing: struct.Struct) -> None:
        self._names["pack"] = packing.pack

    def array(self, source: str, array: object, view: View) -> tuple[str, list[str], list[str]]:
        """Recognise an array like `array`. Gives its address and shape, and its strides if it has gaps."""
        self.require_type(source, array)
        cls: type = type(array)
        read, spelling = library_of(cls)
        if spelling is None:
            source, array, spelling = self.let(f"{self.constant(read)}({source})"), view, _VIEW
        for fact in spelling.facts:
            expected = _reader(fact)(array)
            equals = "is" if isinstance(expected, bool) else "=="
            self.require(f"{fact.format(source)} {equals} {self.constant(expected)}")

        address = self.let(spelling.address.format(source))
        shape = self.unpack(spelling.shape.format(source), len(view.shape))
        strides = [] if view.contiguous else self.unpack(spelling.strides.format(source), len(shape))
        if spelling.strides_in_elements:
            strides = [f"{stride} * {view.dtype.size}" for stride in strides]
        else:
            for length, stride in zip(shape, strides, strict=False):
                self.require(f"not {stride} % {view.dtype.size} or {length} == 1")
        nbytes = " * ".join([*shape, str(view.dtype.size)])
        alignment = max(next(self._uses).alignment, view.dtype.size)
        self.require(f"{address} and not {address} % {alignment} or not {nbytes}")

        if view.gpu and view.stream is not None:
            self._streams[spelling.stream.format(source, view.gpu.ordinal)] = None
        self._kept.append(source)
        self._sizes.append(nbytes)
        return address, shape, strides

    def finish(self, cooperative: bool) -> Shortcut:
        streams: Sequence[str] = list(self._streams) or ["0"]
        keep = ""
        if self._device.is_gpu:
            streams = list(self._streams) or [f"{self.constant(ambient_stream)}(device)"]
            keep = f"keep(({', '.join(self._kept)},), {' + '.join(self._sizes)})" if self._kept else ""
        self._lines.append(f"stream = {streams[0]}")
        for other in streams[1:]:
            self.require(f"{other} == stream")
        lines, fields = "\n        ".join(self._lines), ", ".join(self._fields)
        exec(
            _compile(_TEMPLATE.format(lines=lines, fields=fields, keep=keep, cooperative=cooperative)),
            self._names,
        )
        shortcut: Shortcut = self._names["shortcut"]
        return shortcut


@functools.cache
def _reader(fact: str) -> Any:
    return eval(f"lambda array: {fact.format('array')}")


@functools.lru_cache(maxsize=256)
def _compile(source: str) -> CodeType:
    return compile(source, "<gpusync shortcut>", "exec")
