"""Track each host thread: what it has done to mapped memory, and which work it has waited for.

A thread's accesses become pieces of work of their own, and its synchronization becomes edges in the same
graph as the streams' edges. So this file decides no race. It only has to know when every thread has waited
for all work. That work is then *retired*, since nothing can race with it any more.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from gpusync.checker.engine.state.codes import CommandKind
from gpusync.checker.run.world.tasks import ScriptStep
from gpusync.ir.ops import Op
from gpusync.programs.device.memory import Kind, Memory
from gpusync.programs.device.subjects import THE_HOST, Tasks
from gpusync.programs.device.work import HostSteps, Work
from gpusync.programs.process.child import Request
from gpusync.programs.process.events import HostEvent, HostEventKind

_NO_CALL = Request("", 0, (), ())


@dataclass(eq=False)
class HostAgent:
    latest: list[Work] = field(default_factory=list)
    """The work that the thread's next step directly follows."""
    known: set[Work] = field(default_factory=set)
    """All the work, not yet retired, that the thread's next step follows.

    For a host function's thread this holds only the direct predecessors, since otherwise every host function
    would walk all earlier work. No thread can follow the function until it ends, so nothing could be retired
    meanwhile anyway.
    """
    call: Work | None = None
    """The host function that the thread runs, if it is one of the runtime's."""
    steps: list[ScriptStep] = field(default_factory=list)
    """What the thread has done since it last synchronized."""
    last_steps: Work | None = None
    fenced: list[Work] = field(default_factory=list)
    """The thread's `latest` at its last release fence."""
    pending: dict[Work, None] = field(default_factory=dict)
    """What the thread's relaxed reads of ordinary memory have seen, for an acquire fence to take."""


class Hosts:
    def __init__(self, memory: Memory, tasks: Tasks, submit: Callable[[Work], None], are_one: bool) -> None:
        """With `are_one`, the threads count as a single thread, since not all their ordering can be seen."""
        self._memory, self._tasks, self._submit, self._are_one = memory, tasks, submit, are_one
        self._live = {0: HostAgent()}
        self._ended: dict[int, HostAgent] = {}
        self._released: dict[int, list[Work]] = {}
        """By the address of a lock or an atomic, what its acquirers follow."""
        self.open: list[Work] = []
        """The work that has not been retired."""

    def __getitem__(self, thread: int) -> HostAgent:
        """A thread can still act while it ends, in the destructors of its thread-local variables."""
        thread = 0 if self._are_one else thread
        return self._live.get(thread) or self._ended.setdefault(thread, HostAgent())

    @property
    def is_single(self) -> bool:
        return len(self._live) == 1

    @property
    def is_watching(self) -> bool:
        """Whether an access by the host could race with anything."""
        return bool(self.open) or not self.is_single

    @property
    def agents(self) -> list[HostAgent]:
        return [*self._live.values(), *(agent for agent in self._ended.values() if agent.steps)]

    def forget(self, thread: int) -> None:
        """Nothing more will be asked of a thread that has ended."""
        self._ended.pop(thread, None)

    def start(self, thread: int, after: Iterable[Work], call: Work | None = None) -> None:
        if not self._are_one:
            self._live[thread] = HostAgent(call=call)
        self.learn(self[thread], after)

    def end(self, thread: int) -> list[Work]:
        """What follows the thread's end must follow this work."""
        agent = self[thread]
        latest = self.synchronize(agent)
        if not self._are_one and thread in self._live:
            self._ended[thread], agent.known = self._live.pop(thread), set()
        return latest

    def synchronize(self, agent: HostAgent) -> list[Work]:
        """Submit the thread's steps so far as work, and return all that its next action directly follows."""
        if agent.steps:
            self.submit_steps(agent)
        return agent.latest

    def submit_steps(self, agent: HostAgent, *more: ScriptStep) -> Work:
        # Only now are the bytes of each write sure to be in memory. A replay writes them again.
        steps = [
            step._replace(data=self._memory.host_bytes(step.target, step.size))
            if step.instruction.op is Op.STORE
            else step
            for step in agent.steps
        ]
        work = Work(HostSteps((*steps, *more), agent.last_steps), _NO_CALL, THE_HOST, after=agent.latest)
        if call := agent.call:
            work.issued, work.stream, work.gpu = call.issued, call.stream, call.gpu
            work.graph_launch, work.number = call.graph_launch, call.number
        self._submit(work)
        agent.steps, agent.latest, agent.last_steps = [], [work], work
        agent.known.add(work)
        return work

    def learn(self, agent: HostAgent, works: Iterable[Work]) -> None:
        """Order the thread's later steps after this work."""
        new = [work for work in resolved(works) if work not in agent.known]
        if not new:
            return
        latest = dict.fromkeys([*self.synchronize(agent), *new])
        while new:
            work = new.pop()
            if work not in agent.known and not work.is_retired:
                agent.known.add(work)
                new += () if agent.call else work.predecessors
                for earlier in work.predecessors:
                    latest.pop(earlier, None)
        agent.latest = list(latest)

    @property
    def is_quiescent(self) -> bool:
        """Whether every thread follows all the work that there is, and so will all later work."""
        agents = self._live.values()
        has_steps = not self.is_single and any(agent.steps for agent in agents)
        return not has_steps and all(len(agent.known) == len(self.open) for agent in agents)

    def retire_all(self) -> None:
        for work in self.open:
            work.is_retired, work.action, work.after, work.primary = True, None, [], None
        self.open = []
        self._released.clear()
        for agent in self._live.values():
            agent.latest, agent.known, agent.steps, agent.last_steps = [], set(), [], None
            agent.fenced, agent.pending = [], {}

    def observe(self, event: HostEvent) -> None:
        agent, kind, address = self[event.thread], event.kind, event.address
        if kind in (HostEventKind.READ, HostEventKind.WRITE):
            self.access(agent, event)
        elif self._are_one:
            return
        elif kind is HostEventKind.ACQUIRE:
            self.learn(agent, self._released.get(address, ()))
        elif kind is HostEventKind.RELEASE:
            others = [work for work in self._released.get(address, ()) if work not in agent.known]
            self._released[address] = [*others, *self.synchronize(agent)]
        elif kind is HostEventKind.RELAXED_READ:
            agent.pending.update(dict.fromkeys(self._released.get(address, ())))
        elif kind is HostEventKind.RELAXED_WRITE and agent.fenced:
            self._released[address] = list(dict.fromkeys([*self._released.get(address, ()), *agent.fenced]))
        elif kind is HostEventKind.ACQUIRE_FENCE:
            self.learn(agent, agent.pending)
            agent.pending = {}
        elif kind is HostEventKind.RELEASE_FENCE:
            agent.fenced = self.synchronize(agent)
        elif kind is HostEventKind.THREAD_CREATED:
            self.start(address, self.synchronize(agent))
        elif kind is HostEventKind.THREAD_ENDED:
            self.end(event.thread)
        elif kind is HostEventKind.THREAD_JOINED:
            self.learn(agent, self.end(address))
            self.forget(address)

    def access(self, agent: HostAgent, event: HostEvent) -> None:
        """Note a plain access, as far as it lies in memory that kernels can reach too."""
        address = self._memory.on_device(event.address)
        block = self._memory.stored_at(address) if self.is_watching else None
        if block and block.kind is not Kind.DEVICE:
            instruction = self._tasks.instruction(
                event.stack, Op.STORE if event.kind is HostEventKind.WRITE else Op.LOAD
            )
            agent.steps.append(
                ScriptStep(CommandKind.RANGE, instruction, address, min(event.size, block.end - address))
            )


def resolved(works: Iterable[Work]) -> list[Work]:
    """Replace each transparent marker with its predecessors, and drop the work that is retired."""
    found = (each for work in works for each in (work.after if work.is_transparent else [work]))
    return [work for work in dict.fromkeys(found) if not work.is_retired]
