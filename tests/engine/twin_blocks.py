"""The twin's rules for a block's start and end, between which its shared memory exists (PTX ISA 2.2.2)."""

from collections import defaultdict

from gpusync.checker.engine.state.codes import Convention, EventKind, Reason, SiteKind
from gpusync.checker.reference import is_read, is_write, space_of, takes_part
from gpusync.ir.attributes import AccessKind
from gpusync.ir.types import Agent, Space
from tests.engine.twin_agents import TRACKED, agent_of, attribute_of
from tests.engine.twin_conventions import ALLOCATIONS
from tests.engine.twin_mbarriers import MbarrierTwin, block_of


def is_shared_access(event):
    return (is_read(event) or is_write(event)) and space_of(event) is Space.SHARED


class BlockTwin(MbarrierTwin):
    def _started_blocks(self):
        """Give, for each event, the blocks that its thread then knows to have started.

        No memory need be ordered: a barrier of any order tells, and so does a strong write that is read.
        """
        known = {event.thread: {event.thread.block} for event in self.events}
        told = defaultdict(set)
        for index, event in enumerate(self.events):
            own = known[event.thread]
            if event.kind is EventKind.COLLECTIVE:
                members = [
                    each for each in known if each.block == event.thread.block and takes_part(each, event)
                ]
                common = set().union(*map(known.get, members))
                known.update({each: set(common) for each in members})
            elif event.kind is EventKind.ARRIVE:
                told["barrier", event.collective] |= own
            elif event.kind is EventKind.PASS:
                own |= told["barrier", event.collective]
            elif event.kind <= EventKind.UPDATE and event.site.is_strong:
                read = told[event.source] if is_read(event) else set()
                if event.site.kind is not SiteKind.REDUCTION:
                    own |= read
                told[index] = own | read
            yield set(known[event.thread])

    def early_uses(self):
        """The sites that need a block which may not have started, and those of them that the engine owes.

        It takes what one thread knows for its whole block's knowledge, and news of one block for news of all.
        """
        uses, owed, informed = set(), set(), set()
        for event, started in zip(self.events, self._started_blocks(), strict=True):
            own = event.thread.block
            needed = block_of(event.address) if is_shared_access(event) else own
            if attribute_of(event) is AccessKind.PAIR_ALLOCATED:
                needed = own ^ 1  # 9.7.16.7.1
            if needed not in started:
                uses.add(event.site.index)
                owed |= set() if own in informed else {event.site.index}
            informed |= {own} if len(started) > 1 else set()
        return uses, owed

    def is_allocated(self, block, index):
        """Whether the block has its one allocation of tensor memory just after this event."""
        kinds = {attribute_of(each) for each in self.events[: index + 1] if each.thread.block == block}
        return AccessKind.DISCARD not in kinds and not kinds.isdisjoint(ALLOCATIONS)

    def late_uses(self):
        """For a run that has finished: the uses of shared memory that its block may not outlast."""
        reasons = set()
        for index, event in enumerate(self.events):
            if not is_shared_access(event):
                continue
            owner, is_update = block_of(event.address), event.kind is EventKind.UPDATE
            # A copy's signal answers for its accesses.
            if self._is_awaited(index) if is_update else agent_of(event) in TRACKED:
                continue
            if agent_of(event) in TRACKED:
                reasons.add((Reason.UNAWAITED, Convention.NONE))
            elif agent_of(event) is Agent.BULK_GROUPED and not self.ends(index):
                reasons.add((Reason.UNAWAITED, Convention.STORE_AT_EXIT))
            elif owner != event.thread.block and not self._is_known_to(owner, index):
                reasons.add((Reason.BLOCK_EXITED, Convention.NONE))
        return reasons

    def _is_known_to(self, block, visit):
        """By a barrier of any order, by a later arrival of any order that is awaited, or by causality."""
        own = (
            index
            for index in self._where(lambda each: each.thread == self.events[visit].thread)
            if index > visit
        )
        for index in own:
            event = self.events[index]
            if event.kind is EventKind.ARRIVE and event.site.kind is SiteKind.CLUSTER_ARRIVE:
                return True
            if event.kind is EventKind.UPDATE and not agent_of(event) and self._is_awaited(index):
                if block_of(event.address) == block:
                    return True
        before = self._at_any_scope[Space.SHARED]
        return any(
            before[index] >> visit & 1 for index in self._where(lambda each: each.thread.block == block)
        )
