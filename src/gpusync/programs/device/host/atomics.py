"""Perform the host's atomic and volatile accesses to mapped memory, and its fences, in the live world."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from gpusync.checker.engine.state.codes import CommandKind
from gpusync.checker.run.world.tasks import ScriptStep
from gpusync.ir.attributes import AtomicOp
from gpusync.ir.ops import Op
from gpusync.programs.device.execution.executor import Executor
from gpusync.programs.device.host.threads import HostAgent, Hosts
from gpusync.programs.device.memory import Block, Memory
from gpusync.programs.device.subjects import Tasks
from gpusync.programs.device.work import Work
from gpusync.programs.process.child import Request
from gpusync.programs.process.events import StrongAccess, StrongKind

_OPERATIONS: dict[StrongKind, tuple[Op, AtomicOp | None]] = {
    **dict.fromkeys([StrongKind.LOAD, StrongKind.VOLATILE_LOAD], (Op.ATOMIC_LOAD, None)),
    **dict.fromkeys([StrongKind.STORE, StrongKind.VOLATILE_STORE], (Op.ATOMIC_STORE, None)),
    **{
        StrongKind[name]: (Op.ATOMIC_UPDATE, AtomicOp[name])
        for name in ("EXCHANGE", "ADD", "AND", "OR", "XOR")
    },
    StrongKind.CAS: (Op.ATOMIC_CAS, None),
}
STORE_SECONDS = 0.02
"""How long a thread is given to make a volatile store that it has announced."""


class Done(NamedTuple):
    """An access that has been made, with the value that was in memory before it."""

    request: Request
    access: StrongAccess
    value: int
    work: Work | None = None
    learnt: bool = False


@dataclass
class _Recent:
    polls: dict[Hashable, Done] = field(default_factory=dict)
    """By instruction and address, the reads that the thread has made since it last did anything else."""
    latest: list[Work] | None = None
    """The agent's `latest` after the last of those reads."""


class HostAtomics:
    def __init__(self, memory: Memory, tasks: Tasks, hosts: Hosts, executor: Executor) -> None:
        self._memory, self._tasks, self._hosts, self._executor = memory, tasks, hosts, executor
        self._recent: defaultdict[HostAgent, _Recent] = defaultdict(_Recent)
        self._store: Done | None = None
        """A volatile store that its thread is about to make."""
        self.has_read = False
        """Whether the host has read an atomic since it last issued work."""

    def forget(self) -> None:
        self._recent.clear()

    def _value(self, access: StrongAccess) -> int:
        return int.from_bytes(
            self._memory.host_bytes(self._memory.on_device(access.address), access.size), "little"
        )

    def fence(self, request: Request, access: StrongAccess) -> None:
        agent = self._hosts[request.thread]
        if not self._hosts.is_watching or not self._memory.has_host_memory:
            return
        # A volatile load happens just after its request. By then another thread may have let a kernel run, so
        # each value is read again.
        for done in list(self._recent[agent].polls.values()):
            is_volatile = done.access.kind is StrongKind.VOLATILE_LOAD and not self._hosts.is_single
            if is_volatile and self._memory.stored_at(self._memory.on_device(done.access.address)):
                if self._value(done.access) != done.value:
                    self._perform(done.request, done.access)
        step = ScriptStep(
            CommandKind.FENCE, self._tasks.instruction(request.stack, Op.FENCE, order=access.order)
        )
        if agent.steps[-1:] != [step]:
            agent.steps.append(step)

    def access(self, request: Request, access: StrongAccess, block: Block) -> tuple[int, bool]:
        """Perform an access.

        Returns the value read, and whether it was a repeated poll that saw no change.
        """
        if not self._hosts.is_watching:
            old = self._value(access)
            if (new := access.written(old)) is not None:
                self._memory.write(access.address, new.to_bytes(access.size, "little"))
            return old, False
        if access.kind is StrongKind.VOLATILE_STORE:
            self._executor.world().preserve(block)
            self._store = Done(request, access, self._value(access))
            return 0, False
        if access.kind is StrongKind.STORE:
            return self._perform(request, access).value, False

        # The first read comes before the pending work has run, as it may on a GPU. A second read lets that
        # work run.
        if self.has_read:
            before = self._value(access)
            self._executor.flush()
            self._executor.run(until=lambda: not block.is_mapped or self._value(access) != before)
        self.has_read = True
        agent = self._hosts[request.thread]
        recent, key = self._recent[agent], (request.stack, access)
        if agent.latest is not recent.latest or any(
            step.kind is not CommandKind.FENCE for step in agent.steps
        ):
            recent.polls.clear()
        last = recent.polls.get(key)
        if last and last.value == self._value(access) and access.written(last.value) in (None, last.value):
            return last.value, True
        if (
            last
            and last.work
            and not last.learnt
            and access.written(last.value) is None
            and self._executor.live
        ):
            # That poll failed and taught the thread nothing, so a replay need not see the same value.
            self._executor.live.expect(last.work, None)
        recent.polls[key] = done = self._perform(request, access)
        recent.latest = agent.latest
        return done.value, False

    def finish_store(self, has_landed: bool) -> None:
        """Add the announced volatile store to the live world, before anything else can see its value."""
        if not (store := self._store):
            return
        self._store, deadline = None, time.monotonic() + STORE_SECONDS
        while not has_landed and self._value(store.access) == store.value:
            if time.monotonic() > deadline:
                self._executor.world().is_inexact = True
                break
            time.sleep(0)
        self._perform(store.request, store.access._replace(operand=self._value(store.access)))

    @property
    def storing_thread(self) -> int | None:
        return self._store.request.thread if self._store else None

    def _perform(self, request: Request, access: StrongAccess) -> Done:
        op, update = _OPERATIONS[access.kind]
        instruction = self._tasks.instruction(request.stack, op, access.size, access.order, update)
        address = self._memory.on_device(access.address)
        step = ScriptStep(
            CommandKind.ATOMIC, instruction, address, operand=access.operand, expected=access.expected
        )
        work = self._hosts.submit_steps(self._hosts[request.thread], step)
        live = self._executor.run_host_steps(work)
        value, learnt = live.atomic_result(work, awaits=op is not Op.ATOMIC_STORE)
        return Done(request, access, value, work, learnt)
