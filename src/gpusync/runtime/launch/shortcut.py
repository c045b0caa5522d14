"""Generate the few lines that repeat a launch with arguments like those of an earlier one.

A shortcut is the fast path, and decides nothing. It tests that the new arguments agree with the old in all
that the full path looked at, packs them and starts the kernel. Otherwise it declines and the full path takes
over, so each error is worded in one place.

The kernel's `Trace` tests all but the arrays. Those are read in one of two ways. Python code can read any
library's arrays, for any device. Native code (`native_launch.py`) is faster, but needs arrays that give a
DLPack tensor without making a capsule, and a driver that C can call.
"""

from __future__ import annotations

import functools
import struct
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from gpusync.frontends.python.signature import MISSING, Compilation
from gpusync.runtime.arrays.interop import Accessors, Library, ambient_stream, library_of
from gpusync.runtime.arrays.views import View
from gpusync.runtime.device import Device
from gpusync.runtime.launch.call import Call, Loaded
from gpusync.runtime.launch.trace import ArrayParameter, NumberParameter, Trace

Shortcut = Callable[[Any, tuple[Any, ...], dict[str, Any]], bool]
"""Takes a launch, its positional arguments and its keywords. Returns whether it started the kernel."""

_MANY_LAUNCHES = 500
_VIEW = Accessors(
    facts=("{0}.dtype", "{0}.gpu", "{0}.mapped", "{0}.readonly", "{0}.contiguous"),
    address="{0}.address",
    shape="{0}.shape",
    strides="{0}.strides",
    stream="{0}.stream",
)
"""How to read a `View`, for the libraries that have no accessors of their own."""

_PREPARE = (
    "latest, latest_stream, start, driver_call, keep = launch.latest",
    "if latest is not loaded or latest_stream != stream:",
    "    start, driver_call, keep = launch.prepare(*loaded, stream)",
    "    launch.latest = loaded, stream, start, driver_call, keep",
)
_TEMPLATE = """\
def shortcut(launch, args, keywords):
    try:
        {tests}
    except Exception:
        return False
    {launch}
    keep(({kept}), {nbytes})
    return True
"""


class Precedent(NamedTuple):
    """A launch that took the full path, and that shortcuts may repeat."""

    call: Call
    loaded: Loaded
    device: Device
    names_stream: bool
    """Whether the user chose the stream."""
    cooperative: bool
    """Whether an argument made the launch cooperative."""
    has_driver_call: bool
    """Whether native code can start the kernel. See `Executable.prepare_direct`."""


class _Demand:
    """Native code takes a moment to load, so it waits until the process has made many launches."""

    def __init__(self) -> None:
        self._launches = 0

    @property
    def is_high(self) -> bool:
        # Loading the native code takes far less time than importing torch.
        return self._launches >= _MANY_LAUNCHES or "torch" in sys.modules

    def is_low(self) -> bool:
        """Count a launch. Once this is false the Python shortcut declines, and a native one is made."""
        self._launches += 1
        return self._launches < _MANY_LAUNCHES


_demand = _Demand()


def shortcuts_for(precedent: Precedent) -> list[Shortcut]:
    """Shortcuts for launches like this one, fastest first. There are none if its call has no trace."""
    if precedent.call.trace is None:
        return []
    trace = Trace()
    _require_current(trace, precedent.loaded.compilation)
    precedent.call.trace(trace)
    python = _Writer(precedent, trace)
    if not precedent.has_driver_call:
        return [python.in_python()]
    if not _demand.is_high:
        return [python.in_python(only_while=_demand.is_low)]
    native = _Writer(precedent, trace).in_native_code()
    return [native, python.in_python()] if native else [python.in_python()]


def _require_current(trace: Trace, compilation: Compilation) -> None:
    """Require that no compiled-in value has been rebound. Identity is tested first, as it is fastest."""
    tests = []
    for watched in compilation.watched:
        owner, name, value = map(trace.constant, watched[:3])
        if watched.is_item:
            tests.append(
                f"{name} not in {owner}" if watched.value is MISSING else f"{owner}[{name}] is {value}"
            )
        else:
            tests.append(f"getattr({owner}, {name}, {trace.constant(MISSING)}) is {value}")
    if tests:
        trace.require(f"{' and '.join(tests)} or {trace.constant(compilation.is_current)}()")


class _Array(NamedTuple):
    """An `ArrayParameter`, with what the full path found out about its sample."""

    source: str
    sample: Any
    extent_offset: int | None
    offset: int
    view: View
    alignment: int
    library: Library


class _Writer:
    """Finishes a trace as one shortcut."""

    def __init__(self, precedent: Precedent, trace: Trace) -> None:
        self._precedent = precedent
        self._trace = trace.fork()
        self._streams = ["launch.placement.stream"] if precedent.names_stream else []
        """The source of each stream that the launch follows. The shortcut declines unless all are equal."""
        self._kept: list[str] = []
        """The source of each array, to keep alive until the kernel has ended."""

    def in_python(self, only_while: Callable[[], bool] | None = None) -> Shortcut:
        trace, fields, sizes = self._trace, [], []
        for parameter in self._parameters():
            if isinstance(parameter, NumberParameter):
                fields.append(parameter)
            else:
                array_fields, nbytes = self._read_array(parameter)
                fields += array_fields
                sizes.append(nbytes)
        if only_while:
            trace.require(f"{trace.constant(only_while)}()")
        self._choose_stream()
        fields.sort(key=lambda field: field.offset)
        pack = trace.constant(_layout(fields, len(self._precedent.call.parameters)).pack)
        parameters = trace.let(f"{pack}({', '.join(field.source for field in fields)})")
        return self._define([*_PREPARE, *trace.on_accepted, f"start({parameters})"], " + ".join(sizes) or "0")

    def in_native_code(self) -> Shortcut | None:
        """None if native code cannot read one of the arrays, or has no room for all the parameters."""
        from gpusync.runtime.launch import native_launch  # Kept off the start-up of a short program.

        trace, steps, arguments = self._trace, [], []
        for parameter in self._parameters():
            source = parameter.source
            if isinstance(parameter, NumberParameter):
                steps.append(native_launch.number_step(parameter.code))
                if parameter.code not in native_launch.UNPACKED and not parameter.code.endswith("s"):
                    source = trace.let(f"{trace.constant(struct.Struct(parameter.code).pack)}({source})")
            else:
                view, is_pointer = parameter.view, parameter.extent_offset is not None
                step = native_launch.array_step(parameter.sample, view, parameter.alignment, is_pointer)
                if step is None:
                    return None
                steps.append(step)
                if not self._kept:
                    # Native code tests each class, but another library's launch is best declined at once.
                    trace.require_type(source, parameter.sample)
                self._follow(source, view, parameter.library.accessors)
            arguments.append(source)
        if sum(step.parameters for step in steps) > native_launch.MOST_PARAMETERS:
            return None
        self._choose_stream()
        # The arrays have not been tested yet, and may need another kernel for which this geometry is fine.
        # So a refusal from `prepare` only declines.
        trace.lines += _PREPARE
        launch = f"{trace.constant(native_launch.launcher(steps))}({', '.join([*arguments, 'driver_call'])})"
        trace.constant(steps)  # Keeps alive the Python objects whose addresses they hold.
        return self._define(
            [f"nbytes = {launch}", "if nbytes < 0: return False", *trace.on_accepted], "nbytes"
        )

    def _parameters(self) -> Iterator[NumberParameter | _Array]:
        """The trace's parameters, with what is known of each array."""
        arrays = zip(self._precedent.call.arrays, self._precedent.loaded.compilation.arrays, strict=True)
        for parameter in self._trace.parameters:
            if isinstance(parameter, ArrayParameter):
                (_, offset, view), use = next(arrays)
                cls: type = type(parameter.sample)
                yield _Array(*parameter, offset, view, max(use.alignment, view.dtype.size), library_of(cls))
            else:
                yield parameter

    def _read_array(self, array: _Array) -> tuple[list[NumberParameter], str]:
        """Write the tests of an array. Gives the numbers that the kernel takes, and its size in bytes."""
        trace, source, sample, view = self._trace, array.source, array.sample, array.view
        trace.require_type(source, sample)
        library, accessors = array.library, array.library.accessors
        if accessors is None:
            source, sample, accessors = trace.let(f"{trace.constant(library.read)}({source})"), view, _VIEW
        for fact in accessors.facts:
            expected = _reader(fact)(sample)
            if isinstance(expected, bool):
                trace.require(f"{fact.format(source)} is {expected}")
            else:
                # `in` tries identity first, which is far quicker than comparing NumPy's dtypes.
                trace.require(f"{fact.format(source)} in {trace.constant((expected,))}")

        address = trace.let(accessors.address.format(source))
        shape = trace.unpack(accessors.shape.format(source), len(view.shape))
        strides = [] if view.contiguous else trace.unpack(accessors.strides.format(source), len(shape))
        if accessors.strides_in_elements:
            strides = [f"{stride} * {view.dtype.size}" for stride in strides]
        else:
            for length, stride in zip(shape, strides, strict=False):
                trace.require(f"not {stride} % {view.dtype.size} or {length} == 1")
        nbytes = " * ".join([*shape, str(view.dtype.size)])
        trace.require(f"{address} and not {address} % {array.alignment} or not {nbytes}")
        self._follow(source, view, accessors)

        fields = _words([address], "Q", array.offset)
        if array.extent_offset is None:
            fields += _words(shape + strides, "q", array.offset + 8)
        elif not self._precedent.device.is_gpu:
            fields += _words([address, nbytes, "0" if view.readonly else nbytes], "Q", array.extent_offset)
        return fields, nbytes

    def _follow(self, source: str, view: View, accessors: Accessors | None) -> None:
        """Launch on an array's current stream, and keep the array alive."""
        if accessors and view.gpu and view.stream is not None:
            self._streams.append(accessors.stream.format(source, view.gpu.ordinal))
        self._kept.append(source)

    def _choose_stream(self) -> None:
        ambient = "ambient_stream(device)" if self._precedent.device.is_gpu else "0"
        stream, *others = dict.fromkeys(self._streams or [ambient])
        self._trace.lines.append(f"stream = {stream}")
        for other in others:
            self._trace.require(f"{other} == stream")

    def _define(self, launch: list[str], nbytes: str) -> Shortcut:
        """`launch` has the lines that follow the tests, and whose exceptions reach the user."""
        source = _TEMPLATE.format(
            tests="\n        ".join(self._trace.lines),
            launch="\n    ".join(launch),
            kept="".join(f"{array}, " for array in self._kept),
            nbytes=nbytes,
        )
        names: dict[str, Any] = self._trace.constants | {
            "loaded": (
                self._precedent.loaded.executable,
                self._precedent.device,
                self._precedent.cooperative,
            ),
            "device": self._precedent.device,
            "ambient_stream": ambient_stream,
            "torch": sys.modules.get("torch"),
            "cupy": sys.modules.get("cupy"),
        }
        exec(_compile(source), names)
        shortcut: Shortcut = names["shortcut"]
        return shortcut


def _words(sources: list[str], code: str, offset: int) -> list[NumberParameter]:
    return [NumberParameter(source, code, offset + 8 * index) for index, source in enumerate(sources)]


def _layout(fields: list[NumberParameter], size: int) -> struct.Struct:
    """Packs each field at its offset, with zeros between them and up to `size` bytes."""
    layout, end = "<", 0
    for field in fields:
        layout += "x" * (field.offset - end) + field.code
        end = field.offset + struct.calcsize(f"<{field.code}")
    return struct.Struct(layout + "x" * (size - end))


@functools.cache
def _reader(fact: str) -> Any:
    return eval(f"lambda array: {fact.format('array')}")


@functools.lru_cache(maxsize=256)
def _compile(source: str) -> CodeType:
    return compile(source, "<gpusync shortcut>", "exec")
