"""Compile edited CUDA C++ in a mirror of the file system, where `#include` finds the edited headers."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from gpusync.ir.source import remembered
from gpusync.loading.compilers.builds import including
from gpusync.loading.compilers.nvcc import Build
from gpusync.loading.edited.files import EditedFile, Files, edited_file

_INCLUDE_FLAG = re.compile(r"(?:^|\0)(?:-I|--include-path)[=\0]?([^\0]+)")


class FileSource:
    """A `.cu` file, and how it was built."""

    def __init__(self, build: Build, path: Path) -> None:
        self._build, self._path = build, Path(os.path.abspath(path))
        flagged = (
            each for listed in _INCLUDE_FLAG.findall("\0".join(build.flags)) for each in listed.split(",")
        )
        self._includes = [Path(os.path.abspath(folder)) for folder in (*build.includes, *flagged)]
        self.ptx = functools.lru_cache(maxsize=8)(self._ptx)

    def _ptx(self, files: Files, instances: tuple[str, ...] = ()) -> str:
        with tempfile.TemporaryDirectory() as root:
            stored = (file for file in files if os.path.isfile(file.path))
            _mirror(root, list(stored), [self._path.parent, *self._includes])
            build = replace(self._build, includes=[f"{root}{folder}" for folder in self._includes])
            return build.ptx(including(Path(f"{root}{self._path}")), self._path, instances).replace(root, "")


@functools.lru_cache(maxsize=8)
def text_ptx(build: Build, name: str, code: str, files: Files, instances: tuple[str, ...] = ()) -> str:
    """For code that is in no file, and that reports know by this name."""
    return build.ptx(with_name(name, code, files), name, instances)


def with_name(name: str, code: str, files: Files = ()) -> str:
    """The code as these files have it, after a line that tells the compiler its name."""
    own = edited_file(files, name)
    return own.aliased if own else f'#line 1 "{name}"\n{code}'


def name_for(code: str, kind: str) -> str:
    """nvcc makes a file's name absolute, and writes it into the PTX with no escapes."""
    return remembered(code, kind, re.sub(r'["\\\n]', "_", os.getcwd()))


def _mirror(root: str, files: Sequence[EditedFile], searched: Iterable[Path]) -> None:
    """Make the folders that lead to the files and to those searched. All else in them is a symbolic link."""
    paths = [Path(os.path.abspath(file.path)) for file in files]
    ends = {*searched, *(path.parent for path in paths)}
    folders = {folder for end in ends for folder in (end, *end.parents)}
    for folder in folders:
        os.makedirs(f"{root}{folder}", exist_ok=True)
    # No link exists yet, so none of these writes can reach a file of the user's.
    for file, path in zip(files, paths, strict=True):
        Path(f"{root}{path}").write_bytes(os.fsencode(file.aliased))
    for folder in folders:
        with contextlib.suppress(PermissionError, FileNotFoundError):
            for name in set(os.listdir(folder)) - set(os.listdir(f"{root}{folder}")):
                os.symlink(folder / name, f"{root}{folder / name}")
