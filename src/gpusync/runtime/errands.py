"""The process's one thread pool. It runs errands: work whose result will be asked for later.

A thread that asks for the result of an errand that has not begun runs the errand itself. A thread that waits
lends its core to the pool. So errands may start other errands, without deadlock and without more running
threads than cores. Only work that releases the GIL gets faster.
"""

from __future__ import annotations

import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any, Generic, TypeVar

from gpusync.runtime.cores import usable_cores
from gpusync.runtime.room import spare_addresses

T = TypeVar("T")
_THREAD_NAME = "gpusync"
_current: contextvars.ContextVar[Errand[Any] | None] = contextvars.ContextVar("errand", default=None)


class Cancelled(BaseException):
    """Ends an errand whose result is no longer wanted."""


class Errand(Generic[T]):
    def __init__(self, work: Callable[[], T]) -> None:
        """Offer the work to the pool. Its owner must later call `result` or `cancel`."""
        self._work, self._context, self._parent = work, contextvars.copy_context(), _current.get()
        self._value: T
        self._error: BaseException | None = None
        self._is_cancelled = self._is_awaited = self._has_thread = self.is_done = False
        self._may_go_on = threading.Event()
        # A bare lock, since the checker assumes that a thread waiting on a future may never go on.
        self._unfinished = threading.Lock()
        self._unfinished.acquire()
        _pool.offer(self)

    def result(self) -> T:
        """What the work returns or raises."""
        self._is_awaited = True
        self.resume()
        if _pool.withdraw(self):
            self._do()
        self.wait()
        if self._error:
            raise self._error
        return self._value

    def cancel(self) -> None:
        """The work never begins, or it ends at its next `stop_if_cancelled`, as do its own errands."""
        self._is_cancelled = True
        self.resume()
        self.withdraw()

    def resume(self) -> None:
        """Let the work go on from its `pause`, now or when it gets there."""
        self._may_go_on.set()

    @property
    def lacked_memory(self) -> bool:
        return isinstance(self._error, MemoryError)

    def withdraw(self) -> bool:
        """Cancel the work if it has not begun, and say whether it was cancelled."""
        if is_withdrawn := _pool.withdraw(self):
            self._end(Cancelled())
        return is_withdrawn

    def wait(self) -> None:
        """Wait until no thread of the pool is doing this errand."""
        if self._has_thread and not self.is_done:
            with _pool.lent_core(), self._unfinished:
                pass

    def _do(self) -> None:
        try:
            self._context.run(_current.set, self)
            self._value = self._context.run(self._work)
        except BaseException as error:
            # A traceback keeps all the memory that the work had.
            is_dropped = self._is_cancelled or isinstance(error, MemoryError)
            self._end(error.with_traceback(None) if is_dropped else error)
        else:
            self._end(None)

    def _end(self, error: BaseException | None) -> None:
        del self._work, self._context
        self._error, self.is_done = error, True
        self._unfinished.release()


def is_on_spare_core() -> bool:
    """Whether this is a thread of the pool. Its errand can be given up and redone by the owner."""
    return threading.current_thread().name == _THREAD_NAME


def _lineage() -> Iterator[Errand[Any]]:
    """The errand that the calling code is part of, then the one that made it, and so on."""
    errand = _current.get()
    while errand:
        yield errand
        errand = errand._parent


def stop_if_cancelled() -> None:
    """Long work calls this every few milliseconds."""
    if any(errand._is_cancelled for errand in _lineage()):
        raise Cancelled


def is_awaited() -> bool:
    """False in speculative work, whose result nobody has asked for yet."""
    return all(errand._is_awaited for errand in _lineage())


def pause() -> None:
    """Wait until this errand is awaited or resumed. Call it before work that holds the GIL long."""
    if (errand := _current.get()) and not errand._may_go_on.is_set():
        with _pool.lent_core():
            errand._may_go_on.wait()
    stop_if_cancelled()


def across_cores(work: Callable[[], object], most: int) -> None:
    """Call `work` on this thread and on each core that is or becomes idle meanwhile, `most` times at most.

    The calls share one job, and each returns once no part of it is left to claim. They have all ended when
    this returns or raises.
    """
    helpers = [Errand(work) for _ in range(min(most, usable_cores()) - 1)]
    try:
        work()
        for helper in [each for each in helpers if not each.withdraw()]:
            helper.result()
    finally:
        dismiss(helpers)


def dismiss(errands: Collection[Errand[Any]]) -> None:
    """Cancel these errands, and wait until none of them is at work."""
    for errand in errands:
        errand.cancel()
    for errand in errands:
        errand.wait()


def idle_cores() -> int:
    return _pool.idle_cores


def has_backlog() -> bool:
    """Whether any errand is waiting for a core."""
    return _pool.has_backlog


class _Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._offered: dict[Errand[Any], None] = {}
        """The errands that have not begun, oldest first."""
        self._threads = self._starting = self._lent = 0
        """The pool's threads, those of them that have yet to take an errand, and the cores that are lent."""

    def offer(self, errand: Errand[Any]) -> None:
        with self._lock:
            self._offered[errand] = None
        self._fill_cores()

    def withdraw(self, errand: Errand[Any]) -> bool:
        """Say whether the errand had yet to begin."""
        with self._lock:
            return self._offered.pop(errand, True) is None

    @contextlib.contextmanager
    def lent_core(self) -> Iterator[None]:
        with self._lock:
            self._lent += 1
        try:
            self._fill_cores()
            yield
        finally:
            with self._lock:
                self._lent -= 1

    @property
    def has_backlog(self) -> bool:
        return bool(self._offered)

    @property
    def idle_cores(self) -> int:
        """One core is the main thread's."""
        return usable_cores() - 1 - self._threads + self._lent

    def _fill_cores(self) -> None:
        with self._lock:
            while len(self._offered) > self._starting and self.idle_cores > 0:
                spare_addresses()
                try:
                    threading.Thread(target=self._serve, name=_THREAD_NAME, daemon=True).start()
                except RuntimeError:  # The process may have no more threads, so owners do their own errands.
                    return
                self._threads, self._starting = self._threads + 1, self._starting + 1

    def _serve(self) -> None:
        is_new = True
        while errand := self._take(is_new):
            errand._do()
            is_new = False

    def _take(self, is_new: bool) -> Errand[Any] | None:
        """The next errand for the calling thread of the pool, which must end if there is none."""
        with self._lock:
            self._threads, self._starting = self._threads - 1, self._starting - is_new
            if not (self._offered and self.idle_cores > 0):
                return None
            errand = next(iter(self._offered))
            del self._offered[errand]
            self._threads, errand._has_thread = self._threads + 1, True
            return errand


def _forget_threads() -> None:
    global _pool
    _pool = _Pool()


_pool = _Pool()
os.register_at_fork(after_in_child=_forget_threads)
