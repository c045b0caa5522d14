"""The checker finds the faults of tensor memory and of cluster launch control, and passes clean twins."""

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.engine.state.codes import Convention
from gpusync.checker.run import explore, prepare, run, schedules
from tests.ptx.support import arrays, module_text, output
from tests.support import slow

ALLOC = "@first tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [base], 32;\n"
DEALLOC = "@first tcgen05.dealloc.cta_group::1.sync.aligned.b32 start, 32;\n"
RELINQUISH = "@first tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;\n"
BEFORE, AFTER = "tcgen05.fence::before_thread_sync;\n", "tcgen05.fence::after_thread_sync;\n"
STORE = "tcgen05.st.sync.aligned.32x32b.x1.b32 [own], {tid};\n"
LOAD = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r1}, [own];\n"
WAIT_ST, WAIT_LD = "tcgen05.wait::st.sync.aligned;\n", "tcgen05.wait::ld.sync.aligned;\n"
START = """.shared .align 16 .b32 base[4]; .shared .b64 gate; .reg .pred first, lone; .reg .b32 start, own;
setp.lt.u32 first, tid, 32; setp.eq.u32 lone, tid, 0;\n"""
FIND = "ld.shared.b32 start, [base]; and.b32 own, tid, 32; mad.lo.u32 own, own, 65536, start;\n"
KEEP = "add.u32 %r1, %r1, 1; st.global.b32 [mine], %r1;\n"
ROUND_TRIP = f"{ALLOC}bar.sync 0; {FIND}{STORE}{WAIT_ST}{LOAD}{WAIT_LD}{KEEP}bar.sync 1; {DEALLOC}"
RELAXED = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"


def launch(body, blocks=1, threads=64, **options):
    if blocks == 2:
        body, options = body.replace("cta_group::1", "cta_group::2"), {"cluster": 2}
    return gs.loads(module_text(START + body))["k"].configure(blocks, threads, **options)


def explored(body, blocks=1):
    """The kinds of the faults, and the conventions that are needed."""
    found = explore(prepare(launch(body, blocks).plan(*arrays())), count=2)
    kinds = {fault.kind for fault in found.failing.faults} if found.failing else set()
    assert kinds or found.ok
    return kinds, {note.convention for note in found.notes} - {Convention.NONE}


def test_tensor_memory_takes_no_shared_memory():
    full = launch(ROUND_TRIP, shared_bytes=226 * 1024)
    report = gs.check(full, *arrays(), schedules=2)
    assert report.ok
    full(*(given := arrays()))
    assert given[1][:64].tolist() == report.outputs[1][:64].tolist() == list(range(1, 65))


@pytest.mark.parametrize(
    ("old", "new", "kind", "words"),
    [
        ("own, 65536", "own, 131072", "bounds", "lanes 64 to 95 of tensor memory, but warp 1 can reach only"),
        ("}, [own]", "}, [own + 32]", "bounds", "tcgen05.ld reaches columns 32 to 32 of tensor memory"),
        (DEALLOC, "", "assert", "the block exits with 32 columns of tensor memory allocated"),
        (ALLOC, ALLOC.replace("32;", "512;") * 2, "hang", "columns of tensor memory that nobody frees"),
        (WAIT_LD, "", "race", "tensor memory"),
        (STORE, "", "uninitialised", "tensor memory"),
        *(
            pytest.param(*each, marks=slow)
            for each in [
                (WAIT_ST, "", "race", "tensor memory"),
                (LOAD, f"bar.sync 2; {DEALLOC}{ALLOC}bar.sync 3; {LOAD}", "uninitialised", "tensor memory"),
                ("bar.sync 0;", "", "race", "base"),
                (DEALLOC, DEALLOC * 2, "bounds", "tcgen05.dealloc frees columns 0 to 31"),
                ("bar.sync 1;", "", "bounds", "and at another before `tcgen05.dealloc`"),
                ("[base], 32", "[base], 48", "assert", "takes 32, 64, 128, 256 or 512 columns, not 48"),
                (ALLOC, ALLOC + ALLOC.replace("32;", "64;"), "assert", "allocations must not grow"),
                (
                    ALLOC,
                    RELINQUISH + ALLOC,
                    "assert",
                    "after",
                ),
                ("@first tcgen05.alloc", "@lone tcgen05.alloc", "lane", ""),
                (LOAD, f"add.u32 own, own, tid; {LOAD}", "assert", "with the same address"),
                ("cta_group::1", "cta_group::2", "assert", "an even number of blocks"),
            ]
        ),
    ],
)
def test_a_fault_of_tensor_memory_is_named(old, new, kind, words):
    assert old in ROUND_TRIP
    report = gs.check(launch(ROUND_TRIP.replace(old, new)), *arrays(), schedules=2)
    assert report.findings[0].kind == kind
    assert words in " ".join(str(report).split())


@slow
def test_freed_columns_go_to_a_warp_that_waits_for_them():
    whole = ROUND_TRIP.replace("32;\n", "512;\n")
    second = f"not.pred first, first; {whole.replace('[base]', '[base + 4]')}"
    assert explored(whole + second) == (set(), set())


@slow
def test_both_blocks_of_a_pair_must_allocate_and_free():
    """The ISA's example of a hang, since `dealloc` may wait for the peer."""
    meet = "barrier.cluster.arrive; barrier.cluster.wait;"
    assert explored(meet + ALLOC + meet + FIND + meet + DEALLOC, 2) == (set(), set())
    odd = "mov.u32 %r2, %ctaid.x; setp.eq.and.u32 %p2, %r2, 1, first; xor.pred %p3, %p2, first;"
    crossed = (
        ALLOC + meet + FIND + odd + DEALLOC.replace("first", "%p2") + meet + DEALLOC.replace("first", "%p3")
    )
    assert explored(crossed, 2)[0] == {"hang"}


def test_a_pair_allocates_before_its_blocks_have_met_only_by_convention():
    meet = "barrier.cluster.arrive;\nbarrier.cluster.wait;\n"
    body = ALLOC + meet + FIND + meet + DEALLOC
    assert explored(body, 2) == (set(), {Convention.PAIR_START})
    (finding,) = gs.check(launch(body, 2), *arrays(), schedules=2, strict=True).findings
    assert "whose other block may not have started" in finding.message and "`pair-start`" in finding.notes[0]
    assert "barrier.cluster" in finding.fix


AWAIT = "again: mbarrier.try_wait.parity.shared.b64 %p1, [gate], 0; @!%p1 bra again;\n"
PEER_ARRIVES = """mov.u32 %r2, %ctaid.x; xor.b32 %r2, %r2, 1; mov.u32 %r3, gate;
mapa.shared::cluster.u32 %r3, %r3, %r2; @lone mbarrier.arrive.shared::cluster.b64 _, [%r3];\n"""
INIT = "@lone mbarrier.init.shared.b64 [gate], 1;"
PAIRED = f"{INIT} {RELAXED} {ALLOC}bar.sync 0; {FIND}{PEER_ARRIVES}{AWAIT}"
REFILL = """@lone mbarrier.init.shared.b64 [gate], 1; bar.sync 1;
@lone mbarrier.arrive.expect_tx.shared.b64 _, [gate], 16;
@lone cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [base], [in], 16, [gate];\n"""
REUSED = f"{ALLOC}bar.sync 0; {FIND}{REFILL}{AWAIT}{DEALLOC}"
PARTED = f"{ALLOC}bar.sync 0; {FIND}@first bra last; bar.sync 0; {DEALLOC}ret; last: bar.sync 0;\n{DEALLOC}"
RELAXED_TRIP = ROUND_TRIP.replace("bar.sync 0;", RELAXED).replace("bar.sync 1;", RELAXED)


@slow
@pytest.mark.parametrize(
    ("convention", "body", "old", "new", "blocks"),
    [
        (Convention.RELAXED_CLUSTER, RELAXED_TRIP, WAIT_LD, "", 1),
        (Convention.RELAXED_CLUSTER, RELAXED_TRIP, ALLOC, f"{ALLOC}@lone st.shared.b32 [base], 0;", 1),
        (Convention.RELATIVE_LANES, ROUND_TRIP.replace("own, 65536", "own, 0"), "own, 0", "own, 32768", 1),
        (
            Convention.PAIR_ALLOCATION,
            PAIRED + DEALLOC,
            "@lone mbarrier.arrive",
            "setp.eq.u32 lone, tid, 32; @lone mbarrier.arrive",
            2,
        ),
        (Convention.ALLOCATED_WORD, REUSED, ALLOC, f"{ALLOC}@lone st.shared.b32 [base + 4], 0;", 1),
        (Convention.LAST_BARRIER, PARTED, f"{DEALLOC}ret;", "ret;", 1),
    ],
)
def test_a_convention_allows_no_more_than_real_code_needs(convention, body, old, new, blocks):
    assert explored(body, blocks) == (set(), {convention})
    assert explored(body.replace(old, new), blocks)[0]


def test_only_an_allocation_for_the_pair_gives_it_the_other_s_mbarriers():
    alone = gs.loads(module_text(START + PAIRED + DEALLOC))["k"].configure(2, 64, cluster=2)
    (fault,) = explore(prepare(alone.plan(*arrays())), count=2).failing.faults
    assert fault.kind == "race" and not fault.convention


def test_a_relaxed_barrier_is_not_named_for_the_reuse_of_the_allocated_word():
    assert explored(REUSED.replace(FIND, RELAXED + FIND)) == (set(), {Convention.ALLOCATED_WORD})


@slow
def test_the_fences_order_a_use_before_freeing_with_no_convention():
    assert explored(ROUND_TRIP.replace("bar.sync 1;", BEFORE + RELAXED + AFTER)) == (set(), set())


MMA = "@lone tcgen05.mma.cta_group::1.kind::f16 [start], %d1, %d1, 0x08020010, 0;\n"
FILL = "st.shared.v4.b32 [%r3], {%r4, %r4, %r4, %r4};\n"
PRODUCT = f""".shared .align 128 .b8 tile[2048]; mov.u32 %r2, tile; mad.lo.u32 %r3, tid, 16, %r2;
mov.b32 %r4, 0x3c003c00; {FILL} bfe.u32 %r2, %r2, 4, 14; mov.b32 %r5, 0x4008; mov.b64 %d1, {{%r2, %r5}};
{INIT} {ALLOC}fence.proxy.async; bar.sync 0; {FIND}{MMA}
@lone tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [gate];
{AWAIT}{AFTER}{LOAD}{WAIT_LD}{KEEP}bar.sync 1; {DEALLOC}"""
"""A product of ones. The 64 threads write and read only the first half of its rows."""


def test_the_rows_of_a_product_that_nobody_reads_may_come_from_unset_memory():
    report = gs.check(launch(PRODUCT), *arrays(), schedules=1)
    assert report.ok
    assert (report.outputs[1][:64] - 1).view(np.float32).tolist() == [16] * 64


@slow
@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        (AWAIT, "", "race"),
        ("fence.proxy.async;", "", "race"),
        (MMA, f"{MMA}bar.sync 2; {FILL}", "race"),
        (FILL, f"setp.ne.u32 %p2, tid, 63; @%p2 {FILL}", "uninitialised"),
        ("0x08020010, 0", "0x08020010, 1", "uninitialised"),
    ],
)
def test_a_product_uses_its_operands_until_it_is_waited_for(old, new, kind):
    assert kind in explored(PRODUCT.replace(old, new))[0]


def test_clearing_bit_24_leads_to_the_even_block():
    body = """.shared .b32 word; mov.u32 %r1, %ctaid.x; st.shared.b32 [word], %r1; mov.u32 %r2, word;
    barrier.cluster.arrive; barrier.cluster.wait;
    and.b32 %r2, %r2, 0xfeffffff; ld.shared::cluster.b32 %r3, [%r2];
    mad.wide.u32 mine, %r1, 4, out; st.global.b32 [mine], %r3;
    barrier.cluster.arrive; barrier.cluster.wait;"""
    given, out = arrays()
    gs.loads(module_text(body))["k"].configure(4, 1, cluster=4)(given, out)
    assert out[:4].tolist() == [0, 0, 2, 2]
    with pytest.raises(IndexError, match="outside shared memory"):
        gs.loads(module_text(body.replace("[%r2]", "[%r2 + 4096]")))["k"].configure(4, 1, cluster=4)(
            given, out
        )


def test_a_parameter_may_have_a_32_bit_address():
    body = """mov.b32 %r1, second; cvt.u64.u32 %d1, %r1; cvta.param.u64 %d1, %d1;
    ld.u64 %d2, [%d1]; st.u32 [%d2], 7;"""
    assert output(body)[0] == 7


RESPONSE_WAIT = AWAIT.replace("shared.b64 %p1, [gate], 0", "acquire.cluster.shared.b64 %p1, [gate], %r5")
CANCEL = "try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.multicast::cluster::all.b128"
STEALING = f""".reg .b128 response; mov.u32 %r1, %ctaid.x; mov.u32 %r2, %ctaid.y; mov.u32 %r5, 0;
mov.u32 %r3, %cluster_ctaid.x; setp.eq.u32 %p2, %r3, 0; mbarrier.init.shared.b64 [gate], 1;
work: mad.lo.u32 %r4, %r2, 4, %r1; mad.wide.u32 mine, %r4, 4, out; add.u32 %r4, %r5, 1;
st.global.u32 [mine], %r4;
mbarrier.arrive.expect_tx.shared.b64 _, [gate], 16;
fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait;
@%p2 clusterlaunchcontrol.{CANCEL} [base], [gate];
{RESPONSE_WAIT}ld.shared.b128 response, [base]; add.u32 %r5, %r5, 1;
clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p1, response;
clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {{%r1, _, _, _}}, response;
clusterlaunchcontrol.query_cancel.get_first_ctaid::y.b32.b128 %r2, response;
add.u32 %r1, %r1, %r3; @%p1 bra work;
barrier.cluster.arrive; barrier.cluster.wait;"""


def stealing(body):
    """Each block writes, at the place of each block that it stands for, which of its turns that was."""
    return launch(body, (4, 2), 1, cluster=2)


def test_the_first_schedule_cancels_clusters_and_the_second_does_not():
    subject = prepare(stealing(STEALING).plan(*arrays()))
    first, second = (run(subject, schedule) for schedule, _ in zip(schedules(), range(2), strict=False))
    assert first.ok and second.ok
    assert subject.arrays(first)[1][:8].tolist() == [1, 1, 2, 2, 3, 3, 4, 4]
    assert subject.arrays(second)[1][:8].tolist() == [1] * 8


@slow
def test_cancelling_is_clean_in_every_schedule_and_fails_in_a_plain_run():
    assert gs.check(stealing(STEALING), *arrays()).ok
    stealing(STEALING)(*(given := arrays()))
    np.testing.assert_array_equal(given[1][:9], [1] * 8 + [0])


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("fence.proxy.async;", "", "race"),
        pytest.param(RESPONSE_WAIT, "", "race", marks=slow),
        pytest.param(
            "@%p1 bra work",
            "setp.lt.u32 %p1, %r5, 5; mov.u32 %r1, %ctaid.x; mov.u32 %r2, %ctaid.y; @%p1 bra work",
            "assert",
            marks=slow,
        ),
    ],
)
def test_a_response_is_an_asynchronous_write(old, new, kind):
    found = explore(prepare(stealing(STEALING.replace(old, new)).plan(*arrays())), count=2)
    assert found.failing.faults[0].kind == kind


@slow
def test_a_warp_outside_the_pipeline_is_told_to_meet_the_others_before_it_frees(monkeypatch):
    monkeypatch.setattr("gpusync.checker.fixes.search.LARGEST_PIPELINE", 0)
    roles = "setp.ge.u32 first, tid, 64; setp.lt.u32 %p2, tid, 32; @first bra last; @!%p2 bra again;\n"
    fills = "@lone mbarrier.init.shared.b64 [base + 8], 1; @lone mbarrier.arrive.shared.b64 _, [base + 8];\n"
    takes = AWAIT.replace("again", "full").replace("gate", "base + 8")
    uses = f"{takes}{STORE}{WAIT_ST}bar.warp.sync -1; @lone mbarrier.arrive.shared.b64 _, [gate]; ret;\n"
    body = f"{INIT}{fills}{ALLOC}bar.sync 0; {FIND}{roles}{uses}{AWAIT}ret; last: bar.sync 1, 32;\n{DEALLOC}"
    (finding,) = gs.check(launch(body, threads=96), *arrays(), schedules=1).findings
    assert finding.kind == "race" and "make the threads meet" in finding.fix, finding
