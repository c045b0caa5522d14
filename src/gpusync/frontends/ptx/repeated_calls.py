"""Attribute each access of a block-wide collective that is inlined several times to the right call.

inlined_copies.py tells the copies of a routine apart by their addresses, but a collective's copies often use
the same ones. If nvcc also hoists arithmetic from the second call into the first, the only clue left is that
each call makes the same number of accesses.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable

from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Function, Instruction
from gpusync.ir.source import Span


def attribute_to_calls(function: Function) -> None:
    """If some call has none of an access, and its copies divide evenly, give them to the calls in order."""
    inlined = [
        (instruction, frames)
        for instruction in function.instructions()
        if (frames := _library_frames(instruction.span))
    ]
    calls: dict[Hashable, dict[Span, Span]] = defaultdict(dict)
    for instruction, frames in inlined:
        for frame in frames:
            calls[frame[:3]].setdefault(instruction.span.user, frame)

    copies: dict[tuple[Hashable, ...], list[Instruction]] = defaultdict(list)
    for instruction, frames in inlined:
        common = list(itertools.dropwhile(lambda at: len(calls[at]) < 2, (frame[:3] for frame in frames)))
        if common and instruction.op.effect in (Effect.MEMORY, Effect.CONVERGENT):
            copies[*common, instruction.op].append(instruction)

    # Only collectives count. A smaller routine, such as an atomic, may compile differently for each call.
    collectives = {key[0] for key in copies if key[-1] in (Op.BARRIER, Op.NAMED_BARRIER)}
    for (routine, *_), alike in copies.items():
        entries = list(calls[routine].values())
        share, left_over = divmod(len(alike), len(entries))
        if routine in collectives and not left_over and len({at.span.user for at in alike}) < len(entries):
            for number, instruction in enumerate(alike):
                instruction.span = _within(instruction.span, entries[number // share])


def _library_frames(span: Span) -> list[Span]:
    """The library's frames of a span, from the routine that the user called inwards."""
    frames = list(itertools.takewhile(lambda frame: frame.library, span.stack()))
    return frames[::-1] if frames and frames[-1].caller else []


def _within(span: Span, entry: Span) -> Span:
    if span.caller is None or span[:3] == entry[:3]:
        return entry
    return span._replace(caller=_within(span.caller, entry))
