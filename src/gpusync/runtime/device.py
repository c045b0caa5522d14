"""What a device is: the interface that the CPU and each GPU driver implement."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from gpusync.ir.program import Program
from gpusync.targets.target import Limits, Target

if TYPE_CHECKING:
    from gpusync.ir.guards import Guards

Sizes = tuple[int, int, int]
Start = Callable[[bytes], None]
"""Runs a kernel on its packed parameters. The CPU returns when it has ended, a GPU once it is queued."""


class LaunchError(ValueError):
    """A launch that was refused before anything ran."""


class ClusterError(LaunchError):
    """A launch whose cluster size does not suit the device, the grid or the kernel."""


class DeviceError(RuntimeError):
    """A failure that a device or its driver reported."""


class Geometry(NamedTuple):
    """How many threads a launch has, and how they are grouped."""

    grid: Sizes
    block: Sizes
    shared_bytes: int = 0
    """The bytes of dynamic shared memory in each block."""
    cluster: Sizes = (1, 1, 1)
    cooperative: bool = False
    """Whether all blocks must be resident at once."""
    dimensions: int = 1
    """How many axes the launch was written with. It is set only if the kernel reads it."""

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def threads(self) -> int:
        """The number of threads in one block."""
        return math.prod(self.block)

    @property
    def clustered(self) -> bool:
        return self.cluster != (1, 1, 1)


class Executable(ABC):
    """A kernel loaded on one device. Several threads may use it at once.

    Every geometry that it is given is within the device's limits.
    """

    shared_bytes: int
    """The bytes of static shared memory that the kernel declares."""

    @abstractmethod
    def resident_blocks(self, geometry: Geometry) -> int:
        """The most blocks of this size that can run at once, and so may wait for each other."""

    @abstractmethod
    def prepare(self, geometry: Geometry, stream: int) -> Start:
        """Do the part of a launch that does not depend on the arguments. On the CPU, `stream` is 0."""

    def prepare_direct(self, geometry: Geometry, stream: int) -> tuple[Start, bytes]:
        """As `prepare`, but also give the driver call by which native code can start the kernel.

        The call is three words, valid while the `Start` lives: a C function and its first two arguments. Its
        third argument is a table of pointers to the parameters, its fourth is null, and it returns 0 if it
        has launched. The bytes are empty if the device has no such function.
        """
        return self.prepare(geometry, stream), b""


class Device(ABC):
    """A CPU or GPU that runs kernels. Each has one instance, so a device can be a dictionary's key."""

    name: str
    """The name as users write it: `cpu`, `cpu64` (the CPU with 64 lanes), `cuda:0`, `hip:1`."""
    description: str
    """The product's name."""
    target: Target
    multiprocessors: int
    """The number of a GPU's multiprocessors, or of the CPU's cores."""
    is_gpu = False

    @property
    def lanes(self) -> int:
        return self.target.traits.lanes

    @property
    def limits(self) -> Limits:
        return self.target.limits

    @abstractmethod
    def load(self, program: Program) -> Executable:
        """Compile a program for this device and make it ready to run."""

    def load_guarded(self, program: Program, guards: Guards) -> Executable:
        """As `load`, for a program with raw pointers. It will fail instead of making a bad access."""
        raise LaunchError(f"only the CPU runs a translated kernel, and {self} is a GPU")

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<device {self.name}: {self.description}>"
