"""Find what leads up to one event of a log, through any barrier or signal, however weak its order."""

from __future__ import annotations

from collections import defaultdict

from gpusync.checker.engine.state.codes import EventKind
from gpusync.checker.fixes.trace import Trace, passes_on_thread
from gpusync.checker.reference import Group, takes_part
from gpusync.checker.run.world.threads import ThreadId
from gpusync.ir.types import Scope


class Precedence:
    def __init__(self, trace: Trace, goal: int) -> None:
        thread = trace.events[goal].thread
        self.exits: dict[ThreadId, int] = {thread: goal}
        """For each thread that leads up to the goal, the last of its events that does."""
        self._trace, self._goal = trace, goal
        members: dict[Group, set[ThreadId]] = defaultdict(set)
        for each in trace.threads:
            members[each.group(Scope.BLOCK)].add(each)
            members[each.group(Scope.WARP)].add(each)
        passed, seen = set[int](), set[int]()
        for index in reversed(range(goal)):
            event = trace.events[index]
            if event.kind is EventKind.COLLECTIVE:
                group = members[event.thread.group(Scope.WARP if event.lanes else Scope.BLOCK)]
                if not group <= self.exits.keys():
                    met = [each for each in group if takes_part(each, event)]
                    if any(each in self.exits for each in met):
                        self.exits |= {each: index for each in met if each not in self.exits}
                continue
            is_seen = index in seen or (event.kind is EventKind.ARRIVE and event.collective in passed)
            if is_seen and passes_on_thread(event):
                self.exits.setdefault(event.thread, index)
            if event.kind is EventKind.PASS and event.thread in self.exits:
                passed.add(event.collective)
            elif event.site.is_strong and (is_seen or (event.thread in self.exits and trace.observes(event))):
                seen.add(event.source)

    def includes(self, index: int) -> bool:
        """Whether an event that is one thread's own leads up to the goal."""
        return index <= self.exits.get(self._trace.events[index].thread, -1)

    @property
    def entry(self) -> int:
        """The last barrier or mbarrier's wait of the goal's own thread, or -1."""
        events = self._trace.events
        own = self._trace.between(events[self._goal].thread, -1, self._goal)
        kinds = (EventKind.COLLECTIVE, EventKind.PASS)
        entries = (at for at in reversed(own) if events[at].kind in kinds or self._trace.observes(events[at]))
        return next(entries, -1)
