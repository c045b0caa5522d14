"""Positions in a user's source, and the error that points at one."""

from __future__ import annotations

import linecache
import os
import zlib
from collections.abc import Iterator
from typing import NamedTuple


class Span(NamedTuple):
    """A stretch of source. Lines count from 1; columns are UTF-8 offsets from 0, as in `ast`.

    An `end_line` of 0 means that only the line is known. Code that was inlined has the call as its
    `caller`, so equal spans are one site, reached by one path of calls.
    """

    file: str
    line: int
    column: int = 0
    end_line: int = 0
    end_column: int = 0
    caller: Span | None = None
    library: bool = False
    """Whether this is code that the user calls but did not write: gpusync's library or a vendor's header."""
    dialect: str = ""
    """`HIP` or `OPENCL` if clang compiled the file in that language, which its text need not show."""

    def stack(self) -> Iterator[Span]:
        """This span, then each call that led to it."""
        span: Span | None = self
        while span is not None:
            yield span
            span = span.caller

    @property
    def user(self) -> Span:
        """The innermost place that the user wrote."""
        if not self.library:
            return self
        return next((span for span in self.stack() if not span.library), self)

    def whole_lines(self, first: int, last: int) -> Span:
        """Other lines of the same file."""
        return Span(self.file, first, 0, last, dialect=self.dialect)

    def excerpt(self) -> str:
        """The first line of the span, indented, with carets under it. Empty if the file is gone."""
        line = linecache.getline(self.file, self.line).rstrip()
        text = line.lstrip()
        if not text:
            return ""
        if not self.end_line:
            return f"    {text}"
        encoded = line.encode()
        end = self.end_column if self.end_line == self.line else len(encoded)
        before = encoded[: self.column].decode(errors="ignore").lstrip()
        marked = encoded[self.column : end].decode(errors="ignore")
        return f"    {text}\n    {' ' * len(before)}{'^' * max(1, len(marked))}"

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


HIP, OPENCL = "HIP", "OpenCL C"
NOWHERE = Span("<generated>", 0, library=True)


class CompileError(Exception):
    """A kernel that cannot be compiled: where, why, and what to write."""

    def __init__(self, message: str, *, at: Span | None = None, fix: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.at = at
        self.fix = fix

    def __str__(self) -> str:
        if self.at is None:
            lines = [self.message]
        else:
            at = self.at.user
            lines = [f"{at}: error: {self.message}", at.excerpt()]
            lines += [f"called from {call}" for call in list(at.stack())[1:] if not call.library]
        if self.fix:
            lines.append(f"fix: {self.fix}")
        return "\n".join(filter(None, lines))


def extension(file: str | os.PathLike[str]) -> str:
    """The file's extension in lower case, with its dot. `.C` gives `.cpp`, as compilers take it for C++."""
    suffix = os.path.splitext(file)[1]
    return ".cpp" if suffix == ".C" else suffix.lower()


def remembered(text: str, name: str, folder: str = "") -> str:
    """A file name under which reports can quote a text that is in no file."""
    file = os.path.join(folder, f"<{name} {zlib.crc32(text.encode(errors='replace')):08x}>")
    remember_as(file, text)
    return file


def remember_as(file: str, text: str) -> None:
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
