"""Give AMD's bare barriers their fences, in HIP. One in a macro gets them at the macro's definition."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpusync.checker.fixes.edits import Edit, Strength
from gpusync.checker.fixes.spelling.cpp import Swap, macro_definitions
from gpusync.checker.fixes.spelling.device import DeviceCpp
from gpusync.checker.fixes.spelling.language import Spelling
from gpusync.checker.source import indentation, source_line
from gpusync.ir.ops import Op
from gpusync.ir.types import Order, Scope, Space
from gpusync.loading.cpp.expressions import arguments_of, callee_name

if TYPE_CHECKING:
    from tree_sitter import Node

BUILTIN_FENCE = "__builtin_amdgcn_fence"
SCOPE_STRINGS = {
    Scope.THREAD: "singlethread",
    Scope.WARP: "wavefront",
    Scope.BLOCK: "workgroup",
    Scope.DEVICE: "agent",
    Scope.SYSTEM: "",
}
_SPACE_STRINGS = {Space.SHARED: ', "local"', Space.GLOBAL: ', "global"'}
_BARRIER = re.compile(r"__builtin_amdgcn_(?:s|wave)_barrier\(\)")


def builtin_fence(strength: Strength) -> str:
    order, scope, space = strength
    return f'{BUILTIN_FENCE}(__ATOMIC_{order.name}, "{SCOPE_STRINGS[scope]}"{_SPACE_STRINGS.get(space, "")})'


def without_spaces(line: DeviceCpp, fences: Sequence[Node], others: Sequence[Swap] = ()) -> Spelling | None:
    """Drop the arguments that limit builtin fences to some memory, and make the other swaps too."""
    limited = [arguments for arguments in map(arguments_of, fences) if len(arguments) > 2]
    if not limited:
        return None
    changes = line.replace(*(((each[1].end_byte, each[-1].end_byte), "") for each in limited)).changes
    where = " and ".join(dict.fromkeys(f"on line {change.line}" for change in changes))
    advice = f"drop `{line.text(limited[0][2])}` from the fence {where}, so that all memory is ordered"
    rest = line.replace(*others)
    return Spelling(f"{rest.advice}, and {advice}" if others else advice, (*rest.changes, *changes))


def wrapper(line: DeviceCpp) -> str:
    """The name of the macro or the library's function that hides the barrier, if one does."""
    names = (node for node in line.nodes_here() if node.type == "identifier")
    return next((name for node in names if not (name := line.text(node)).startswith("__builtin_")), "")


def surrounded(line: DeviceCpp, fences: Strength) -> Spelling | None:
    release, acquire = (
        [builtin_fence(fences._replace(order=order))] * is_needed
        for order, is_needed in (
            (Order.RELEASE, fences.order.releases),
            (Order.ACQUIRE, fences.order.acquires),
        )
    )
    in_macro = _in_macro(line, release, acquire)
    swaps = in_macro or _around_statement(line, release, acquire)
    if not swaps:
        return None
    changes = line.replace(*swaps).changes
    places = [*(f"`{each}` before" for each in release), *(f"`{each}` after" for each in acquire)]
    name = "" if in_macro else wrapper(line)
    where = f"in `{name}`, or its uses" if name else f"on line {changes[0].line}"
    return Spelling(f"add {' and '.join(places)} the barrier {where}", changes)


def _in_macro(line: DeviceCpp, release: list[str], acquire: list[str]) -> list[Swap]:
    """Put the fences in the macro's definition. If the barrier is an expression there, it must stay one."""
    name, text = wrapper(line), line.source.text
    definitions = macro_definitions(name, text)
    barriers = [each for definition in definitions for each in _BARRIER.finditer(text, *definition.span())]
    if len(barriers) != 1:
        return []
    (barrier,) = barriers
    calls = [*release, barrier[0], *acquire]
    is_statement = (
        text[: barrier.start()].rstrip(" \t\n\\").endswith(("{", ";")) and text[barrier.end()] == ";"
    )
    return [(barrier.span(), "; ".join(calls) if is_statement else f"({', '.join(calls)})")]


def _around_statement(line: DeviceCpp, release: list[str], acquire: list[str]) -> list[Swap]:
    statement, source = line.statement_here(), line.source
    if statement is None or statement.parent is None:
        return []
    is_in_block = statement.parent.type == "compound_statement"
    first = source_line(line.at.file, source.line_of(statement.start_byte))
    is_alone = is_in_block and source.has_own_lines(statement)
    gap = f"\n{first[: indentation(first)]}" if is_alone else " "
    before = "{ " * (not is_in_block) + "".join(f"{each};{gap}" for each in release)
    after = "".join(f"{gap}{each};" for each in acquire) + " }" * (not is_in_block)
    # A comment stays on the barrier's line.
    end = source.extent_of_line(source.lines_of(statement)[1]).stop if is_alone else statement.end_byte
    return [((at, at), text) for at, text in ((statement.start_byte, before), (end, after)) if text]


def on_all_memory(line: DeviceCpp, edit: Edit) -> Spelling | None:
    """For a barrier whose fences stand right beside it, and order only one space."""
    call, statement = line.call_here(), line.statement_here()
    if call and callee_name(line.source, call) in ("__barrier", "__work_group_barrier"):
        return line.replace((call.byte_range, "__syncthreads()"))
    fences = [_nearest_fence(line, statement, side) for side in ("prev_named_sibling", "next_named_sibling")]
    if all(fences) and (widened := without_spaces(line, list(filter(None, fences)))):
        return widened
    return surrounded(line, Strength(Order.ACQ_REL, Scope.WARP if edit.op is Op.SYNC_WAVE else Scope.BLOCK))


def _nearest_fence(line: DeviceCpp, statement: Node | None, side: str) -> Node | None:
    """The builtin fence on one side of a statement, with only other builtins between."""
    while statement and (statement := getattr(statement, side)):
        call = statement.named_child(0) if statement.type == "expression_statement" else None
        name = callee_name(line.source, call) if call and call.type == "call_expression" else ""
        if name == BUILTIN_FENCE:
            return call
        if not name.startswith("__builtin_amdgcn_"):
            break
    return None
