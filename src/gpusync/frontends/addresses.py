"""How the addresses of compiled code, which are integers, stand for the IR's pointers.

A generic, global, constant, local or parameter address is the host's address. A shared address is an offset
from the start of the cluster's shared memory: its upper bits are a block's rank, and its lower bits an offset
in that block's window. So, as on the hardware, a block's own addresses are also valid in `.shared::cluster`,
and clearing the lowest bit of the rank leads to the even block of a CTA pair.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping

from gpusync.frontends.refusals import OutOfBounds
from gpusync.ir.attributes import FailureKind
from gpusync.ir.numbers import Code, Num, Place
from gpusync.ir.ops import RANK_SHIFT, Op
from gpusync.ir.program import Block, Constant, Value, Variable
from gpusync.ir.types import Pointer, Space, int32, int64, uint32, uint64

SHARED_SPACES = ("shared", "shared::cta", "shared::cluster")
_FUNCTIONS = 0x7000_0000


def function_addresses(functions: Iterable[str], known: Mapping[str, int]) -> dict[str, int]:
    """A stand-in address for each function. Those in `known`, from another build, keep their addresses."""
    unused = itertools.count(_FUNCTIONS + 16 * len(known), 16)
    return {name: known.get(name) or next(unused) for name in functions}


def each_callee(address: Num, candidates: Mapping[str, int]) -> Iterator[str]:
    """Switch on a function pointer. Yields each candidate's name in its own branch, to be called there."""
    code, blocks, unknown, after = address.code, [Block() for _ in candidates], Block(), Block()
    code.do(Op.SWITCH, address, *map(address.like, candidates.values()), targets=(*blocks, unknown))
    for name, block in zip(candidates, blocks, strict=True):
        code.start(block)
        yield name
        code.jump(after)
    code.start(unknown)
    message = "a call through the pointer {}, which is not to a function of this type"
    code.fail(FailureKind.VALUE, message, address)
    code.start(after)


def window(code: Code, rank: int = 0) -> Value:
    return code.value(Op.SHARED_WINDOW, Pointer(Space.SHARED), Constant(uint32, rank))


def rank_of(code: Code, pointer: Value) -> Num:
    """The rank of the block that a shared pointer points into.

    An address just before the first block's memory counts as that block's, and is out of its bounds.
    """
    return (shared_address(code.address(pointer)).to(int64) / (1 << RANK_SHIFT)).to(uint32)


def in_block(pointer: Value, rank: Num) -> Value:
    """The same place in the shared memory of the cluster's block of that rank."""
    blocks = rank.to(int64) - rank_of(rank.code, pointer).to(int64)
    return rank.code.offset(pointer, (blocks << RANK_SHIFT).value)


def shared_pointer(address: Num) -> Value:
    """The pointer for a 32-bit shared address. It is sign-extended, so a negative index stays nearby."""
    return address.code.offset(window(address.code), address.to(int32).to(int64).value)


def shared_address(generic: Num) -> Num:
    return generic.to(uint64) - generic.code.address(window(generic.code))


def whole_local_address(address: Num, near: Variable) -> Num:
    """Restore a local address that Triton has cut to 32 bits, with the upper bits of a variable nearby."""
    return whole_address(address, address.code.address_of(near))


def whole_address(address: Num, near: Value) -> Num:
    """The address with these low 32 bits that is nearest to the pointer."""
    anchor = address.code.address(near)
    return anchor + (address.to(uint32) - anchor.to(uint32)).to(int32).to(uint64)


def place_pointer(code: Code, place: Place) -> Value:
    base = code.address_of(place.base) if isinstance(place.base, Variable) else place.base
    return code.offset(base, place.offset)


def known_pointer(code: Code, place: Place, size: int) -> Value:
    """The pointer for an access of `size` bytes at `place`. Raises `OutOfBounds` if it lies outside."""
    # A compiler may widen a load past the end of its array, so only the first byte is tested here if the
    # access is tested again at run time. An access to local memory is not.
    is_tested = isinstance(place.base, Variable) and place.base.space is not Space.LOCAL
    if place.size is not None and not 0 <= place.offset <= place.size - (1 if is_tested else size):
        name = place.base.name if isinstance(place.base, Variable) else "the parameters"
        raise OutOfBounds(f"{size} bytes at offset {place.offset} are outside the {place.size} of {name}")
    return place_pointer(code, place)


def text_at(place: Place | None) -> str | None:
    """The C string that a variable initially holds at this place, if the place is known."""
    if not place or not isinstance(place.base, Variable) or place.offset < 0:
        return None
    return place.base.initial[place.offset :].partition(b"\0")[0].decode(errors="replace")


def place_address(code: Code, place: Place) -> Num:
    """The address in the place's own state space."""
    pointer = place_pointer(code, place)
    if pointer.type == Pointer(Space.SHARED):
        return shared_address(code.address(pointer))
    return Num(code, code.address(pointer).value, place)
