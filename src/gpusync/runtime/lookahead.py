"""Compute, on idle cores, the results that a serial search is expected to ask for next.

The search still takes them one by one, in its own order, so it ends the same way on any number of cores.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, Self, TypeVar

from gpusync.runtime.cores import usable_cores
from gpusync.runtime.errands import Errand, dismiss, has_backlog, is_awaited

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

PER_IDLE_CORE = 2
"""How many results may be under way or waiting, so that one slow result leaves no core idle."""


class Lookahead(Generic[K, T]):
    """A context manager. No work goes on after its end."""

    def __init__(self, work: Callable[[K], T]) -> None:
        """`work` must give the same result for a key whenever, and on whichever thread, it is called."""
        self._work = work
        self._expected: dict[K, Errand[T]] = {}
        self._others: list[Errand[T]] = []
        """Errands that have been taken or cancelled, but may still be running."""
        self._has_begun_any = self._is_short_of_memory = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def expect(self, keys: Iterable[K]) -> None:
        """Begin work on the first few of these keys, and cancel the work on all other keys.

        Inside speculative work this begins nothing, so that such work keeps to one core.
        """
        may_look = is_awaited() and not self._is_short_of_memory
        wanted = list(itertools.islice(keys, PER_IDLE_CORE * (usable_cores() - 1) if may_look else 0))
        for key in self._expected.keys() - wanted:
            self._others.append(self._expected.pop(key))
            self._others[-1].cancel()
        for key in wanted:
            if key not in self._expected or self._expected[key].lacked_memory:
                self._expected[key], self._has_begun_any = Errand(functools.partial(self._work, key)), True

    def resume(self) -> None:
        """Let all the work that has been begun go on past its `pause`."""
        for errand in self._expected.values():
            errand.resume()

    def take(self, key: K, then: Iterable[K] = (), meanwhile: Callable[[], bool] = bool) -> T:
        """The result for a key. `then` gives the keys that are expected next.

        While the result is pending and no errand needs this core, `meanwhile` is called until it returns
        false.
        """
        errand = self._expected.pop(key, None)
        self._others = [each for each in (*self._others, errand) if each and not each.is_done]
        if then or self._expected:
            self.expect(then)
        if errand:
            while not errand.is_done and not has_backlog() and meanwhile():
                pass
            with contextlib.suppress(MemoryError):  # Work on another core gives way when memory is short.
                return errand.result()
        try:
            return self._work(key)
        except MemoryError:
            if self._is_short_of_memory or not self._has_begun_any:
                raise
        # Try again with no other work holding memory, so that the outcome is the same as on one core.
        self._is_short_of_memory = True
        self._stop()
        return self._work(key)

    def close(self) -> None:
        self._stop()
        # The work is mostly a method of this object's owner, and that cycle would hold on to its memory.
        self.__dict__.pop("_work", None)

    def _stop(self) -> None:
        """Cancel all that is expected, and wait until none of it is at work."""
        errands, self._expected, self._others = [*self._expected.values(), *self._others], {}, []
        dismiss(errands)


@contextlib.contextmanager
def in_turn(
    work: Callable[[K], T], keys: Iterable[K], ahead: Callable[[int], int]
) -> Iterator[Iterator[tuple[K, T]]]:
    """Yield each key with its result. After `n` keys, `ahead(n)` more are computed in advance."""

    def results() -> Iterator[tuple[K, T]]:
        (remaining,) = itertools.tee(keys, 1)
        for number, key in enumerate(remaining):
            later = itertools.islice(itertools.tee(remaining)[1], ahead(number))
            yield key, lookahead.take(key, later)

    with Lookahead(work) as lookahead:
        yield results()
