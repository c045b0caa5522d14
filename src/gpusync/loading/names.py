"""Find a C++ symbol by part of its readable name."""

from __future__ import annotations

import ctypes
import functools
import re
import sys
from collections.abc import Callable, Iterable

_OPENING, _CLOSING = "(<[{", ")>]}"
_SHOWN = 20


class NameNotFound(KeyError):
    """A name that picks out no symbol of a module, or several."""

    def __str__(self) -> str:
        return str(self.args[0])


@functools.cache
def _demangler() -> Callable[..., int | None]:
    library = ctypes.CDLL("libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6")
    demangle = library["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    return demangle


@functools.cache
def readable(symbol: str) -> str:
    """`ns::k<float, 2>(float*, int)` for a mangled symbol; any other as it is."""
    private = re.sub(r"\.intern\.\w+$", "", symbol)  # Relocatable HIP adds this to a static kernel's name.
    address = _demangler()(private.encode(), None, None, None) if symbol.startswith("_Z") else None
    if not address:
        return symbol
    text = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return re.sub(r"^void |\(anonymous namespace\)::|_INTERNAL_\w+::", "", text)


def _without_arguments(symbol: str) -> str:
    """`ns::k` for a template whose symbol is too long for the demangler, as those of CUTLASS are."""
    parts, rest = [], symbol.removeprefix("_Z").removeprefix("N")
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(parts) if parts and rest.startswith("I") else symbol


def split_parameters(text: str) -> tuple[str, list[str]]:
    """What stands before a final list in parentheses, and that list's items."""
    if not text.endswith(")"):
        return text, []
    depth, end = 0, len(text) - 1
    items: list[str] = []
    for place in reversed(range(len(text))):
        depth += (text[place] in _CLOSING) - (text[place] in _OPENING)
        if depth == 0 or (depth == 1 and text[place] == ","):
            items.insert(0, text[place + 1 : end].strip())
            end = place
        if depth == 0:
            break
    return text[:end], [item for item in items if item not in ("", "void")]


def qualified(symbol: str) -> str:
    """The name without its parameters, as in `ns::k<float, 2>`."""
    return split_parameters(readable(symbol))[0]


def identifier(symbol: str) -> str:
    """The bare name, as in `k`."""
    name, count = _without_arguments(qualified(symbol)), 1
    while count:
        name, count = re.subn(r"<[^<>]*>", "", name)
    return name.rpartition("::")[2]


def _plain(name: str) -> str:
    """Without the spaces, casts and suffixes in which two spellings of a name may differ."""
    name = re.sub(r"\b(\d+)[ul]+\b|\b__(?:nv_)?(half|bfloat16)|\bnv_(bfloat16)", r"\1\2\3", name)
    return "".join(name.split())


def matching(name: str, symbols: Iterable[str]) -> list[str]:
    """The symbols that `name` fits best: whole, then without its namespaces, then as any part."""
    wanted, symbols = _plain(name), list(symbols)
    tests: list[Callable[[str], bool]] = [
        lambda symbol: name == symbol or wanted in (_plain(readable(symbol)), _plain(qualified(symbol))),
        lambda symbol: wanted == identifier(symbol) or _plain(qualified(symbol)).endswith(f"::{wanted}"),
        lambda symbol: (
            wanted in _plain(readable(symbol)) and not (is_instance(name) and _is_inside(name, symbol))
        ),
    ]
    return next((found for test in tests if (found := list(filter(test, symbols)))), [])


def is_instance(name: str) -> bool:
    """Whether `name` has the form of a template with its arguments, and is nothing more."""
    return re.fullmatch(r"[\w:]+\s*<[\w\s:,<>*&()+\-.]*>", name) is not None


def _is_inside(name: str, symbol: str) -> bool:
    """Whether `name` only ends a longer identifier in the symbol, as `k<int>` ends `block<int>`."""
    return re.search(rf"\w{re.escape(_plain(name))}", _plain(readable(symbol))) is not None


def the_one(name: str, symbols: list[str], what: str, where: object, hint: str = "") -> str:
    """The only symbol that `name` matches. Otherwise raises NameNotFound, which lists the candidates."""
    found = matching(name, symbols)
    if len(found) == 1:
        return found[0]
    listed = found or symbols
    lines = [f"\n  {readable(symbol)}" for symbol in listed[:_SHOWN]] + ["\n  ..."] * (len(listed) > _SHOWN)
    if found:
        raise NameNotFound(f"{name} could be any of these {what}s of {where}:{''.join(lines)}")
    raise NameNotFound(
        f"{where} has no {what} {name}. It has{':' + ''.join(lines) if lines else ' none.'}{hint}"
    )
