"""Follow an operand of a wait or an arrival out through its wrappers, to the C++ text that chooses it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from gpusync.checker.fixes.remedies import Amendment, Operand
from gpusync.checker.source import source_lines, user_frames
from gpusync.ir.source import Span, extension
from gpusync.loading.cpp.expressions import callee_name
from gpusync.loading.cpp.source import CppSource, ancestors, descendants, parse

if TYPE_CHECKING:
    from tree_sitter import Node

_VALUE = r"(%\w+|\d+)\b"
_AFTER_ADDRESS = rf"[\w.:]*[^;\[]*\[[^\]]*\][^,;]*,[^%\d;]*{_VALUE}"
PATTERNS = {
    Operand.GROUPS: rf"\.wait_group[\w.]*\s+{_VALUE}",
    Operand.READ: r"\.wait_group(\.read)\b",
    Operand.PARITY: rf"_wait\.parity{_AFTER_ADDRESS}",
    Operand.ARRIVALS: rf"mbarrier\.init{_AFTER_ADDRESS}",
    Operand.BYTES: rf"\.expect_tx{_AFTER_ADDRESS}",
}
"""For each operand, a pattern for PTX whose group is the operand's text."""
_LIBRARY_CALLS = {
    Operand.GROUPS: r"wait_(prior|group)",
    Operand.READ: r"wait_group(_read)$",
    Operand.PARITY: r"wait_parity",
    Operand.ARRIVALS: r"init$",
    Operand.BYTES: r"(arrive|expect)_tx",
}
"""The toolkit's functions that take each operand last."""


class Choice(NamedTuple):
    frame: Span
    extent: tuple[int, int] | None
    """The offsets of the operand's text in the frame's file, if it was found."""


def choice_of(operand: Operand, span: Span) -> Choice:
    """Where the instruction at `span` gets its operand from. An unknown place counts as the innermost."""
    frames = user_frames(span)
    if extension(frames[0].file) in (".py", ".ptx"):
        return Choice(frames[0], None)
    source = _source_at(frames[0])
    found = (_in_library_call if span.library else _in_assembly)(source, frames[0].line, operand)
    if found is None or isinstance(found, tuple):
        return Choice(frames[0], found)
    node, frame = found, frames[0]
    for caller in frames[1:]:
        outer = _source_at(caller)
        if (argument := _argument_for(source, node, outer, caller.line)) is None:
            break
        source, node, frame = outer, argument, caller
    return Choice(frame, node.byte_range)


def amended_text(text: str, amendment: Amendment) -> str | None:
    """Give the operand's new text, or None if that would replace an expression with a number."""
    if amendment.operand is Operand.READ:
        return ""
    literal = re.fullmatch(r"(\d+)([uU]?)", text)
    bracketed = text if re.fullmatch(r"[\w.:]+(\(\))?|\w+\[\w+\]", text) else f"({text})"
    if amendment.operand is Operand.PARITY:
        if literal:
            return f"{int(literal[1]) & 1 ^ 1}{literal[2]}"
        flipped = re.fullmatch(r"([^|?]*?)\s*\^\s*1[uU]?", text)
        return flipped[1] if flipped else f"{bracketed} ^ 1"
    if literal and int(literal[1]) == amendment.old:
        return f"{amendment.new}{literal[2]}"
    if amendment.operand is Operand.BYTES:
        return None
    fewer = amendment.old - amendment.new
    if difference := re.fullmatch(r"([\w:]+\s*-\s*)(\d+)", text):
        return f"{difference[1]}{int(difference[2]) + fewer}"
    return f"{bracketed} - {fewer}"


def amendment_advice(old: str, new: str, line: int) -> str:
    return (
        f"use `{new}` in place of `{old}` on line {line}"
        if new
        else f"drop `{old}` from the wait on line {line}"
    )


def _source_at(frame: Span) -> CppSource:
    return parse("\n".join(source_lines(frame.file))).showing(frame.line)


def _in_assembly(source: CppSource, line: int, operand: Operand) -> Node | tuple[int, int] | None:
    """The C++ expression that an `asm` statement is given, or else the extent of a number in its text."""
    blocks = (node for node in source.nodes_on(line) if node.type == "gnu_asm_expression")
    pattern = re.compile(PATTERNS[operand])
    found = [(block, each) for block in blocks for each in pattern.finditer(source.code, *block.byte_range)]
    if len(found) != 1:
        return None
    block, match = found[0]
    if not re.fullmatch(r"%\d+", match[1]):
        return match.span(1)
    lists = (block.child_by_field_name(name) for name in ("output_operands", "input_operands"))
    given = [each for listed in lists if listed for each in listed.children_by_field_name("operand")]
    number = int(match[1][1:])
    return given[number].child_by_field_name("value") if number < len(given) else None


def _in_library_call(source: CppSource, line: int, operand: Operand) -> Node | tuple[int, int] | None:
    calls = [
        each for each in _calls(source, line) if re.search(_LIBRARY_CALLS[operand], callee_name(source, each))
    ]
    if len(calls) != 1:
        return None
    if operand is Operand.READ:
        suffix = re.compile(r"wait_group(_read)").search(source.code, *calls[0].byte_range)
        return suffix.span(1) if suffix else None
    # A count of groups is a template's argument: the function's own, or that of its `n32_t<N>`.
    counts = [each for each in descendants(calls[0]) if each.type == "template_argument_list"]
    listed = counts[-1] if counts and operand is Operand.GROUPS else calls[0].child_by_field_name("arguments")
    return listed.named_children[-1] if listed and listed.named_children else None


def _calls(source: CppSource, line: int) -> list[Node]:
    return [node for node in source.nodes_on(line) if node.type == "call_expression"]


def _argument_for(source: CppSource, value: Node, outer: CppSource, line: int) -> Node | None:
    """What the call on `outer`'s line passes, if `value` only names a parameter of its function."""
    function = next((each for each in ancestors(value) if each.type == "function_definition"), None)
    declarator = function.child_by_field_name("declarator") if function else None
    name = declarator.child_by_field_name("declarator") if declarator else None
    if not (function and declarator and name):
        return None
    calls = [each for each in _calls(outer, line) if callee_name(outer, each) == source.text_of(name)]
    if len(calls) != 1:
        return None
    callee = descendants(calls[0].child_by_field_name("function") or calls[0])
    templates = [each for each in callee if each.type == "template_argument_list"]
    for holder, arguments in (
        (declarator, calls[0].child_by_field_name("arguments")),
        (function.parent, templates[-1] if templates else None),
    ):
        parameters = holder.child_by_field_name("parameters") if holder else None
        if not (parameters and arguments):
            continue
        for parameter, argument in zip(parameters.named_children, arguments.named_children, strict=False):
            declared = parameter.child_by_field_name("declarator")
            if declared and source.text_of(declared).lstrip("& ") == source.text_of(value):
                return argument
    return None
