"""Check that each update of an mbarrier is sure to count in the phase that it was meant for.

In the engine, an operation's bytes land as soon as it is issued. On a GPU they may land later, and in any
order. So these rules ask whether a phase could have completed without them.
"""

from __future__ import annotations

from gpusync.checker.engine.faults import report, report_by_convention
from gpusync.checker.engine.order.clocks import distance, first_uncovered, shared_part
from gpusync.checker.engine.state.codes import ASYNCHRONOUS, NOBODY, Convention, Queue, Reason
from gpusync.checker.engine.state.log import unique_address
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Mbarrier, Thread
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, u32
from gpusync.ir.layout import I64, U32, U64, Bool
from gpusync.ir.mbarriers import BALANCED, BYTES, COUNTS, PENDING
from gpusync.ir.types import Scope


@function
def _pending_bytes(word: U64) -> I64:
    return i64(word % (1 << PENDING) >> BYTES) - (BALANCED >> BYTES)


@function
def _gcd(a: U32, b: U32) -> U32:
    while b:
        a, b = b, a % b
    return a


@function
def check_phase(thread: Thread, site: Site, mbarrier: Mbarrier, before: U64, after: U64) -> None:
    """`before` and `after` are the word on each side of the update, before any change of phase."""
    address, is_awaited = unique_address(thread, thread.accessed), mbarrier.awaited == mbarrier.phases
    added = _pending_bytes(after) - _pending_bytes(before)
    if (before ^ after) >> PENDING:
        if not is_awaited and _follows_first_phase(thread, mbarrier):
            mbarrier.skipping_site, mbarrier.skipper = site, thread.number
            report_by_convention(
                thread, site, Reason.PHASE_NOT_AWAITED, Convention.SKIPPED_PHASE, NOBODY, NOBODY, address
            )
        elif not is_awaited:
            excuse = Convention.PEERS_AHEAD if _may_run_ahead(site, mbarrier, after) else Convention.NONE
            last_site, last = mbarrier.completing_site, mbarrier.completer
            report_by_convention(thread, site, Reason.PHASE_NOT_AWAITED, excuse, last_site, last, address)
    elif site.agent and site.queue == Queue.TRACKED:
        mbarrier.piece_bytes = _gcd(u32(-added), mbarrier.piece_bytes if mbarrier.landed_bytes else u32(0))
        mbarrier.landed_bytes += u32(-added)
        if mbarrier.had_bytes and not is_awaited:
            mbarrier.early_site, mbarrier.early_lander = site, thread.number
    elif added > 0 and not (before & COUNTS) >> PENDING and _pending_bytes(before) < 0:
        # No arrival is pending, so the phase would have completed if just the expected bytes had landed.
        expected = u32(_pending_bytes(before)) + mbarrier.landed_bytes
        if not expected or (mbarrier.piece_bytes and not expected % mbarrier.piece_bytes):
            report(thread, site, Reason.EXPECTED_LATE, NOBODY, NOBODY, address)


@function
def _may_run_ahead(site: Site, mbarrier: Mbarrier, after: U64) -> Bool:
    """Whether this is a thread's arrival, and not the phase's last, where a peer's threads arrive too."""
    is_last = not (after & COUNTS) >> PENDING
    return mbarrier.arrived.by_peers != 0 and not (site.agent or mbarrier.had_bytes or is_last)


@function
def _follows_first_phase(thread: Thread, mbarrier: Mbarrier) -> Bool:
    """Whether the mbarrier is in its second phase, and the thread is ordered after all of the first."""
    if mbarrier.phases != 1 or mbarrier.had_bytes:
        return False
    arrival = mbarrier.location.stores.first
    while arrival:
        is_near = distance(thread, arrival.thread) <= Scope.BLOCK and arrival.tick < ASYNCHRONOUS
        if not is_near or (
            arrival.tick < mbarrier.second_from
            and first_uncovered(thread, shared_part(thread), arrival) != NOBODY
        ):
            return False
        arrival = arrival.next
    return True


@function
def check_test(thread: Thread, mbarrier: Mbarrier, parity: U64) -> None:
    """A first phase may be skipped only if no thread turns out to wait for it."""
    if mbarrier.skipping_site and not mbarrier.awaited and not parity:
        address = unique_address(thread, thread.accessed)
        fault = report(thread, mbarrier.skipping_site, Reason.PHASE_NOT_AWAITED, NOBODY, NOBODY, address)
        if fault:
            fault.thread = mbarrier.skipper


@function
def end_phase(thread: Thread, mbarrier: Mbarrier) -> None:
    """Report any early bytes.

    Until this phase completed, they might have been a surplus of the previous one.
    """
    if mbarrier.early_site:
        address = unique_address(thread, thread.accessed)
        fault = report(thread, mbarrier.early_site, Reason.BYTES_TOO_EARLY, NOBODY, NOBODY, address)
        if fault:
            fault.thread = mbarrier.early_lander
    mbarrier.had_bytes, mbarrier.landed_bytes, mbarrier.early_site = mbarrier.landed_bytes != 0, 0, Site.at(0)
    mbarrier.phases += 1
    if mbarrier.phases == 1:
        thread.block.tick += 1
        mbarrier.second_from = thread.block.tick
