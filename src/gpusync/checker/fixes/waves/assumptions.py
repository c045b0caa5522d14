"""Find the text in a HIP kernel that assumes a wave of 32 lanes, and what would suit a wave of any size.

This looks only at the syntax, so it is used only once a fault is known to come from the wave's size.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from gpusync.checker.fixes.spelling.cpp import Swap
from gpusync.checker.fixes.spelling.hip import Hip
from gpusync.checker.patches import Change
from gpusync.checker.source import indentation
from gpusync.ir.program import Program
from gpusync.ir.source import HIP, Span
from gpusync.loading.cpp.expressions import arguments_of, callee_name, operator_of
from gpusync.loading.cpp.source import ancestors, descendants
from gpusync.loading.cpp.variables import declarations_for, declared_by

if TYPE_CHECKING:
    from tree_sitter import Node

_THREAD_INDEX = re.compile(r"threadIdx|blockDim|hipThreadIdx_.|hipBlockDim_.|__lane_id")
_GIVES_MASK = re.compile(r"__ballot\w*|__activemask|__match_\w+|__builtin_amdgcn_ballot_w64")
_TAKES_MASK = re.compile(r"__\w+_sync|__syncwarp")
_NARROW_TYPE = re.compile(r"(un)?signed( int)?|u?int|(std::)?u?int32_t")
_NAMES_LANES = re.compile(r"warp|wave|lanes", re.IGNORECASE)
_USUAL_CONSTANTS = {r"(?i)k?_*warp_?(size|sz)": 32, r"(?i)k?_*(full|final)\w*mask": 0xFFFFFFFF}
"""The usual values of these names, for when another file defines them."""
_FOR_ANY_WAVE = {
    **dict.fromkeys([("%", 32), ("/", 32), ("*", 32), ("+=", 32), ("<", 32), (">=", 32)], "warpSize"),
    ("&", 31): "(warpSize - 1)",
    ("==", 31): "warpSize - 1",
}
"""For an operator and a number that are applied to a thread's index, the text to replace the number."""
_MASK = "a mask of 32 bits loses lanes 32 to 63"
_SIZE = "this takes a wave for 32 lanes"
_STEPS = "these shuffles span only 32 lanes"


class Assumption(NamedTuple):
    at: Span
    label: str
    changes: tuple[Change, ...]
    """Empty if no simple change would do."""
    advice: str


def assumptions(program: Program) -> list[Assumption]:
    spans = {step.span for step in program.instructions()}
    frames = (frame for span in spans for frame in span.stack() if frame.dialect == HIP and not frame.library)
    lines = sorted({Span(frame.file, frame.line, dialect=HIP) for frame in frames})
    return [each for at in lines for each in _Line(at).assumptions()]


class _Line(Hip):
    def assumptions(self) -> Iterator[Assumption]:
        for node in self.nodes:
            for label, marked, text in self._suspects(node):
                if self.source.line_of(marked.start_byte) == self.at.line:
                    yield self._assumption(label, marked, text)

    def _assumption(self, label: str, marked: Node, text: str) -> Assumption:
        start = len(self.line[: self.source.position(marked.start_byte)[1]].encode())
        end = start + len(self.text(marked).encode())
        at = self.at._replace(column=start, end_line=self.at.line, end_column=end)
        if text.endswith("\n"):
            change = Change(at.file, at.line, 0, at.line, 0, text)
            return Assumption(at, label, (change,), f"`{text.strip()}` before line {at.line}")
        changes = self.replace((marked.byte_range, text)).changes if text else ()
        return Assumption(at, label, changes, f"`{text}` in place of `{self.source.text_of(marked)}`")

    def _suspects(self, node: Node) -> Iterator[tuple[str, Node, str]]:
        """Each suspect's label and node, with its replacement or a line to insert before it."""
        field = node.child_by_field_name
        if node.type == "identifier" and self._names_wave_size(node):
            yield _SIZE, node, "warpSize"
        elif node.type in ("binary_expression", "assignment_expression") and len(node.named_children) == 2:
            yield from self._arithmetic(node, *node.named_children)
        elif node.type == "for_statement" and "__shfl" in self.source.text_of(node):
            yield from self._steps(field("initializer"), field("condition"))
        elif node.type == "call_expression":
            yield from self._call(node, callee_name(self.source, node), arguments_of(node))
        elif (type_ := field("type")) and _NARROW_TYPE.fullmatch(self.source.text_of(type_)):
            declared = declared_by(self.source, node) if node.type == "declaration" else []
            values = [each.value for each in declared] or [field("value")]
            if any(value and self._is_mask(value) for value in values):
                yield _MASK, type_, "unsigned long long" if len(values) == 1 else ""

    def _arithmetic(self, node: Node, left: Node, right: Node) -> Iterator[tuple[str, Node, str]]:
        key = operator_of(node), self._literal(right)
        if key in _FOR_ANY_WAVE and self._is_thread_index(left):
            yield _SIZE, right, _FOR_ANY_WAVE[key]
        elif key == (">>", 5) and self._is_thread_index(left):
            operand = f"({self.text(left)})" if left.type == "binary_expression" else self.text(left)
            yield _SIZE, node, f"{operand} / warpSize"
        elif self._is_lane_bit(node) and "l" not in self.text(left).lower():
            yield _MASK, left, "1ull"

    def _steps(self, start: Node | None, test: Node | None) -> Iterator[tuple[str, Node, str]]:
        for node in (each for part in (start, test) if part for each in descendants(part)):
            if self._literal(node) == 16:
                yield _STEPS, node, "warpSize / 2"
            elif self._literal(node) == 32 and node.parent and operator_of(node.parent) == "<":
                yield _STEPS, node, "warpSize"

    def _call(self, call: Node, name: str, arguments: list[Node]) -> Iterator[tuple[str, Node, str]]:
        swaps: list[Swap] = []
        if _TAKES_MASK.fullmatch(name) and arguments:
            mask, *arguments = arguments
            if self._value(mask) == 0xFFFFFFFF:
                swaps.append((mask.byte_range, "~0ull"))
                yield "this mask names only 32 lanes", mask, "~0ull"
        if name in ("__popc", "__ffs", "__clz", "__brev") and any(map(self._is_mask, arguments)):
            yield _MASK, call.named_children[0], f"{name}ll" if name in ("__popc", "__ffs") else ""
        if not name.startswith("__shfl") or len(arguments) < 2:
            return
        if len(arguments) == 3 and self._literal(arguments[2]) == 32:
            swaps.append((arguments[2].byte_range, "warpSize"))
            yield _SIZE, arguments[2], "warpSize"
        if self._literal(arguments[1]) == 31 and name in ("__shfl", "__shfl_sync"):
            yield _SIZE, arguments[1], "warpSize - 1"
        elif self._literal(arguments[1]) == 16 and name not in ("__shfl", "__shfl_sync"):
            swaps.append((arguments[1].byte_range, "32"))
            yield _STEPS, arguments[1], "" if "_up" in name else self._earlier_step(call, swaps)

    def _earlier_step(self, call: Node, swaps: list[Swap]) -> str:
        """A line for the step that an unrolled reduction lacks."""
        statement = next((each for each in ancestors(call) if each.type == "expression_statement"), None)
        if not (statement and self.source.has_own_lines(statement)):
            return ""
        text = self.source.text[: statement.end_byte]
        for (start, end), new in sorted(swaps, reverse=True):
            text = text[:start] + new + text[end:]
        step = text[statement.start_byte :]
        return "" if "\n" in step else f"{self.line[: indentation(self.line)]}if (warpSize > 32) {step}\n"

    def _literal(self, node: Node) -> int | None:
        return _number(self.text(node)) if node.type == "number_literal" else None

    def _value(self, node: Node) -> int | None:
        """The value of a number, or of a name that is defined as one."""
        if node.type != "identifier":
            return _number(self.source.text_of(node))
        name = self.text(node)
        texts = self.source.macros.get(name) or [
            self.source.text_of(each.value) if each.value else ""
            for each in declarations_for(self.source, node)
        ]
        if not texts and name != "warpSize":
            return next(
                (value for usual, value in _USUAL_CONSTANTS.items() if re.fullmatch(usual, name)), None
            )
        return _number(texts[0]) if len(set(texts)) == 1 else None

    def _names_wave_size(self, node: Node) -> bool:
        """Whether this names the wave's size, where `warpSize` can replace it.

        That is no constant expression.
        """
        needs_constant = any(
            each.type in ("array_declarator", "template_argument_list") for each in ancestors(node)
        )
        is_declared = node.parent is not None and node.parent.child_by_field_name("declarator") == node
        is_count = re.search(
            r"(?i)warps|waves", self.text(node).lower().replace("size", "").replace("sz", "")
        )
        is_name = _NAMES_LANES.search(self.text(node)) and not is_count
        return bool(is_name and not needs_constant and not is_declared and self._value(node) == 32)

    def _sources(self, name: Node) -> Iterator[Node]:
        """The values that a variable was declared with."""
        values = (each.value for each in declarations_for(self.source, name))
        return (value for value in values if value and value.end_byte <= name.start_byte)

    def _is_thread_index(self, node: Node) -> bool:
        """Whether it is computed from the thread's place, and not loaded from memory."""
        if node.type == "identifier":
            return bool(_THREAD_INDEX.fullmatch(self.text(node))) or any(
                map(self._is_thread_index, self._sources(node))
            )
        parts = node.named_children[:1] if node.type == "call_expression" else node.named_children
        return node.type != "subscript_expression" and any(map(self._is_thread_index, parts))

    def _is_lane_bit(self, node: Node) -> bool:
        parts = node.named_children
        is_shift = operator_of(node) == "<<" and len(parts) == 2 and self._literal(parts[0]) == 1
        return is_shift and self._is_thread_index(parts[1])

    def _is_mask(self, node: Node) -> bool:
        if node.type == "call_expression":
            return _GIVES_MASK.fullmatch(callee_name(self.source, node)) is not None
        if node.type == "identifier":
            return any(map(self._is_mask, self._sources(node)))
        is_bitwise = operator_of(node) in ("&", "|", "^", "~", "-")
        passes_on = is_bitwise or node.type in ("parenthesized_expression", "cast_expression")
        return self._is_lane_bit(node) or (passes_on and any(map(self._is_mask, node.named_children)))


def _number(text: str) -> int | None:
    literal = re.fullmatch(r"\(?(0[xX][\da-fA-F]+|[1-9]\d*)[uUlL]*\)?", text)
    return int(literal[1], 0) if literal else 0xFFFFFFFF if text.lower() in ("~0u", "(~0u)") else None
