"""Choose the statements before or after which a new fence or barrier may go, best first."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from gpusync.checker.fixes.edits import Action
from gpusync.checker.fixes.insertion import frame_within, is_landmark, starts_with_test
from gpusync.checker.fixes.raggedness import Region, ragged_branches
from gpusync.checker.fixes.statements import Cursor, Form, Statement, cursors_around, is_ptx
from gpusync.checker.run import Subject
from gpusync.checker.source import indentation, source_line, source_lines, user_frames
from gpusync.ir.ops import Op
from gpusync.ir.program import Instruction, Program
from gpusync.ir.source import Span
from gpusync.ir.types import Scope

Position = tuple[Action, Span]

_BARRIERS = (Op.BARRIER, Op.NAMED_BARRIER)
_CONDITIONAL = re.compile(r"\s*#\s*(else|elif|endif)\b")
_ASSIGNMENT = re.compile(r"(?<![=!<>])=(?!=)|\+\+|--")
_ATOMIC_CALL = re.compile(
    r"(?i)(atomic_?|fetch_)(fetch|add|sub|inc|dec|exch|cas|compare|load|store|or|and|xor|min|max)\w*\s*[<(]"
)


def outside_wrappers(atomic: Span) -> Span:
    """The call that stands for an atomic, if that is inside wrappers such as `Kokkos::atomic_fetch_add`.

    A fence in such a wrapper would slow down all its other callers.
    """
    own, *callers = user_frames(atomic)
    calls = itertools.takewhile(lambda at: _ATOMIC_CALL.search(source_line(at.file, at.line)), callers)
    *_, outermost = own, *calls
    return atomic if outermost is own else outermost


def before_access(program: Program, access: Span) -> Iterator[Position]:
    """The positions before each statement that holds the access, innermost first."""
    for cursor in reversed(_nest(access)):
        yield from _before(program, cursor)


def after_read(program: Program, read: Span, onward: Span | None) -> Iterator[Position]:
    """The positions for an acquire fence that must run after `read`, and before the access `onward`.

    The best are at the top of the branch that the read leads into, and after the loop that polls.
    """
    nest, ahead = _nest(read), _nest(onward) if onward else []
    shared = _shared_depth(nest, ahead)
    if nest and shared == len(nest) < len(ahead):
        yield from _before(program, ahead[shared]._replace(number=0))
    own, in_kernel = nest[shared:], cursors_around(user_frames(read)[-1])
    loops = [cursor for cursor in own if cursor.statement.form is Form.LOOP]
    for cursor in loops[-1:] + own[::-1]:
        # A thread that returns from the kernel needs no fence, but one that returns from a helper does.
        if not _jumps_out(cursor.statement, returns_count=cursor not in in_kernel):
            yield from _after(program, cursor)
    if onward:
        yield from before_access(program, onward)


def between(program: Program, first: Span, second: Span, is_signal: bool = False) -> list[Position]:
    """The positions for a barrier after `first` and before `second`, which may be in the next iteration.

    If `second` is a signal that follows `first` in the text, it most likely announces the same iteration.
    """
    earlier, later = _nest(first), _nest(second)
    shared = _shared_depth(earlier, later)
    options: list[tuple[int, Position]] = []
    likeliest = list(_in_repeated_callee(program, first, second))

    def in_loop(depth: int) -> bool:
        return any(cursor.statement.form is Form.LOOP for cursor in later[:depth])

    def follow(depth: int, cursor: Cursor) -> None:
        following = cursor._replace(number=cursor.number + 1)
        if following.number < len(cursor.body) and (positions := list(_before(program, following))):
            options.extend((depth, at) for at in positions)
        elif not _jumps_out(cursor.statement):
            options.extend((depth, at) for at in _after(program, cursor))

    def precede(depth: int) -> None:
        options.extend((depth, at) for at in _before(program, later[depth]))

    if shared < min(len(earlier), len(later)) and earlier[shared].body is later[shared].body:
        if earlier[shared].number < later[shared].number or in_loop(shared):
            follow(shared, earlier[shared])
            precede(shared)
        if is_signal and earlier[shared].number < later[shared].number:
            likeliest += (at for _, at in options)
    elif shared == len(earlier) < len(later):
        precede(shared)
    direct = options[:1]
    # A barrier inside a loop may also order the accesses that come before the loop.
    for depth in range(shared + 1, len(later)):
        if later[depth - 1].statement.form is Form.LOOP:
            precede(depth)
    for depth in filter(in_loop, reversed(range(shared))):
        if not _jumps_out(later[depth].statement):
            options.extend((depth, at) for at in _after(program, later[depth]))
        precede(depth)
    # Positions under fewer conditions come first, since some threads may skip a conditional barrier.
    options.sort(
        key=lambda option: sum(cursor.statement.form is Form.BRANCH for cursor in later[: option[0]])
    )
    # Only the first few are tried, so those of the outer loops must not crowd out the one just after `first`.
    options[1:1] = direct
    return list(dict.fromkeys([*likeliest, *(at for _, at in options)]))


def _in_repeated_callee(program: Program, first: Span, second: Span) -> Iterator[Position]:
    """The positions in a function that holds both accesses, and that a recursion calls as a loop would.

    C++ unrolls loops in this way, with a template that calls a lambda and then itself. The barrier then
    belongs in the lambda, since the template serves other code too.
    """
    own, other = cursors_around(second.user), cursors_around(first.user)
    nests = [[id(cursor.statement) for cursor in _nest(span)] for span in (first, second)]
    is_recursive = any(len(set(nest)) < len(nest) for nest in nests)
    if is_recursive and own and other and own[-1].body is other[-1].body:
        yield from _after(program, other[-1])
        yield from _before(program, own[-1])


def ahead_of(program: Program, first: Span, second: Span) -> Iterator[Position]:
    """The positions for a wait or a fence that follows `first`, as late as they can be before `second`.

    None is under a branch that holds only `second`, since a whole warp may have to execute the wait.
    """
    earlier, later = _nest(first), _nest(second)
    shared, has_room = min(_shared_depth(earlier, later), len(later) - 1), False
    for depth in range(max(shared, 0), len(later)):
        if not has_room or later[depth - 1].statement.form is Form.LOOP:
            for position in _before(program, later[depth]):
                has_room = True
                yield position
        if has_room and later[depth].statement.form is Form.BRANCH and not _holds_loop(later[depth:]):
            return


def behind(program: Program, first: Span, second: Span) -> Iterator[Position]:
    """The positions after `first`, from the innermost block of statements that holds both, inwards."""
    earlier = _nest(first)
    for cursor in earlier[_shared_depth(earlier, _nest(second)) :]:
        yield from _after(program, cursor)


def _holds_loop(nest: list[Cursor]) -> bool:
    return any(cursor.statement.form is Form.LOOP for cursor in nest)


def after_access(program: Program, access: Span) -> Iterator[Position]:
    """The positions after each statement that holds the access, outermost first."""
    for cursor in _nest(access):
        yield from _after(program, cursor)


def is_unconditional(position: Span, near: Span) -> bool:
    """Whether no branch holds a position that was found for the site `near`."""
    around = itertools.takewhile(lambda cursor: not _is_beside(cursor, position), _nest(near))
    return all(cursor.statement.form is not Form.BRANCH for cursor in around)


def _is_beside(cursor: Cursor, position: Span) -> bool:
    return cursor.file == position.file and any(each.first == position.line for each in cursor.body)


def is_in_loop(span: Span) -> bool:
    return _holds_loop(_nest(span))


def leaves_loop(first: Span, second: Span) -> bool:
    """Whether `first` is in a loop that `second` is outside."""
    earlier = _nest(first)
    return _holds_loop(earlier[_shared_depth(earlier, _nest(second)) :])


def take_turns(first: Span, second: Span) -> bool:
    """Whether each is in a loop under a condition of its own, as the two halves of a pipeline are."""
    earlier, later = _nest(first), _nest(second)
    shared = _shared_depth(earlier, later)
    if not (_holds_loop(earlier[shared:]) and _holds_loop(later[shared:])):
        return False
    return earlier[shared].body is not later[shared].body or all(
        nest[shared].statement.form is Form.BRANCH for nest in (earlier, later)
    )


def comes_first(first: Span, second: Span, barrier: Span | None) -> bool:
    """Whether a thread that had passed the barrier would come to `first` before `second`."""
    earlier, later, start = _nest(first), _nest(second), _nest(barrier) if barrier else []
    shared = _shared_depth(earlier, later)
    if shared == min(len(earlier), len(later)) or take_turns(first, second):
        return False
    body, one, other = earlier[shared].body, earlier[shared].number, later[shared].number
    if later[shared].body is not body:
        return False
    if not _holds_loop(earlier[:shared]):
        return one < other
    # In a loop with no barrier, nothing shows which round either access is in.
    at = start[shared].number if shared < len(start) and start[shared].body is body else None
    return at is not None and at not in (one, other) and (one - at) % len(body) < (other - at) % len(body)


def _written_before(first: Span, second: Span) -> bool | None:
    """The order of two sites in the source. None if they share a statement, or are on different paths."""
    earlier, later = _nest(first), _nest(second)
    shared = _shared_depth(earlier, later)
    if shared == min(len(earlier), len(later)) or take_turns(first, second):
        return None
    one, other = earlier[shared], later[shared]
    return one.number < other.number if one.body is other.body else None


def lies_between(first: Span, step: Span, second: Span) -> bool:
    """Whether the way from `first` to `second` passes `step`, even if it goes round a loop."""
    orders = [_written_before(*pair) for pair in ((first, step), (step, second), (second, first))]
    if None in orders or orders.count(True) != 2:
        return False
    nest = _nest(first)
    return not orders[2] or _holds_loop(nest[: min(_shared_depth(nest, _nest(at)) for at in (step, second))])


def parting_frame(first: Span, second: Span) -> Span:
    """The outermost of the user's calls on the way to `second` that is not on the way to `first`."""
    shared = set(user_frames(first))
    return next((frame for frame in reversed(user_frames(second)) if frame not in shared), second.user)


def ragged_guard(subject: Subject, lines: Span, barrier: Op) -> Span | None:
    """A branch that, on other inputs, may keep some threads from a new barrier next to these lines."""
    if barrier is Op.SYNC_LANE and lines.dialect:  # AMD's holds only the lanes that are there.
        return None
    level = Scope.WARP if barrier is Op.SYNC_LANE else Scope.BLOCK
    for program, row in dict.fromkeys((task.program, task.geometry.block[0]) for task in subject.kernels):
        steps = filter(is_landmark, program.instructions())
        frames = {step: frame for step in steps if (frame := frame_within(step, lines))}
        if not frames:
            continue
        for branch, region in ragged_branches(program, level, subject.rules.lanes, row).items():
            reached = {
                frame._replace(line=lines.line) for step, frame in frames.items() if step in region.steps
            }
            if branch not in frames and any(_guards(branch, region, frame, lines) for frame in reached):
                return branch.span.user
    return None


def _guards(branch: Instruction, region: Region, frame: Span, lines: Span) -> bool:
    """Whether the source, like the IR, has the statement at `frame` under this branch.

    The two may differ, since a compiler merges two `if`s with one condition when no barrier is between them.
    """
    if is_ptx("\n".join(source_lines(lines.file))):
        return True
    around = [
        cursor
        for cursor in _nest(frame)
        if cursor.file != lines.file or not lines.line <= cursor.statement.first <= lines.end_line
    ]
    own = _nest(branch.span)
    shared = _shared_depth(own, around)
    # The source cannot tell if the branch's function is not parsed, or the helper is not inlined.
    if not own or own[0].body is not _nest(frame)[0].body:
        return not region.is_last
    if shared == len(own):
        # A barrier that is there already shows that the user keeps the block together.
        return not any(step.op in _BARRIERS and frame_within(step, own[-1].lines) for step in region.steps)
    if _jumps_out(own[shared].statement):
        # No barrier waits for a thread that has returned from the kernel.
        return _jumps_out(own[shared].statement, returns_count=not region.is_last)
    return any(cursor.statement.form is Form.BRANCH for cursor in around[shared:])


def is_polled(read: Span) -> bool:
    """Whether the read is in the condition of a `while` loop whose body assigns nothing."""
    at = read.user
    loop = next(
        (cursor.statement for cursor in cursors_around(at) if cursor.statement.form is Form.LOOP), None
    )
    if loop is None or not re.search(r"\bwhile\b", source_line(at.file, at.line)):
        return False
    body = (source_lines(at.file)[each.first - 1 : each.last] for body in loop.bodies for each in body)
    return not any(_ASSIGNMENT.search(line) for lines in body for line in lines)


def _nest(span: Span) -> list[Cursor]:
    """The statements that hold a site, outermost first, from the kernel down through its helpers."""
    return [cursor for frame in user_frames(span) for cursor in cursors_around(frame)][::-1]


def _shared_depth(first: list[Cursor], second: list[Cursor]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    different = (depth for depth, (one, other) in pairs if one.statement is not other.statement)
    return next(different, min(len(first), len(second)))


def _jumps_out(statement: Statement, returns_count: bool = True, in_loop: bool = False) -> bool:
    """Whether a thread may leave the statement without reaching the next one."""
    if statement.form in (Form.RETURN, Form.JUMP):
        return returns_count if statement.form is Form.RETURN else not in_loop
    inner = (each for body in statement.bodies for each in body if each.form is not Form.DEFINITION)
    return any(_jumps_out(each, returns_count, in_loop or statement.form is Form.LOOP) for each in inner)


def _before(program: Program, cursor: Cursor) -> Iterator[Position]:
    """The position before a statement, if a new one can go there.

    `insert` finds a statement in the IR by its landmarks. A statement that only computes has none, so the
    span runs on to the first statement that has one.
    """
    text, first = source_lines(cursor.file), None
    for statement in cursor.body[cursor.number :]:
        # The span restarts after an `#else` or `#endif`, since the code before it may not be compiled.
        if first is None or any(map(_CONDITIONAL.match, text[first.first : statement.first])):
            first = statement
        lines = cursor.frame.whole_lines(first.first, statement.last)
        if any(is_landmark(step) and frame_within(step, lines) for step in program.instructions()):
            if first.alone:
                yield Action.BEFORE, _with_test(program, lines, first)
            return


def _after(program: Program, cursor: Cursor) -> Iterator[Position]:
    statement = cursor.statement
    if statement.alone and statement.form is not Form.RETURN:
        yield Action.AFTER, _with_test(program, cursor.lines, statement)


def _with_test(program: Program, lines: Span, statement: Statement) -> Span:
    """Add the column of a simple `if` to its span, so that `insert` can tell unrolled iterations apart."""
    marked = lines._replace(column=indentation(source_line(lines.file, lines.line)))
    simple = all(each.form is Form.SIMPLE for body in statement.bodies for each in body)
    return marked if statement.form is Form.BRANCH and simple and starts_with_test(program, marked) else lines
