"""Make a fork wait until no other thread is compiling or checking.

The child gets only the thread that forks. A lock that another thread held then would never be released
there, whether it is ours, LLVM's or that of a module being imported.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

_POLL_SECONDS = 0.002
_LONGEST_WAIT = 0.05
"""The most seconds that new work waits for a pending fork. Running work may depend on the new work."""

_condition = threading.Condition()
"""Held to begin work, and to fork."""
_working: list[int] = []
_forking: list[int] = []
held_across_forks: list[Any] = []
"""Locks of other libraries that a fork must also hold, since finalizers take them outside any work."""


@contextlib.contextmanager
def delaying_forks() -> Iterator[None]:
    """Make forks wait for this block. It must be able to end without the program's other threads."""
    thread = threading.get_ident()
    try:
        with _condition:
            if _forking and thread not in _working:
                _condition.wait(_LONGEST_WAIT)
            _working.append(thread)
        yield
    finally:
        if thread in _working:
            _working.remove(thread)


def _waiting(fork: Callable[[], int]) -> Callable[[], int]:
    @functools.wraps(fork)
    def fork_when_quiet() -> int:
        thread = threading.get_ident()
        with contextlib.ExitStack() as locks:
            _forking.append(thread)
            locks.callback(_forking.remove, thread)
            locks.enter_context(_condition)
            # A thread that forks in the middle of its own work may be what the others are waiting for.
            if thread not in _working:
                while _working:
                    _condition.wait(_POLL_SECONDS)
                for lock in held_across_forks:
                    locks.enter_context(lock)
            if not (child := fork()):
                _working[:], _forking[:] = [thread] * _working.count(thread), [thread]
        return child

    return fork_when_quiet


# `os.register_at_fork` cannot do this. Its `before` hooks run in reverse order of registration, so those of
# `logging` and `concurrent.futures` may already hold locks that the running work needs to finish.
os.fork = _waiting(os.fork)
