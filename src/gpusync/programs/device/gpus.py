"""The simulated GPUs: which one each host thread has selected, and whose memory each can reach."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from gpusync.programs.device.memory import Block, Pool
from gpusync.programs.errors import Error, require


@dataclass(eq=False)
class Gpu:
    number: int
    default_pool: Pool
    pool: Pool
    """The pool that stream-ordered allocations come from, unless they name one."""
    peers: frozenset[int] = frozenset()
    """The other GPUs whose memory its kernels may access."""
    reached: set[int] = field(default_factory=set)
    """The other GPUs whose memory its unfinished work might use, through peer access or a copy."""


class Gpus:
    def __init__(self, count: int) -> None:
        self.numbers = range(count)
        pools = [Pool(number) for number in self.numbers]
        self._gpus = [Gpu(pool.gpu, pool, pool) for pool in pools]
        self._selected: defaultdict[int, int] = defaultdict(int)

    def __getitem__(self, number: int) -> Gpu:
        self.check(number)
        return self._gpus[number]

    def check(self, *numbers: int) -> None:
        require(all(number in self.numbers for number in numbers), Error.INVALID_GPU)

    def current(self, thread: int) -> int:
        return self._selected[thread]

    @property
    def is_first_selected(self) -> bool:
        """Whether every thread has selected GPU 0."""
        return not any(self._selected.values())

    def select(self, thread: int, number: int) -> None:
        self.check(number)
        self._selected[thread] = number

    def can_access(self, number: int, peer: int) -> bool:
        """Every GPU can be the peer of every other."""
        self.check(number, peer)
        return number != peer

    def enable_peer(self, number: int, peer: int) -> None:
        """Let one GPU's kernels access another's memory. The other way round takes a call of its own."""
        require(self.can_access(number, peer), Error.PEER_UNSUPPORTED)
        gpu = self[number]
        require(peer not in gpu.peers, Error.PEER_ALREADY_ENABLED)
        gpu.peers |= {peer}
        gpu.reached.add(peer)

    def disable_peer(self, number: int, peer: int) -> None:
        self.check(peer)
        require(peer in self[number].peers, Error.PEER_NOT_ENABLED)
        self[number].peers -= {peer}

    def set_pool_access(self, pool: Pool, number: int, is_allowed: bool) -> None:
        self.check(number)
        require(is_allowed or number != pool.gpu, Error.INVALID_GPU)
        if is_allowed:
            pool.peers.add(number)
        else:
            pool.peers.discard(number)

    def reaching(self, block: Block) -> list[int]:
        """The GPUs whose work may be using a block that is not from a pool."""
        return [gpu.number for gpu in self._gpus if block.gpu in (None, gpu.number, *gpu.reached)]

    def reset(self, number: int) -> None:
        """Peer access ends when either GPU is reset."""
        self[number].peers = frozenset()
        for gpu in self._gpus:
            gpu.peers -= {number}
