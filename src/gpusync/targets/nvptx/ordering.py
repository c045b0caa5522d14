"""Order and scope in PTX, as tables to read against the ISA.

The mapping is that of the PTX Writer's Guide to Interoperability, "Atomics Application Binary Interface",
and is what libcu++ emits in CUDA 13.0. Its `atomic_thread_fence` widens the one-way fences to acq_rel, but
its `ptx::fence` does not.
"""

from __future__ import annotations

from gpusync.ir.ops import Op
from gpusync.ir.types import Order, Scope
from gpusync.targets.nvptx.chips import Chip

SCOPE = {
    Scope.THREAD: "cta",  # PTX has nothing narrower than the block.
    Scope.WARP: "cta",
    Scope.BLOCK: "cta",
    Scope.CLUSTER: "cluster",
    Scope.DEVICE: "gpu",
    Scope.SYSTEM: "sys",
}

# The last line of each row is the access, which goes on with its space, type and operands.
LOAD = {
    Order.RELAXED: ["ld.relaxed.{scope}"],
    Order.ACQUIRE: ["ld.acquire.{scope}"],
    Order.SEQ_CST: ["fence.sc.{scope}", "ld.acquire.{scope}"],
}
STORE = {
    Order.RELAXED: ["st.relaxed.{scope}"],
    Order.RELEASE: ["st.release.{scope}"],
    Order.SEQ_CST: ["fence.sc.{scope}", "st.relaxed.{scope}"],  # The fence is the release.
}
UPDATE = {
    Order.RELAXED: ["atom.relaxed.{scope}"],
    Order.ACQUIRE: ["atom.acquire.{scope}"],
    Order.RELEASE: ["atom.release.{scope}"],
    Order.ACQ_REL: ["atom.acq_rel.{scope}"],
    Order.SEQ_CST: ["fence.sc.{scope}", "atom.acquire.{scope}"],
}
ACCESS = {Op.ATOMIC_LOAD: LOAD, Op.ATOMIC_STORE: STORE, Op.ATOMIC_UPDATE: UPDATE, Op.ATOMIC_CAS: UPDATE}

FENCE = {
    Order.ACQUIRE: ["fence.acq_rel.{scope}"],
    Order.RELEASE: ["fence.acq_rel.{scope}"],
    Order.ACQ_REL: ["fence.acq_rel.{scope}"],
    Order.SEQ_CST: ["fence.sc.{scope}"],
}
ONE_WAY_FENCE = {
    **FENCE,
    Order.ACQUIRE: ["fence.acquire.{scope}"],
    Order.RELEASE: ["fence.release.{scope}"],
}


def access(op: Op, order: Order, scope: Scope, chip: Chip) -> list[str]:
    """The instructions of an atomic access. A thread needs no order to see its own accesses."""
    return _at_scope(ACCESS[op][Order.RELAXED if scope is Scope.THREAD else order], scope, chip)


def fence(order: Order, scope: Scope, chip: Chip) -> list[str]:
    """A fence for all spaces. `sync_restrict` would not order a flag in global memory, as we promise to."""
    if scope is Scope.THREAD:
        return []
    return _at_scope((ONE_WAY_FENCE if chip.has_one_way_fences else FENCE)[order], scope, chip)


def _at_scope(row: list[str], scope: Scope, chip: Chip) -> list[str]:
    if scope is Scope.CLUSTER and not chip.has_clusters:
        scope = Scope.DEVICE
    return [line.format(scope=SCOPE[scope]) for line in row]
