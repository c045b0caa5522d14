"""Say what each machine instruction that synchronises does."""

from __future__ import annotations

import re
from collections.abc import Iterable

from gpusync.ir.ops import Effect, Op

# The first pattern that matches the start of an instruction has its meaning.
MEANINGS = {
    # PTX
    r"fence\.acquire\.cta": "keeps later accesses after it",
    r"fence\.acquire": "invalidates L1, and waits for no store",
    r"fence\.release": "completes earlier accesses",
    r"fence\.acq_rel\.cta": "completes earlier accesses",
    r"fence\.acq_rel": "completes earlier accesses, and invalidates L1",
    r"fence\.sc|membar": "completes earlier accesses, in one order with other such fences",
    r"ld\.relaxed": "loads, coherently in its scope",
    r"ld\.acquire": "loads, and keeps later accesses after it",
    r"st\.relaxed": "stores, coherently in its scope",
    r"st\.release": "completes earlier accesses, then stores",
    r"red\.": "updates memory, and reads nothing back",
    r"atom\.relaxed": "updates memory",
    r"atom\.acquire": "updates memory, and keeps later accesses after it",
    r"atom\.release": "completes earlier accesses, then updates memory",
    r"atom\.acq_rel": "completes earlier accesses, updates memory, and keeps later ones after it",
    r"barrier\.sync": "waits for the block, and orders its memory",
    r"barrier\.arrive": "counts the warp in at a named barrier, hands over its accesses, and goes on",
    r"barrier\.cluster\.arrive": "completes earlier accesses, and arrives at the cluster's barrier",
    r"barrier\.cluster\.wait": "waits for the cluster, and invalidates L1",
    r"bar\.warp": "waits for the lanes, and orders their memory",
    r"nanosleep|s_sleep": "gives way to other warps",
    # AMD
    r"s_waitcnt_vscnt|s_waitcnt .*cnt|s_wait_\w+cnt": "waits for pending accesses",
    r"buffer_wbl2|global_wb": "writes L2 back",
    r"buffer_wbinvl1_vol|buffer_gl1_inv": "invalidates L1",
    r"buffer_gl0_inv|global_inv scope:SCOPE_SE": "invalidates L0",
    r"buffer_invl2": "invalidates what L2 holds of remote memory",
    r"buffer_inv": "invalidates L1, and what L2 holds of remote memory",
    r"global_inv": "invalidates the caches inside its scope",
    r"(global|flat)_load|ds_(read|load)": "loads",
    r"(global|flat)_store|ds_(write_|store_)": "stores",
    r"(global|flat)_atomic_cmpswap|ds_cmps": "compares and swaps",
    r"(global|flat)_atomic|ds_": "updates memory",
    r"s_barrier": "waits for the block's waves",
    r"s_memtime|s_sendmsg_rtn": "reads the clock",
}
LANE_MEANINGS = {
    r"activemask": "reads which lanes are running",
    r"vote\.": "gathers a bit from each lane",
    r"shfl\.|ds_bpermute": "reads another lane's register",
    r"match\.": "compares the lanes' values",
    r"redux\.": "reduces the lanes' values",
    r"v_readlane|v_readfirstlane": "copies one lane's register to all",
    r"v_\w+_dpp": "combines neighbouring lanes",
}
BARRIERS = {Op.BARRIER, Op.NAMED_BARRIER, Op.CLUSTER_ARRIVE, Op.CLUSTER_WAIT, Op.SYNC_LANE}
LANE_OPS = {op for op in Op if op.effect is Effect.CONVERGENT} - BARRIERS
UNMARKED = {*LANE_OPS, Op.MAP_SHARED, Op.APPROXIMATE}
"""These touch no memory, so they may be moved past the markers. They are sought in the whole kernel."""

# Common instructions, which are worth showing only where they are the operation.
MEANINGS_IN = {
    Op.BALLOT: {r"v_cmp_": "gathers a bit from each lane"},
    Op.NAMED_BARRIER: {
        r"barrier\.sync": "waits for so many threads at a named barrier, and orders their memory"
    },
    Op.MAP_SHARED: {r"mapa": "finds the same address in another block's shared memory"},
    Op.APPROXIMATE: {
        r"rcp\.|v_(s_)?rcp_": "approximates a reciprocal",
        r"rsqrt\.|v_(s_)?rsq_": "approximates a reciprocal square root",
        r"ex2\.|v_(s_)?exp_": "approximates a power of two",
    },
    Op.CLOCK: {r"mov\.u64|s_getreg": "reads the clock"},
    Op.ATOMIC_UPDATE: {r"s_cbranch_execnz": "retries until it succeeds"},
}


def meaning(instruction: str, op: Op) -> str | None:
    patterns = (LANE_MEANINGS if op in UNMARKED else MEANINGS) | MEANINGS_IN.get(op, {})
    return next((text for pattern, text in patterns.items() if re.match(pattern, instruction)), None)


def summary(meanings: Iterable[str]) -> str:
    """One sentence, which says nothing twice."""
    text = "; ".join(dict.fromkeys(meanings)) or "needs no instruction"
    return text[0].upper() + text[1:] + "."
