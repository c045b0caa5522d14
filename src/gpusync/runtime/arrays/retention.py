"""Keep memory alive while a GPU may be using it, at almost no cost to a launch.

Recording an event after each launch would cost a third as much as the launch. So a `Keeper` gathers the
arrays of many launches on a stream, records one event after them (it "marks" them), and drops the arrays once
that event has happened.
"""

from __future__ import annotations

import contextlib
import itertools
import operator
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from gpusync.runtime import discovery
from gpusync.runtime.device import Device
from gpusync.runtime.drivers.gpu import Gpu

_LAUNCHES_PER_EVENT = 512
_UNMARKED_SHARE = 256
"""A stream gets an event once the arrays passed since its last event add up to 1/256 of the GPU's memory."""
_BACKLOG_SHARE = 4
"""The host waits once the arrays of a stream's unfinished launches fill a quarter of the GPU's memory."""
_MOST_DEFERRED_BYTES = 64 << 20
_PAGE_BYTES = 4096
_POLL_SECONDS = 0.01
_PER_THREAD_STREAM = 2


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


class _Held(NamedTuple):
    array: Sized
    nbytes: int
    mark: int
    """The number of the first event that was recorded after the array's last use."""


class Keeper:
    """Holds the arrays of the launches on one stream."""

    def __init__(self, gpu: Gpu, stream: int) -> None:
        self._gpu = gpu
        self._stream = stream
        # The per-thread stream's handle means another stream in each thread. An event recorded by a later
        # launch might not follow this one, so each launch on it gets its own event.
        self._allowance = 0 if stream == _PER_THREAD_STREAM else gpu.memory_bytes // _UNMARKED_SHARE
        self._least_cost = self._allowance // _LAUNCHES_PER_EVENT
        self._room = 0
        self._unmarked: list[Sized] = []
        self._held: OrderedDict[int, _Held] = OrderedDict()
        self._held_bytes = 0
        self._events: deque[int] = deque()
        self._marks = 0
        self._lock = threading.RLock()

    def keep(self, arrays: tuple[Sized, ...], nbytes: int) -> None:
        """Hold the arrays of the launch that the caller has just queued."""
        self._unmarked += arrays
        self._room -= nbytes + self._least_cost
        if self._room <= 0:
            self._mark(len(arrays))

    def _mark(self, newest: int) -> None:
        self._room = self._allowance
        if discovery.has_simulated_gpus:
            # A simulated GPU frees memory only after all its work. A query would order work that the user has
            # not, and so hide races.
            self.take_unmarked()
            return
        if self._gpu.is_capturing(self._stream):
            # A captured launch has not run, and whoever owns the graph must keep its arrays alive.
            with self._lock:
                del self._unmarked[len(self._unmarked) - newest :]
            return
        with self._lock:
            arrays = self.take_unmarked()
            self._events.append(self._gpu.record_event(self._stream))
            self._marks += 1
            for key, array in _distinct(arrays, max(newest, 1)).items():
                if earlier := self._held.pop(key, None):
                    self._held_bytes -= earlier.nbytes
                self._held[key] = _Held(array, array.nbytes, self._marks)
                self._held_bytes += array.nbytes
        while self.release() > 1 and self._held_bytes > self._gpu.memory_bytes // _BACKLOG_SHARE:
            time.sleep(_POLL_SECONDS / 100)
        _reaper.wake()

    def release(self) -> int:
        """Let go of the arrays whose kernels have ended, and count the events still to happen."""
        ended = []  # Outlives the lock, since freeing an array can block.
        with self._lock:
            while self._events and self._gpu.has_happened(self._events[0]):
                self._gpu.destroy_event(self._events.popleft())
            happened = self._marks - len(self._events)
            while self._held and next(iter(self._held.values())).mark <= happened:
                _, held = self._held.popitem(last=False)
                self._held_bytes -= held.nbytes
                ended.append(held)
            return len(self._events)

    def take_unmarked(self) -> list[Sized]:
        # `keep` takes no lock, and may add to the list at any point of this.
        with self._lock:
            arrays = self._unmarked[:]
            del self._unmarked[: len(arrays)]
            return arrays


def _distinct(arrays: list[Sized], period: int) -> dict[int, Sized]:
    """The arrays by id. Repeats at a distance of `period`, as a loop gives, are dropped cheaply."""
    later = arrays[period:]
    arrays = [*arrays[:period], *itertools.compress(later, map(operator.is_not, later, arrays))]
    return dict(zip(map(id, arrays), arrays, strict=True))


_keepers: dict[tuple[Gpu, int], Keeper] = {}


def keeper_of(gpu: Gpu, stream: int) -> Keeper:
    return _keepers.get((gpu, stream)) or _keepers.setdefault((gpu, stream), Keeper(gpu, stream))


class _Reaper:
    """A thread that lets go of arrays when no later launch comes to do so."""

    def __init__(self) -> None:
        self._work = threading.Event()
        self._started = threading.Lock()

    def wake(self) -> None:
        if not self._work.is_set():
            self._work.set()
            if self._started.acquire(blocking=False):
                with contextlib.suppress(RuntimeError):  # No thread starts once Python is exiting.
                    threading.Thread(target=self._run, name="gpusync-reaper", daemon=True).start()

    def _run(self) -> None:
        while self._work.wait():
            time.sleep(_POLL_SECONDS)
            self._work.clear()
            if sum(keeper.release() for keeper in list(_keepers.values())):
                self._work.set()


_reaper = _Reaper()


class _DeferredFrees:
    """GPU memory that no array refers to, and that has not yet been freed.

    A driver's free waits for every kernel, and one of those may be waiting for a launch that the freeing
    thread has yet to make. So small blocks are freed only when there are many, or when all GPUs are idle.
    """

    def __init__(self) -> None:
        self._blocks: deque[tuple[Gpu, int, bool]] = deque()
        self._bytes = 0

    def add(self, gpu: Gpu, address: int, size: int, mapped: bool) -> None:
        self._blocks.append((gpu, address, mapped))
        self._bytes += max(size, _PAGE_BYTES)
        if self._bytes >= _MOST_DEFERRED_BYTES:
            self.free()

    def free(self) -> None:
        self._bytes = 0
        with contextlib.suppress(IndexError):
            while True:
                gpu, address, mapped = self._blocks.popleft()
                gpu.free(address, mapped)


deferred_frees = _DeferredFrees()


_waits: list[Callable[[Device | None], None]] = []


@contextlib.contextmanager
def before_synchronize(wait: Callable[[Device | None], None]) -> Iterator[None]:
    """Have `synchronize` call `wait` first, for launches that the checker has yet to run."""
    _waits.append(wait)
    try:
        yield
    finally:
        _waits.remove(wait)


def synchronize(device: object = None) -> None:
    """Wait for every launch on a device, or on all devices. Raises what the kernels raised."""
    for wait in _waits[-1:]:
        wait(None if device is None else discovery.find_device(device))
    for gpu in discovery.gpus() if device is None else [discovery.find_device(device)]:
        if isinstance(gpu, Gpu):
            keepers = [keeper for (owner, _), keeper in list(_keepers.items()) if owner is gpu]
            unmarked = [keeper.take_unmarked() for keeper in keepers]
            gpu.synchronize()
            del unmarked
            for keeper in keepers:
                keeper.release()
    if device is None:
        deferred_frees.free()
