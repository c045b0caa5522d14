"""Stand in for cuRAND under CuPy. The numbers are NumPy's, and so differ from a GPU's for the same seed."""

from __future__ import annotations

import ctypes
import functools
import marshal
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from gpusync.programs.process.protocol import Access
from gpusync.programs.python.client import Client

_KINDS = {"DEFAULT": 100, "XORWOW": 101, "MRG32K3A": 121, "MTGP32": 141, "MT19937": 142, "PHILOX4_32_10": 161}
_STATES = 1024
"""The states of a bit generator. Setting up one for each of the GPU's threads would take a minute."""


class _Generator:
    def __init__(self, kind: int) -> None:
        self.seed(0)

    def seed(self, seed: int) -> None:
        self.numbers = np.random.default_rng(int(seed))


def adapt_generators(client: Client, cupy: Any) -> None:
    _replace_curand(client, cupy)
    base = cupy.random.XORWOW.__base__
    base.__init__ = functools.partialmethod(base.__init__, size=_STATES)


def _replace_curand(client: Client, cupy: Any) -> None:
    def filling(dtype: type, draw: Callable[..., Any]) -> Callable[..., None]:
        def generate(generator: _Generator, address: int, count: int, *parameters: float) -> None:
            values = draw(generator.numbers, *map(float, parameters), size=count).astype(dtype)
            operands = [(int(Access.WRITE), address, values.nbytes, (), ())] if count else []
            message, stream = marshal.dumps(("cupy.random", operands)), cupy.cuda.get_current_stream().ptr
            arguments = stream, message, len(message), ctypes.byref(ctypes.c_int())
            client.call("gpusyncBeginOperator", *arguments)
            ctypes.memmove(client.reachable(address) or address, values.ctypes.data, values.nbytes)
            client.call("gpusyncEndOperator", *arguments, 0)

        return generate

    curand: Any = ModuleType("cupy_backends.cuda.libs.curand")
    vars(curand).update({f"CURAND_RNG_PSEUDO_{name}": value for name, value in _KINDS.items()})
    curand.createGenerator, curand.setPseudoRandomGeneratorSeed = _Generator, _Generator.seed
    curand.destroyGenerator = curand.setGeneratorOffset = lambda *_: None
    curand.generate = filling(np.uint32, lambda numbers, size: numbers.integers(1 << 32, size=size))
    for suffix, dtype in (("", np.float32), ("Double", np.float64)):
        draws: dict[str, Callable[..., Any]] = {
            "Uniform": lambda numbers, size: 1 - numbers.random(size),  # cuRAND leaves out 0, and not 1.
            "Normal": np.random.Generator.normal,
            "LogNormal": np.random.Generator.lognormal,
        }
        vars(curand).update({f"generate{name}{suffix}": filling(dtype, draw) for name, draw in draws.items()})
    sys.modules[curand.__name__] = sys.modules["cupy_backends.cuda.libs"].curand = curand  # type: ignore[attr-defined]
