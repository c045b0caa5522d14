"""What a target is: its traits, the limits of a launch, and the code that it makes of a program."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from gpusync.ir.program import Program, Traits


class Limits(NamedTuple):
    """The largest launch that a chip takes."""

    threads: int
    """The threads in one block."""
    block: tuple[int, int, int]
    grid: tuple[int, int, int]
    static_shared_bytes: int
    shared_bytes: int
    """Static and dynamic together, for one block."""
    parameter_bytes: int
    cluster: int = 1
    """Blocks in one cluster."""


class Capacity(NamedTuple):
    """What the largest GPU with a chip holds at once. Registers are not counted, so it may hold less."""

    multiprocessors: int
    threads: int
    """On one multiprocessor, as are `blocks` and `shared_bytes`."""
    blocks: int
    shared_bytes: int
    reserved_shared_bytes: int = 0
    """The shared memory that each block takes besides its own."""
    shared_granule: int = 1
    """A block's shared memory is given out in multiples of this."""


@dataclass(eq=False)
class Code:
    """A compiled kernel. Its parameters are laid out by `ir.program.pack`."""

    symbol: str
    """The entry's name in `binary`."""
    shared_bytes: int
    """The static shared memory that it declares."""

    @property
    @abstractmethod
    def assembly(self) -> str: ...

    @property
    @abstractmethod
    def binary(self) -> bytes:
        """What the driver loads."""


class Target(ABC):
    """One kind of processor. There is one instance for each name, so it can be a key."""

    name: str
    traits: Traits
    limits: Limits
    clock = "cycles; wraps at 2^64"
    """What CLOCK counts."""

    @abstractmethod
    def compile(self, program: Program) -> Code:
        """Raises CompileError for what the chip cannot do."""

    def __repr__(self) -> str:
        return f"<target {self.name}>"
