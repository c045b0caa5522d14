"""gpusync's side of the launch and compile benchmarks, in a file that imports nothing else of theirs."""

import importlib.util
import math
from typing import Any

import numpy as np

import gpusync as gs

SIZE = 128


def scale(timer: Any, tensors: int = 0, factor: int = 2) -> float:
    """Time a kernel of three arguments, on torch's tensors or on gpusync's own arrays."""

    @gs.kernel
    def multiply(x: gs.Array, y: gs.Array, n: int) -> None:
        i = gs.global_id()
        if i < n:
            y[i] = x[i] * factor

    values = np.arange(SIZE, dtype=np.float32)
    x, y = gs.to_device(values), gs.zeros(SIZE, np.float32)
    arguments: Any = x, y
    if tensors:
        if importlib.util.find_spec("torch") is None:
            return math.nan
        arguments = map(importlib.import_module("torch").from_dlpack, arguments)
    source, result = arguments
    seconds: float = timer(lambda: multiply[1, SIZE](source, result, SIZE), gs.synchronize)
    np.testing.assert_array_equal(y.numpy(), values * factor)
    return seconds
