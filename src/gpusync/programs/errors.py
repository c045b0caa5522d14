"""The two ways in which a call does not succeed."""

from __future__ import annotations


class CudaError(Exception):
    """What the runtime would return. The program hears of it, and goes on."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


class NotModelled(Exception):
    """Why the run cannot go on."""


def require(condition: object, otherwise: str = "cudaErrorInvalidValue") -> None:
    if not condition:
        raise CudaError(otherwise)
