"""Kernels: what all of them can do, and those written in Python."""

from __future__ import annotations

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, SupportsIndex, cast

from gpusync.frontends.python.definitions import Definition, is_const
from gpusync.frontends.python.signature import Argument, Compilation
from gpusync.ir.program import Traits
from gpusync.runtime import discovery
from gpusync.runtime.arrays.interop import stream_handle
from gpusync.runtime.device import Geometry, LaunchError
from gpusync.runtime.launch.arguments import Binder, Bound
from gpusync.runtime.launch.call import Call, Variant
from gpusync.runtime.launch.launch import Launch, is_traced, traced_launch
from gpusync.runtime.launch.placement import Placement
from gpusync.runtime.launch.refusals import sizes, whole_number
from gpusync.runtime.launch.shortcut import Shortcut
from gpusync.runtime.launch.trace import Trace
from gpusync.targets.lookup import target_named
from gpusync.targets.target import Code

Size = SupportsIndex | Sequence[SupportsIndex]
_modules = sys.modules
_LAUNCHES = 1024
"""How many configurations a kernel remembers."""


class Kernel(ABC):
    """A kernel in any language. Launch it as `kernel[grid, block](*args)`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._launches: dict[object, Launch] = {}
        self._shortcuts: dict[Hashable, list[Shortcut]] = {}

    @property
    @abstractmethod
    def parameter_names(self) -> list[str]:
        """In the order in which a launch takes its arguments."""

    @abstractmethod
    def bind(self, /, *args: Any, **keywords: Any) -> Call:
        """Pack the arguments. For one that the kernel cannot take, raise TypeError or LaunchError by name."""

    def __getitem__(self, configuration: tuple[Size, Size]) -> Launch:
        if "torch._dynamo" in _modules and is_traced():
            return cast(Launch, traced_launch(self, *configuration))
        try:
            return self._launches[configuration]
        except (KeyError, TypeError):
            pass
        if not isinstance(configuration, tuple) or len(configuration) != 2:
            raise TypeError(
                f"write {self.name}[grid, block](...), or {self.name}.configure(...) for more options"
            )
        launch = self.configure(*configuration)
        if _is_plain(configuration):
            self._launches[configuration] = launch
        return launch

    def configure(
        self,
        grid: Size,
        block: Size,
        *,
        device: object = None,
        stream: object = None,
        shared_bytes: int = 0,
        cluster: Size | None = None,
        cooperative: bool = False,
        lanes: int | None = None,
        keep_alive: bool = True,
    ) -> Launch:
        """The long form of `kernel[grid, block]`.

        `device` is where to run, which also lets a GPU use a peer's arrays. `stream` is a torch, CuPy or CUDA
        stream. `shared_bytes` sizes `dynamic_shared_array`. `cluster` counts blocks, as `grid` does. A
        `cooperative` launch has all its blocks resident at once. `lanes` is the CPU's warp size, 32 or 64.
        Without `keep_alive`, the caller must ensure that the arrays' memory outlasts the kernel.
        """
        if is_traced() and isinstance(self, PythonKernel):
            options = {"device": device, "stream": stream, "lanes": lanes}
            options |= {"shared_bytes": shared_bytes, "cluster": cluster, "cooperative": cooperative}
            return cast(Launch, traced_launch(self, grid, block, **options))
        geometry = Geometry(
            sizes(grid, "the grid"),
            sizes(block, "the block"),
            whole_number(shared_bytes, "shared_bytes", 0),
            (1, 1, 1) if cluster is None else sizes(cluster, "the cluster"),
            bool(cooperative),
        )
        if lanes not in (None, 32, 64):
            raise LaunchError(f"lanes must be 32 or 64, got {lanes!r}")
        placement = Placement(
            None if device is None else discovery.find_device(device),
            None if stream is None else stream_handle(stream),
            lanes,
            bool(keep_alive),
        )
        key = geometry, placement, id(stream)
        launch = self._launches.get(key)
        if launch is None:
            if len(self._launches) >= _LAUNCHES:
                self._launches.clear()
            shortcuts = self._shortcuts.setdefault((placement.device, lanes, stream is None), [])
            launch = self._launches[key] = Launch(self, geometry, placement, shortcuts)
            launch.stream_owner = stream
        return launch

    def compile(self, /, *args: Any, target: str = "sm_90", **keywords: Any) -> Code:
        """Compile for arguments like these, with no GPU needed. The result has `.assembly` and `.binary`."""
        chosen = discovery.find_device(target).target if target in ("cpu", "cpu64") else target_named(target)
        return self.bind(*args, **keywords).variant.compile(chosen)

    def __call__(self, /, *args: object, **keywords: object) -> NoReturn:
        raise TypeError(f"a kernel needs its sizes: write {self.name}[grid, block](...)")

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"


def _is_plain(sizes: object) -> bool:
    """Whether sizes can be a dictionary's key. A list is not hashable, and a tensor's value could change."""
    return all(map(_is_plain, sizes)) if isinstance(sizes, tuple) else isinstance(sizes, int)


class PythonVariant(Variant):
    def __init__(self, definition: Definition, arguments: tuple[Argument, ...]) -> None:
        super().__init__()
        self.definition = definition
        self.arguments = arguments
        self._compilations: dict[Traits, Compilation] = {}

    def compilation(self, traits: Traits) -> Compilation:
        compilation = self._compilations.get(traits)
        if compilation is None or not compilation.is_current():
            from gpusync.frontends.python.compiler import compile_kernel

            compilation = self._compilations[traits] = compile_kernel(self.definition, self.arguments, traits)
        return compilation


class PythonKernel(Kernel):
    """A kernel written in Python. It is compiled once for each set of argument types."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.definition = Definition(function)
        super().__init__(self.definition.name)
        functools.update_wrapper(self, function, updated=())
        self._variants: dict[tuple[Argument, ...], PythonVariant] = {}

    def __reduce__(self) -> str | tuple[object, ...]:
        """Another process imports the kernel if it can, and compiles for itself."""
        function = self.definition.function
        if function.__module__ != "__main__" and function.__globals__.get(function.__qualname__) is self:
            return function.__qualname__
        return PythonKernel, (function,)

    @property
    def parameter_names(self) -> list[str]:
        return list(self.definition.signature.parameters)

    @functools.cached_property
    def _const(self) -> set[str]:
        return {
            name for name, given in self.definition.signature.parameters.items() if is_const(given.annotation)
        }

    def const_arguments(self, positional: int, keywords: Sequence[str]) -> tuple[bool, ...]:
        """For each argument of such a call, whether it goes to a `Const` parameter."""
        parameters = self.definition.signature.parameters.values()
        names = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY] or [""]
        names += names[-1:] * positional  # The rest go to a `*` parameter, or are too many.
        return tuple(name in self._const for name in (*names[:positional], *keywords))

    def bind(self, /, *args: Any, **keywords: Any) -> Call:
        given = self.definition.bind(args, keywords)
        binder = Binder()
        bound = [binder.bind(name, value, name in self._const) for name, value in given.items()]
        types = tuple(argument.type for argument in bound)
        variant = self._variants.get(types) or self._variants.setdefault(
            types, PythonVariant(self.definition, types)
        )
        trace = functools.partial(self._trace, len(args), list(keywords), bound)
        return Call(variant, binder.pack(), binder.arrays, given, binder.records, trace)

    def _trace(self, positional: int, keywords: list[str], bound: list[Bound], trace: Trace) -> None:
        signature = self.definition.signature
        # Binding the variables' names in place of the values tells which variable each parameter takes.
        args, named = trace.arguments(positional, keywords)
        sources = signature.bind(*args, **named).arguments
        for argument, (name, parameter) in zip(bound, signature.parameters.items(), strict=True):
            if parameter.kind is parameter.VAR_POSITIONAL:
                source = trace.let(f"({''.join(item + ', ' for item in sources.get(name, ()))})")
            else:
                source = sources.get(name) or trace.constant(parameter.default)
            argument.trace(trace, source)


def kernel(function: Callable[..., None]) -> PythonKernel:
    """Make a function a kernel. Launch it as `kernel[grid, block](*args)`."""
    return PythonKernel(function)
