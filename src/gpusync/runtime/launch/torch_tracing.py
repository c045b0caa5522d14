"""What `torch.compile` traces in place of a launch: a call of the operator in `torch_operator.py`.

Dynamo, torch's tracer, interprets this code with symbolic tensors and integers, and notes what must still
hold for the graph to be used again. It really runs only the functions marked `@_while_tracing`.
"""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_scalar

from gpusync.frontends.python.definitions import record_fields
from gpusync.frontends.python.signature import identity
from gpusync.ir.source import CompileError
from gpusync.runtime.device import LaunchError
from gpusync.runtime.launch.dynamo import hide_from_dynamo
from gpusync.runtime.launch.torch_operator import Form, Site, sites

F = TypeVar("F", bound=Callable[..., Any])

_pinned: dict[int, object] = {}
"""gpusync's objects that a graph refers to, by id."""
_site_names: dict[Hashable, str] = {}
_tokens = SimpleNamespace()
"""A dummy tensor for each device.

A launch whose effects torch cannot see is declared to write it, so that the launch is neither dropped nor
reordered.
"""


def _while_tracing(function: F) -> F:
    torch.compiler.assume_constant_result(function)
    return function


class TracedLaunch:
    """What `kernel[grid, block]` gives inside a compiled function."""

    def __init__(
        self, kernel: Any, grid: Any, block: Any, shared_bytes: Any = 0, real: Any = None, **options: Any
    ) -> None:
        """`real` is the `Launch` that this stands for, if there is one yet."""
        self._real = real
        self._kernel, self._grid, self._block, self._shared_bytes = kernel, grid, block, shared_bytes
        self._options = options

    def __call__(self, /, *args: Any, **keywords: Any) -> None:
        if torch.compiler.is_dynamo_compiling():
            obstacle = self._add_to_graph(args, keywords)
            if not obstacle:
                return
            torch._dynamo.graph_break(msg=f"gpusync cannot put this launch in the graph: {obstacle}")
        _outside_graph(self, "__call__", args, keywords)

    def resident_blocks(self, /, *args: Any, **keywords: Any) -> Any:
        return _outside_graph(self, "resident_blocks", args, keywords)

    def plan(self, /, *args: Any, **keywords: Any) -> Any:
        return _outside_graph(self, "plan", args, keywords)

    def _add_to_graph(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> str:
        """Add the launch to the graph, and return an empty string. Or return why that cannot be done."""
        if self._options.get("stream") is not None:
            return "it names a stream; call the compiled function inside `with torch.cuda.stream(...)`"
        kernel, gaps = _form_of_object(self._kernel), _Gaps()
        forms = [gaps.form_of(_as_tuple(size)) for size in (self._grid, self._block, self._shared_bytes)]
        if gaps.tensors:
            return "one of its sizes is a tensor"
        consts = _const_arguments(kernel, len(args), tuple(keywords))
        if consts is None:
            return "its kernel is not written in Python; wrap the launch in torch.library.custom_op"
        values = zip((*args, *keywords.values()), consts, strict=True)
        forms += [gaps.form_of(value, const) for value, const in values]
        options = gaps.form_of(tuple((name, _as_tuple(value)) for name, value in self._options.items()), True)
        if gaps.has_numpy:
            return "it is given a NumPy array or scalar; pass a tensor or a Python number"

        obstacle, site, writes, token = _site(kernel, options, tuple(keywords), ("tuple", *forms))
        if not obstacle:
            tensors = [*gaps.tensors, getattr(_tokens, token)] if token else gaps.tensors
            torch.ops.gpusync.launch(site, tensors, list(writes), gaps.integers)
        return obstacle


@_while_tracing
def trace_only_inline(launch_class: Any) -> None:
    """Stop Dynamo from compiling the launch's own methods when they are called after a graph break."""
    for cls in launch_class, TracedLaunch:
        hide_from_dynamo(cls.__call__, cls.resident_blocks, cls.plan)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_graph(launch: TracedLaunch, method: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    sizes = launch._grid, launch._block
    real = launch._real or launch._kernel.configure(
        *sizes, shared_bytes=launch._shared_bytes, **launch._options
    )
    return getattr(real, method)(*args, **keywords)


def _as_tuple(sizes: Any) -> Any:
    return tuple(sizes) if isinstance(sizes, tuple | list) else sizes


class _Gaps:
    """Gathers the tensors and integers of one launch, which may differ each time that a graph runs."""

    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.integers: list[Any] = []
        self.has_numpy = False

    def form_of(self, value: Any, const: bool = False) -> Form:
        """As `torch_operator.Form`, but one of gpusync's own objects is `("pinned", its id)`."""
        if isinstance(value, torch.Tensor):
            self.tensors.append(value)
            return "tensor", value.dtype, value.dim(), value.device
        if isinstance(value, np.ndarray):  # Dynamo makes arrays of NumPy's scalars too.
            self.has_numpy = True
            return "constant", None
        cls = type(value)
        if cls is int and not const and not guard_or_false(value > sys.maxsize):
            self.integers.append(value)
            return ("integer",)
        if cls is int or cls is float or cls is bool:
            return "constant", guard_scalar(value)
        if cls is tuple or cls is torch.Size:
            return "tuple", *[self.form_of(item, const) for item in value]
        if isinstance(value, type):
            return "constant", value
        if fields := _fields(cls):
            items = [self.form_of(getattr(value, name), const or is_const) for name, is_const in fields]
            return "record", cls, *items
        return _form_of_object(value)


def _form_of_object(value: Any) -> Form:
    if not _can_pin(type(value)):
        return "constant", value
    value._pin()
    return "pinned", id(value)  # Taking the id makes Dynamo trace again for another object.


@_while_tracing
def _pin(self: object) -> None:
    _pinned[id(self)] = self


@_while_tracing
def _can_pin(cls: Any) -> bool:
    """Give one of gpusync's classes the method `_pin`. Dynamo hands a real object only to its own methods."""
    if issubclass(cls, enum.Enum) or not cls.__module__.startswith("gpusync."):
        return False
    cls._pin = _pin
    return True


@_while_tracing
def _fields(cls: type) -> tuple[tuple[str, bool], ...]:
    """A record's fields, each with whether it is `Const`. The IR's dataclasses, such as dtypes, have none."""
    return () if cls.__module__.startswith("gpusync.ir.") else tuple((record_fields(cls) or {}).items())


@_while_tracing
def _const_arguments(kernel: Form, positional: int, keywords: tuple[str, ...]) -> tuple[bool, ...] | None:
    find = getattr(_unpinned(kernel)[1], "const_arguments", None)
    return find(positional, keywords) if find else None


@_while_tracing
def _site(kernel: Form, options: Form, keywords: tuple[str, ...], form: Form) -> tuple[str, str, Any, str]:
    """An obstacle if any, the site's name, which tensors it writes, and its token's name if any."""
    key, owner = identity((kernel, options, keywords, form)), _unpinned(kernel)[1]
    name = _site_names.setdefault(key, f"{owner.name} {len(_site_names)}")
    try:
        site = sites[name] = sites.get(name) or Site(owner, _unpinned(options), keywords, _unpinned(form))
        site.find_writes_again()
    except (TypeError, LaunchError, CompileError) as error:
        return str(error), "", (), ""
    if any(site.writes) and not site.has_other_arrays:
        return "", name, site.writes, ""
    return "", name, (*site.writes, True), _token(site.device)


def _unpinned(form: Form) -> Form:
    kind, *parts = form
    if kind == "pinned":
        return "constant", _pinned[parts[0]]
    first_item = {"tuple": 1, "record": 2}.get(kind, len(form))
    return *form[:first_item], *map(_unpinned, form[first_item:])


def _token(device: Any) -> str:
    name = f"cuda{device.ordinal}" if device.is_gpu else "cpu"
    if not hasattr(_tokens, name):
        with torch.inference_mode(False):
            token = torch.zeros(1, device=f"cuda:{device.ordinal}" if device.is_gpu else "cpu")
        torch._dynamo.mark_static_address(token)  # CUDA graphs may write only inputs that never move.
        setattr(_tokens, name, token)
    return name
