"""Find what a module's text defines, in one pass. Each part is parsed only when a kernel needs it.

The text must be laid out as LLVM prints it, with one statement on each line.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpusync.frontends.llvm.tokens import NAME, Attributes, Tokens, name_of
from gpusync.frontends.llvm.types import Type
from gpusync.frontends.refusals import NOT_MODELLED, Malformed, Unsupported
from gpusync.ir.source import CompileError, Span

_DEFINITION = re.compile(rf"(?:attributes\s+)?([@%!#]{NAME})\s*=\s*")
_FUNCTION = re.compile(rf"(define|declare)\s[^@]*(@{NAME})")
_IGNORED = re.compile(r"$|;|\$|source_filename\b|target\s+datalayout\b|module\s+asm\b|uselistorder|\^")
_TRIPLE = re.compile(r'target\s+triple\s*=\s*"([^"]*)"')
_PROPERTY = re.compile(r'"([^"]*)"="([^"]*)"')


class Line(NamedTuple):
    text: str
    number: int


class Definition(NamedTuple):
    header: Line
    body: list[Line]

    @property
    def is_kernel(self) -> bool:
        return "amdgpu_kernel" in self.header.text.partition("@")[0]


class Parameter(NamedTuple):
    name: str
    type: Type
    attributes: Attributes


class Header(NamedTuple):
    result: Type
    parameters: list[Parameter]
    properties: dict[str, str]
    """The function's attributes that have values, such as `target-cpu`."""
    metadata: dict[str, str]


class Index:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.is_tritons = 'producer: "triton"' in text
        self.functions: dict[str, Definition] = {}
        self.declared: set[str] = set()
        self._defined: dict[str, dict[str, Line]] = {sigil: {} for sigil in "@%!#"}
        self.globals = self._defined["@"]
        self.named_type = functools.cache(self._named_type)
        self.header = functools.cache(self._header)
        lines = (Line(line.strip(), n) for n, line in enumerate(text.removeprefix("\ufeff").split("\n"), 1))
        for line in lines:
            if match := _DEFINITION.match(line.text):
                self._defined[match[1][0]][name_of(match[1])] = Line(line.text[match.end() :], line.number)
            elif match := _FUNCTION.match(line.text):
                if match[1] == "define":
                    self.functions[name_of(match[2])] = Definition(line, self._body(line, lines))
                else:
                    self.declared.add(name_of(match[2]))
            elif match := _TRIPLE.match(line.text):
                if not match[1].startswith(("amdgcn", "amdgpu")):
                    raise self.error(f"this IR is for {match[1]}, and only that for amdgcn can be read", line)
            elif not _IGNORED.match(line.text):
                raise self.error("expected a definition or a declaration of LLVM IR", line)

    @functools.cached_property
    def is_opencl(self) -> bool:
        return any("!kernel_arg_addr_space" in each.header.text for each in self.functions.values())

    def _body(self, header: Line, lines: Iterator[Line]) -> list[Line]:
        body: list[Line] = []
        for line in lines:
            if line.text.startswith("}"):
                return body
            if line.text and not line.text.startswith((";", "#dbg_")):
                body.append(line)
        raise self.error("the function has no closing brace on a line of its own", header)

    def error(self, message: str, line: Line) -> CompileError:
        return CompileError(message, at=Span(self.file, line.number))

    @contextmanager
    def reading(self, line: Line) -> Iterator[None]:
        """Turn a refusal into an error that names this line."""
        try:
            yield
        except Malformed as error:
            raise self.error(str(error), line) from None
        except Unsupported as error:
            raise self.error(f"{error}{NOT_MODELLED}", line) from None
        except RecursionError:
            raise self.error("this is nested too deeply, or is defined by itself", line) from None

    def tokens(self, text: str) -> Tokens:
        return Tokens(text, self.named_type)

    def metadata(self, reference: str) -> str:
        """The text of the node with a name such as `!12`, or an empty text if there is none."""
        line = self._defined["!"].get(reference[1:])
        return line.text if line else ""

    def _named_type(self, name: str) -> Type:
        if name not in self._defined["%"]:
            raise Malformed(f"there is no type %{name}")
        tokens = self.tokens(self._defined["%"][name].text)
        tokens.expect("type")
        return tokens.type()

    def properties(self, function: str) -> dict[str, str]:
        header = self.functions[function].header.text
        groups = (self._defined["#"].get(number) for number in re.findall(r"\s#(\d+)", header))
        texts = [header, *(group.text for group in groups if group)]
        return dict(pair for text in texts for pair in _PROPERTY.findall(text))

    def _header(self, function: str) -> Header:
        tokens = self.tokens(self.functions[function].header.text)
        tokens.skip_to_type()
        result, parameters, unnamed = tokens.type(), [], 0
        tokens.name("@")
        tokens.expect("(")
        for _ in tokens.items(")"):
            if tokens.accept("..."):
                raise Unsupported(f"the variadic function {function}")
            type_, attributes = tokens.type(), tokens.attributes()
            name = tokens.name("%") if tokens.peek().startswith("%") else str(unnamed)
            unnamed += name.isdecimal()
            parameters.append(Parameter(name, type_, attributes))
        rest = tokens.rest()
        metadata = {key: node for key, node in itertools.pairwise(rest) if key[0] == node[0] == "!"}
        return Header(result, parameters, self.properties(function), metadata)
