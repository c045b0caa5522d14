"""How the CPU computes each of torch's operators, where that is not just by its own kernel."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

_HALVES = (torch.float16, torch.bfloat16)
_PRODUCTS = re.compile(r"(mm|bmm|addmm|baddbmm|convolution|convolution_backward)(\.dtype)?$")
"""A GPU sums these in float32, and most CPUs are very slow in halves."""


def twin_of(name: str, operator: Any) -> Callable[..., Any]:
    return functools.partial(_widened, operator) if _PRODUCTS.match(name) else operator


def _widened(operator: Any, /, *args: Any, **keywords: Any) -> Any:
    types = {each.dtype for each in tree_leaves(args) if isinstance(each, torch.Tensor)}
    if len(types) > 1 or types.isdisjoint(_HALVES):
        return operator(*args, **keywords)
    result = operator(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **keywords)
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(*types), result)
