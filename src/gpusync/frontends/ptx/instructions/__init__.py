"""What each instruction means, one module a family. Importing them fills `forms.MEANINGS`."""

from gpusync.frontends.ptx.instructions import (
    atomics,
    barriers,
    bits,
    bulk,
    comparisons,
    control,
    conversions,
    copies,
    floats,
    integers,
    matrices,
    mbarriers,
    memory,
    moves,
    tiles,
    warps,
)

__all__ = [
    "atomics",
    "barriers",
    "bits",
    "bulk",
    "comparisons",
    "control",
    "conversions",
    "copies",
    "floats",
    "integers",
    "matrices",
    "mbarriers",
    "memory",
    "moves",
    "tiles",
    "warps",
]
