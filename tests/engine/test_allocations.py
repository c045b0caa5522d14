"""The checker agrees with the twin on generated allocations of tensor memory.

`python -m tests.engine.test_allocations FIRST COUNT` tries more seeds.
"""

import random

from gpusync.checker.engine.state.codes import Reason
from gpusync.checker.run.results import Failure, Hang
from tests.engine import allocations, twin_allocation
from tests.engine.agreement import (
    agreed_mbarriers,
    agreed_races,
    agreed_starts,
    assert_reaches,
    compare,
    findings,
    main,
    names,
)
from tests.engine.twin_blocks import BlockTwin
from tests.engine.twin_conventions import ALLOCATIONS

WORDS = {
    "size": "takes 32, 64, 128, 256 or 512 columns",
    "relinquished": "after relinquish_alloc_permit",
    "growing": "must not grow",
    "address": "at which no allocation starts",
    "lanes": "can reach only lanes",
    "unallocated": "not all allocated",
    "leaked": "the block exits with",
}
"""What the failure for each of the twin's rules says. An allocation that finds the memory full is a hang."""


def ledgers(seed):
    subject, steps = allocations.ledger(random.Random(seed))

    def agreed(subject, run):
        sites = [site.index for site in subject.sites if site.instruction.attribute in ALLOCATIONS]
        stores = [run.log[at] for at, site in enumerate(run.log.records["site"].tolist()) if site in sites]
        addresses = [event.value for event in stores if event.thread.block == stores[0].thread.block]
        rule, line, conventions = twin_allocation.verdict(steps, addresses, subject.rules.is_strict)
        assert rule or {note.convention for note in run.notes} == conventions, (run.notes, conventions)
        assert bool(run.faults) == bool(rule), (run.faults, rule, line)
        if rule == "full":
            assert isinstance(run.faults[0], Hang), run.faults
        elif rule:
            fault = run.faults[0]
            assert WORDS[rule] in fault.message and line in (None, fault.at.site.span.line), (
                fault,
                rule,
                line,
            )
        return {rule or "clean", *(each.name for each in conventions)}

    return compare(subject, seed, agreed)


def tenancies(seed):
    def agreed(subject, run):
        twin = BlockTwin(subject, run)
        # A use of columns that are not allocated is refused, so it is not in the log.
        for fault in run.faults:
            assert not isinstance(fault, Hang), fault
            if isinstance(fault, Failure) and WORDS["unallocated"] in fault.message:
                assert not twin.is_allocated(fault.at.thread.block, fault.event), fault
        found = agreed_races(twin, run, subject.rules.is_strict)
        return found | agreed_starts(twin, run, subject.rules.is_strict) | agreed_mbarriers(twin, run)

    return compare(allocations.tenancy(random.Random(seed)), seed, agreed)


def partings(seed):
    subject, ends = allocations.parting(random.Random(seed))

    def agreed(subject, run):
        found, expected = findings(run, {Reason.DIFFERENT_BARRIERS}), twin_allocation.parting(ends)
        conventions = {convention for _, _, convention in found}
        assert bool(found) == (expected is not None) and (not found or expected in conventions), (found, ends)
        assert bool(run.faults) == (bool(found) and (subject.rules.is_strict or not expected)), run.faults
        return names(found)

    return compare(subject, seed, agreed)


def test_ledgers_agree():
    assert_reaches(ledgers, 8, f"{' '.join(WORDS)} full RELATIVE_LANES")


def test_tenancies_agree():
    assert_reaches(tenancies, 4, "RELAXED_CLUSTER PAIR_ALLOCATION PAIR_START ALLOCATED_WORD IN_FLIGHT")


def test_partings_agree():
    assert_reaches(partings, 4, "LAST_BARRIER DIFFERENT_BARRIERS")


if __name__ == "__main__":
    main(ledgers=ledgers, tenancies=tenancies, partings=partings)
