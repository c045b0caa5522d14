"""The twin's rules for an mbarrier's phases (PTX ISA 9.7.13.15) and a block's lifetime, by the ISA alone.

It keeps each mbarrier's counts itself, so the operands in the program must be constants.
"""

from dataclasses import dataclass, field
from itertools import combinations

from gpusync.checker.engine.state.codes import CLUSTER_SHIFT, SHARED_STRIDE, EventKind, Reason, SiteKind
from gpusync.checker.reference import is_read, is_write
from gpusync.checker.run.sites import is_mbarrier
from gpusync.ir.mbarriers import BYTES, PENDING, MbarrierState
from gpusync.ir.types import Space
from tests.engine.twin_agents import TRACKED, AgentTwin, agent_of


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
    has_early_bytes: bool = False

    def could_be_complete(self):
        """Whether it would be if only some of its copies had landed."""
        some = (each for count in range(len(self.copies)) for each in combinations(self.copies, count))
        return not self.pending and self.expected_bytes in map(sum, some)


class MbarrierTwin(AgentTwin):
    def __init__(self, subject, run):
        super().__init__(subject, run)
        self.reasons = set()
        self._valid, self._phases, self._history = {}, [], [{}]
        for index, event in enumerate(self.events):
            if event.kind <= EventKind.UPDATE and is_mbarrier(event.site.instruction):
                if event.kind is EventKind.WRITE:
                    self._set(event)
                else:
                    assert not self._refusal(event.site, event.thread, event.address, index), event
                    self._use(index, *self._valid[event.address])
            self._history.append({at: phases[-1].pending for at, (_, phases) in self._valid.items()})

    def _set(self, event):
        count = MbarrierState.of(event.value).expected
        if self._valid.pop(event.address, None) and count:
            self.reasons.add(Reason.MBARRIER_OVERWRITTEN)
        if count:
            self._valid[event.address] = count, [Phase(0, is_awaited=True), Phase(count)]

    def _use(self, index, count, phases):
        event, (last, phase) = self.events[index], phases[-2:]
        if not is_write(event):
            last.is_awaited |= len(phases) % 2 != operand_of(event.site)
            return
        arrivals, added = change_of(event.site)
        if arrivals and not last.is_awaited:
            self.reasons.add(Reason.PHASE_NOT_AWAITED)
        if added > 0 and phase.could_be_complete():
            self.reasons.add(Reason.EXPECTED_LATE)
        phase.pending -= arrivals
        phase.expected_bytes += max(added, 0)
        phase.updates.append(index)
        self._phases += [phase] * (len(phase.updates) == 1)
        if added < 0:
            phase.copies.append(-added)
            phase.has_early_bytes |= bool(last.copies) and not last.is_awaited
        if not phase.pending and phase.expected_bytes == sum(phase.copies):
            self.reasons |= {Reason.BYTES_TOO_EARLY} if phase.has_early_bytes else set()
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

    def lifetime_reasons(self):
        """For a run that has finished: the uses of shared memory that its block may not outlast."""
        reasons = set()
        for index, event in enumerate(self.events):
            if not (is_read(event) or is_write(event)):
                continue
            owner, is_update = block_of(event.address), event.kind is EventKind.UPDATE
            if is_update and self._is_awaited(index):
                continue
            if agent_of(event) in TRACKED:
                reasons.add(Reason.UNAWAITED)
            elif owner != event.thread.block and not self._is_known_to(owner, index):
                reasons.add(Reason.BLOCK_EXITED)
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
