"""Find where the scope of a libcu++ atomic is written: in the call, or in the type of its object."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpusync.checker.fixes.edits import Edit
from gpusync.checker.fixes.spelling.cpp import Cpp, Swap, reworded
from gpusync.checker.fixes.spelling.language import word
from gpusync.loading.cpp.expressions import fields_named, operator_of
from gpusync.loading.cpp.source import ancestors, descendants
from gpusync.loading.cpp.variables import PARAMETERS, Declared, declarations_for

if TYPE_CHECKING:
    from tree_sitter import Node

_SCOPE = r"((?:\w+::)*thread_scope_|\b__NV_THREAD_SCOPE_)(?i:{})\b"
_SELECTORS = ("subscript_expression", "field_expression")


def scope_swaps(line: Cpp, edit: Edit) -> list[Swap]:
    """Give the swaps that change the access's scope, or none if the text does not show where that is."""
    pattern = _SCOPE.format(word(edit.old.scope))
    calls = line.atomic_calls(edit.op)
    if calls:
        written = [each for call in calls for each in _in_call(line, call, pattern)]
        objects = [
            node for call in calls for node in descendants(call.child_by_field_name("function") or call)
        ]
    else:
        written, objects = line.find(pattern) if line.line.count(";") <= 1 else [], line.nodes
    if written:
        texts = written if len(written) == 1 and len(calls) <= 1 else []
    else:
        # A wider scope cannot harm the object's other uses, but a narrower one can.
        texts = _in_declaration(line, objects, pattern) if edit.new.scope > edit.old.scope else []
    return [reworded(text, word(edit.new.scope)) for text in texts]


def _in_call(line: Cpp, call: Node, pattern: str) -> list[re.Match[str]]:
    """Find the scope in the type of a temporary object, or among the arguments of the call itself."""
    function_end = (call.child_by_field_name("function") or call).end_byte
    texts = line.find(pattern, call)
    return [text for text in texts if text.start() < function_end or line.call_around(text) == call]


def _in_declaration(line: Cpp, nodes: list[Node], pattern: str) -> list[re.Match[str]]:
    found = {
        text.start(): (declared, text)
        for node in nodes
        for declared in _declarations(line, node)
        for type_ in _where_type_is_written(line, declared)
        for text in line.find(pattern, type_)
    }
    if len(found) != 1:
        return []
    [(declared, text)] = found.values()
    if "barrier" in str(_template_around(line, text)) and line.find("__shared__", declared.node):
        return []  # At another scope, it would no longer be an mbarrier.
    if not _is_passed(line, declared):
        return [text]
    # The scope is part of the type, so the other side of each call must change with it.
    everywhere = line.find(pattern, line.source.root)
    return [other for other in everywhere if _template_around(line, other) == _template_around(line, text)]


def _declarations(line: Cpp, name: Node) -> list[Declared]:
    if name.type == "field_identifier":
        return fields_named(line.source, line.text(name))
    return declarations_for(line.source, name) if name.type == "identifier" else []


def _where_type_is_written(line: Cpp, declared: Declared) -> Iterator[Node]:
    """Give where an object's type is written: its declaration, an `auto`'s initializer, or an alias."""
    written = declared.value if declared.base == "auto" else declared.node.child_by_field_name("type")
    if written:
        yield written
    for name in line.source.named(declared.base.partition("<")[0]):
        alias = name.parent
        if alias and alias.type in ("alias_declaration", "type_definition"):
            yield from (type_ for type_ in alias.children_by_field_name("type") if type_ != name)


def _is_passed(line: Cpp, declared: Declared) -> bool:
    """Whether the object is known elsewhere by another declaration."""
    if declared.node.type in PARAMETERS or {"*", "&"} & set(declared.symbols):
        return True
    for name in line.source.named(declared.name):
        user = next((each for each in ancestors(name) if each.type not in _SELECTORS), name)
        escapes = user.type == "argument_list" or (
            user.type == "pointer_expression" and operator_of(user) == "&"
        )
        if escapes and declared in _declarations(line, name):
            return True
    return False


def _template_around(line: Cpp, scope: re.Match[str]) -> str | int:
    """The type that has this scope as an argument, without namespaces or spaces; or else its own offset."""
    node = line.source.root.descendant_for_byte_range(*scope.span())
    templates = (each for each in ancestors(node) if each.type.startswith("template_")) if node else ()
    named = next((each for each in templates if each.child_by_field_name("name")), None)
    return re.sub(r"\w*::|\s", "", line.source.text_of(named)) if named else scope.start()
