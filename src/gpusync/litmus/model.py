"""The PTX memory consistency model: chapter 8 of the PTX ISA, one definition or axiom at a time.

`a @ b` is a step of `a` and then a step of `b`; a set in such a chain tests the event at that point. An
axiom returns a relation that must lead from no event to itself. docs/litmus.md says where the ISA is silent.

The checker has its own, executable model. The two share nothing, so that each can test the other.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from gpusync.litmus.events import Events
from gpusync.litmus.relations import Relation


class Program(Events):
    """The definitions that do not depend on what any read returns."""

    @cached_property
    def morally_strong(self) -> Relation:
        """8.7: related in program order, or both strong and each in the other's scope; by the same proxy;
        and, if both are accesses, overlapping completely."""
        related = self.same_thread | (self.strong @ self.in_each_others_scope @ self.strong)
        return (related & self.same_proxy) - (self.both_accesses - self.same_address)

    @cached_property
    def conflict(self) -> Relation:
        """8.7.1: overlapping accesses, at least one of them a write. An update counts once, as its write."""
        update_reads = self.read_modify_write @ self.read_modify_write.inverse
        operations = self.accesses - self.initial_writes - update_reads
        overlapping = operations @ self.same_location @ operations
        return (self.writes @ overlapping) | (overlapping @ self.writes)

    @cached_property
    def release_pattern(self) -> Relation:
        """8.8: a release operation, perhaps followed by a strong write to its location; or a releasing fence
        followed by a strong write."""
        by_operation = (self.releasing & self.writes) @ (self.program_order & self.same_address).optional
        by_fence = (self.releasing & self.fences) @ self.program_order
        return (by_operation | by_fence) @ (self.strong & self.writes)

    @cached_property
    def acquire_pattern(self) -> Relation:
        """8.8: an acquire operation, perhaps after a strong read of its location; or a strong read followed
        by an acquiring fence. A reduction's read is never part of one (8.11.1)."""
        reads = self.reads - self.reductions
        by_operation = (self.program_order & self.same_address).optional @ (self.acquiring & reads)
        by_fence = self.program_order @ (self.acquiring & self.fences)
        return (self.strong & reads) @ (by_operation | by_fence)

    @cached_property
    def has_proxies(self) -> bool:
        return bool(self.accesses - self.generic or self.same_location - self.same_address)


@dataclass(frozen=True)
class Execution:
    """A program with the choices made at run time. A further choice only adds to its relations."""

    program: Program
    reads_from: Relation
    write_order: Relation
    """Each location's initial write first, and a direction for each pair of morally strong writes."""
    fence_sc_order: Relation
    """8.9.3: a direction for each pair of morally strong `fence.sc`."""
    barrier_order: Relation

    @cached_property
    def observation_order(self) -> Relation:
        """8.9.2: a write precedes a morally strong read of its value, directly or through updates."""
        observes = self.reads_from & self.program.morally_strong
        return observes @ (self.program.read_modify_write @ observes).star

    @cached_property
    def synchronizes_with(self) -> Relation:
        """8.9.4: by Fence-SC order, by a barrier, or from a release pattern to an acquire pattern that
        observes it, if the outer ends of the two are morally strong."""
        program = self.program
        patterns = program.release_pattern @ self.observation_order @ program.acquire_pattern
        return self.fence_sc_order | self.barrier_order | (patterns & program.morally_strong).named("sw")

    @cached_property
    def base_causality_order(self) -> Relation:
        """8.9.5: program order and synchronization, in any number of steps."""
        return (self.program.program_order | self.synchronizes_with).plus

    @cached_property
    def proxy_preserved_base_causality_order(self) -> Relation:
        """8.9.5: base causality between accesses to one location, with a proxy fence at each change of proxy
        and an alias fence between different addresses."""
        program, base = self.program, self.base_causality_order
        if not program.has_proxies:
            return base & program.same_location
        generic = program.accesses & program.generic
        local = base & program.same_proxy & program.same_block
        leaves = generic | (program.accesses - generic) @ local @ program.proxy_fences
        enters = generic | program.proxy_fences @ local @ (program.accesses - generic)
        alias_fences = program.proxy_fences & program.generic
        one_address = (local | leaves @ base @ enters) & program.same_address
        return one_address | ((leaves @ base @ alias_fences @ base @ enters) & program.same_location)

    @cached_property
    def causality_order(self) -> Relation:
        """8.9.5: proxy-preserved base causality, perhaps after one observation. It is not transitive."""
        return self.observation_order.optional @ self.proxy_preserved_base_causality_order

    @cached_property
    def causally_ordered_writes(self) -> Relation:
        return self.program.writes @ self.causality_order @ self.program.writes

    @cached_property
    def coherence_order(self) -> Relation:
        """8.9.6: a partial order. It relates writes that are morally strong or causally ordered, but not
        those that race: more pairs could only forbid more."""
        by_causality = self.causally_ordered_writes - self.write_order.inverse
        return (self.write_order | by_causality).plus.named("co")

    @cached_property
    def from_reads(self) -> Relation:
        """8.9.7: a read precedes each write that comes after the one it read from."""
        return (self.reads_from.inverse @ self.coherence_order).named("fr")

    @cached_property
    def communication_order(self) -> Relation:
        """8.9.7."""
        return self.reads_from | self.coherence_order | self.from_reads

    @cached_property
    def data_races(self) -> Relation:
        """8.7.1: conflicting accesses that are neither morally strong nor related in causality order."""
        # To the ISA an update is one operation, so the step from its read to its write orders nothing.
        between_operations = self.proxy_preserved_base_causality_order - self.program.read_modify_write
        ordered = self.observation_order.optional @ between_operations
        return self.program.conflict - self.program.morally_strong - ordered - ordered.inverse

    @cached_property
    def broken_axioms(self) -> tuple[str, ...]:
        return tuple(name for name, axiom in AXIOMS.items() if not axiom(self).is_irreflexive)


def coherence(run: Execution) -> Relation:
    """Coherence order follows causality order between writes."""
    return run.causally_ordered_writes @ run.coherence_order.optional


def fence_sc(run: Execution) -> Relation:
    """Fence-SC order cannot contradict causality order."""
    return run.fence_sc_order @ run.base_causality_order


def atomicity(run: Execution) -> Relation:
    """No morally strong write comes between an atomic operation's read and its write."""
    strong = run.program.morally_strong
    between = (run.from_reads & strong) @ (run.coherence_order & strong)
    return between @ run.program.read_modify_write.inverse.named("rmw")


def no_thin_air(run: Execution) -> Relation:
    """No value justifies itself through a cycle of reads and dependencies."""
    return (run.reads_from | run.program.dependency).plus


def sequential_consistency_per_location(run: Execution) -> Relation:
    """Among morally strong accesses to one location, communication order cannot contradict program order."""
    program = run.program
    return (
        (program.program_order | run.communication_order) & program.morally_strong & program.both_accesses
    ).plus


def causality(run: Execution) -> Relation:
    """A read sees no write that causally follows it, and misses none that causally precedes it."""
    return run.causality_order @ (run.reads_from | run.from_reads)


AXIOMS: dict[str, Callable[[Execution], Relation]] = {
    "Coherence": coherence,
    "Fence-SC": fence_sc,
    "Atomicity": atomicity,
    "No Thin Air": no_thin_air,
    "Sequential Consistency Per Location": sequential_consistency_per_location,
    "Causality": causality,
}
"""Sections 8.10.1 to 8.10.6."""
