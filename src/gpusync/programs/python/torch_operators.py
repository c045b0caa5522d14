"""Replace the CUDA kernel of each of torch's operators with a function that computes it on the CPU.

The replacements go into torch's dispatcher, since neither kind of mode would do. A TorchDispatchMode is off
in new threads and while a tensor is printed. A TorchFunctionMode that turned "cuda" into "cpu" would not
get past an extension's `is_cuda()`, and Inductor would generate code for the wrong device.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import marshal
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from gpusync.programs.process.protocol import Access
from gpusync.programs.python import lines, torch_on_cpu
from gpusync.programs.python.client import Client
from gpusync.runtime.launch.dynamo import hide_from_dynamo

_KEPT = re.compile(
    r"(empty(_strided)?|resize_|set_|record_stream|is_set_to|is_pinned|_pin_memory|_efficientzerotensor"
    r"|_reshape_alias)(\.|$)"
)
"""The operators that are not replaced, since their CUDA implementations launch no kernel."""
_ALSO_REPLACED = ("copy_", "convolution", "convolution_backward", "_index_put_impl_")
"""The operators that have one implementation for all devices, which launches CUDA kernels itself."""
_GATHERS = re.compile(r"_?(index(_select)?|gather|take|embedding\w*|masked_select)(\.|$)")
"""These operators read only part of their first operand. Counting all of it could give a false alarm."""
_SCATTERS = re.compile(r"_?(index_\w+|scatter\w*|put|masked_\w+)_(\.|$)")
_UPDATES_STATISTICS = ("torch.native_batch_norm", "torch.batch_norm_update_stats")
"""These may write their running mean and variance, though their schemas do not say so."""
_WAITS = re.compile(r"_?(local_scalar_dense|equal|linalg_(eig\w*|svd|lstsq|matrix_exp)|histc|bincount)(\.|$)")
_PRODUCTS = re.compile(r"((add|badd|b)?b?mm|(add)?mv|dot|convolution|cat)(\.|$)")
_CPU = torch.device("cpu")
_libraries: list[Any] = []
"""A replacement lasts as long as the library that made it."""
_in_flight: list[Any] = []
"""The pinned storages of unfinished copies. Holding them keeps torch's pool from reusing them too early."""


def replace_kernels(client: Client) -> None:
    hide_from_dynamo(_run, lines.current)
    with_kernels = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    own = (name.removeprefix("aten::") for name in with_kernels if name.startswith("aten::"))
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    with warnings.catch_warnings(action="ignore"):
        for name in {*own, *_ALSO_REPLACED}:
            if not _KEPT.match(name) and not _is_view(name):
                library.m.impl(name, "CUDA", functools.partial(_run, client, name), False)
        for key in ("AutogradCUDA", "CUDA"):
            library.impl("scaled_dot_product_attention", torch_on_cpu.attention, key)


def _is_view(name: str) -> bool:
    base, _, overload = name.partition(".")
    results = torch._C._get_schema(f"aten::{base}", overload).returns
    return any(result.alias_info and not result.alias_info.is_write for result in results)


class _Operator(NamedTuple):
    name: str
    compute: Callable[..., Any]
    parameters: list[str]
    accesses: dict[str, Access | None]
    """How each parameter is accessed, or None if its accesses are not to be checked."""
    outs: frozenset[str]
    takes_tensors: list[int]
    """The places of the arguments that may come as numbers, and that must be passed on as tensors."""
    waits: bool
    is_random: bool
    needs_one_device: bool


@functools.cache
def _described(name: str) -> _Operator:
    base, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, base), overload or "default")
    arguments = operator._schema.arguments
    write = Access.SCATTER if _SCATTERS.match(name) else Access.WRITE
    accesses: dict[str, Access | None] = {
        each.name: write if each.alias_info and each.alias_info.is_write else Access.READ
        for each in arguments
    }
    if _GATHERS.match(name) and "backward" not in name:
        accesses[arguments[0].name] = None
    has_unknown_size = torch.Tag.dynamic_output_shape in operator.tags and base != "index"
    return _Operator(
        f"torch.{base}",
        torch_on_cpu.implementation_of(name, operator),
        [each.name for each in arguments],
        accesses,
        frozenset(each.name for each in arguments if each.is_out),
        []
        if torch._C._should_allow_numbers_as_tensors(base)
        else [place for place, each in enumerate(arguments) if isinstance(each.type, torch.TensorType)],
        has_unknown_size or bool(_WAITS.match(name)),
        torch.Tag.nondeterministic_seeded in operator.tags,
        (torch.Tag.pointwise in operator.tags and "copy" not in name) or bool(_PRODUCTS.match(name)),
    )


def _is_told_not_to_wait(name: str, arguments: dict[str, Any]) -> bool:
    """Whether the arguments spare the host a wait, for example by giving a size that it would fetch."""
    if name == "torch.histc":
        return bool(arguments.get("min", 0) != arguments.get("max", 0))
    if name == "torch.repeat_interleave":
        return arguments.get("output_size") is not None
    return bool(arguments.get("non_blocking"))


def _run(client: Client, name: str, /, *args: Any, **keywords: Any) -> Any:
    __tracebackhide__ = True
    with torch._C.DisableTorchFunction():
        try:
            return _Call(client, _described(name)).run(args, keywords)
        except NotImplementedError as error:
            lack = re.split(r"\.\s", str(error))[0]
    client.call("gpusyncRefuse", f"calls torch.{name} in a form that the CPU lacks ({lack})".encode())


def _with_tensors(operator: _Operator, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Wrap numbers as tensors again. torch wraps the 7 of `x % 7`, but hands it to Python unwrapped."""
    operands = {place: args[place] for place in operator.takes_tensors if place < len(args)}
    numbers = [place for place, value in operands.items() if isinstance(value, int | float | complex)]
    tensors = (value for value in operands.values() if isinstance(value, torch.Tensor))
    other = next(tensors, None)
    return tuple(
        torch.tensor(value, dtype=torch.result_type(other, value), device=_CPU) if place in numbers else value
        for place, value in enumerate(args)
    )


class _Call:
    def __init__(self, client: Client, operator: _Operator) -> None:
        self._client, self._operator = client, operator
        self._operands: list[tuple[int, int, int, tuple[int, ...], list[int]]] = []
        self._originals: dict[int, Any] = {}
        """The original arguments, by the ids of the CPU tensors that stand for them."""
        self._outs: list[Any] = []
        self._pinned: list[Any] = []
        self._device: Any = None
        self._generator: Any = None
        self._waits = operator.waits

    def run(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        operator = self._operator
        args = _with_tensors(operator, args) if operator.takes_tensors else args
        given = [self._on_cpu(value, name) for value, name in zip(args, operator.parameters, strict=False)]
        named = {name: self._on_cpu(value, name) for name, value in keywords.items()}
        if self._device is None or self._device.index is None:
            self._device = torch.device("cuda", torch.cuda.current_device())
        stream = torch._C._cuda_getCurrentRawStream(self._device.index)
        if self._waits:
            arguments = dict(zip(operator.parameters, args, strict=False), **keywords)
            self._waits = not _is_told_not_to_wait(operator.name, arguments)
        self._tell("gpusyncBeginOperator", stream)
        with self._seeded() if operator.is_random else contextlib.nullcontext():
            result = operator.compute(*given, **named)
        for out in self._outs:
            self._store(out, self._originals[id(out)].resize_(out.shape))
        result = self._on_device(result)
        self._tell("gpusyncEndOperator", stream, self._waits)
        if not self._waits:
            _in_flight.extend(self._pinned)
        return result

    def _tell(self, function: str, stream: int, *more: int) -> None:
        __tracebackhide__ = True
        message = marshal.dumps((self._operator.name, self._operands))
        earlier, is_quiescent = len(_in_flight), ctypes.c_int()
        self._client.call(function, stream, message, len(message), ctypes.byref(is_quiescent), *more)
        if is_quiescent:
            del _in_flight[:earlier]

    def _on_cpu(self, value: Any, parameter: str) -> Any:
        if isinstance(value, torch.Tensor):
            return self._tensor_on_cpu(value, parameter)
        if isinstance(value, list | tuple):
            return [self._on_cpu(item, parameter) for item in value]
        if isinstance(value, torch.device):
            self._device = value
            return _CPU
        if isinstance(value, torch.Generator):
            self._generator = value
            return None
        return value

    def _tensor_on_cpu(self, tensor: Any, parameter: str) -> Any:
        access = self._operator.accesses[parameter]
        if self._operator.needs_one_device and tensor.is_cpu and tensor.dim() and tensor.numel():
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"cuda:{torch.cuda.current_device()} and cpu!"
            )
        # torch waits for a copy between the host and the device, and for the size that a mask selects.
        is_mask = parameter == "indices" and tensor.dtype in (torch.bool, torch.uint8)
        self._waits |= is_mask or (
            tensor.is_cpu and (tensor.dim() > 0 or self._operator.name == "torch.copy_")
        )
        if tensor.is_cuda:
            self._device = self._device or tensor.device
        if self._operator.name in _UPDATES_STATISTICS and parameter.startswith("running_"):
            self._view(tensor, Access.SCATTER)
        if parameter in self._operator.outs:
            # The device's memory cannot be resized through a view, so the result is copied there afterwards.
            self._outs.append(own := torch.empty_like(tensor, device=_CPU))
        else:
            own = self._view(tensor, access)
        self._originals[id(own)] = tensor
        return own

    def _view(self, tensor: Any, access: Access | None) -> Any:
        """A tensor of the CPU's on the same memory."""
        storage, size = tensor.untyped_storage(), tensor.element_size()
        if not tensor.numel():
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_CPU)
        if not (address := self._client.reachable(start := storage.data_ptr())):
            return tensor
        if tensor.is_cpu:
            self._pinned.append(storage)
        offset, shape, strides = tensor.storage_offset(), tensor.shape, tensor.stride()
        if access is not None:
            in_bytes = [size * stride for stride in strides]
            self._operands.append((int(access), start + size * offset, size, tuple(shape), in_bytes))
        storage = torch._C._construct_storage_from_data_pointer(address, _CPU, storage.nbytes())
        view = torch.empty(0, dtype=tensor.dtype, device=_CPU).set_(storage, offset, shape, strides)
        torch._C._set_conj(view, tensor.is_conj())
        torch._C._set_neg(view, tensor.is_neg())
        return view

    def _on_device(self, result: Any) -> Any:
        if isinstance(result, list | tuple):
            return type(result)([self._on_device(item) for item in result])
        if not isinstance(result, torch.Tensor):
            return result
        if id(result) in self._originals:
            return self._originals[id(result)]
        return self._store(result, torch.empty_like(result, device=self._device))

    def _store(self, values: Any, tensor: Any) -> Any:
        self._view(tensor, Access.WRITE).copy_(values)
        return tensor

    @contextlib.contextmanager
    def _seeded(self) -> Iterator[None]:
        """Seed the CPU's generator from the GPU generator's seed and offset.

        The numbers differ from a GPU's.
        """
        source = self._generator or torch.cuda.default_generators[self._device.index]
        saved, offset = torch.default_generator.get_state(), source.get_offset()
        source.set_offset(offset + 4)
        torch.default_generator.manual_seed(hash((source.initial_seed(), offset)) % (1 << 63))
        try:
            yield
        finally:
            torch.default_generator.set_state(saved)
