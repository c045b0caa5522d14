"""How the CPU computes each of torch's operators, where that is not just by its own kernel."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

Twin = Callable[..., Any]
_HALVES = (torch.float16, torch.bfloat16)
_CPU_KEYS = (
    "CPU",
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)
_TWINS: dict[re.Pattern[str], Twin] = {}
"""Each takes the operator, and then its arguments."""


def twin_of(name: str, operator: Any) -> Twin:
    own = next((twin for names, twin in _TWINS.items() if names.fullmatch(name)), None)
    if not own and not any(map(operator.has_kernel_for_dispatch_key, map(_key, _CPU_KEYS))):
        from torch._decomp import decomposition_table  # Slow to import, and seldom needed.

        return decomposition_table.get(operator, operator)  # type: ignore[no-any-return]
    return functools.partial(own or _widened_if_lacking, operator)


def _key(name: str) -> Any:
    return getattr(torch._C.DispatchKey, name)


def _twin(names: str) -> Callable[[Twin], Twin]:
    return lambda twin: _TWINS.setdefault(re.compile(names), twin)


def _in_float32(values: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda each: each.float() if each.dtype in _HALVES else each, values)


@_twin(r"mm|bmm|addmm|baddbmm|convolution(_backward)?|native_layer_norm_backward")
def _widened(operator: Any, /, *args: Any, **keywords: Any) -> Any:
    """A GPU sums in float32, and most CPUs are very slow in halves."""
    types = [each.dtype for each in tree_leaves(args) if isinstance(each, torch.Tensor)]
    if types[0] not in _HALVES or (len(set(types)) > 1 and "norm" not in operator.name()):
        return operator(*args, **keywords)
    result = operator(*_in_float32(args), **keywords)
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(types[0]), result)


def _widened_if_lacking(operator: Any, /, *args: Any, **keywords: Any) -> Any:
    try:
        return operator(*args, **keywords)
    except NotImplementedError:
        halves = [each.dtype for each in tree_leaves(args) if getattr(each, "dtype", None) in _HALVES]
        if not halves or operator._schema.is_mutable:
            raise
    result = operator(*_in_float32(args), **keywords)
    return tree_map_only(
        torch.Tensor, lambda tensor: tensor.to(halves[0]) if tensor.is_floating_point() else tensor, result
    )


@_twin(r"(add|badd|b)?b?mm\.dtype(_out)?")
def _product_as(operator: Any, /, *args: Any, out: Any = None, **keywords: Any) -> Any:
    *operands, dtype = args
    result = operator.overloadpacket(*_in_float32(operands), **keywords).to(dtype)
    return result if out is None else out.resize_(result.shape).copy_(result)


@_twin("native_layer_norm")
def _layer_norm(operator: Any, values: Any, /, *args: Any) -> Any:
    """A GPU keeps the mean and the deviation in float32."""
    result, *statistics = operator(*_in_float32((values, *args)))
    return result.to(values.dtype), *statistics


@_twin("_(log_)?softmax")
def _softmax(operator: Any, values: Any, dimension: int, is_widening: bool) -> Any:
    return operator(values.float() if is_widening else values, dimension, False)


@_twin("_(log_)?softmax_backward_data")
def _softmax_backward(operator: Any, gradient: Any, result: Any, dimension: int, dtype: Any) -> Any:
    return operator(gradient, result, dimension, gradient.dtype).to(dtype)


@_twin(r"_use_(cudnn|miopen)_\w+(\.\w+)?")
def _uses_library(operator: Any, /, *args: Any) -> bool:
    return False


def attention(query: Any, key: Any, value: Any, mask: Any = None, *args: Any, **keywords: Any) -> Any:
    """`scaled_dot_product_attention` from simpler operators, whichever back end is asked for."""
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill_(~mask, -torch.inf)
    return torch.ops.aten._scaled_dot_product_attention_math(query, key, value, mask, *args, **keywords)[0]
