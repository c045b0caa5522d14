"""Tell when a program and its kernels wait for each other for ever.

The engine proves that no kernel can go on by itself. This adds the proof for the host: each of its threads is
blocked, or polls and comes back to the very same state.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Hashable

from gpusync.checker.engine.state.codes import Outcome
from gpusync.programs.device.queue import Queue
from gpusync.programs.device.report.wording import HostWording
from gpusync.programs.errors import NotModelled
from gpusync.programs.process.child import STRONG, Process, Request
from gpusync.programs.process.events import strong_access

CASUAL_POLLS = 3
"""A thread's state is compared only after so many polls, since counting its stores slows the host."""
QUIET_SECONDS = 1
HURRY_SECONDS = 5
"""After so long, the kernels' clock jumps ahead so that their timeouts fire, though the host may yet act."""
GIVE_UP_SECONDS = 60


class Watchdog:
    def __init__(self, process: Process, queue: Queue, wording: HostWording) -> None:
        self._process, self._queue, self._wording = process, queue, wording
        self.reset()

    def reset(self) -> None:
        """The host has done something new."""
        self._since, self._progress = time.monotonic(), self._queue.executor.progress
        self._polls = 0
        self._states: set[Hashable] = set()
        self._was_stuck = False

    def check(
        self, blocked: Collection[int], any_woke: Callable[[], bool], poll: Request | None, value: int
    ) -> None:
        """Call this while the host is quiet, or with a poll that has got the same `value` as before."""
        executor = self._queue.executor
        if executor.progress != self._progress:
            self.reset()
        if executor.outcome is Outcome.RUNNING:
            return
        waited = time.monotonic() - self._since
        if poll is None or self._repeats(poll):
            only_waits = not self._process.can_act({*blocked, poll.thread} if poll else blocked)
        else:
            only_waits = False
        if executor.outcome is Outcome.FINISHED:
            if only_waits and poll and poll.function == STRONG:
                address = strong_access(poll).address
                self._queue.report(poll.stack, lambda: self._wording.host_hang(poll, address, value))
            if only_waits:
                raise NotModelled("the program was stopped, since its threads wait for ever")
            return
        # A Python program's server notices Ctrl-C only when it reports progress.
        if blocked and waited > QUIET_SECONDS:
            self._queue.launches.tell("a kernel waits for memory to change", waited / GIVE_UP_SECONDS)
        if only_waits or (waited > HURRY_SECONDS and not self._was_stuck):
            self._run_without_host(only_waits, any_woke, polls=poll is not None)
        elif waited > GIVE_UP_SECONDS and (blocked or poll):
            raise NotModelled(
                f"a kernel has waited for memory to change for {GIVE_UP_SECONDS} s, while the host waited "
                "for the device. Unless another of the host's threads is yet to write that memory, it hangs"
            )

    def _repeats(self, poll: Request) -> bool:
        self._polls += 1
        if self._polls <= CASUAL_POLLS:
            return False
        state = self._process.fingerprint(poll)
        is_repeat = state in self._states
        if len(self._states) < _MOST_STATES:
            self._states.add(state)
        return is_repeat

    def _run_without_host(self, only_waits: bool, any_woke: Callable[[], bool], polls: bool) -> None:
        executor = self._queue.executor
        executor.run(any_woke, host_may_act=False)
        while executor.outcome is Outcome.RUNNING and not any_woke():
            executor.run(any_woke, host_may_act=False)
        if executor.outcome is not Outcome.STUCK or any_woke() or (self._queue.is_calling and not only_waits):
            return
        if executor.progress != self._progress:  # A host function may have started, which is yet to act.
            return
        # Before they got stuck, the kernels may have written what a thread polls, so it must poll again.
        if only_waits and (self._was_stuck or not polls):
            executor.stop()
        self._was_stuck, self._polls = True, 0
        self._states.clear()


_MOST_STATES = 1 << 12
