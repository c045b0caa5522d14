"""Check the lane operations against their definitions, in whole and split warps and with lanes gone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import gpusync as gs
from gpusync.frontends.python.intrinsics import u64
from gpusync.litmus.conformance.results import Result

DTYPES = ("uint32", "uint64")
SITUATIONS = ("whole warps", "split warps", "exited lanes")
_BLOCKS, _THREADS = 4, 128
_OPERATIONS = (
    "ballot",
    "read_first_lane",
    "match_any",
    "match_all",
    "lane_sum",
    "lane_scan",
    "shuffle_idx",
    "shuffle_up",
    "shuffle_down",
    "shuffle_xor",
    "sync_lane",
)


@gs.kernel
def _exercise(masked: gs.Const[bool], values: Any, masks: Any, sources: Any, results: Any) -> None:
    """A thread whose mask is 0 exits at once."""
    thread = gs.thread_id()
    me = gs.block_id() * gs.num_threads() + thread
    if masks[me] == 0:
        return
    value, source = values[me], sources[me]
    mask = masks[me] if masked else None
    mailboxes = gs.shared_array(_THREADS, values.dtype)
    mailboxes[thread] = value
    gs.sync_lane(mask=mask)
    answers = (
        gs.ballot(value & 1 == 1, mask=mask),
        gs.read_first_lane(value, mask=mask),
        gs.match_any(value, mask=mask),
        gs.match_all(value, mask=mask),
        gs.lane_sum(value, mask=mask),
        gs.lane_scan(value, mask=mask),
        gs.shuffle_idx(value, source, mask=mask),
        gs.shuffle_up(value, 3, mask=mask),
        gs.shuffle_down(value, 3, mask=mask),
        gs.shuffle_xor(value, 5, mask=mask),
        mailboxes[thread - gs.lane_id() + source],
    )
    for number in gs.static_range(len(answers)):
        results[me, number] = u64(answers[number])


def _expected(
    lane: int, team: Sequence[int], source: int, values: Sequence[int], bits: int
) -> list[int | None]:
    """What each operation gives `lane`. A shuffle from a lane that takes no part may give anything."""
    equal = [other for other in team if values[other] == values[lane]]

    def shuffled(other: int) -> int | None:
        if not 0 <= other < len(values):
            return values[lane]
        return values[other] if other in team else None

    return [
        _mask([other for other in team if values[other] & 1]),
        values[team[0]],
        _mask(equal),
        _mask(team) if equal == team else 0,
        sum(values[other] for other in team) % (1 << bits),
        sum(values[other] for other in team if other <= lane) % (1 << bits),
        values[source],
        shuffled(lane - 3),
        shuffled(lane + 3),
        shuffled(lane ^ 5),
        values[source],
    ]


def _mask(members: Sequence[int]) -> int:
    return sum(1 << lane for lane in members)


def check_lanes(device: gs.Device, dtype: str, situation: str) -> Result:
    random = np.random.default_rng(0)
    shape = _BLOCKS * _THREADS // device.lanes, device.lanes
    bits = np.iinfo(dtype).bits
    # Each warp draws from more keys than the last. In every other warp they differ only in their upper half,
    # which catches a 64-bit match that looks at 32 bits.
    kinds = np.arange(shape[0], dtype=np.uint64)[:, None] ** 2 + 1
    spacing = (1 << bits // 2) + (kinds & 1)
    values = (random.integers(0, kinds, shape, np.uint64) * spacing + 7).astype(dtype)
    values[1::3] = ~values[1::3]
    sides = random.integers(0, 1 if situation == "whole warps" else 3, shape)
    exited = (sides == 0) & (situation == "exited lanes")
    sides = exited if situation == "exited lanes" else sides
    teams = [[np.flatnonzero(warp == side).tolist() for side in warp] for warp in sides]
    masks = np.array([[_mask(team) for team in warp] for warp in teams], np.uint64) * ~exited
    sources = np.array([[random.choice(team) for team in warp] for warp in teams])

    results = gs.zeros((values.size, len(_OPERATIONS)), np.uint64, device)
    inputs = (gs.to_device(array.ravel(), device) for array in (values, masks, sources))
    _exercise.configure(_BLOCKS, _THREADS, device=device)(situation == "split warps", *inputs, results)

    answers = results.numpy().reshape(*shape, -1).tolist()
    wrong: dict[str, str] = {}
    for warp, lane in np.argwhere(~exited).tolist():
        expected = _expected(lane, teams[warp][lane], sources[warp, lane], values[warp].tolist(), bits)
        for name, got, wanted in zip(_OPERATIONS, answers[warp][lane], expected, strict=True):
            if wanted not in (None, got):
                wrong.setdefault(name, f"{name} gave lane {lane} {got:#x}, not {wanted:#x}")
    return Result(instances=int((~exited).sum()), failure="; ".join(wrong.values()) or None)
