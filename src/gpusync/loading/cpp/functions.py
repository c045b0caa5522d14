"""Tell host code from device code by the `__global__` and `__device__` qualifiers around a line."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from gpusync.loading.cpp.source import FUNCTIONS, CppSource, descendants

if TYPE_CHECKING:
    from tree_sitter import Node

_DEVICE_MARKS = {"__global__", "__device__"}
_HOST_MACROS = {"CUDART_CB", "CUDA_CB"}
_HOST_CALL = re.compile(r"<<<|\b(cuda|hip)(Launch|Malloc|Memcpy|Host|Stream|Event|DeviceSynchronize)")


def is_host_code(source: CppSource, line: int, at_start: bool = False) -> bool:
    """Whether no function or lambda around a line is `__global__` or `__device__`.

    With `at_start`, a lambda that begins on the line does not count. A macro from another file may hide a
    qualifier, so a function whose head has such a macro is host code only if it calls the runtime or
    launches.
    """
    nodes = [node for node in source.nodes_on(line) if not at_start or source.line_of(node.start_byte) < line]
    functions = [node for node in nodes if node.type in FUNCTIONS]
    if not functions or any(_is_marked(source, function) for function in functions):
        return False
    outermost = functions[0]
    body = outermost.child_by_field_name("body")
    if not (body and source.is_sound(body)) or any(_may_be_device_lambda(source, node) for node in nodes):
        return False
    calls_runtime = _HOST_CALL.search(source.skeleton, *body.byte_range)
    return calls_runtime is not None or not _may_hide_mark(source, outermost)


def may_hold_device_lambda(source: CppSource, statement: Node) -> bool:
    """Whether part of a statement may run on the GPU even if the rest of it runs on the host."""
    has_brace = source.skeleton.find("{", *statement.byte_range) >= 0
    return has_brace and any(_may_be_device_lambda(source, node) for node in descendants(statement))


def _may_be_device_lambda(source: CppSource, node: Node) -> bool:
    if node.type == "lambda_expression":
        return _is_marked(source, node) or _may_hide_mark(source, node)
    # The grammar cannot read `launch(DEVICE_LAMBDA(int i) { ... })`.
    return node.type == "argument_list" and node.has_error and "{" in source.text_of(node)


def _is_marked(source: CppSource, function: Node) -> bool:
    body = function.child_by_field_name("body") or function
    return bool(_DEVICE_MARKS & _words(source, source.code[_head_start(source, function) : body.start_byte]))


def _may_hide_mark(source: CppSource, function: Node) -> bool:
    """Whether the head is in error, or has what looks like another file's macro before its parameters."""
    body = function.child_by_field_name("body")
    head = [child for child in function.children if child != body]
    if body is None or any(child.has_error for child in head):
        return True
    lists = (node for child in head for node in descendants(child) if node.type == "parameter_list")
    text = source.code[_head_start(source, function) : next(lists, body).start_byte]
    unknown = _words(source, text) - _HOST_MACROS - source.macros.keys()
    return any(len(word) > 1 and word.isupper() for word in unknown)


def _head_start(source: CppSource, function: Node) -> int:
    """Where qualifiers may start: after a lambda's captures, or before `friend` or `extern "C"`."""
    if captures := function.child_by_field_name("captures"):
        return captures.end_byte
    wrapper = function.parent
    wrapped = wrapper and wrapper.type in ("friend_declaration", "linkage_specification")
    return source.start_of(wrapper if wrapper and wrapped else function)


def _words(source: CppSource, text: str) -> set[str]:
    """The words of a text, and of every definition in this file of the macros that it uses."""
    words: set[str] = set()
    pending = [text]
    while pending:
        new = set(re.findall(r"\w+", pending.pop())) - words
        words |= new
        pending += (definition for word in new for definition in source.macros.get(word, ()))
    return words
