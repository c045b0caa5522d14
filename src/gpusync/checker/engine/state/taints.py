"""The C structs with which a pass follows suspect values, and what a fast pass needs of them."""

from __future__ import annotations

from enum import IntEnum
from typing import Annotated

from gpusync.checker.engine.state.cells import Pool
from gpusync.ir.layout import U8, U32, U64, Bool, Inline, Ptr, Struct


class Source(IntEnum):
    """Why a value is suspect."""

    DERIVED = 0
    """It was made from other suspect values."""
    UNSET = 1
    """It was loaded from bytes that nobody wrote."""
    STRAY = 2
    """It was loaded from just outside an array."""
    RACY = 3
    """It was loaded at a site where some load races, or stored at one where a library's stores race."""


class Straying(IntEnum):
    """What becomes of a load from just outside an array."""

    REFUSED = 0
    REPORTED = 1
    """It is a fault, but gives zero and its thread goes on."""
    ALLOWED = 2


class Rule(IntEnum):
    """How the suspect bits of an operation's result follow from those of its operands."""

    ANY_BIT = 0
    """Each bit depends on all the operands' bits."""
    CARRY = 1
    """Each bit depends on the operands' bits at and below its own place."""
    AND = 2
    OR = 3
    XOR = 4
    SHIFT = 5
    """The bits move up and then down, and zeros come in."""
    SIGNED_SHIFT = 6
    EXCLUDE = 7
    """A term is subtracted from a sum that contains it. The other terms' suspect bits remain, as for CARRY.
    """
    AND_DATA = 8
    """Both operands were loaded. Their values mask only unset bits, so that no input can hide a race."""
    OR_DATA = 9


class Taint(Struct):
    """What is suspect in a value. A register or a byte holds its index, or 0 if nothing is."""

    bits: U64
    """The value's suspect bits. While a use is being followed back, it is the index of the next taint."""
    left: U32
    """With `right`, the taints that a DERIVED one came from. For any other, the load's site and thread."""
    right: U32
    detail: U64
    """The address that was loaded or, for a RACY access, its number."""
    source: U8
    is_unset_copy: Bool
    """Whether all the suspect bits are unset ones that have only been moved about."""
    is_only_unset: Bool
    """Whether it came from no racing or stray load."""
    is_used: Bool
    is_partly_set: Bool
    """For an UNSET load, whether somebody had written some of its bytes."""


class Tracking(Struct):
    taints: Taint
    """This is null in a pass that follows no values."""
    pool: Annotated[Pool, Inline()]
    """The memory of `taints`."""
    count: U32
    room: U32
    used: Ptr[U8]
    """For each access at a counted site, in the order of the run, whether its value is used."""
    loads: U64
    """How many such accesses there have been."""
    sample: U64
    """How many of them are followed."""
    judged_loads: U64
    """How many of them an earlier pass has judged."""
    unset: U64
    """The bits of the last load that nobody had written."""
    is_discarded: Bool
    """Whether nobody uses the value of the last store at a counted site."""
    has_dropped_unset: Bool
    """Whether unset bytes have been copied to an allocation that keeps no definedness."""
    has_strayed: Bool
    """Whether the last load was from outside its array."""
