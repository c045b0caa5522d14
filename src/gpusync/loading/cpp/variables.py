"""What a C++ file's declarations say about its variables, parameters and fields."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from gpusync.loading.cpp.source import CppSource, ancestors

if TYPE_CHECKING:
    from tree_sitter import Node

PARAMETERS = ("parameter_declaration", "optional_parameter_declaration", "variadic_parameter_declaration")
_DECLARATIONS = ("declaration", "field_declaration", "for_range_loop", *PARAMETERS)
_NAMES = ("identifier", "field_identifier")
_QUALIFIED = ("qualified_identifier", "template_function")
_NO_SCOPE = ("_declarator", "parameter_list", "condition_clause", "init_statement", "linkage_specification")
_LAYERS = {"pointer": "*", "array": "[]", "reference": "&", "function": "()"}


class Layer(NamedTuple):
    """One step from a type to a type made of it."""

    symbol: str
    """`*`, `&`, `[]` or `()`."""
    node: Node


class Declared(NamedTuple):
    """One declarator with its type: `float *a[4]` has the base `float` and the layers `*` and `[]`."""

    name: str
    """Empty for an unnamed parameter, or the type in a cast."""
    base: str
    """Without qualifiers."""
    layers: tuple[Layer, ...]
    value: Node | None
    """Its initializer."""
    node: Node
    """The whole declaration, which may have other declarators too."""

    @property
    def symbols(self) -> list[str]:
        return [layer.symbol for layer in self.layers]


def declared_by(source: CppSource, declaration: Node) -> list[Declared]:
    """The declarators of a declaration, a parameter or a type in a cast. None of them if it is in error."""
    base = declaration.child_by_field_name("type")
    declarators = declaration.children_by_field_name("declarator")
    if base is None or base.has_error or any(child.is_error for child in declaration.children):
        return []
    found = [_follow(source, declaration, base, each) for each in declarators]
    return found or [_follow(source, declaration, base, None)]


def _follow(source: CppSource, declaration: Node, base: Node, declarator: Node | None) -> Declared:
    layers, value = [], declaration.child_by_field_name("default_value")
    while declarator and declarator.type.endswith("declarator"):
        kind = declarator.type.removeprefix("abstract_").removesuffix("_declarator")
        if kind in _LAYERS:
            layers.append(Layer(_LAYERS[kind], declarator))
        value = declarator.child_by_field_name("value") or value
        if kind in ("reference", "parenthesized", "variadic"):
            declarator = next(reversed(declarator.named_children), None)
        else:
            declarator = declarator.child_by_field_name("declarator")
    name = source.text_of(declarator) if declarator else ""
    return Declared(name, source.text_of(base), tuple(layers), value, declaration)


def declarations_of(source: CppSource, name: str) -> Iterator[Declared]:
    """Every declaration of a name, in any scope, in the order of the text."""
    for node in source.named(name):
        owner = next((each for each in ancestors(node) if not each.type.endswith("_declarator")), None)
        if node.type in _NAMES and owner and owner.type in _DECLARATIONS:
            yield from (each for each in declared_by(source, owner) if each.name == name)


def declaration_for(source: CppSource, use: Node) -> Declared | None:
    """The declaration that an identifier refers to, if there is no doubt."""
    found = declarations_for(source, use)
    return found[0] if len(found) == 1 else None


def declarations_for(source: CppSource, use: Node) -> list[Declared]:
    """An identifier's declarations in the nearest scope that has any. Each arm of an `#if` may have one."""
    visible = [
        each
        for each in declarations_of(source, source.text_of(use))
        if each.node.start_byte < use.start_byte or each.node.type == "field_declaration"
    ]
    for scope in ancestors(use):
        if found := {each.node: each for each in visible if _scope_of(each.node) == scope}:
            return list(found.values())
    return []


def _scope_of(declaration: Node) -> Node | None:
    if declaration.type == "for_range_loop":
        return declaration
    return next((each for each in ancestors(declaration) if not each.type.endswith(_NO_SCOPE)), None)


def parameters_of(source: CppSource, function: str, line: int, reach: int) -> list[Declared] | None:
    """The parameters of the function's definition that is nearest to `line`, within `reach` lines."""
    lists: list[tuple[int, Node]] = []
    for node in source.named(function):
        around = (each for each in ancestors(node) if each.type not in _QUALIFIED)
        declarator, distance = next(around, None), abs(source.line_of(node.start_byte) - line)
        if declarator and declarator.type == "function_declarator" and distance <= reach:
            parameters = declarator.child_by_field_name("parameters")
            if parameters and source.skeleton[declarator.end_byte :].lstrip().startswith("{"):
                lists.append((distance, parameters))
    if not lists or (nearest := min(lists, key=lambda each: each[0])[1]).has_error:
        return None
    found = [each for parameter in nearest.named_children for each in declared_by(source, parameter)]
    return [each for each in found if each.base != "void" or each.layers]


def members_of(source: CppSource, struct: str) -> list[Node] | None:
    """All that stands in the body of the first struct or class with this name, if it has no base class."""
    for node in source.named(struct.rpartition("::")[2].removeprefix("struct ")):
        specifier = node.parent
        if specifier and specifier.type in ("struct_specifier", "class_specifier"):
            body = specifier.child_by_field_name("body")
            if body and body.prev_sibling == node and not body.has_error:
                return body.named_children
    return None
