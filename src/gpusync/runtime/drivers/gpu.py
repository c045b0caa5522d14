"""What a GPU driver provides. Everything that CUDA and HIP share is written over these few calls.

Streams, events and addresses are the driver's handles, as integers; stream 0 is the default stream. Each
call works from any thread, and never replaces the thread's current context or device.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

from gpusync.ir.program import Program
from gpusync.runtime.device import Device, Executable


class Gpu(Device):
    is_gpu = True
    platform: ClassVar[str]
    """`cuda` or `hip`."""
    ordinal: int
    memory_bytes: int
    visitors: frozenset[Gpu] = frozenset()
    """The other GPUs whose kernels have been passed arrays in this GPU's memory."""

    @abstractmethod
    def load(self, program: Program) -> Executable:
        """Load a kernel for good, since a running launch or a captured graph may always need it."""

    @abstractmethod
    def allocate(self, size: int, mapped: bool) -> int:
        """Allocate `size` bytes, which is at least 1, or raise MemoryError.

        Mapped memory has the same address on the host and on every GPU.
        """

    @abstractmethod
    def free(self, address: int, mapped: bool) -> None:
        """Free what `allocate` gave. It never raises, since finalizers call it."""

    @abstractmethod
    def copy(self, destination: int, source: int, size: int) -> None:
        """Copy between any two memories, after the default stream's work, and wait for the copy to end."""

    @abstractmethod
    def locate(self, address: int) -> int | None:
        """The ordinal of the GPU that holds an address; None for mapped host memory.

        Raises DeviceError if the driver does not know the address.
        """

    @abstractmethod
    def enable_peer(self, peer: Gpu) -> bool:
        """Let this GPU's kernels reach the ordinary memory of `peer`, if they can. May be called again."""

    @abstractmethod
    def admit(self, peer: Gpu, address: int) -> bool:
        """Let this GPU's kernels read and write an address of an enabled peer's, or say that they cannot.

        Peer access covers neither a memory pool nor virtual memory, such as torch's expandable segments. A
        pool is opened to this GPU. Virtual memory is left as its allocator has mapped it.
        """

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all streams. Raises what the kernels raised: AssertionError for a failed assert."""

    @abstractmethod
    def capture_of(self, stream: int) -> int | None:
        """The driver's number for the capture that is recording the work on `stream` into a graph, if any."""

    def is_capturing(self, stream: int) -> bool:
        return self.capture_of(stream) is not None

    @abstractmethod
    def record_event(self, stream: int) -> int:
        """A new event, without timing, that happens once the work now on `stream` has ended."""

    @abstractmethod
    def has_happened(self, event: int) -> bool:
        """Whether an event has happened or the device has failed. It never raises or spoils a capture."""

    @abstractmethod
    def wait_event(self, stream: int, event: int) -> None:
        """Make later work on `stream` wait for an event, which may be another GPU's."""

    @abstractmethod
    def destroy_event(self, event: int) -> None:
        """Destroy an event, and never raise. A stream that already waits for the event goes on waiting."""

    def order_after(self, stream: int, other: Gpu, other_stream: int) -> None:
        """Make later work on `stream` wait for the work now on a stream of `other`."""
        event = other.record_event(other_stream)
        try:
            self.wait_event(stream, event)
        finally:
            other.destroy_event(event)
