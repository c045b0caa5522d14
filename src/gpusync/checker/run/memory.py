"""Say which address ranges exist, and what they are called."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusync.ir.types import Space

Bytes = NDArray[np.uint8]


class Label(NamedTuple):
    """An array that lies in an allocation."""

    name: str
    offset: int
    """Of its element 0, in bytes."""
    element_size: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] = ()
    """In bytes. Empty for C order with no gaps."""


@dataclass(frozen=True, eq=False)
class Allocation:
    """A range of global memory. Runs never write `contents`, so it may be a program's own memory."""

    address: int
    """Where the kernel sees it, which need not be where `contents` is."""
    contents: Bytes = field(repr=False)
    labels: tuple[Label, ...]
    """At least one. Arguments that overlap are one allocation."""
    may_be_written: bool | None = None
    """A hint that only saves time. None if it is not known."""


@dataclass(frozen=True)
class Place:
    """A byte of memory, as the user would name it."""

    name: str
    space: Space
    index: tuple[int, ...]
    """Of its element in that array. For a bad access it may be out of range."""
    shape: tuple[int, ...]
    offset: int
    """In bytes, from the array's element 0."""
    address: int
    """What to watch in a replay. In shared memory it differs from block to block, unlike the kernel's."""

    def __str__(self) -> str:
        return f"{self.name}[{', '.join(map(str, self.index))}]" if self.index else self.name
