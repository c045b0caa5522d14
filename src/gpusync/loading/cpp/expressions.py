"""The type of a C++ expression, as far as the casts and declarations in its own file show it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from gpusync.loading.cpp.source import CppSource, ancestors
from gpusync.loading.cpp.variables import Declared, declaration_for, declarations_of, declared_by

if TYPE_CHECKING:
    from tree_sitter import Node

_INTEGER = re.compile(r"((un)?signed|char|short|int|long|bool| )+|(\w*::)*(u?int(\d+|ptr)|s?size|ptrdiff)_t")


class CppType(NamedTuple):
    base: str
    volatile: tuple[bool, ...]
    """Whether the base type is volatile, and then whether each pointer that leads to it is."""

    @property
    def is_volatile(self) -> bool:
        return self.volatile[-1]

    @property
    def is_pointer(self) -> bool:
        """An array counts as a pointer to its first element."""
        return len(self.volatile) > 1

    @property
    def is_integer(self) -> bool:
        return not self.is_pointer and _INTEGER.fullmatch(self.base) is not None

    @property
    def pointee(self) -> CppType | None:
        return CppType(self.base, self.volatile[:-1]) if self.is_pointer else None


def type_of(source: CppSource, node: Node | None) -> CppType | None:
    """None where the text does not show it."""
    if node is None or node.has_error:
        return None
    field = node.child_by_field_name
    match node.type, operator_of(node):
        case "parenthesized_expression", _:
            return type_of(source, node.named_children[0])
        case "identifier", _:
            return _declared_type(source, declaration_for(source, node), node)
        case "cast_expression", _:
            return _cast_type(source, field("type"))
        case "call_expression", _ if callee_name(source, node).endswith("_cast"):
            arguments = (field("function") or node).child_by_field_name("arguments")
            return _cast_type(source, arguments.named_child(0) if arguments else None)
        case ("pointer_expression", "*") | ("subscript_expression", _):
            pointer = type_of(source, field("argument"))
            return pointer.pointee if pointer else None
        case "pointer_expression", "&":
            target = type_of(source, field("argument"))
            return CppType(target.base, (*target.volatile, False)) if target else None
        case "binary_expression", "+":
            pointer = type_of(source, field("left"))
            return pointer if pointer and pointer.is_pointer else None
        case "field_expression", operator:
            holder = type_of(source, field("argument"))
            return _field_type(source, holder.pointee if holder and operator == "->" else holder, node)
    return None


def operator_of(node: Node) -> str:
    operator = node.child_by_field_name("operator")
    return operator.type if operator else ""


def callee_name(source: CppSource, call: Node) -> str:
    """The last name of what is called, without template arguments: `load` in `a->b.load(c)`."""
    node = call.child_by_field_name("function") or call
    while inner := node.child_by_field_name("field") or node.child_by_field_name("name"):
        node = inner
    return source.text_of(node)


def arguments_of(call: Node) -> list[Node]:
    listed = call.child_by_field_name("arguments")
    return listed.named_children if listed else []


def position_of(node: Node) -> int | None:
    """The offset at which clang's line table places an expression: mostly its operator, or its last name."""
    field = node.child_by_field_name
    match node.type:
        case "assignment_expression" | "binary_expression" | "update_expression" | "pointer_expression":
            return (field("operator") or node).start_byte
        case "call_expression" | "subscript_expression" | "field_expression" | "template_function":
            inner = field("function") or field("field") or field("argument") or field("name")
            return position_of(inner) if inner else None
        case "parenthesized_expression":
            return position_of(node.named_children[0]) if node.named_children else None
        case "identifier" | "field_identifier" | "qualified_identifier" | "gnu_asm_expression":
            return node.start_byte
    return None


def fields_named(source: CppSource, name: str) -> list[Declared]:
    return [each for each in declarations_of(source, name) if each.node.type == "field_declaration"]


def is_bit_field(field: Declared) -> bool:
    return any(child.type == "bitfield_clause" for child in field.node.children)


def _cast_type(source: CppSource, descriptor: Node | None) -> CppType | None:
    declared = declared_by(source, descriptor) if descriptor else []
    return _declared_type(source, declared[0], None) if declared else None


def _declared_type(source: CppSource, declared: Declared | None, use: Node | None) -> CppType | None:
    if declared is None or "()" in declared.symbols or is_bit_field(declared):
        return None
    if declared.base == "auto":
        value = declared.value
        if value is None or _says_volatile(declared.node) or (use and value.end_byte > use.start_byte):
            return None
        found = type_of(source, value)
        # A copy of a volatile value is not volatile.
        copied = found and found._replace(volatile=(*found.volatile[:-1], False))
        return found if "&" in declared.symbols else copied
    pointers = (_says_volatile(layer.node) for layer in declared.layers if layer.symbol != "&")
    return CppType(declared.base, (_says_volatile(declared.node), *pointers))


def _field_type(source: CppSource, holder: CppType | None, access: Node) -> CppType | None:
    name = access.child_by_field_name("field")
    if holder is None or name is None:
        return None
    struct = re.split(r"\W", holder.base.partition("<")[0])[-1]
    fields = [each for each in fields_named(source, source.text_of(name)) if _owner(source, each) == struct]
    found = _declared_type(source, fields[0], None) if len(fields) == 1 else None
    if found is None or not holder.is_volatile:
        return found
    # The fields of a volatile struct are volatile, and so are the elements of its arrays.
    level = fields[0].symbols.count("*")
    return found._replace(volatile=(*found.volatile[:level], True, *found.volatile[level + 1 :]))


def _owner(source: CppSource, field: Declared) -> str:
    struct = next((each for each in ancestors(field.node) if each.type.endswith("_specifier")), None)
    name = struct.child_by_field_name("name") if struct else None
    return source.text_of(name) if name else ""


def _says_volatile(node: Node) -> bool:
    return any(child.type == "type_qualifier" and child.text == b"volatile" for child in node.children)
