"""Tell whether any Python thread could still launch a kernel, by looking at each thread's stack.

The standard library's untimed waits are recognised: joins, futures, events, queues, conditions and idle pool
workers. A thread in any other call, such as `sleep` or a bare lock's `acquire`, is assumed to return from it.
"""

from __future__ import annotations

import concurrent.futures.thread
import inspect
import queue
import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Collection
from pathlib import Path
from types import FrameType

_POOL_WORKER = concurrent.futures.thread._worker.__code__
_PACKAGES = (*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[1]))
_NOT_USERS = (*_PACKAGES, sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"), "<frozen", "<string>")
_LAUNCHING = str(Path(__file__).parents[1] / "runtime" / "launch")

Standstill = frozenset[tuple[threading.Thread, FrameType, int]]
"""The threads that cannot launch, each with its innermost frame and the instruction there."""


class PythonThreads:
    def __init__(self) -> None:
        self._older = set(threading.enumerate()) - {threading.current_thread()}
        self.busy = ""
        """The name of the last thread that `standstill` found busy."""

    def standstill(self, held: Collection[threading.Thread]) -> Standstill | None:
        """Give where every thread waits, or None if some thread that is not `held` may yet launch.

        The threads are looked at one by one while they run, so only two equal answers in a row are proof.
        """
        frames, waiting = _other_frames(), set()
        for thread in threading.enumerate():
            frame = frames.get(thread.ident or 0)
            has_left_python = frame is None and thread.ident is not None
            if thread in held or has_left_python or (frame and self._serves_a_library(thread, frame)):
                continue
            if frame is None or not _waits_for_a_thread(frame):
                self.busy = thread.name
                return None
            waiting.add((thread, frame, frame.f_lasti))
        return frozenset(waiting)

    def late(self) -> set[threading.Thread]:
        """The new threads that Python would wait for on its way out, and that are in the user's code."""
        frames = _other_frames()
        return {
            thread
            for thread in set(threading.enumerate()) - self._older
            if not thread.daemon and (frame := frames.get(thread.ident or 0))
            if any(map(_is_users, _files(thread, frame))) and not _waits_for_a_thread(frame)
        }

    def _serves_a_library(self, thread: threading.Thread, frame: FrameType) -> bool:
        """A background thread that runs a package's code and none of the user's, as a progress bar's does."""
        files = _files(thread, frame)
        return (
            (thread.daemon or thread in self._older)
            and any(file.startswith(_PACKAGES) for file in files)
            and not any(map(_is_users, files))
        )


def _other_frames() -> dict[int, FrameType]:
    """Give the innermost frame of every other thread.

    The caller's own frame would form a reference cycle, and the frames would then be freed in any order.
    Their locals may hold an LLVM module, which crashes the process if it is freed after its context.
    """
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return frames


def _files(thread: threading.Thread, frame: FrameType) -> list[str]:
    """Give the files of the functions that a thread is in, and of the one that it is about to call."""
    files = [each.f_code.co_filename for each, _ in traceback.walk_stack(frame)]
    target = thread.function if isinstance(thread, threading.Timer) else getattr(thread, "_target", None)
    return [*files, target.__code__.co_filename] if inspect.isfunction(target) else files


def _is_users(file: str) -> bool:
    return not file.startswith(_NOT_USERS) or file.startswith(_LAUNCHING)


def _waits_for_a_thread(frame: FrameType) -> bool:
    """Whether only another thread can wake this frame, and none has done so yet."""
    code = frame.f_code
    if code is not _POOL_WORKER and code.co_filename != threading.__file__:
        return False
    names = dict(frame.f_locals)
    if code is _POOL_WORKER:
        work: queue.SimpleQueue[object] = names["work_queue"]
        return "work_item" not in names and work.empty()
    if code is threading.Condition.wait.__code__:
        return names["timeout"] is None and names.get("waiter") in names["self"]._waiters
    if code.co_name == "_shutdown":  # The main thread has ended, and waits for the others.
        return True
    # Before Python 3.13, `join` waits in a method of its own.
    if code.co_name == "_wait_for_tstate_lock" and frame.f_back:
        return _waits_for_a_thread(frame.f_back)
    is_join = code is threading.Thread.join.__code__
    return is_join and names["timeout"] is None and names["self"] in threading.enumerate()
