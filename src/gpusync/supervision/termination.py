"""Treat SIGTERM as Ctrl-C, and end the processes that an interrupted check has started.

A terminal sends Ctrl-C to a whole process group, but SIGTERM may come to this process alone, which then
passes it on. It may also come twice, since `timeout` sends it both to its child and to the group.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from gpusync import cache

if TYPE_CHECKING:
    import psutil

GRACE = 5.0
"""The seconds that an interrupted process has for its report. After them, SIGTERM kills it."""
_CHILDREN_GRACE = 2.0
_LOOK_EVERY = 0.02


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is how a CI system ends a job that takes too long."""


received: signal.Signals | None = None
"""The last signal that has interrupted this process."""
outliving: set[int] = set()
"""The processes that end by themselves once this one has."""
_received_at = 0.0
_seen: set[psutil.Process] = set()
"""The descendants at the time of the signal. One whose parent has ended since is no longer found."""
_forking = threading.local()


def why_stopped(error: BaseException) -> str:
    return f"stopped by {'SIGTERM' if isinstance(error, Terminated) else 'Ctrl-C'}"


@contextlib.contextmanager
def interrupting_on(*signals: signal.Signals) -> Iterator[None]:
    """A signal that the program ignores or handles itself is left alone, and so is any in a fork."""
    is_main = threading.current_thread() is threading.main_thread()
    for each in signals:
        if is_main and signal.getsignal(each) == _default(each):
            signal.signal(each, _interrupt)
    report = sys.unraisablehook

    def raise_again(unraisable: Any) -> None:
        """Send the signal again if its exception was raised in a finalizer, where Python drops it."""
        global received
        if isinstance(unraisable.exc_value, KeyboardInterrupt) and received:
            threading.Timer(_LOOK_EVERY, os.kill, (os.getpid(), received)).start()
            received = None
        else:
            report(unraisable)

    sys.unraisablehook = raise_again
    try:
        yield
    finally:
        if sys.unraisablehook is raise_again:
            sys.unraisablehook = report
        if is_main:
            _restore()


def _default(number: signal.Signals) -> Any:
    return signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL


def _restore() -> None:
    for each in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(each) is _interrupt:
            signal.signal(each, _default(each))


def _interrupt(number: int, _: object) -> None:
    global received, _received_at
    if number == signal.SIGTERM and received and time.monotonic() < _received_at + GRACE:
        return
    if number == received == signal.SIGTERM:
        _restore()
        signal.raise_signal(number)
    received, _received_at = signal.Signals(number), time.monotonic()
    # If the signal kills a compiler, its partial output must not be cached.
    cache.stop_storing()
    descendants = _descendants()
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    for process in descendants:
        with contextlib.suppress(OSError):
            if os.getpgid(process.pid) == os.getpgrp():
                os.kill(process.pid, signal.SIGTERM)
    raise Terminated


def _descendants() -> list[psutil.Process]:
    """The running processes among all the descendants that this process has been seen to have."""
    import psutil  # A command that is not interrupted need not wait for it.

    _seen.update(psutil.Process().children(recursive=True))
    running = []
    for process in _seen:
        with contextlib.suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running


def end_descendants() -> None:
    """Send SIGTERM to each descendant, and SIGKILL to any that does not end."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        signalled, deadline = set[int](), time.monotonic() + _CHILDREN_GRACE
        while (left := {each.pid for each in _descendants()} - outliving) and time.monotonic() < deadline:
            for pid in left - signalled:
                with contextlib.suppress(OSError):
                    os.kill(pid, number)
            signalled |= left
            time.sleep(_LOOK_EVERY)


def _before_fork() -> None:
    """Block SIGTERM during a fork, since Python drops a signal that reaches a child before it is set up."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _after_fork_in_child() -> None:
    global received
    received = None
    _seen.clear()
    _restore()
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
