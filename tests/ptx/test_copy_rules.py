"""What bulk and tensor copies do among the blocks of a cluster, and the faults of their operands."""

import functools

import numpy as np
import pytest

import gpusync as gs
from gpusync.loading.arguments.tensor_maps import Encoding, TensorMap
from tests.support import slow

TRACKED = "mbarrier::complete_tx::bytes"
LOAD = f"cp.async.bulk.tensor.2d.shared::cluster.global.{TRACKED}"
STORE = "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"
FINISH = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"


@functools.cache
def kernel(body, target="sm_90a"):
    """`k(map, data, out, a, b)`, whose blocks have one thread, and end by copying their `tile` to `out`.

    Each word of `tile` starts as the block's rank plus 1, and `landed` expects one arrival.
    """
    return gs.loads(f""".version 8.7
.target {target}
.address_size 64
.visible .entry k(
    .param .align 64 .b8 map_[128], .param .u64 data_, .param .u64 out_, .param .u32 a_, .param .u32 b_) {{
.shared .align 1024 .b8 tile_[512]; .shared .align 128 .b8 draft_[128]; .shared .align 8 .b64 landed_;
.local .align 64 .b8 copy_[128];
.reg .pred p, first; .reg .b16 h; .reg .b32 a, b, i, r, x, rank, tile, draft, landed;
.reg .b64 map, data, out, d, w;
mov.u64 map, map_; cvta.param.u64 map, map; ld.param.u32 a, [a_]; ld.param.u32 b, [b_];
mov.u32 rank, %cluster_ctarank; setp.eq.u32 first, rank, 0; cvt.u16.u32 h, a;
ld.param.u64 data, [data_]; ld.param.u64 out, [out_]; mad.wide.u32 out, rank, 512, out;
mov.u32 tile, tile_; mov.u32 draft, draft_; mov.u32 landed, landed_; add.u32 x, rank, 1; mov.u32 i, 0;
FILL: add.u32 r, tile, i; st.shared.u32 [r], x; add.u32 i, i, 4; setp.lt.u32 p, i, 512; @p bra FILL;
mbarrier.init.shared.b64 [landed], 1; fence.proxy.async; {MEET}
{body}
{MEET} mov.u32 i, 0;
DUMP: add.u32 r, tile, i; ld.shared.u32 x, [r]; st.global.u32 [out], x;
add.u64 out, out, 4; add.u32 i, i, 4; setp.lt.u32 p, i, 512; @p bra DUMP;
}}""")["k"]


def wait_for(size):
    wait = "{ AGAIN: mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [landed], 0; @!p bra AGAIN; }"
    return f"mbarrier.arrive.expect_tx.shared.b64 _, [landed], {size}; {wait}"


def matrix():
    return np.arange(100, 100 + 6 * 32, dtype=np.int32).reshape(6, 32)


def checked(body, a=0, b=0, blocks=1, map_=None, target="sm_90a"):
    """The report, whose outputs are the map's array, `data` and `out`."""
    launch = kernel(body, target).configure(blocks, 1, cluster=blocks)
    arrays = matrix(), np.zeros((blocks, 4, 32), np.int32)
    return gs.check(
        launch, map_ or gs.tensor_map(matrix(), (4, 32)), *arrays, a, b, target=target, schedules=4
    )


def fault(report):
    (finding,) = report.findings
    return f"{finding.kind}: {finding.message}"


def untouched(rank):
    return np.full((4, 32), rank + 1)


@pytest.fixture(params=["checker", "cpu", "gpu"])
def tiles(request):
    """`tiles(body, a, blocks)` gives each block's tile, on each of the three."""

    def tiles(body, a, blocks):
        if request.param == "checker":
            report = checked(body, a, blocks=blocks)
            assert report.ok, report
            return report.outputs[2]
        device = request.getfixturevalue("hopper") if request.param == "gpu" else "cpu"
        x, out = gs.to_device(matrix(), device), gs.zeros((blocks, 4, 32), np.int32, device)
        kernel(body).configure(blocks, 1, cluster=blocks)(gs.tensor_map(x, (4, 32)), x, out, a, 0)
        return out.numpy()

    return tiles


EXPECT_IF_NAMED = "shr.u32 r, a, rank; and.b32 r, r, 1; shl.b32 r, r, 9;" + wait_for("r")
MULTICAST = f"@first {LOAD}.multicast::cluster [tile], [map, {{0, 3}}], [landed], h;" + EXPECT_IF_NAMED


def test_a_multicast_reaches_the_blocks_of_its_mask(tiles):
    box = np.pad(matrix()[3:], [(0, 1), (0, 0)])
    assert (tiles(MULTICAST, 0b1010, 4) == [untouched(0), box, untouched(2), box]).all()


def test_a_multicast_cannot_leave_its_cluster():
    assert "mask is 5, in a cluster of 2" in fault(checked(MULTICAST, 0b101, blocks=2))


@slow
def test_a_bulk_multicast(tiles):
    body = f"""@first cp.async.bulk.shared::cluster.global.{TRACKED}.multicast::cluster
        [tile], [data], 512, [landed], h;"""
    given = tiles(body + EXPECT_IF_NAMED, 0b10, 2)
    assert (given[0] == 1).all() and (given[1] == matrix()[:4]).all()


def across(opcode):
    """The first block sends its tile to block `a`, and signals the mbarrier of block `a + b`."""
    return f"""mapa.shared::cluster.u32 x, tile, a; add.u32 r, a, b; mapa.shared::cluster.u32 r, landed, r;
        @first {opcode} [x], [tile], 512, [r]; setp.eq.u32 p, rank, a; selp.u32 r, 512, 0, p;""" + wait_for(
        "r"
    )


COPY_ACROSS = across(f"cp.async.bulk.shared::cluster.shared::cta.{TRACKED}")


@slow
def test_a_copy_and_a_reduction_into_a_peer(tiles):
    assert tiles(COPY_ACROSS, 1, 2).tolist() == [untouched(0).tolist()] * 2
    reduction = across(f"cp.reduce.async.bulk.shared::cluster.shared::cta.{TRACKED}.add.u32")
    assert (tiles(reduction, 1, 2) == [untouched(0), untouched(2)]).all()


@slow
def test_a_copy_into_a_peer_needs_the_peer_and_its_mbarrier():
    assert "must go to another block" in fault(checked(COPY_ACROSS, 0, blocks=2))
    assert "rank 1, and its mbarrier is in that of rank 0" in fault(checked(COPY_ACROSS, 1, -1, blocks=2))


@slow
def test_a_pair_of_blocks_may_signal_one_mbarrier():
    operands, leaders = "[tile], [map, {0, 0}], [r]", "mapa.shared::cluster.u32 r, landed, 0;"
    leader_waits = "and.b32 r, rank, 1; setp.eq.u32 p, r, 0; selp.u32 r, 1024, 0, p;" + wait_for("r")
    each = checked(f"{leaders} {LOAD}.cta_group::2 {operands};" + leader_waits, blocks=2, target="sm_100a")
    multicast = f"{leaders} @first {LOAD}.cta_group::2.multicast::cluster {operands}, h;"
    one = checked(multicast + leader_waits, 0b1111, blocks=4, target="sm_100a")
    for report in (each, one):
        assert report.ok and (report.outputs[2] == matrix()[:4]).all(), report


@slow
def test_a_mask_picks_the_bytes_of_each_chunk():
    body = "cp.async.bulk.global.shared::cta.bulk_group.cp_mask [data], [tile], 32, h;" + FINISH
    data = checked(body, 0x1011, target="sm_100a").outputs[1]
    assert data[0, :9].tolist() == [1, 1, 102, 1, 1, 1, 106, 1, 108]


@slow
def test_a_bulk_store_fills_with_zeros():
    body = "st.bulk.weak.shared::cta [tile+8], a, 0;"
    assert checked(body, 16, target="sm_100a").outputs[2][0, 0, :7].tolist() == [1, 1, 0, 0, 0, 0, 1]
    assert "multiple of 8 bytes, not 12" in fault(checked(body, 12, target="sm_100a"))


LOAD_AT = f"add.u32 r, tile, b; {LOAD} [r], [map, {{a, 0}}], [landed];" + wait_for(512)
STORE_AT = f"{STORE} [map, {{a, b}}], [tile];" + FINISH


def test_a_box_may_leave_its_tensor_but_a_tensor_not_its_array():
    assert checked(LOAD_AT, -8).ok and checked(LOAD_AT, 28).ok
    short = matrix()[:3]
    map_ = TensorMap(short, gs.tensor_map(short, (4, 32)).encoding._replace(sizes=(32, 4)))
    assert fault(checked(LOAD_AT, map_=map_)).startswith("bounds") and checked(LOAD_AT, 32, map_=map_).ok


@pytest.mark.parametrize(
    "a, b, map_, complaint",
    [
        (2, 0, None, "bounds: the box starts at element 2"),
        (0, 64, None, "bounds: the shared memory of a tensor copy must be aligned to 128 bytes"),
        (0, 128, None, "bounds: "),
        (
            0,
            0,
            gs.tensor_map(matrix().ravel(), [128]),
            "is 2-dimensional, and its tensor map has a rank of 1",
        ),
    ],
)
def test_a_load_that_faults_on_a_gpu_is_a_finding(a, b, map_, complaint):
    assert complaint in fault(checked(LOAD_AT, a, b, map_=map_))


@slow
def test_a_store_is_clipped_to_whole_chunks_and_cannot_start_before_its_tensor():
    array = np.zeros((3, 32), np.int32)
    assert checked(STORE_AT, 0, 1, map_=gs.tensor_map(array[:, :8], (4, 32))).outputs[0].sum() == 16
    assert fault(checked(STORE_AT, map_=gs.tensor_map(array[:, :6], (4, 32)))).startswith("bounds")
    assert "negative coordinate, as -1 is" in fault(checked(STORE_AT, 0, -1))


@slow
def test_a_map_that_is_not_a_grid_constant_is_a_finding():
    assert "__grid_constant__" in fault(checked("cvta.local.u64 map, copy_;" + LOAD_AT))


@slow
@pytest.mark.parametrize("data_type, bytes_in_chunk", [(13, 16), (14, 8), (15, 12)])
def test_narrow_elements_are_padded_to_chunks(data_type, bytes_in_chunk):
    array, chunks = matrix().view(np.uint8), 4 if data_type == 13 else 8
    map_ = TensorMap(array, Encoding(data_type, 0, (128, 6), (128,), (128, 4), (1, 1)))
    body = f"{LOAD} [tile], [map, {{0, 0}}], [landed];" + wait_for("a")
    report = checked(body, 4 * chunks * bytes_in_chunk, map_=map_, target="sm_100a")
    given = report.outputs[2].view(np.uint8).reshape(-1, chunks, 16)[:4, :, :bytes_in_chunk]
    assert report.ok and (given.reshape(4, -1) == array[:4, : chunks * bytes_in_chunk]).all()


@slow
@pytest.mark.parametrize("swizzle, order", [(4, [2, 3, 0, 1, 6, 7, 4, 5]), (6, [4, 5, 6, 7, 0, 1, 2, 3])])
def test_wider_atoms_are_swizzled_as_the_isa_shows(swizzle, order):
    map_ = gs.tensor_map(matrix(), (4, 32))
    map_.encoding = map_.encoding._replace(swizzle=swizzle)
    second_row = checked(LOAD_AT, map_=map_, target="sm_100a").outputs[2][0, 1]
    assert (second_row.reshape(8, 4) == matrix()[1].reshape(8, 4)[order]).all()


def test_what_is_not_modelled_is_named():
    map_ = gs.tensor_map(matrix(), (4, 32))
    map_.encoding = map_.encoding._replace(swizzle=5)
    assert "8-byte flip is not modelled" in str(checked(LOAD_AT, map_=map_))


DRAFT = " ".join(f"ld.u64 w, [map+{at}]; st.shared.u64 [draft+{at}], w;" for at in range(0, 128, 8))
DRAFT += "tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [draft], 1, 2; mov.u64 map, data;"
PUBLISH = "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
PUBLISH += " [map], [draft], 128;"
BY_HAND = " ".join(f"ld.shared.u64 w, [draft+{at}]; st.global.u64 [map+{at}], w;" for at in range(0, 128, 8))
RELEASE = "fence.proxy.tensormap::generic.release.gpu;"
ACQUIRE = "fence.proxy.tensormap::generic.acquire.gpu [map], 128;"


@slow
@pytest.mark.parametrize(
    "steps, is_clean",
    [
        (PUBLISH + ACQUIRE, True),
        (BY_HAND + RELEASE + ACQUIRE, True),
        (PUBLISH, False),
        (BY_HAND + ACQUIRE, False),
    ],
    ids=["fused", "by hand", "no acquire", "no release"],
)
def test_a_map_that_is_changed_on_the_device_needs_both_fences(steps, is_clean):
    report = checked(DRAFT + steps + LOAD_AT)
    assert {each.kind for each in report.findings} == (set() if is_clean else {"race"}) and not report.limit
    assert (report.outputs[2][0] == np.pad(matrix()[:2], [(0, 2), (0, 0)])).all()


@pytest.mark.parametrize(
    "array, box, options, complaint",
    [
        (matrix(), (4,), {}, "has 2 axes, and the box has 1"),
        (matrix().T, (4, 4), {}, "last axis is contiguous"),
        (matrix()[:, 1:], (4, 4), {}, "address must be a multiple of 16"),
        (matrix().reshape(32, 6), (4, 4), {}, "stride must be a multiple of 16 bytes"),
        (matrix(), (4, 3), {}, "rows must be a multiple of 16 bytes"),
        (matrix(), (4, 32), {"swizzle": 64}, "rows have 128 bytes, and the swizzle 64"),
        (matrix(), (4, 32), {"swizzle": 3}, "0, 32, 64 or 128 bytes wide"),
        (matrix(), (4, 32), {"nan_fill": True}, "only floats"),
    ],
)
def test_a_map_that_the_driver_would_refuse_is_refused(array, box, options, complaint):
    with pytest.raises(gs.LaunchError, match=complaint):
        gs.tensor_map(array, box, **options)


def test_a_map_is_passed_by_value():
    map_ = gs.tensor_map(matrix(), (4, 32))
    with pytest.raises(TypeError, match="a tensor map is passed by value"):
        kernel(LOAD_AT)[1, 1](map_, map_, matrix(), 0, 0)
