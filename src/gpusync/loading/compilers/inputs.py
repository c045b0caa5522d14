"""Tell whether a compiler would read what it read before, without running even its preprocessor.

It would if no file that it read has changed, and no file has appeared where it looked for one in vain.
"""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpusync.cache import cached, digest, stamp
from gpusync.frontends.sources import source_file

_SOUGHT = re.compile(rb'(?:include|INCLUDE)\w*[ \t(]*[<"]([^>"\n\0]+)[>"]')
"""Matches the header's name in `#include`, `__has_include`, and the macros that libraries put around that."""
_BY_MACRO = re.compile(rb"#[ \t]*include[ \t]+\w")
_SEARCHED = re.compile(r'(?m)^ (\S.*)|^\w[^"\n=]*"(.+)"$')
"""Matches a folder in what gcc or clang prints with `-v`, be it searched or left out as missing."""


class Inputs(NamedTuple):
    """The files that went into a build."""

    own: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()

    @classmethod
    def of(cls, files: Iterable[str]) -> Inputs:
        is_library = {file: source_file(file)[1] for file in files}
        own = tuple(file for file in is_library if not is_library[file])
        return cls(own, tuple(file for file in is_library if is_library[file]))

    @property
    def files(self) -> tuple[str, ...]:
        return self.own + self.libraries

    def named(self, *names: str) -> Path | None:
        """The first of the files that has one of these names."""
        endings = tuple(os.sep + name for name in names)
        return next((Path(file) for file in self.libraries + self.own if file.endswith(endings)), None)

    def users_texts(self) -> dict[str, str]:
        """The current text of each of the user's own files."""
        return {file: Path(file).read_text("latin-1") for file in self.own if os.path.isfile(file)}

    def digest(self) -> bytes:
        """A digest of what the files hold now. A library's are read again only if they have been touched."""
        stamps = repr([tuple(stamp(os.stat(file))) for file in self.libraries]).encode()
        name = "headers " + "\0".join(self.libraries)
        return _contents(self.own) + cached(name, stamps, lambda: _contents(self.libraries))


class UserFiles:
    """The user's own files among a build's inputs, with the text that each had at the time."""

    def __init__(self, inputs: Inputs | None = None) -> None:
        self._inputs = inputs or Inputs()
        self.texts = self._inputs.users_texts()

    @property
    def have_changed(self) -> bool:
        return self._inputs.users_texts() != self.texts


def _contents(files: Sequence[str]) -> bytes:
    return digest(*(digest(os.fsencode(os.path.abspath(file)), Path(file).read_bytes()) for file in files))


class Snapshot(NamedTuple):
    """All that a build found in the file system."""

    inputs: Inputs
    contents: bytes
    absent: dict[str, frozenset[str]]
    """For each folder, the missing names at which the compiler would otherwise have found a header."""
    present: dict[str, str]
    """Each path at which the user's files may have found a header, with the file that the path led to.

    These are recorded because a compiler lists no file that only `__has_include` found, and because gcc may
    list a symbolic link's target in place of the link.
    """

    @property
    def holds(self) -> bool:
        try:
            is_unchanged = self.inputs.digest() == self.contents
            is_found = all(os.path.samefile(*each) for each in self.present.items())
        except OSError:
            return False
        is_unshadowed = all(names.isdisjoint(_listing(folder)) for folder, names in self.absent.items())
        return is_unchanged and is_unshadowed and is_found


def snapshot(inputs: Inputs, verbose: str, started: float) -> Snapshot | None:
    """Record what a build found. `verbose` is what the compiler prints with `-v`.

    Returns None if a file has changed since the build `started`, or if the compiler's list of files cannot
    spell its name.
    """
    folders = {found[0] or found[1] for found in _SEARCHED.findall(verbose) if " -" not in found[0]}
    try:
        contents, sought = inputs.digest(), {file: _sought_by(file) for file in inputs.files}
        by_macro = {file for file in inputs.own if _BY_MACRO.search(Path(file).read_bytes())}
        if not folders or any(os.stat(file).st_ctime >= started for file in inputs.files):
            return None
    except OSError:
        return None
    # If a macro supplied a header's name, the name shows only in the path of the file that was found.
    roots = [os.path.join(folder, "") for folder in folders]
    names = {file.removeprefix(root) for root in roots for file in inputs.files if file.startswith(root)}
    search = _Search()
    for folder in folders:
        search.look(folder, names.union(*sought.values()))
    for file in inputs.files:
        search.look(os.path.dirname(file), sought[file] | names if file in by_macro else sought[file])
    asked = {os.path.basename(name) for file in inputs.own for name in sought[file]}
    named = (path for path in search.found if os.path.basename(path) in asked)
    present = {path: os.path.realpath(path) for path in filter(os.path.exists, named)}
    absent = {folder: frozenset(each) for folder, each in search.absent.items()}
    return Snapshot(inputs, contents, absent, present)


def _sought_by(file: str) -> set[str]:
    return set(map(os.fsdecode, _SOUGHT.findall(Path(file).read_bytes())))


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder or os.curdir)
    except OSError:
        return []


class _Search:
    """Looks for headers as a preprocessor does, but in every folder, and notes where each path ends."""

    def __init__(self) -> None:
        self.absent: dict[str, set[str]] = defaultdict(set)
        self.found: set[str] = set()
        self._entries = functools.cache(lambda folder: {os.curdir, os.pardir, "", *_listing(folder)})

    def look(self, folder: str, names: Iterable[str]) -> None:
        for name in names:
            for parent, part in _steps(os.sep if name.startswith(os.sep) else folder, name):
                if part not in self._entries(parent):
                    self.absent[parent].add(part)
                    break
            else:
                self.found.add(os.path.join(folder, name))


def _steps(folder: str, name: str) -> Iterator[tuple[str, str]]:
    for part in name.split(os.sep):
        yield folder, part
        folder = os.path.join(folder, part)
