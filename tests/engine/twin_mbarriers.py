"""The twin's rules for an mbarrier's phases (PTX ISA 9.7.13.15), and the conventions that relax them.

It keeps each mbarrier's counts itself, so the operands in the program must be constants.
"""

from dataclasses import dataclass, field
from itertools import combinations

from gpusync.checker.engine.state.codes import (
    CLUSTER_SHIFT,
    SHARED_STRIDE,
    Convention,
    EventKind,
    Reason,
    SiteKind,
)
from gpusync.checker.reference import is_write
from gpusync.checker.run.sites import is_mbarrier
from gpusync.ir.mbarriers import BYTES, PENDING, MbarrierState
from tests.engine.twin_agents import agent_of, is_initialisation, is_invalidation
from tests.engine.twin_conventions import ConventionTwin, is_copy


def block_of(address):
    """The rank of the block whose shared memory this is."""
    return address % (1 << CLUSTER_SHIFT) // SHARED_STRIDE


def operand_of(site):
    return site.instruction.operands[1].value


def change_of(site):
    """The arrivals that an update makes, and the bytes that it adds to those pending."""
    signed = (operand_of(site) + (1 << 63)) % (1 << 64) - (1 << 63)
    pending, biased = divmod(signed + (1 << PENDING - 1), 1 << PENDING)
    return -pending, biased - (1 << PENDING - 1) >> BYTES


@dataclass
class Phase:
    pending: int
    expected_bytes: int = 0
    copies: list = field(default_factory=list)
    """The bytes of each copy that has signalled."""
    updates: list = field(default_factory=list)
    is_awaited: bool = False
    is_skipped: bool = False
    has_early_bytes: bool = False

    def could_be_complete(self):
        """Whether it would be if only some of its copies had landed."""
        some = (each for count in range(len(self.copies)) for each in combinations(self.copies, count))
        return not self.pending and self.expected_bytes in map(sum, some)


class MbarrierTwin(ConventionTwin):
    def __init__(self, subject, run):
        super().__init__(subject, run)
        self.misuses = set()
        """Each is a reason, with the convention that allows it or NONE."""
        self._valid, self._made, self._phases, self._history = {}, {}, [], [{}]
        for index, event in enumerate(self.events):
            if event.kind <= EventKind.UPDATE:
                if is_mbarrier(event.site.instruction) and event.kind is not EventKind.WRITE:
                    assert not self._refusal(event.site, event.thread, event.address, index), event
                    self._use(index, *self._valid[event.address])
                elif is_write(event):
                    self._set(index)
            self._history.append({at: phases[-1].pending for at, (_, phases) in self._valid.items()})

    def _set(self, index):
        event, address = self.events[index], self.events[index].address & ~7
        if self._valid.pop(address, None) and not is_invalidation(event):
            made = self._made[address]
            is_unused = self._accesses_before(index)[-1] == made and self.events[made].thread == event.thread
            is_allowed = is_unused and (is_initialisation(event) or is_copy(event))
            self._add(Reason.MBARRIER_OVERWRITTEN, is_allowed and Convention.UNUSED_MBARRIER)
        if is_initialisation(event):
            count, self._made[address] = MbarrierState.of(event.value).expected, index
            self._valid[address] = count, [Phase(0, is_awaited=True), Phase(count)]

    def _add(self, reason, convention=None):
        self.misuses.add((reason, convention or Convention.NONE))

    def _excuse(self, index, phases):
        """The convention, if any, by which an arrival need not follow a wait for the last phase.

        Their evidence has only threads' arrivals and no bytes, and a skipped phase only those of one block.
        """
        event, (last, phase) = self.events[index], phases[-2:]
        updates = (self.events[each] for each in last.updates + phase.updates)
        is_local = all(each.thread.block == event.thread.block and not agent_of(each) for each in updates)
        if len(phases) == 3 and is_local and all(self.precedes(each, index) for each in last.updates):
            last.is_skipped = True
            return Convention.SKIPPED_PHASE
        earlier = (self.events[update] for each in phases[:-1] for update in each.updates)
        has_peers = any(
            not agent_of(each) and each.thread.block != block_of(each.address) for each in earlier
        )
        is_ahead = not (agent_of(event) or last.copies) and change_of(event.site)[0] < phase.pending
        return has_peers and is_ahead and Convention.PEERS_AHEAD

    def _use(self, index, count, phases):
        event, (last, phase) = self.events[index], phases[-2:]
        if not is_write(event):
            is_for_first = not (operand_of(event.site) or any(each.is_awaited for each in phases[1:]))
            if is_for_first and phases[1].is_skipped and not self._subject.rules.is_strict:
                self._add(Reason.PHASE_NOT_AWAITED)  # A strict run has this arrival's fault already.
            last.is_awaited |= len(phases) % 2 != operand_of(event.site)
            return
        arrivals, added = change_of(event.site)
        if arrivals and not last.is_awaited:
            self._add(Reason.PHASE_NOT_AWAITED, self._excuse(index, phases))
        if added > 0 and phase.could_be_complete():
            self._add(Reason.EXPECTED_LATE)
        phase.pending -= arrivals
        phase.expected_bytes += max(added, 0)
        phase.updates.append(index)
        self._phases += [phase] * (len(phase.updates) == 1)
        if added < 0:
            phase.copies.append(-added)
            phase.has_early_bytes |= bool(last.copies) and not last.is_awaited
        if not phase.pending and phase.expected_bytes == sum(phase.copies):
            if phase.has_early_bytes:
                self._add(Reason.BYTES_TOO_EARLY)
            phases.append(phase := Phase(count))
        state = len(phases) % 2, phase.pending, count, phase.expected_bytes - sum(phase.copies)
        assert MbarrierState.of(event.value) == state, event

    def _refusal(self, site, thread, address, index):
        """Why an operation could not be made just before this event, if it could not."""
        pending = self._history[index].get(address)
        if pending is None:
            return Reason.NO_MBARRIER
        if site.kind is SiteKind.ATOMIC_LOAD:
            return Reason.REMOTE_WAIT if block_of(address) != thread.block else None
        return Reason.TOO_MANY_ARRIVALS if change_of(site)[0] > pending else None

    def refusals(self, step, address):
        """The log lacks an operation that was refused, which came at some time after its thread's last."""
        start = max(self._where(lambda event: event.thread == step.thread), default=-1) + 1
        return {self._refusal(*step, address, index) for index in range(start, len(self.events) + 1)}

    def _is_awaited(self, update):
        """A wait for a later phase of the mbarrier will do."""
        own = [
            each
            for each in self._phases
            if self.events[each.updates[0]].address == self.events[update].address
        ]
        return any(each.is_awaited and each.updates[-1] >= update for each in own)
