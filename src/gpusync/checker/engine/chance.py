"""Seeded choices, and the hash that they are made with."""

from __future__ import annotations

from gpusync.checker.engine.state import Machine
from gpusync.frontends.python.definitions import function
from gpusync.ir.layout import U32, U64

GOLDEN = 0x9E37_79B9_7F4A_7C15


@function
def mix(bits: U64) -> U64:
    """SplitMix64's finalizer: each bit of the result depends on all of these."""
    bits = (bits ^ bits >> 30) * 0xBF58_476D_1CE4_E5B9
    bits = (bits ^ bits >> 27) * 0x94D0_49BB_1331_11EB
    return bits ^ bits >> 31


@function
def mix_in(digest: U64, bits: U64) -> U64:
    return mix(digest + GOLDEN ^ bits)


@function
def draw(machine: Machine, count: U64) -> U32:
    """A number below `count`."""
    machine.random += GOLDEN
    return (mix(machine.random) >> 32) * count >> 32
