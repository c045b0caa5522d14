"""Time a store followed by each fence, in one warp."""

import gpusync as gs
from gpusync.bench.suite import Case, Ours, Setting, Suite, expect
from gpusync.bench.timing import seconds_per_run
from gpusync.runtime.device import Device

ROUNDS = 16384


@gs.kernel
def store_and_fence(out: gs.Array, rounds: int, order: gs.Const[gs.Order], scope: gs.Const[gs.Scope]) -> None:
    for first in range(gs.int32(0), gs.int32(rounds), 8):
        for step in gs.static_range(8):
            gs.atomic_store(out, gs.thread_id(), first + step, "relaxed", "device")
            gs.fence(order, scope)


def measure(setting: Setting, order: int, scope: int, rounds: int) -> float:
    out = gs.zeros(setting.device.lanes, gs.int32, setting.device)
    launch = store_and_fence[1, setting.device.lanes]
    seconds = seconds_per_run(lambda: launch(out, rounds, gs.Order(order), gs.Scope(scope)), gs.synchronize)
    expect(out.numpy(), rounds - 1)
    return seconds / rounds


def cases(device: Device) -> dict[str, Case]:
    return {
        f"{order.name} {scope.name}".lower(): (order.value, scope.value, ROUNDS)
        for scope in (gs.Scope.BLOCK, gs.Scope.DEVICE, gs.Scope.SYSTEM)
        for order in gs.Order
        if order is not gs.Order.RELAXED
    }


FENCES = Suite("fences", "A store and then a fence, in one warp", cases, (Ours(measure),))
