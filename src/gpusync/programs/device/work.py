"""What a program asks the device to do, as a graph in which each piece of work names those before it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

from gpusync.checker.run.world.memory import Bytes
from gpusync.checker.run.world.tasks import ScriptStep
from gpusync.ir.program import Program
from gpusync.programs.device.code.modules import Kernel
from gpusync.programs.device.memory import Block
from gpusync.programs.process.child import Request
from gpusync.programs.process.host_lines import Stack
from gpusync.runtime.device import Geometry

T = TypeVar("T")

Extent = tuple[int, int, int]
"""The bytes in a row, the rows in a slice, and the slices."""

_FORM = re.compile(r"(_v\d|R0600)?(_ptds|_ptsz|_spt)?$")


def call_name(request: Request) -> str:
    """The name that the source has, without the suffixes that a header adds for versions and streams."""
    return _FORM.sub("", request.function)


class Launch(NamedTuple):
    kernel: Kernel
    geometry: Geometry
    parameters: bytes

    @property
    def program(self) -> Program:
        return self.kernel.placed_program(self.geometry.cooperative)


class Box(NamedTuple):
    """The memory on one side of a copy."""

    address: int
    extent: Extent
    pitch: int = 0
    slice_pitch: int = 0

    @property
    def span(self) -> int:
        """The bytes from the start of the first row to the end of the last."""
        width, height, depth = self.extent
        return width + (height - 1) * self.pitch + (depth - 1) * self.slice_pitch


class Copy(NamedTuple):
    target: Box
    """A box that lies in no allocation is the host's pageable memory."""
    source: Box | Bytes
    """Pageable memory is read when the copy is issued, and comes as its rows with no gaps between them."""


class Fill(NamedTuple):
    target: Box
    pattern: bytes


class Allocate(NamedTuple):
    """The point in a stream from which stream-ordered memory may be used."""

    block: Block


class Free(NamedTuple):
    """The point in a stream at which memory is given back."""

    block: Block


class Operands(Protocol):
    """The device's memory as a routine sees it. `name` is the argument's, for reports."""

    def read(self, name: str, box: Box, element_size: int) -> Bytes:
        """The box's bytes, by slice and row."""

    def write(self, name: str, box: Box, element_size: int, data: Bytes) -> None:
        """The write takes effect once the routine has returned."""


class Routine(NamedTuple):
    """A library's function, such as a matrix product. It is computed here once earlier work has run."""

    compute: Callable[[Operands], None]


class Computed(NamedTuple):
    """A routine that has run: the accesses that it made, for the checker to judge."""

    reads: tuple[Box, ...]
    writes: tuple[Copy, ...]
    name: str = ""
    """What reports call it, if not after the call that issued it."""
    has_atomics: bool = False


class Area(Protocol):
    """Some bytes of one allocation, of which the first is at `address`."""

    @property
    def address(self) -> int: ...

    def boxes(self) -> Iterator[Box]: ...


class Footprint(NamedTuple):
    """What an operator or a kernel accessed, once it has run. See footprints.py."""

    name: str
    reads: Sequence[Area]
    writes: Sequence[Area]
    has_atomics: bool = False


class HostCall(NamedTuple):
    function: int
    arguments: tuple[int, ...]


class HostSteps(NamedTuple):
    """What one host thread did to mapped memory, between two points at which it synchronized."""

    steps: tuple[ScriptStep, ...]
    previous: Work | None
    """The thread's steps before these."""


Action = Launch | Copy | Fill | Allocate | Free | Routine | Computed | Footprint | HostCall | HostSteps


@dataclass(eq=False)
class Work:
    action: Action | None
    """None for work that only marks a point in a stream, as an event does."""
    issued: Request
    stream: str
    """What reports call its stream, as in "stream 2" or "node 1 of a graph"."""
    gpu: int = 0
    after: list[Work] = field(default_factory=list, repr=False)
    """The work that must finish before this starts."""
    primary: Work | None = field(default=None, repr=False)
    """For a programmatic dependent launch, the kernel that it may overlap. That one is not in `after`."""
    peers: frozenset[int] = frozenset()
    """For a kernel or a routine, the other GPUs whose memory it may access."""
    graph_launch: Stack | None = None
    """For a node of a graph, where the graph was launched."""
    number: int = field(default_factory=itertools.count().__next__)
    """Work that was issued later has a greater number."""
    finished_at: float | None = None
    """By `time.perf_counter`, once the work has run."""
    is_transparent: bool = False
    """Whether this is a marker with so few predecessors that later work names those instead."""
    is_retired: bool = False
    """Whether every host thread has waited for this work, so that nothing can race with it any more."""

    @property
    def predecessors(self) -> list[Work]:
        return [*self.after, self.primary] if self.primary else self.after


class Wait(NamedTuple):
    """What a call yields when its host thread must block until some work has run."""

    works: Sequence[Work]
    orders: bool = True
    """False where a real runtime happens to block but promises nothing, so that the wait orders nothing."""


Blocking = Generator[Wait, None, T]
