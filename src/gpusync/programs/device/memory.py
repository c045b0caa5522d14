"""The device's memory: allocations in one wide range of addresses, none of which is ever reused.

A pointer is an address in this process, so kernels use it as it is. What the host may touch is also mapped
into the program's process, at the same address.
"""

from __future__ import annotations

import bisect
import contextlib
import ctypes
import functools
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from gpusync.checker.engine.state.codes import Grain
from gpusync.checker.run.world.memory import Bytes
from gpusync.ir.program import align
from gpusync.programs.device.pages import DevicePages
from gpusync.programs.errors import Error, NotModelled, require
from gpusync.programs.process.arena import BASE, SPAN
from gpusync.programs.process.child import Process, Request
from gpusync.runtime.pages import PAGE, zeros
from gpusync.runtime.room import require_room

GPU_BYTES = 16 << 30
"""The memory that each GPU has."""
SLOT_BITS = 21
"""An allocation starts a slot, and a whole empty slot follows it, so that an overrun lands in none."""
_MOST_WRITES = 1024


class Kind(Enum):
    DEVICE = "device"
    MANAGED = "managed"
    PINNED = "pinned"
    MIRROR = "registered"
    """The device's copy of memory that the host allocated itself and then registered."""


@dataclass(eq=False)
class Pool:
    """A source of stream-ordered memory."""

    gpu: int
    peers: set[int] = field(default_factory=set)
    """The other GPUs whose kernels may access its memory. Peer access between GPUs does not cover pools."""


@dataclass(eq=False)
class Block:
    """A block of memory: one allocation, or one of a module's variables."""

    address: int
    size: int
    kind: Kind
    made: Request | None
    """The call that allocated it, or None for a variable."""
    owner: int = 0
    """The GPU that was current when it was made, whose capacity it takes and whose reset frees it."""
    pool: Pool | None = None
    first_work: int = 0
    """For a pool's block, the number of the work that allocates it."""
    grain: Grain = Grain.FINE
    name: str = ""
    element_size: int = 0
    """The size of its elements, if a kernel's parameter has shown that; otherwise 0."""
    freed: Request | None = None
    """The call that freed it.

    After a stream-ordered free, the block stays live until the stream gets there.
    """
    defined: Bytes | None = field(default=None, repr=False)
    """Which bits have been written. It is None once all have, and for memory that the host can write."""

    @functools.cached_property
    def bytes(self) -> Bytes:
        """`Memory` sets this while the block is live. Work that strays into a freed block finds zeros."""
        return zeros(self.size)

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def is_mapped(self) -> bool:
        """Whether the program's process has it too."""
        return self.kind in (Kind.MANAGED, Kind.PINNED)

    @property
    def gpu(self) -> int | None:
        """The GPU that holds it. None for managed, pinned and registered memory, which every GPU reaches."""
        return self.owner if self.kind is Kind.DEVICE else None

    @property
    def is_pooled(self) -> bool:
        return self.pool is not None

    def keep_definedness(self) -> bool:
        """Resume tracking which bits are set, before unset ones are copied in. False if nothing changes."""
        if self.defined is not None or self.kind is not Kind.DEVICE:
            return False
        self.defined = np.full(self.size, 0xFF, np.uint8)
        return True

    def is_reachable(self, gpu: int, peers: Collection[int]) -> bool:
        """Whether a kernel may access it, from a GPU that has enabled access to these peers."""
        return self.gpu in (None, gpu) or (gpu in self.pool.peers if self.pool else self.gpu in peers)


@dataclass
class Registration:
    """Host memory that was pinned where it lay."""

    address: int
    size: int
    made: Request
    mirror: Block


class Memory:
    def __init__(self, process: Process, shared_file: int, capacity: int) -> None:
        """`capacity` is the bytes of each GPU."""
        self._process, self.capacity = process, capacity
        self._pages = DevicePages(process, shared_file)
        self.ends = np.zeros(SPAN >> SLOT_BITS, np.uint64)
        """For each slot, the address at which the live allocation that holds it ends; or 0."""
        self.live: dict[int, Block] = {}
        self.registered: list[Registration] = []
        self.used: Counter[int] = Counter()
        """The bytes in use, by GPU."""
        self._charged: set[Block] = set()
        self.device_grain = Grain.FINE
        """Whether a GPU's own memory is fine-grained or coarse-grained, unless the program chooses."""
        self.has_host_memory = False
        """Whether the program has allocated or registered memory that both it and its kernels can access."""
        self.blocks: list[Block] = []
        """Every block, live or freed, in order of address."""
        self._next = BASE + (1 << SLOT_BITS)

    def share(self) -> int:
        """Map all device memory into the program too, and return the offset of those addresses from ours.

        Because of the offset, host code that follows a device pointer still faults.
        """
        return self._pages.share(self.live.values())

    def update_program(self) -> None:
        """Update the program's mappings.

        That runs calls in the program, so one of its threads must be held.
        """
        self._pages.update_program()

    def allocate(
        self, size: int, kind: Kind, made: Request | None, owner: int = 0, misalignment: int = 0
    ) -> Block:
        is_charged = kind is not Kind.MIRROR
        require(not is_charged or self.used[owner] + size <= self.capacity, Error.OUT_OF_MEMORY)
        start, self._next = self._next, self._next + align(size + PAGE, 1 << SLOT_BITS) + (1 << SLOT_BITS)
        if self._next > BASE + SPAN:
            raise NotModelled(f"the program's allocations have used up {SPAN >> 40} TiB of addresses")
        require_room(addresses=size << (kind is Kind.DEVICE))
        block = Block(start + misalignment, size, kind, made, owner)
        block.grain = self.device_grain if kind is Kind.DEVICE else Grain.FINE
        block.defined = zeros(size) if kind is Kind.DEVICE and made else None
        block.bytes = self._pages.map(block)
        self.ends[_slots(block)] = block.end
        self.has_host_memory |= kind is not Kind.DEVICE
        self.blocks.append(block)
        self.live[block.address] = block
        if is_charged:
            self._charged.add(block)
            self.used[owner] += size
        return block

    def retire(self, block: Block, request: Request) -> None:
        """Mark a block as freed and give its room to later allocations, but keep its contents for now."""
        block.freed = request
        if block in self._charged:
            self._charged.remove(block)
            self.used[block.owner] -= block.size

    def free(self, block: Block, request: Request) -> None:
        self._pages.unmap(block)
        del block.bytes
        self.ends[_slots(block)], block.defined = 0, None
        self.retire(block, request)
        del self.live[block.address]
        if block.kind is Kind.MIRROR:
            self.registered = [each for each in self.registered if each.mirror is not block]
            self._watch_registered()

    def near(self, address: int) -> Block | None:
        """The block, live or freed, that is nearest to a device address.

        None for an address of the host's.
        """
        if not 0 <= address - BASE < SPAN:
            return None
        after = bisect.bisect(self.blocks, address, key=lambda block: block.address)
        neighbours = self.blocks[max(after - 1, 0) : after + 1]
        return min(
            neighbours, key=lambda block: max(block.address - address, address - block.end), default=None
        )

    def holding(self, address: int) -> Block | None:
        block = self.near(address)
        return block if block and not block.freed and block.address <= address < block.end else None

    def stored_at(self, address: int) -> Block | None:
        """The block that holds an address for work that runs now, even if a later call has freed it."""
        block = self.near(address)
        return (
            block if block and block.address in self.live and block.address <= address < block.end else None
        )

    def host_bytes(self, address: int, size: int) -> Bytes:
        """A copy of what the host has now in mapped or registered memory, given by the device's address."""
        for each in self.registered:
            if 0 <= address - each.mirror.address < each.size:
                self._process.read_into(
                    found := np.empty(size, np.uint8), each.address + address - each.mirror.address
                )
                return found
        found = np.zeros(size, np.uint8)
        if block := self.stored_at(address):
            inside = block.bytes[address - block.address :][:size]
            found[: len(inside)] = inside
        return found

    def register(self, address: int, size: int, made: Request, owner: int) -> None:
        overlaps = any(-size < address - each.address < each.size for each in self.registered)
        require(not overlaps, Error.ALREADY_REGISTERED)
        mirror = self.allocate(size, Kind.MIRROR, made, owner, address % PAGE)
        self.registered.append(Registration(address, size, made, mirror))
        self._watch_registered()

    def _watch_registered(self) -> None:
        self._process.watch([(each.address, each.address + each.size) for each in self.registered])

    def registration(self, address: int) -> Registration | None:
        return next((each for each in self.registered if 0 <= address - each.address < each.size), None)

    def on_device(self, address: int) -> int:
        """The address at which kernels and copies find this one."""
        found = self.registration(address)
        return found.mirror.address + address - found.address if found else address

    @contextlib.contextmanager
    def mirrored(self) -> Iterator[None]:
        """Copy registered memory from the program, and afterwards write back the bytes that changed."""
        mirrors = [(each.address, each.mirror.bytes) for each in self.registered]
        for address, contents in mirrors:
            self._process.read_into(contents, address)
        originals = [contents.copy() for _, contents in mirrors]
        yield
        for (address, contents), original in zip(mirrors, originals, strict=True):
            self._write_changes(address, contents, contents != original)

    def _write_changes(self, address: int, contents: Bytes, changed: NDArray[np.bool_]) -> None:
        """Write only the changed bytes, since the host's threads may be writing the others meanwhile."""
        edges = np.flatnonzero(np.diff(changed, prepend=False, append=False))
        if len(edges) > 2 * _MOST_WRITES:
            # There are too many ranges, so one write covers all. The bytes between them are read again just
            # before.
            first, end = int(edges[0]), int(edges[-1])
            self._process.read_into(merged := np.empty(end - first, np.uint8), address + first)
            np.copyto(merged, contents[first:end], where=changed[first:end])
            self._process.write(address + first, merged)
            return
        for first, end in edges.reshape(-1, 2).tolist():
            self._process.write(address + first, contents[first:end])

    def write(self, address: int, data: bytes) -> None:
        """Write to an address of the host's, in mapped memory or in the program's own."""
        block = self.holding(address)
        if block and block.is_mapped and address + len(data) <= block.end:
            ctypes.memmove(address, data, len(data))
        else:
            self._process.write(address, data)

    def close(self) -> None:
        self._pages.close()


def _slots(block: Block) -> slice:
    return slice(block.address - BASE >> SLOT_BITS, (block.end - 1 - BASE >> SLOT_BITS) + 1)
