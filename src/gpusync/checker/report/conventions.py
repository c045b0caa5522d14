"""The table of conventions: what each allows beyond the PTX ISA, and whose code is known to rely on it.

engine/order/conventions.py has the rules, and docs/hopper.md shows this table.
"""

from __future__ import annotations

from typing import NamedTuple

from gpusync.checker.engine.state.codes import Convention

_CUTLASS = "CUTLASS 7107b05"
_DEEPGEMM = "DeepGEMM 54e2261"


class Row(NamedTuple):
    name: str
    allows: str
    project: str
    """With its commit."""
    where: str


CONVENTIONS = {
    Convention.DEPENDENT_READ: Row(
        "dependent-read",
        "an access to released volatile data needs no acquire if it depends on the signal",
        "CUDA's programming guide",
        'the last-block sum in "Memory Fence Functions"',
    ),
    Convention.PEER_FREES: Row(
        "peer-frees",
        "a block-scope arrival on a peer's mbarrier frees shared or tensor memory for asynchronous writes",
        _CUTLASS,
        "`consumer_release` in `cutlass/pipeline/sm90_pipeline.hpp`, by `cutlass/arch/barrier.h:494`",
    ),
    Convention.PAIR_FILLS: Row(
        "pair-fills",
        "a block-scope arrival on a peer's mbarrier, after a proxy fence, hands shared memory to `tcgen05`",
        _DEEPGEMM,
        "`impls/sm100_fp8_fp4_gemm_1d1d.cuh:467`",
    ),
    Convention.DEFAULT_WAIT: Row(
        "default-wait",
        "a block-scope wait sees the copies and `st.async`s that other blocks complete on its mbarrier",
        _CUTLASS,
        "`cutlass/arch/barrier.h:420`, for the multicasts of `sm90_mma_tma_gmma_ss_warpspecialized.hpp:384`",
    ),
    Convention.WGMMA_WAIT: Row(
        "wgmma-wait",
        "a `wgmma.fence` and its wait stand for a proxy fence between earlier shared loads and a refill",
        _DEEPGEMM,
        "`impls/sm90_fp8_gemm_1d2d.cuh:302`",
    ),
    Convention.COPY_OPERANDS: Row(
        "copy-operands",
        "`wgmma` and `tcgen05` read what a completed `cp.async` wrote, with no proxy fence",
        _CUTLASS,
        "`sm90_mma_multistage_gmma_ss_warpspecialized.hpp:291`, `sm100_mma_cpasync_warpspecialized.hpp:499`",
    ),
    Convention.TENSOR_FENCES: Row(
        "tensor-fences",
        "a barrier or an mbarrier orders completed `tcgen05` operations with no `tcgen05.fence`",
        _CUTLASS,
        "`sm100_epilogue_tma_warpspecialized.hpp:888`; no C++ header has such a fence",
    ),
    Convention.TENSOR_ORDER: Row(
        "tensor-order",
        "one thread's `tcgen05.mma`, `cp` and `shift` use tensor memory in the order of their issue",
        _DEEPGEMM,
        "`impls/sm100_fp8_fp4_gemm_1d1d.cuh:358`",
    ),
    Convention.STORE_AT_EXIT: Row(
        "store-at-exit",
        "a block's shared memory lasts until its bulk stores have read it",
        _DEEPGEMM,
        "`impls/sm90_fp8_gemm_1d2d.cuh:441`",
    ),
    Convention.SKIPPED_PHASE: Row(
        "skipped-phase",
        "nobody need wait for an mbarrier's first phase, if other synchronization puts it before the second",
        "ThunderKittens 0b55588",
        "`compute_done` in `kernels/attention/mha_h100/mha_h100.cu:123`",
    ),
    Convention.PEERS_AHEAD: Row(
        "peers-ahead",
        "where a peer's threads arrive, only a phase's last arrival must follow the wait for the one before",
        _DEEPGEMM,
        "`impls/sm90_bf16_gemm.cuh:238`, where block 0's consumers need no copy of block 1",
    ),
    Convention.MATCHED_LANES: Row(
        "matched-lanes",
        "after a `match.any`, one lane can say that its warp has finished with an mbarrier",
        "libcu++ in CUDA 13.0",
        "`quit` in `cuda/pipeline:234`, which ends every block-scope `cuda::pipeline`",
    ),
    Convention.TWIN_STORES: Row(
        "twin-stores",
        "the lanes of a warp may all issue one bulk store, of the same values",
        _CUTLASS,
        "`sm90_epilogue_tma_warpspecialized.hpp:714`",
    ),
    Convention.MAP_WAIT: Row(
        "map-wait",
        "a wait for all bulk groups also covers earlier loads' reads of their tensor maps",
        _CUTLASS,
        "`sm90_mma_array_tma_gmma_ss_warpspecialized.hpp:741`",
    ),
    Convention.RELAXED_CLUSTER: Row(
        "relaxed-cluster",
        "a relaxed cluster barrier orders the use of tensor memory after its allocation, and before its end",
        _DEEPGEMM,
        "`impls/sm100_bf16_gemm.cuh:172` and `:452`",
    ),
    Convention.INIT_FENCE: Row(
        "init-fence",
        "`fence.mbarrier_init` and a relaxed cluster barrier give a thread's shared stores to its block",
        _DEEPGEMM,
        "the tensor maps of `impls/sm90_fp8_gemm_1d1d.cuh:130`",
    ),
    Convention.RELATIVE_LANES: Row(
        "relative-lanes",
        "`tcgen05.ld` and `st` take lanes 0 to 31 of tensor memory for the warp's own",
        _DEEPGEMM,
        "`impls/sm100_bf16_gemm.cuh:402`",
    ),
    Convention.PAIR_ALLOCATION: Row(
        "pair-allocation",
        "once two warps have allocated for their CTA pair, each may use the mbarriers that the other made",
        _CUTLASS,
        "`sm100_gemm_tma_warpspecialized.hpp:565` and `:794`",
    ),
    Convention.PAIR_START: Row(
        "pair-start",
        "a warp may allocate for its CTA pair before it knows that the other block has started",
        _CUTLASS,
        "`examples/cute/tutorial/blackwell/04_mma_tma_2sm_sm100.cu:247`",
    ),
    Convention.UNUSED_MBARRIER: Row(
        "unused-mbarrier",
        "if nobody has used an mbarrier, the thread that made it may initialise it again or copy over it",
        "Triton 3.6",
        "the code for `warp_specialize=True`, for sm_90",
    ),
    Convention.LATE_COMMIT: Row(
        "late-commit",
        "an mbarrier may be invalidated, but not reused, while its block's `tcgen05.commit` is in flight",
        "Triton 3.6",
        "the code for `warp_specialize=True`, for sm_100",
    ),
    Convention.SPENT_OBJECT: Row(
        "spent-object",
        "a copy may reuse an invalidated mbarrier, or a tensor map that was copied out, with no proxy fence",
        "Triton 3.6",
        "the code for `warp_specialize=True`, for sm_100",
    ),
    Convention.LAST_BARRIER: Row(
        "last-barrier",
        "a block's warps may meet at different `bar.sync`s, if each is just before a `tcgen05.dealloc`",
        "Triton 3.8",
        "the code for `warp_specialize=True`, for sm_100",
    ),
    Convention.ALLOCATED_WORD: Row(
        "allocated-word",
        "a copy may reuse the word in which `tcgen05.alloc` gave its address, with no proxy fence",
        "Triton 3.6",
        "the code for a `tl.dot` on descriptors, for sm_100",
    ),
    Convention.DOUBLE_ARRIVAL: Row(
        "double-arrival",
        "a warp may do a `bar.arrive` and then a `bar.sync` in one phase of a barrier, and it counts twice",
        "FlashAttention 0251105",
        "`hopper/epilogue_fwd.hpp:261` and `:319`, and `mma_init` in `mainloop_fwd_sm90_tma_gmma_ws.hpp`",
    ),
}
