"""Blank out the text that a grammar cannot read without a preprocessor, keeping every offset.

No macro is expanded and no `#if` is evaluated, so all arms of a conditional are read one after another.
Where one arm opens or closes a bracket, the others are taken to do the same, and are hidden.
A macro is known by its name in capitals, and by standing where no type or variable could.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

_COMMENT = r"//(?:\\\n|[^\n])*|/\*.*?\*/"
_LITERAL = r"""R"(?P<fence>[^\s()\\]*)\(.*?\)(?P=fence)"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_LEXEME = re.compile(
    rf"""(?P<comment>{_COMMENT})|(?P<literal>{_LITERAL})|\b\d\w*'[\w']*"""
    rf"""|^[ \t]*(?P<directive>#(?:\\\n|{_COMMENT}|"(?:\\.|[^"\\\n])*"|[^\n])*)""",
    re.DOTALL | re.MULTILINE,
)
_ATTRIBUTE = (
    r"__(?:host|device|global|forceinline|noinline|align|launch_bounds|cluster_dims|maxnreg|attribute)__"
    r"|_Pragma"
)
"""The grammar knows these in only some of the positions that nvcc allows, or not at all."""
MACRO = r"_*[A-Z][A-Z0-9_]{2,}"
_SUSPECT = re.compile(rf"\b(?:(?P<attribute>{_ATTRIBUTE})|{MACRO})\b(?P<arguments>\s*\()?")
_QUALIFIER = r"(?:const|volatile|__restrict__|__restrict)\b"
_WORD = rf"(?!{_QUALIFIER})[A-Za-z_]\w*\b"
_DECLARATION = re.compile(
    rf"(?:\s|{_QUALIFIER})*(?!operator\b){_WORD}(?:[\s*&]|{_QUALIFIER})*(?:{_WORD}|[<(]|::)|\s*~\w+\(\)"
)
"""What follows a macro that is no part of a type: a type and a name, or a function's name."""
_OPENCL_WORDS = "(?:kernel|global|local|constant|private|read_only|write_only|read_write)"
_OPENCL_QUALIFIER = re.compile(
    rf"\b__{_OPENCL_WORDS}\b|(?<![\w.>]){_OPENCL_WORDS}\b"
    rf"(?=\s+(?:__attribute__|(?:{_QUALIFIER}\s+)*{_WORD}(?:\s*\*|\s+[A-Za-z_])))"
)
"""OpenCL's qualifiers.

Without underscores they are valid C++ names, so they count only before a declaration.
"""
_NEXT = re.compile(r"\s*([{}])")
_NAME = re.compile(rf"\s*{_WORD}")
_OPERATORS = {"and": "&& ", "or": "||"}
"""The grammar takes `(a) and (b)` for a cast and a call."""
_ENDS_TYPE = re.compile(r"(?:\b(?:void|int|bool|float|double)|[*\"])$")


class Directive(NamedTuple):
    start: int
    text: str
    """Without its comments."""

    @property
    def role(self) -> str:
        """Its part in a conditional: `if`, `el` for `#else` and `#elif`, or `endif`. Empty if it has none."""
        keyword = re.match(r"#\s*(if|el|endif)", self.text)
        return keyword[1] if keyword else ""


class Masked(NamedTuple):
    """Both texts are as long as the original."""

    code: str
    """The text without comments, directives and hidden arms."""
    skeleton: str
    """What the grammar reads: the code without attributes, disruptive macros and the contents of literals."""
    comments: list[range]
    directives: list[Directive]
    hidden_arms: list[range]


def mask(text: str, shown: int) -> Masked:
    """An arm of a conditional that holds the offset `shown` is never hidden."""
    code, skeleton = list(text), list(text)
    comments, directives = [], []
    for lexeme in _LEXEME.finditer(text):
        start, end = lexeme.span()
        if lexeme["literal"]:
            skeleton[start:end] = '"' + " " * (end - start - 2) + '"'
        elif lexeme["comment"] or lexeme["directive"]:
            code[start:end] = skeleton[start:end] = " " * (end - start)
            if lexeme["comment"]:
                comments.append(range(start, end))
            else:
                bare = re.sub(rf"{_COMMENT}|\\\n", " ", lexeme["directive"], flags=re.DOTALL)
                directives.append(Directive(start, bare))
    hidden = []
    for arms in _conditionals(directives):
        kept = next((arm for arm in arms if shown in arm), arms[0])
        count = skeleton[kept.start : kept.stop].count
        if count("{") != count("}") or count("(") != count(")"):
            for arm in (arm for arm in arms if arm != kept):
                code[arm.start : arm.stop] = skeleton[arm.start : arm.stop] = " " * len(arm)
                hidden.append(arm)
    with_symbols = re.sub(r"\b(?:and|or)\b", lambda word: _OPERATORS[word[0]], "".join(skeleton))
    with_symbols = _OPENCL_QUALIFIER.sub(lambda word: " " * len(word[0]), with_symbols)
    return Masked("".join(code), _without_macros(with_symbols), comments, directives, hidden)


def _conditionals(directives: list[Directive]) -> Iterator[list[range]]:
    """The arms of each conditional. An inner conditional comes before the one that holds it."""
    unclosed: list[list[int]] = []
    for directive in directives:
        if directive.role == "if":
            unclosed.append([])
        if directive.role and unclosed:
            unclosed[-1].append(directive.start)
            if directive.role == "endif":
                yield [range(*arm) for arm in itertools.pairwise(unclosed.pop())]


def _without_macros(text: str) -> str:
    pieces, done = [], 0
    for suspect in _SUSPECT.finditer(text):
        if suspect.start() >= done and (replacement := _replacement(text, suspect)):
            pieces += [text[done : suspect.start()], replacement]
            done = suspect.start() + len(replacement)
    return "".join(pieces) + text[done:]


def _replacement(text: str, suspect: re.Match[str]) -> str:
    """What the grammar reads in place of an attribute or a macro. Empty if it parses as a name or a call."""
    start, opening = suspect.span()
    end = closing_parenthesis(text, opening) if suspect["arguments"] else opening
    blank, before = " " * (end - start), text[max(start - 200, 0) : start].rstrip()
    if attribute := suspect["attribute"]:
        # In `[] __device__ (int i) {}`, the parentheses are the lambda's.
        return " " * len(attribute) if attribute in ("__host__", "__device__") else blank
    if _NAME.match(text, end) and (suspect["arguments"] or _ENDS_TYPE.search(before[-7:])):
        return blank  # UNROLL(4) for (...), or void CUDART_CB f()
    if _DECLARATION.match(text, end):
        return blank  # DEVICE int f()
    following = _NEXT.match(text, end)
    brace, holds_statements = following[1] if following else "", ";" in text[start:end]
    if brace == "}" and (holds_statements or before.endswith((";", "}"))):
        return blank[1:] + ";"  # { f(); CHECK(g()) }
    if suspect["arguments"] and (holds_statements or (brace == "{" and before[-1:] in ";{}")):
        return suspect[0].ljust(end - start - 1) + ")"  # NV_IF_TARGET(T, (f();)); or FOR(i, 0, n) {
    return ""


def closing_parenthesis(text: str, inside: int) -> int:
    """The offset just past the parenthesis that closes the one before `inside`, or `inside` if none does."""
    depth = 1
    for parenthesis in re.compile("[()]").finditer(text, inside):
        depth += 1 if parenthesis[0] == "(" else -1
        if not depth:
            return parenthesis.end()
    return inside
