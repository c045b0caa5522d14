"""Read one statement of LLVM's text, token by token: its words, its types and its attributes."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from gpusync.frontends.llvm import types
from gpusync.frontends.llvm.types import Type
from gpusync.frontends.refusals import Malformed, Unsupported

NAME = r'(?:"[^"]*"|[-\w.$]+)'
_TOKEN = re.compile(r';.*|[%@!$c]?"[^"]*"|[-+\w.$%@!#]+|\S')
_INTEGER = re.compile(r"-?\d{1,4000}", re.ASCII)
_INTEGER_TYPE = re.compile(r"i\d{1,9}", re.ASCII)
_OTHER_TYPES = ("fp128", "x86_fp80", "ppc_fp128", "token", "metadata", "target", "opaque")
_TYPE_STARTS = {*types.SIMPLE, *_OTHER_TYPES, "ptr", "[", "<", "{"}
_VALUE_WORDS = frozenset(
    "true false null none undef poison zeroinitializer splat asm getelementptr addrspacecast bitcast "
    "ptrtoint ptrtoaddr inttoptr trunc add sub xor".split()
)
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2})|\\(\\)")


class Attributes(NamedTuple):
    """Those attributes of a parameter that change its meaning."""

    alignment: int | None = None
    by_reference: Type | None = None
    """The pointer is to an argument of this type, which the callee may only read."""
    by_value: Type | None = None
    """The pointer is to an argument of this type, of which the callee has a copy of its own."""


def is_word(token: str) -> bool:
    """A string and the bits of a float may start with a letter too."""
    return token[:1].isalpha() and not token.startswith(('c"', "f0x"))


def unquoted(token: str) -> bytes:
    """The bytes of a string, or of a name without its sigil."""
    text = token.partition('"')[2][:-1] if token.endswith('"') else token[1:]
    return _ESCAPE.sub(lambda match: match[2] or bytes([int(match[1], 16)]), text.encode(errors="replace"))


def name_of(token: str) -> str:
    return os.fsdecode(unquoted(token)) if token.endswith('"') else token[1:]


class Tokens:
    def __init__(self, text: str, named_type: Callable[[str], Type]) -> None:
        self._named_type = named_type
        tokens = self._tokens = _TOKEN.findall(text)
        if tokens and tokens[-1][0] == ";":
            tokens.pop()
        self.metadata: dict[str, str] = {}
        """What is attached to the statement, as in `{"!dbg": "!12"}`."""
        while len(tokens) > 2 and tokens[-3] == "," and tokens[-2][0] == "!":
            self.metadata[tokens[-2]] = tokens[-1]
            del tokens[-3:]
        self._position = 0

    def peek(self, ahead: int = 0) -> str:
        """A token that is yet to be read, or an empty text past the end."""
        position = self._position + ahead
        return self._tokens[position] if position < len(self._tokens) else ""

    def next(self) -> str:
        if not (token := self.peek()):
            raise Malformed("the statement ends too early")
        self._position += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self._position += found
        return found

    def accept_any(self, words: Container[str]) -> set[str]:
        found = set()
        while self.peek() in words:
            found.add(self.next())
        return found

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.accept(token):
                raise self.unexpected(f"`{token}`" if token else "the end of the statement")

    def finish(self) -> None:
        self.expect("")

    def unexpected(self, wanted: str) -> Malformed:
        found = f"`{self.peek()[:40]}`" if self.peek() else "the end of the statement"
        return Malformed(f"expected {wanted}, but found {found}")

    def rest(self) -> list[str]:
        rest, self._position = self._tokens[self._position :], len(self._tokens)
        return rest

    def again(self) -> Tokens:
        """An independent reader, which starts where this one is."""
        return copy.copy(self)

    def up_to_comma(self) -> Tokens:
        """Pass over an operand and the comma after it, and give a reader that starts at that operand."""
        start, depth = self.again(), 0
        while (token := self.next()) != "," or depth:
            depth += (token in "([{<") - (token in ")]}>")
        return start

    def integer(self) -> int:
        if not _INTEGER.fullmatch(self.peek()):
            raise self.unexpected("an integer")
        return int(self.next())

    def alignment(self) -> int | None:
        """The number in an `align`, if that comes next."""
        if not self.accept("align"):
            return None
        if (alignment := self.integer()) < 1 or alignment & alignment - 1 or alignment > 1 << 16:
            raise Malformed(f"{alignment} cannot be an alignment")
        return alignment

    def name(self, sigil: str) -> str:
        if not self.peek().startswith(sigil):
            raise self.unexpected(f"a name that starts with {sigil}")
        return name_of(self.next())

    def items(self, end: str) -> Iterator[None]:
        """Yield once for each item of a list with commas, which the caller reads."""
        if self.accept(end):
            return
        yield
        while self.accept(","):
            yield
        self.expect(end)

    def skip_parentheses(self) -> None:
        depth = int(self.accept("("))
        while depth:
            token = self.next()
            depth += (token == "(") - (token == ")")

    def skip_to_type(self) -> int:
        """Pass over flags, linkages, conventions and attributes. Gives any address space among them."""
        space = 0
        while not self.is_at_type:
            if self.peek() == "addrspace":
                space = self.address_space()
            else:
                self.next()
                self.skip_parentheses()
        return space

    @property
    def is_at_type(self) -> bool:
        token = self.peek()
        return token in _TYPE_STARTS or token.startswith("%") or bool(_INTEGER_TYPE.fullmatch(token))

    def address_space(self) -> int:
        if not self.accept("addrspace"):
            return 0
        self.expect("(")
        number = self.integer()
        self.expect(")")
        return number

    def type(self) -> Type:
        if not self.is_at_type:
            raise self.unexpected("a type")
        token = self.next()
        if token in types.SIMPLE:
            return types.SIMPLE[token]
        if token == "ptr":
            return types.pointer(self.address_space())
        if token in _OTHER_TYPES:
            raise Unsupported(f"the type {token}")
        if token[0] == "i":
            return types.integer(int(token[1:]))
        if token[0] == "%":
            return self._named_type(name_of(token))
        if token == "{" or (token == "<" and self.accept("{")):
            fields = tuple(self.type() for _ in self.items("}"))
            if token == "<":
                self.expect(">")
            return types.struct(fields, token == "<")
        count = self.integer()
        self.expect("x")
        element = self.type()
        self.expect("]" if token == "[" else ">")
        return types.array(count, element) if token == "[" else types.vector(count, element)

    def attributes(self) -> Attributes:
        """Read those that follow the type of a parameter or an argument."""
        found = Attributes()
        while is_word(word := self.peek()) and word not in _VALUE_WORDS:
            if word == "align":
                found = found._replace(alignment=self.alignment())
            elif self.next() in ("byref", "byval"):
                self.expect("(")
                pointee = self.type()
                found = Attributes(
                    found.alignment, *((pointee, None) if word == "byref" else (None, pointee))
                )
                self.expect(")")
            else:
                self.skip_parentheses()
        return found
