"""Choose the statements before or after which a new fence or barrier may go, best first."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpusync.checker.fixes.edits import Action, frame_within, is_landmark
from gpusync.checker.fixes.statements import Form, Place, places_around
from gpusync.checker.source import source_line, source_lines, user_frames
from gpusync.ir.program import Program
from gpusync.ir.source import Span

Position = tuple[Action, Span]

_CONDITIONAL = re.compile(r"\s*#\s*(else|elif|endif)\b")


def _nest(span: Span) -> list[Place]:
    """The statements that hold a site, outermost first, from the kernel down through its helpers."""
    return [place for frame in user_frames(span) for place in places_around(frame)][::-1]


def _before(program: Program, place: Place) -> Iterator[Position]:
    """A statement that only computes leaves no trace, so it is taken together with those that follow it."""
    text, first = source_lines(place.file), None
    for statement in place.body[place.number :]:
        # A run that a preprocessor conditional interrupts may start in code that was never compiled.
        if first is None or any(map(_CONDITIONAL.match, text[first.first : statement.first])):
            first = statement
        lines = Span(place.file, first.first, 0, statement.last)
        if any(is_landmark(step) and frame_within(step, lines) for step in program.instructions()):
            if first.alone:
                yield Action.BEFORE, lines
            return


def is_polled(read: Span) -> bool:
    """Whether it is in the condition of a `while` loop that does nothing else."""
    at = read.user
    loop = next((place.statement for place in places_around(at) if place.statement.form is Form.LOOP), None)
    if loop is None or not re.search(r"\bwhile\b", source_line(at.file, at.line)):
        return False
    body = (source_lines(at.file)[each.first - 1 : each.last] for body in loop.bodies for each in body)
    return not any(re.search(r"(?<![=!<>])=(?!=)|\+\+|--", line) for lines in body for line in lines)


def before_access(program: Program, access: Span) -> Iterator[Position]:
    for place in reversed(_nest(access)):
        yield from _before(program, place)


def after_read(program: Program, read: Span, onward: Span | None) -> Iterator[Position]:
    """After the loop that polls, or at the top of the branch that the read leads into."""
    nest, ahead = _nest(read), _nest(onward) if onward else []
    shared = _shared_depth(nest, ahead)
    if nest and shared == len(nest) < len(ahead):
        yield from _before(program, ahead[shared]._replace(number=0))
    own = nest[shared:]
    loops = [place for place in own if place.statement.form is Form.LOOP]
    for place in loops[-1:] + own[::-1]:
        if place.statement.alone and place.statement.form is not Form.JUMP:
            yield Action.AFTER, Span(place.file, place.statement.first, 0, place.statement.last)
    if onward:
        yield from before_access(program, onward)


def between(program: Program, first: Span, second: Span) -> list[Position]:
    """Where every thread might pass after `first` and before `second`, be it in a loop's next round."""
    earlier, later = _nest(first), _nest(second)
    shared = _shared_depth(earlier, later)
    options: list[tuple[int, Place]] = []

    def loop_around(depth: int) -> bool:
        return any(place.statement.form is Form.LOOP for place in later[:depth])

    if shared < min(len(earlier), len(later)) and earlier[shared].body is later[shared].body:
        start, end = earlier[shared], later[shared]
        if start.number < end.number or loop_around(shared):
            options += [(shared, start._replace(number=start.number + 1)), (shared, end)]
    elif shared == len(earlier) < len(later):
        options.append((shared, later[shared]))
    options += [(depth, later[depth]) for depth in reversed(range(shared)) if loop_around(depth)]
    # Under a condition, some threads may not come.
    options.sort(key=lambda option: sum(place.statement.form is Form.BRANCH for place in later[: option[0]]))
    return list(dict.fromkeys(position for _, place in options for position in _before(program, place)))


def _shared_depth(first: list[Place], second: list[Place]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    different = (depth for depth, (one, other) in pairs if one.statement is not other.statement)
    return next(different, min(len(first), len(second)))
