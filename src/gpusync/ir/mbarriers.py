"""The state of an mbarrier (PTX ISA 9.7.13.15.2), packed into its 64-bit word.

Every change to the counts is one addition, after which `settled` may start the next phase. The word is opaque
to kernels, so this layout is gpusync's own.
"""

from __future__ import annotations

from typing import Any, NamedTuple

# Where each field starts.
EXPECTED, BYTES, PENDING, PHASE = 0, 20, 41, 63
LARGEST_COUNT = (1 << 20) - 1
BALANCED = 1 << 20 << BYTES
"""The BYTES field when no bytes are pending. The bias keeps a negative count out of the next field."""
COUNTS = (1 << PHASE) - (1 << BYTES)


def settled(word: Any) -> Any:
    """The word in its next phase if no arrival and no byte is pending, and otherwise the same word.

    This has no branch, so it works both on a `Num` and in the kernel language.
    """
    is_complete = ((word ^ BALANCED) & COUNTS) - 1 >> PHASE
    return (word + (is_complete * (word & LARGEST_COUNT) << PENDING)) ^ is_complete << PHASE


class MbarrierState(NamedTuple):
    parity: int
    """The parity of the phase that is under way."""
    pending: int
    expected: int
    """The arrivals that each phase starts with."""
    pending_bytes: int
    """This is negative if more bytes have landed than the phase was told to expect."""

    @classmethod
    def of(cls, word: int) -> MbarrierState:
        pending, biased = divmod(word & COUNTS, 1 << PENDING)
        return cls(word >> PHASE, pending, word & LARGEST_COUNT, biased - BALANCED >> BYTES)
