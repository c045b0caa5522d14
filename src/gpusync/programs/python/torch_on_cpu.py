"""Compute torch's CUDA operators on the CPU, where the CPU's own kernel is missing or behaves differently."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

Implementation = Callable[..., Any]
_HALVES = (torch.float16, torch.bfloat16)
_CPU_KEYS = (
    "CPU",
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)
_SPECIAL: dict[re.Pattern[str], Implementation] = {}
"""The special implementations, by the operators' names. Each takes the operator and then its arguments."""


def implementation_of(name: str, operator: Any) -> Implementation:
    own = next((function for names, function in _SPECIAL.items() if names.fullmatch(name)), None)
    if not own and not any(map(operator.has_kernel_for_dispatch_key, map(_key, _CPU_KEYS))):
        from torch._decomp import decomposition_table  # Slow to import, and seldom needed.

        return decomposition_table.get(operator, operator)  # type: ignore[no-any-return]
    return functools.partial(own or _widened_if_lacking, operator)


def _key(name: str) -> Any:
    return getattr(torch._C.DispatchKey, name)


def _implements(names: str) -> Callable[[Implementation], Implementation]:
    return lambda function: _SPECIAL.setdefault(re.compile(names), function)


def _in_float32(values: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda each: each.float() if each.dtype in _HALVES else each, values)


@_implements(r"mm|bmm|addmm|baddbmm|convolution(_backward)?|native_layer_norm_backward")
def _widened(operator: Any, /, *args: Any, **keywords: Any) -> Any:
    """Compute 16-bit floats in float32, as a GPU sums them. Most CPUs are also very slow in 16 bits."""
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


@_implements(r"(add|badd|b)?b?mm\.dtype(_out)?")
def _product_as(operator: Any, /, *args: Any, out: Any = None, **keywords: Any) -> Any:
    *operands, dtype = args
    result = operator.overloadpacket(*_in_float32(operands), **keywords).to(dtype)
    return result if out is None else out.resize_(result.shape).copy_(result)


@_implements("native_layer_norm")
def _layer_norm(operator: Any, values: Any, /, *args: Any) -> Any:
    """A GPU keeps the mean and the deviation in float32."""
    result, *statistics = operator(*_in_float32((values, *args)))
    return result.to(values.dtype), *statistics


@_implements("_(log_)?softmax")
def _softmax(operator: Any, values: Any, dimension: int, is_widening: bool) -> Any:
    return operator(values.float() if is_widening else values, dimension, False)


@_implements("_(log_)?softmax_backward_data")
def _softmax_backward(operator: Any, gradient: Any, result: Any, dimension: int, dtype: Any) -> Any:
    return operator(gradient, result, dimension, gradient.dtype).to(dtype)


@_implements(r"_use_(cudnn|miopen)_\w+(\.\w+)?")
def _uses_library(operator: Any, /, *args: Any) -> bool:
    return False


def attention(query: Any, key: Any, value: Any, mask: Any = None, *args: Any, **keywords: Any) -> Any:
    """`scaled_dot_product_attention` from simpler operators, whichever back end is asked for."""
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill_(~mask, -torch.inf)
    return torch.ops.aten._scaled_dot_product_attention_math(query, key, value, mask, *args, **keywords)[0]
