"""Each convention allows what real code relies on and no more, and mbarriers keep to their rules."""

from dataclasses import replace

import pytest

from gpusync.checker.engine.state.codes import Convention, Reason
from gpusync.checker.fixes.pipelines.gaps import pipeline_gaps
from gpusync.checker.fixes.remedies import Fence
from gpusync.checker.run import explore, replay
from gpusync.checker.run.results import Race
from gpusync.ir.attributes import AccessKind, BarrierKind, Completion, ProxyFence
from gpusync.ir.ops import WARPGROUP, Op
from gpusync.ir.program import Constant
from gpusync.ir.types import Agent, Order, Scope, uint32
from tests.engine.lifetimes import HELPER, HOME, NEIGHBOUR, PEER, WARP
from tests.engine.pipelines import READ, REDUCE, WRITE, Actor, Pipeline

GROUP = Actor(0, 0, WARPGROUP)
FULL, EMPTY = (0, 0), (0, 1)


def copy(script, actor, op=WRITE, mbarrier=FULL, agent=Agent.BULK_TRACKED, slot=0):
    script.begin(actor, agent, mbarrier)
    script.touch(actor, op, slot, agent)
    script.update(actor, mbarrier, 0, -4, agent=agent)


def awaited_copy(script, actor, op=WRITE, mbarrier=FULL):
    script.copy(actor, op, mbarrier)
    script.take(actor, mbarrier)


def core(script, actor, op, agent=Agent.TENSOR_MMA):
    script.begin(actor, agent)
    script.touch(actor, op, 0, agent)


def hand_over(script, giver, taker, scope=Scope.BLOCK):
    script.update(giver, (taker.block, 1), scope=scope)
    script.take(taker, (taker.block, 1), scope=scope)


def peer_frees(is_sound):
    script = Pipeline()
    script.touch(HOME, READ)
    script.fence(HOME)
    hand_over(script, HOME, PEER)
    awaited_copy(script, PEER, mbarrier=(1, 0)) if is_sound else script.touch(PEER, WRITE)
    return script


def pair_fills(is_sound):
    script = Pipeline()
    script.touch(HOME, WRITE)
    script.fence(HOME if is_sound else HELPER)
    hand_over(script, HOME, PEER)
    core(script, PEER, READ)
    return script


def default_wait(is_sound):
    script = Pipeline()
    script.touch(PEER, WRITE, 1)
    copy(script, PEER, agent=Agent.REMOTE)
    script.update(HOME, FULL, size=4)
    script.take(HOME, FULL, scope=Scope.BLOCK)
    script.touch(HOME, READ, 0 if is_sound else 1)
    return script


def wgmma_wait(is_sound):
    script, producer = Pipeline(blocks=1, threads=130), Actor(0, 128)
    for is_before_fence in (True, False):
        if is_before_fence == is_sound:
            script.touch(Actor(0, 70), READ)
        if is_before_fence:
            script.gather(GROUP, BarrierKind.WGMMA_FENCE)
    script.commit(GROUP, Agent.WGMMA)
    script.wait(GROUP, Agent.WGMMA)
    hand_over(script, HOME, producer)
    awaited_copy(script, producer)
    return script


def copy_operands(is_sound):
    script = Pipeline(blocks=1)
    script.touch(HOME, WRITE, agent=Agent.COPY if is_sound else Agent.NONE)
    script.commit(HOME, Agent.COPY)
    script.wait(HOME, Agent.COPY)
    hand_over(script, HOME, HELPER)
    core(script, HELPER, READ)
    return script


def tensor_fences(is_sound):
    script = Pipeline("tensor", 1)
    script.touch(WARP, READ, agent=Agent.TENSOR_LOAD)
    script.commit(WARP, Agent.TENSOR_LOAD)
    script.wait(WARP, Agent.TENSOR_LOAD if is_sound else Agent.TENSOR_STORE)
    hand_over(script, WARP, HOME)
    core(script, HOME, WRITE)
    return script


def tensor_order(is_sound):
    script, second = Pipeline("tensor", 1), HOME if is_sound else HELPER
    core(script, HOME, READ)
    script.fence(HOME, ProxyFence.TENSOR_BEFORE)
    hand_over(script, HOME, second)
    script.fence(second, ProxyFence.TENSOR_AFTER)
    core(script, second, WRITE, Agent.TENSOR_COPY)
    return script


def store_at_exit(is_sound):
    script = Pipeline(blocks=1)
    script.touch(HOME, READ, agent=Agent.BULK_GROUPED)
    script.commit(HOME, Agent.BULK_GROUPED)
    script.touch(HOME, WRITE, 1 if is_sound else 0)
    return script


def twin_stores(is_sound):
    script = Pipeline("global", 1)
    with script.acting(WARP):
        value = Constant(uint32, 7) if is_sound else script.builder.value(Op.LANE_ID, uint32)
        script.builder.emit(Op.STORE, script.pointer(0), value, agent=Agent.BULK_GROUPED)
    script.commit(WARP, Agent.BULK_GROUPED)
    script.wait(WARP, Agent.BULK_GROUPED)
    return script


def matched_lanes(is_sound):
    script = Pipeline(blocks=1)
    script.update(Actor(0, 33), FULL)
    script.match(WARP, Op.MATCH_ANY if is_sound else Op.MATCH_ALL)
    hand_over(script, HELPER, HOME)
    script.initialise(HOME, count=0)
    return script


def map_wait(is_sound):
    script = Pipeline("map", 1)
    script.update(HOME, FULL, size=4)
    copy(script, HOME, READ)
    script.commit(HOME, Agent.BULK_GROUPED)
    script.wait(HOME, Agent.BULK_GROUPED, 0 if is_sound else 1, Completion.READS)
    script.touch(HOME, WRITE)
    script.take(HOME, FULL)
    return script


def init_fence(is_sound):
    script = Pipeline()
    script.touch(HOME, WRITE)
    script.fence(HOME if is_sound else HELPER, ProxyFence.MBARRIER_INIT)
    script.meet_cluster(Order.RELAXED)
    script.touch(HELPER, READ)
    return script


def late_commit(is_sound):
    script = Pipeline(blocks=1)
    script.update(HELPER, FULL, agent=Agent.TENSOR_MMA)
    script.update(HELPER, EMPTY, order=Order.RELEASE if is_sound else Order.RELAXED)
    script.take(HOME, EMPTY)
    script.initialise(HOME, count=0)
    return script


def outcome(subject, is_strict=False):
    run = explore(replace(subject, rules=replace(subject.rules, is_strict=is_strict)), count=3).runs[-1]
    assert run.inconclusive is None
    return run


@pytest.mark.parametrize(
    "write",
    [
        peer_frees,
        pair_fills,
        default_wait,
        wgmma_wait,
        copy_operands,
        tensor_fences,
        tensor_order,
        store_at_exit,
        twin_stores,
        matched_lanes,
        map_wait,
        init_fence,
        late_commit,
    ],
)
def test_a_convention_holds_by_default_and_is_narrow(write):
    convention, subject = Convention[write.__name__.upper()], write(True).finish()
    lenient, strict = outcome(subject), outcome(subject, is_strict=True)
    assert not lenient.faults and {note.convention for note in lenient.notes} == {convention}
    assert [(fault.kind, fault.convention) for fault in strict.faults] == [("race", convention)]
    (fault,) = outcome(write(False).finish()).faults
    assert isinstance(fault, Race) and not fault.convention


@pytest.mark.parametrize(
    ("agent", "first", "second", "races"),
    [
        (Agent.NONE, READ, REDUCE, False),
        (Agent.NONE, WRITE, REDUCE, True),
        (Agent.COPY, WRITE, READ, True),
    ],
)
def test_a_narrow_arrival_publishes_nothing_to_a_reduction_and_no_copy_to_a_pair(agent, first, second, races):
    script = Pipeline()
    script.touch(HOME, first, agent=agent)
    script.commit(HOME, Agent.COPY)
    script.wait(HOME, Agent.COPY)
    script.fence(HOME)
    hand_over(script, HOME, PEER)
    awaited_copy(script, PEER, second, (1, 0)) if second is REDUCE else core(script, PEER, second)
    assert [fault.kind for fault in outcome(script.finish()).faults] == ["race"] * races


@pytest.mark.parametrize(
    ("scope", "agent", "op", "convention"),
    [
        (Scope.CLUSTER, Agent.NONE, READ, Convention.DEFAULT_WAIT),
        (Scope.BLOCK, Agent.NONE, READ, None),
        (Scope.BLOCK, Agent.NONE, WRITE, None),
        (Scope.BLOCK, Agent.BULK_GROUPED, READ, None),
        (Scope.BLOCK, Agent.BULK_TRACKED, WRITE, Convention.PEER_FREES),
        (Scope.BLOCK, Agent.TENSOR_MMA, READ, Convention.PAIR_FILLS),
    ],
)
def test_a_narrow_arrival_passes_on_a_peers_copy_only_as_it_would_a_store(scope, agent, op, convention):
    script = Pipeline()
    script.update(HOME, FULL, size=4)
    copy(script, PEER)
    script.take(HOME, FULL, scope=Scope.BLOCK)
    hand_over(script, HOME, PEER, scope)
    if agent is Agent.BULK_TRACKED:
        awaited_copy(script, PEER, op, (1, 0))
    elif agent is Agent.TENSOR_MMA:
        core(script, PEER, op)
    else:
        script.touch(PEER, op, 0, agent)
    run = outcome(script.finish())
    assert [fault.kind for fault in run.faults] == ["race"] * (not convention)
    assert not convention or [note.convention for note in run.notes] == [convention]


@pytest.mark.parametrize("scope", [Scope.CLUSTER, Scope.BLOCK])
def test_a_narrow_wait_does_not_see_a_peers_bulk_store(scope):
    script = Pipeline("global")
    script.touch(PEER, WRITE, agent=Agent.BULK_GROUPED)
    script.commit(PEER, Agent.BULK_GROUPED)
    script.wait(PEER, Agent.BULK_GROUPED)
    script.update(HOME, FULL, size=4)
    copy(script, PEER, agent=Agent.REMOTE, slot=1)
    script.take(HOME, FULL, scope=scope)
    script.touch(HOME, READ)
    assert [fault.kind for fault in outcome(script.finish()).faults] == ["race"] * (scope is Scope.BLOCK)


@pytest.mark.parametrize("is_sound", [True, False])
def test_a_block_must_outlast_its_copy_to_a_peer(is_sound):
    script = Pipeline()
    script.update(PEER, (1, 0), size=4)
    copy(script, HOME, READ, (1, 0))
    script.take(PEER, (1, 0))
    faults = outcome(script.finish() if is_sound else script.subject()).faults
    assert [fault.reason for fault in faults] == [Reason.BLOCK_EXITED] * (not is_sound)


@pytest.mark.parametrize(
    ("release", "acquire", "taker", "races"),
    [
        (Scope.BLOCK, Scope.BLOCK, HELPER, False),
        (Scope.CLUSTER, Scope.DEVICE, PEER, False),
        (Scope.BLOCK, Scope.DEVICE, PEER, True),
        (Scope.DEVICE, Scope.BLOCK, PEER, True),
    ],
)
def test_each_fence_of_a_tensor_map_must_reach_the_other_thread(release, acquire, taker, races):
    script = Pipeline("map")
    script.touch(HOME, WRITE)
    script.fence(HOME, ProxyFence.MAP_RELEASE, scope=release)
    hand_over(script, HOME, taker, Scope.CLUSTER)
    script.fence(taker, ProxyFence.MAP_ACQUIRE, scope=acquire)
    awaited_copy(script, taker, READ, (taker.block, 0))
    assert [fault.kind for fault in outcome(script.finish()).faults] == ["race"] * races


def test_a_map_that_lacks_only_its_own_acquire_is_given_no_second_release():
    script = Pipeline("map", 1)
    script.touch(HOME, WRITE)
    script.fence(HOME, ProxyFence.MAP_RELEASE)
    script.fence(HOME, ProxyFence.MAP_ACQUIRE, slot=1)
    awaited_copy(script, HOME, READ)
    run = outcome(subject := script.finish())
    ((gap,),) = pipeline_gaps(subject, run, run.faults[0])
    assert gap.remedy == Fence(ProxyFence.MAP_ACQUIRE)


@pytest.mark.parametrize("waits", [True, False])
def test_the_memory_of_a_late_commit_is_free_only_after_a_wait_for_a_later_one(waits):
    script = late_commit(True)
    script.update(HELPER, (0, 2), agent=Agent.TENSOR_MMA)
    if waits:
        script.take(HOME, (0, 2))
    script.initialise(HOME)
    assert [fault.kind for fault in outcome(script.finish()).faults] == ["race"] * (not waits)


@pytest.mark.parametrize("is_spent", [True, False])
@pytest.mark.parametrize("is_map", [True, False])
@pytest.mark.parametrize("copier", [HOME, HELPER])
def test_a_copy_needs_no_proxy_fence_to_reuse_a_spent_object(copier, is_map, is_spent):
    script, offset = Pipeline(blocks=1), 56 if is_map else 40
    if not is_map:
        script.initialise(HOME, 5, count=0)
    with script.acting(HOME):
        if is_map or not is_spent:
            script.access(Op.STORE, offset, shared=True)
        if is_map:
            script.access(Op.LOAD, offset, shared=True, attribute=AccessKind.MAP_SOURCE if is_spent else None)
    hand_over(script, HOME, copier)
    script.update(copier, FULL, size=4)
    script.begin(copier, Agent.BULK_TRACKED, FULL)
    with script.acting(copier):
        script.access(Op.STORE, offset, shared=True, agent=Agent.BULK_TRACKED)
    script.update(copier, FULL, 0, -4, agent=Agent.BULK_TRACKED)
    script.take(copier, FULL)
    run = outcome(script.finish())
    assert {note.convention for note in run.notes} == ({Convention.SPENT_OBJECT} if is_spent else set())
    assert bool(run.faults) != is_spent


def test_a_late_commit_s_race_names_the_invalidation_s_event():
    subject = late_commit(True).finish()
    run = replay(subject, outcome(subject).schedule)
    (note,) = run.notes
    assert run.log[note.event].site == note.second.site


def no_mbarrier(script, is_sound):
    script.initialise(HOME, count=0)
    if is_sound:
        script.initialise(HOME)
    script.update(HOME, FULL)


def mbarrier_overwritten(script, is_sound):
    if is_sound:
        script.initialise(HOME, count=0)
    with script.acting(HOME):
        script.access(Op.STORE, 4, shared=True)


@pytest.mark.parametrize("is_used", [False, True])
def test_only_an_unused_mbarrier_may_be_initialised_again(is_used):
    script = Pipeline()
    if is_used:
        script.update(HOME, FULL)
    script.initialise(HOME)
    subject = script.finish()
    lenient, strict = outcome(subject), outcome(subject, is_strict=True)
    assert [note.convention for note in lenient.notes] == [Convention.UNUSED_MBARRIER] * (not is_used)
    assert [fault.reason for fault in lenient.faults] == [Reason.MBARRIER_OVERWRITTEN] * is_used
    assert [fault.reason for fault in strict.faults] == [Reason.MBARRIER_OVERWRITTEN]


def phase_not_awaited(script, is_sound):
    script.update(HOME, FULL)
    if is_sound:
        script.take(HOME, FULL)
    script.update(HOME, FULL)


@pytest.mark.parametrize(
    ("is_ordered", "parity", "is_sound"), [(True, 1, True), (False, 1, False), (True, 0, False)]
)
def test_a_first_phase_may_be_skipped_if_it_is_ordered_and_nobody_waits_for_it(is_ordered, parity, is_sound):
    script = Pipeline()
    script.update(HELPER, FULL)
    script.update(HELPER, EMPTY, order=Order.RELEASE if is_ordered else Order.RELAXED)
    script.take(HOME, EMPTY)
    script.update(HOME, FULL, 1)
    script.take(HOME, FULL, parity=parity)
    subject = script.finish()
    lenient, strict = outcome(subject), outcome(subject, is_strict=True)
    assert (
        Reason.PHASE_NOT_AWAITED not in {getattr(each, "reason", None) for each in lenient.faults}
    ) == is_sound
    assert not is_sound or [note.convention for note in lenient.notes] == [Convention.SKIPPED_PHASE]
    assert strict.faults[0].reason is Reason.PHASE_NOT_AWAITED


@pytest.mark.parametrize(("early", "arrivals"), [(PEER, 1), (PEER, 2), (HOME, 1)])
def test_a_peer_may_start_a_phase_before_the_last_is_awaited_but_not_complete_it(early, arrivals):
    script = Pipeline()
    script.initialise(HOME, count=0)
    script.initialise(HOME, count=2)
    script.meet_cluster(Order.RELEASE)
    script.update(early, FULL, 2)
    script.take(HOME, FULL)
    hand_over(script, HOME, early, Scope.CLUSTER)
    script.update(early, FULL, 2)
    script.update(early, FULL, arrivals)
    subject, is_sound = script.finish(), (early, arrivals) == (PEER, 1)
    lenient, strict = outcome(subject), outcome(subject, is_strict=True)
    assert [note.convention for note in lenient.notes] == [Convention.PEERS_AHEAD] * is_sound
    assert [fault.reason for fault in lenient.faults] == [Reason.PHASE_NOT_AWAITED] * (not is_sound)
    assert [fault.reason for fault in strict.faults] == [Reason.PHASE_NOT_AWAITED]


def too_many_arrivals(script, is_sound):
    script.update(HOME, FULL, 1 if is_sound else 2)


def remote_wait(script, is_sound):
    script.update(PEER, FULL)
    script.take(HOME if is_sound else PEER, FULL)


def expected_late(script, is_sound):
    copy(script, HOME)
    script.update(HOME, FULL, size=4 * is_sound)
    script.update(HOME, FULL, 0, 4 * (not is_sound), Order.RELAXED)
    script.take(HOME, FULL)


def bytes_too_early(script, is_sound):
    script.update(HOME, FULL, size=4)
    copy(script, HOME)
    for is_first in (True, False):
        script.take(HOME, FULL) if is_first == is_sound else copy(script, HOME, slot=1)
    script.update(HOME, FULL, size=4)
    script.take(HOME, FULL)


def unawaited(script, is_sound):
    script.update(HOME, FULL, size=4)
    copy(script, PEER)
    if is_sound:
        script.take(HOME, FULL)


@pytest.mark.parametrize(
    "write",
    [
        no_mbarrier,
        mbarrier_overwritten,
        phase_not_awaited,
        too_many_arrivals,
        remote_wait,
        expected_late,
        bytes_too_early,
        unawaited,
    ],
)
@pytest.mark.parametrize("is_sound", [True, False])
def test_the_rules_of_an_mbarrier(write, is_sound):
    script = Pipeline()
    write(script, is_sound)
    reasons = [fault.reason for fault in outcome(script.finish(), is_strict=True).faults]
    assert reasons == ([] if is_sound else [Reason[write.__name__.upper()]])


@pytest.mark.parametrize(
    ("is_fenced", "reads", "races"), [(True, False, 0), (False, False, 1), (True, True, 1)]
)
def test_the_fence_for_initialisation_orders_nothing_else(is_fenced, reads, races):
    script = Pipeline()
    script.initialise(HOME, 7)
    script.touch(HOME, WRITE)
    script.fence(HOME if is_fenced else HELPER, ProxyFence.MBARRIER_INIT)
    script.meet_cluster(Order.RELAXED)
    script.update(PEER, (0, 7))
    if reads:
        script.touch(PEER, READ)
    assert [fault.kind for fault in outcome(script.finish()).faults] == ["race"] * races


@pytest.mark.parametrize("is_relaxed", [False, True])
def test_the_fence_for_initialisation_does_not_release_an_invalidation(is_relaxed):
    script = Pipeline()
    script.initialise(HOME, count=0)
    script.fence(HOME, ProxyFence.MBARRIER_INIT)
    script.meet_cluster(Order.RELAXED if is_relaxed else Order.RELEASE)
    script.peek(PEER, FULL)
    assert [fault.kind for fault in outcome(script.finish()).faults] == ["race"] * is_relaxed


def test_a_match_does_not_speak_for_a_later_use():
    script = Pipeline(blocks=1)
    script.match(WARP)
    script.update(NEIGHBOUR, FULL)
    with script.acting(NEIGHBOUR):
        script.access(Op.ATOMIC_STORE, 0, value=1)
    with script.acting(HELPER):
        script.until(1, Op.ATOMIC_LOAD, 0)
    hand_over(script, HELPER, HOME)
    script.initialise(HOME, count=0)
    assert [fault.kind for fault in outcome(script.finish()).faults] == ["race"]


@pytest.mark.parametrize("giver", [HOME, PEER])
def test_only_another_block_s_signal_shows_that_it_has_started(giver):
    script = Pipeline(is_set_up=False)
    with script.acting(giver):
        script.access(Op.ATOMIC_STORE, 0, value=1)
    with script.acting(Actor(1, 32)):
        script.until(1, Op.ATOMIC_LOAD, 0)
    script.touch(Actor(1, 32), READ)
    reasons = [fault.reason for fault in outcome(script.finish()).faults]
    assert reasons == [Reason.BLOCK_NOT_STARTED] * (giver is PEER)


@pytest.mark.parametrize("waits", [True, False])
def test_a_peer_s_arrival_shows_that_it_has_started(waits):
    script = Pipeline(is_set_up=False)
    script.initialise(PEER)
    script.builder.emit(Op.CLUSTER_ARRIVE, order=Order.RELEASE)
    script.do(Actor(0, 0, script.threads), Op.CLUSTER_WAIT)
    script.update(HOME, (1, 0))
    if waits:
        script.take(PEER, (1, 0))
    script.touch(PEER, READ)
    script.builder.emit(Op.BARRIER)  # Until now, no thread of the block has waited for the cluster.
    script.do(Actor(1, 0, script.threads), Op.CLUSTER_WAIT)
    reasons = [fault.reason for fault in outcome(script.finish()).faults]
    assert reasons == [Reason.BLOCK_NOT_STARTED] * (not waits)


def test_a_wait_acquires_nothing_from_the_next_phase():
    script = Pipeline()
    script.update(HELPER, FULL)
    script.take(HELPER, FULL)
    script.touch(HELPER, WRITE)
    script.update(HELPER, FULL, size=4)
    script.update(HELPER, EMPTY, order=Order.RELAXED)
    script.take(HOME, EMPTY)
    script.take(HOME, FULL, parity=0)
    script.touch(HOME, READ)
    assert [fault.kind for fault in outcome(script.finish()).faults] == ["race"]
