"""Each synchronizing instruction orders what the ISA says and no more: clean kernels, and faulty twins."""

import pytest

import gpusync as gs
from tests.ptx.support import arrays, checked, line_of, module_text, output

TILE = """.shared .align 16 .b32 tile[64]; .shared .b64 gate; .reg .b32 slot, other; .reg .b64 source;
mov.u32 slot, tile; xor.b32 other, tid, 63; mad.lo.u32 other, other, 4, slot; mad.lo.u32 slot, tid, 4, slot;
mad.wide.u32 source, tid, 4, in; setp.eq.u32 %p0, tid, 0;
"""
WRITE, READ = "st.shared.b32 [slot], tid;\n", "\nld.shared.b32 %r1, [other]; st.global.b32 [mine], %r1;"
COPY = "cp.async.ca.shared.global [slot], [source], 4;\n"
GATE = "@%p0 mbarrier.init.shared.b64 [gate], 64; bar.sync 0;\n"
WAIT = "again: mbarrier.try_wait.parity.shared.b64 %p1, [gate], 0; @!%p1 bra again;"
ARRIVE = "mbarrier.arrive.shared.b64 _, [gate];\n"
TRACKED = "shared::cluster.mbarrier::complete_tx::bytes"
# Warp 0 gives itself the first turn at barrier 1. It then passes the turn to warp 1.
PRIMED = (
    "setp.lt.u32 %p1, tid, 32;\n@%p1 bar.arrive 1, 64;\n@%p1 bar.sync 1, 64;\n@!%p1 bar.sync 2, 64;\n"
    + WRITE
    + "@%p1 bar.arrive 2, 64;\nbar.sync 3, 64;"
    + READ
)
REVERSED = list(range(63, -1, -1))


def twins(clean, *faults, **options):
    """Each fault is some text of the clean kernel, what replaces it, and the kind of finding that follows."""
    assert all(old in clean for old, _, _ in faults)
    broken = [
        pytest.param(clean.replace(old, new), kind, options, id=f"{old.strip()[:24]} -> {new[:24]}")
        for old, new, kind in faults
    ]
    return [pytest.param(clean, None, options, id="clean"), *broken]


PROTOCOLS = {
    "mbarrier": twins(
        GATE + WRITE + ARRIVE + WAIT + READ,
        ("arrive.", "arrive.relaxed.cta.", "race"),
        ("parity.", "parity.relaxed.cta.", "race"),
        ("bar.sync 0;", "", "race"),
        ("[gate], 64", "[gate], 65", "hang"),
        ("[gate], 64", "[gate], 32", "race"),
        (WRITE + ARRIVE, ARRIVE + WRITE, "race"),
    ),
    "cp.async": twins(
        COPY + "cp.async.commit_group; cp.async.commit_group; cp.async.wait_group 1; bar.sync 0;" + READ,
        ("wait_group 1", "wait_group 2", "race"),
        ("cp.async.commit_group; cp.async.commit_group;", "", "race"),
        ("bar.sync 0;", "", "race"),
        ("cp.async.wait_group 1; bar.sync 0;", "bar.sync 0; cp.async.wait_group 1;", "race"),
    ),
    "cp.async with an mbarrier": twins(
        GATE + COPY + "cp.async.mbarrier.arrive.noinc.shared.b64 [gate];" + WAIT + READ,
        (WAIT, "", "race"),
        ("cp.async.mbarrier.arrive.noinc.shared.b64 [gate];", ARRIVE, "race"),
        (".noinc", "", "hang"),
    ),
    "bulk copy": twins(
        GATE + "@%p0 mbarrier.expect_tx.shared.b64 [gate], 256;"
        "@%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [in], 256, [gate];"
        + ARRIVE
        + WAIT
        + READ,
        (WAIT, "", "race"),
        ("[gate], 256;", "[gate], 512;", "hang"),
    ),
    "named barriers": twins(
        WRITE + "shr.u32 %r2, tid, 5; add.u32 %r3, %r2, 1; sub.u32 %r4, 2, %r2; setp.eq.u32 %p1, %r2, 0;"
        "@%p1 bar.arrive 1, 64;\n@!%p1 bar.sync 1, 64;\n@!%p1 bar.arrive 2, 64;\n@%p1 bar.sync 2, 64;" + READ,
        ("bar.sync 2", "bar.arrive 2", "race"),
    ),
    "primed barrier": twins(
        PRIMED,
        ("@%p1 bar.arrive 1, 64;", "", "hang"),
        ("@%p1 bar.sync 1", "@%p1 bar.arrive 1", "barrier"),
        ("bar.sync 3, 64;", "", "race"),
    ),
    "unaligned barrier": twins(
        WRITE + "setp.lt.u32 %p1, tid, 7;\n@%p1 barrier.sync 0;\n@!%p1 barrier.sync 0;" + READ,
        ("barrier.sync", "barrier.sync.aligned", "barrier"),
        ("barrier.sync", "bar.sync", "barrier"),
    ),
    "cluster": twins(
        "mov.u32 %r2, %cluster_ctarank; xor.b32 %r3, %r2, 1; mapa.shared::cluster.u32 other, other, %r3;"
        "mad.wide.u32 mine, %r2, 256, mine;"
        + WRITE
        + "barrier.cluster.arrive; barrier.cluster.wait;"
        + READ.replace("shared", "shared::cluster")
        + "barrier.cluster.arrive.release; barrier.cluster.wait;",
        ("arrive;", "arrive.relaxed;", "race"),
        blocks=2,
        cluster=2,
    ),
    "mbarrier of another block": twins(
        "@%p0 mbarrier.init.shared.b64 [gate], 64; fence.mbarrier_init.release.cluster;"
        "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
        "mov.u32 %r2, %cluster_ctarank; xor.b32 %r3, %r2, 1; mad.wide.u32 mine, %r2, 256, mine;"
        "mapa.shared::cluster.u32 slot, slot, %r3; mov.u32 %r4, gate; mapa.shared::cluster.u32 %r4, %r4, %r3;"
        "st.shared::cluster.b32 [slot], tid; mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r4];"
        + WAIT.replace("parity.", "parity.acquire.cluster.")
        + READ,
        ("arrive.release.cluster", "arrive.release.cta", "race"),
        ("acquire.cluster", "acquire.cta", "race"),
        ("fence.mbarrier_init.release.cluster;", "", "race"),
        blocks=2,
        cluster=2,
    ),
    "asynchronous store": twins(
        "@%p0 mbarrier.init.shared.b64 [gate], 64; st.shared.b32 [slot], 0;"
        "barrier.cluster.arrive; barrier.cluster.wait;"
        "mov.u32 %r2, %cluster_ctarank; xor.b32 %r3, %r2, 1; mad.wide.u32 mine, %r2, 256, mine;"
        "mapa.shared::cluster.u32 slot, slot, %r3; mov.u32 %r4, gate; mapa.shared::cluster.u32 %r4, %r4, %r3;"
        "mbarrier.arrive.expect_tx.shared.b64 _, [gate], 4; setp.lt.u32 %p2, tid, 32;"
        f"@%p2 st.async.{TRACKED}.b32 [slot], tid, [%r4];\n"
        f"@!%p2 red.async.relaxed.cluster.{TRACKED}.add.u32 [slot], tid, [%r4];\n"
        + WAIT.replace("parity.", "parity.acquire.cluster.")
        + READ
        + "barrier.cluster.arrive; barrier.cluster.wait;",
        ("@!%p1 bra again;", "", "race"),
        blocks=2,
        cluster=2,
    ),
}


@pytest.mark.parametrize(
    ("body", "kind", "options"),
    [
        pytest.param(*case.values, id=f"{name}: {case.id}")
        for name, cases in PROTOCOLS.items()
        for case in cases
    ],
)
def test_a_protocol_and_its_faults(body, kind, options):
    report = checked(TILE + body, **options)
    if kind is None:
        assert report.ok, str(report)
        assert report.outputs[1][:64].tolist() == REVERSED
    else:
        assert kind in [finding.kind for finding in report.findings], str(report)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_gpu_runs_the_clean_protocols_alike(name, hopper):
    body, _, options = PROTOCOLS[name][0].values
    given, out = (gs.to_device(array, hopper) for array in arrays())
    kernel = gs.loads(module_text(TILE + body))["k"]
    kernel.configure(options.get("blocks", 1), 64, cluster=options.get("cluster"))(given, out)
    assert out.numpy()[:64].tolist() == REVERSED


def test_a_warp_that_primes_a_barrier_counts_twice():
    assert output(TILE + PRIMED, threads=64)[:64] == REVERSED
    assert [each.name for each in checked(TILE + PRIMED).conventions] == ["double-arrival"]
    [finding] = gs.check(gs.loads(module_text(TILE + PRIMED))["k"][1, 64], *arrays(), strict=True).findings
    assert "twice in one phase" in finding.message and "`double-arrival`" in finding.notes[0]


def test_a_thread_must_wait_even_for_its_own_copy():
    body = TILE + COPY + "ld.shared.b32 %r1, [slot]; st.global.b32 [mine], %r1; cp.async.wait_all;"
    [finding] = checked(body).findings
    assert line_of(module_text(body), "cp.async.ca") in [location.line for location in finding.locations]


def test_one_wait_covers_any_number_of_copies():
    body = """.shared .b32 tile[256]; mov.u32 %r1, tile; mov.u32 %r2, 0;
    copy: cp.async.ca.shared.global [%r1], [in], 4; add.u32 %r1, %r1, 4; add.u64 in, in, 4;
    add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 256; @%p1 bra copy; cp.async.wait_all;
    ld.shared.b32 %r3, [tile+4]; ld.shared.b32 %r4, [tile+1020]; st.global.v2.b32 [out], {%r3, %r4};"""
    assert output(body)[:2] == [1, 255]


def test_a_barriers_site_includes_its_path_of_calls():
    before = ".func inner() { bar.sync 0; }\n.func outer() { call inner; }"
    assert checked("call outer;\ncall outer;", before).ok
    [finding] = checked("setp.lt.u32 %p1, tid, 32;\n@%p1 call outer;\n@!%p1 call outer;", before).findings
    assert finding.kind == "barrier"


def test_a_128_bit_swap_is_one_step():
    body = """.reg .b128 old, new; mov.b64 %d1, 0; mov.b64 %d2, 0;
    again: add.u64 %d3, %d1, 1; add.u64 %d4, %d2, 2; mov.b128 old, {%d1, %d2}; mov.b128 new, {%d3, %d4};
    atom.cas.b128 old, [out], old, new; mov.b64 %d5, %d1; mov.b128 {%d1, %d2}, old;
    setp.ne.u64 %p1, %d1, %d5; @%p1 bra again;"""
    report = checked(body, threads=8, blocks=2)
    assert report.ok, str(report)
    assert report.outputs[1][:4].tolist() == [16, 0, 32, 0]
    assert not checked(body.replace("atom.", "atom.cta."), threads=8, blocks=2).ok


@pytest.mark.parametrize(
    ("store", "load", "ok"),
    [
        ("st.relaxed.gpu.b128 [out], pair", "ld.relaxed.gpu.b64 %d1, [out+8]", False),
        ("st.relaxed.gpu.b128 [out], pair", "ld.relaxed.gpu.v2.b64 {%d1, %d2}, [out]", False),
        ("st.relaxed.gpu.b128 [out], pair", "ld.volatile.b128 pair, [out]", True),
        ("st.relaxed.gpu.v2.b64 [out], {1, 2}", "ld.relaxed.gpu.b64 %d1, [out+8]", True),
        ("st.volatile.v2.b64 [out], {1, 2}", "ld.relaxed.gpu.b64 %d1, [out+8]", True),
    ],
)
def test_128_bits_are_one_access_and_a_vector_is_one_for_each_element(store, load, ok):
    body = f""".reg .b128 pair; mov.b64 %d1, 1; mov.b128 pair, {{%d1, %d1}};
    mov.u32 %r1, %ctaid.x; setp.eq.u32 %p1, %r1, 0; @%p1 {store}; @!%p1 {load};"""
    report = checked(body, threads=1, blocks=2)
    assert report.ok == ok, str(report)


MESSAGE = """mov.u32 %r1, %ctaid.x; setp.eq.u32 %p1, %r1, 0; @!%p1 bra reader;
st.global.b32 [in], 7; {release}; ret;
reader: {acquire}; setp.eq.u32 %p2, %r2, 0; @%p2 bra reader; {then}; ld.global.b32 %r3, [in];
st.global.b32 [out+16], %r3;"""


@pytest.mark.parametrize(
    ("release", "acquire", "then", "ok"),
    [
        ("st.release.gpu.b32 [out], 1", "ld.acquire.gpu.b32 %r2, [out]", "", True),
        ("membar.gl; st.volatile.b32 [out], 1", "ld.volatile.b32 %r2, [out]", "fence.gpu", True),
        ("red.release.gpu.add.u32 [out], 1", "atom.acquire.or.b32 %r2, [out], 0", "", True),
        (
            "fence.release.sys; atom.exch.b32 _, [out], 1",
            "ld.relaxed.gpu.b32 %r2, [out]",
            "fence.acquire.gpu",
            True,
        ),
        ("st.release.gpu.v2.b32 [out], {1, 1}", "ld.acquire.gpu.v2.b32 {%r2, %r4}, [out]", "", True),
        ("st.volatile.b32 [out], 1", "ld.volatile.b32 %r2, [out]", "membar.gl", False),
        ("membar.cta; st.volatile.b32 [out], 1", "ld.volatile.b32 %r2, [out]", "membar.gl", False),
        ("membar.gl; st.wt.b32 [out], 1", "ld.volatile.b32 %r2, [out]", "membar.gl", False),
        ("st.release.gpu.b32 [out], 1", "ld.relaxed.gpu.b32 %r2, [out]", "fence.release.gpu", False),
        ("st.release.gpu.b32 [out], 1", "atom.acquire.cta.or.b32 %r2, [out], 0", "", False),
    ],
)
def test_orders_and_scopes(release, acquire, then, ok):
    report = checked(MESSAGE.format(release=release, acquire=acquire, then=then), threads=1, blocks=2)
    assert report.ok if ok else report.findings, str(report)


@pytest.mark.parametrize(
    ("name", "offset", "is_clean"),
    [
        ("global_smem", "shr.u32 %r2, tid, 1;", True),
        (
            "global_smem",
            "mad.wide.u32 %d1, tid, 4, in; ld.global.u32 %r1, [%d1]; shr.u32 %r2, %r1, 1;",
            False,
        ),
        ("tile", "shr.u32 %r2, tid, 1;", False),
    ],
    ids=["layout", "scatter", "a user's memory"],
)
def test_tritons_copies_of_one_element_may_differ(name, offset, is_clean):
    body = f"""{offset} mov.u32 %r3, {name}; mad.lo.u32 %r3, %r2, 4, %r3; st.shared.u32 [%r3], tid;
    bar.sync 0; ld.shared.u32 %r4, [%r3]; st.global.u32 [mine], %r4;"""
    report = checked(body, f".shared .align 4 .b8 {name}[256];")
    assert [each.kind for each in report.findings] == ([] if is_clean else ["race"])
