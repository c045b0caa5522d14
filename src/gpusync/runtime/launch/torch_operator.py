"""The torch operator that stands for a launch in a graph of `torch.compile`.

An operator takes only tensors and numbers. All else about the launch is in a `Site`, which the operator finds
by name. `torch_tracing.py` makes the sites of a process as it traces, so a graph from torch's cache finds
them too.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from gpusync.frontends.python.definitions import record_fields
from gpusync.runtime.device import LaunchError

Form = tuple[Any, ...]
"""A value with gaps for its tensors and integers. It is one of:

    ("tensor", dtype, rank, device)    ("integer",)         ("constant", value)
    ("tuple", *items)                  ("record", cls, *fields)
"""
_Fill = Callable[[Iterator[Any], Iterator[int]], Any]

sites: dict[str, Site] = {}


class Site:
    """One launch in a compiled function."""

    def __init__(self, kernel: Any, options: Form, keywords: Sequence[str], form: Form) -> None:
        """`options` has pairs of a name and a constant, for `configure`.

        `form` describes the grid, the block, the shared bytes and then the arguments. `keywords` names the
        last of those.
        """
        self.kernel, self._keywords, self._form = kernel, keywords, form
        self._fill = _filler(form)
        # The graph decides when its tensors are freed, and CUDA graphs refuse any that are kept longer.
        self._options = dict(_filler(options)(iter(()), iter(())), keep_alive=False)
        self._configured = functools.lru_cache(maxsize=64)(self._configure)
        self.writes = self._find_writes()
        """For each tensor, whether the kernel may write it."""

    def _configure(self, grid: Any, block: Any, shared_bytes: int) -> Any:
        return self.kernel.configure(grid, block, shared_bytes=shared_bytes, **self._options)

    def _find_writes(self) -> tuple[bool, ...]:
        """Compile the kernel for empty tensors of the same types."""
        samples = [
            torch.empty((0,) * rank, dtype=dtype, device=on) for dtype, rank, on in _tensors(self._form)
        ]
        _, args, keywords = self._arguments(samples, itertools.repeat(0))
        plan = self._configure(1, 1, 0).plan(*args, **keywords)
        self.device = plan.device
        self._compilation = plan.call.variant.compilation(plan.device.target.traits)
        self.has_other_arrays = len(plan.call.arrays) > len(samples)
        uses = zip(plan.call.arrays, self._compilation.arrays, strict=True)
        written = {id(array.view.owner) for array, use in uses if use.written}
        return tuple(id(sample) in written for sample in samples)

    def _arguments(self, tensors: Any, integers: Any) -> tuple[Sequence[Any], Sequence[Any], dict[str, Any]]:
        values = self._fill(iter(tensors), iter(integers))
        first_keyword = len(values) - len(self._keywords)
        return (
            values[:3],
            values[3:first_keyword],
            dict(zip(self._keywords, values[first_keyword:], strict=True)),
        )

    def find_writes_again(self) -> None:
        """A constant or helper that was compiled in may have been rebound."""
        if not self._compilation.is_current():
            self.writes = self._find_writes()

    def launch(self, tensors: Sequence[Any], integers: Sequence[int], declared: Sequence[bool]) -> None:
        __tracebackhide__ = True
        self.find_writes_again()
        if any(map(operator.gt, self.writes, declared)):
            raise LaunchError(
                f"{self.kernel.name} now writes a tensor that it did not write when torch.compile traced it, "
                "since a constant or helper has been rebound; call torch.compiler.reset()"
            )
        sizes, args, keywords = self._arguments(tensors, integers)
        self._configured(*sizes)(*args, **keywords)


def _tensors(form: Form) -> Iterator[Form]:
    """The dtype, rank and device of each tensor, in order."""
    kind, *parts = form
    if kind == "tensor":
        yield form[1:]
    elif kind in ("tuple", "record"):
        for part in parts[kind == "record" :]:
            yield from _tensors(part)


def _filler(form: Form) -> _Fill:
    """A function that rebuilds a value, and takes what goes in its gaps from two iterators."""
    kind, *parts = form
    if kind == "tensor":
        return lambda tensors, _: next(tensors)
    if kind == "integer":
        return lambda _, integers: next(integers)
    if kind == "constant":
        return lambda *_: parts[0]
    make = functools.partial(_record, parts.pop(0)) if kind == "record" else tuple
    items = [_filler(part) for part in parts]
    return lambda tensors, integers: make([item(tensors, integers) for item in items])


def _record(cls: Any, values: list[Any]) -> Any:
    """A record with these fields. Its own `__init__` may take anything else, so it is not called."""
    if issubclass(cls, tuple):
        return tuple.__new__(cls, values)
    record = object.__new__(cls)
    for field, value in zip(record_fields(cls) or (), values, strict=True):
        object.__setattr__(record, field, value)
    return record


def _launch(site: str, tensors: list[Any], writes: list[bool], integers: list[Any]) -> None:
    """Tell torch which tensors are written. It may then give the kernel copies of those.

    Written views of one base get one copy, so any other view of that base counts as written too.
    """
    written = [place for place, is_written in enumerate(writes) if is_written]
    bases = [tensor if tensor._base is None else tensor._base for tensor in tensors]
    writes = [any(base is bases[place] for place in written) for base in bases]
    partners = [
        next((place for place in written if torch._C._is_alias_of(tensor, tensors[place])), own)
        for own, tensor in enumerate(tensors)
    ]
    groups: tuple[list[Any], list[Any]] = [], []
    for tensor, is_written in zip(tensors, writes, strict=True):
        groups[is_written].append(tensor)
    torch.ops.gpusync.run(site, *groups, writes, partners, integers)


def _run(
    site: str,
    read: list[Any],
    written: list[Any],
    writes: list[bool],
    partners: list[int],
    integers: list[int],
) -> None:
    """A tensor's partner is the first written tensor that shared its memory when traced, or else itself."""
    __tracebackhide__ = True
    groups = iter(read), iter(written)
    tensors = [next(groups[is_written]) for is_written in writes]
    for own, partner in enumerate(partners):
        if own != partner and not torch._C._is_alias_of(tensors[own], tensors[partner]):
            raise LaunchError(
                f"two arguments of {sites[site].kernel.name} share memory, and torch.compile has separated "
                "them by copying the one that is written; pass views of one tensor, or a clone"
            )
    sites[site].launch(tensors, integers, writes)


_library = torch.library.Library("gpusync", "DEF")
_library.define("launch(str site, Tensor(a!)[] tensors, bool[] writes, SymInt[] integers) -> ()")
_library.impl("launch", _launch, "CompositeImplicitAutograd")
_library.define(
    "run(str site, Tensor[] read, Tensor(a!)[] written, bool[] writes, int[] partners, SymInt[] integers)"
    " -> ()"
)
_library.impl("run", _run, "CompositeExplicitAutograd")
# As outside a compiled function, autograd does not see what a kernel does.
_library.impl("run", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("gpusync::run", lambda *_: None, lib=_library)
