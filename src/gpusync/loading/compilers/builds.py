"""The options that every compiler of GPU C++ takes, and the cache of each compiler's output."""

from __future__ import annotations

import functools
import importlib.util
import itertools
import os
import pickle
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self, TypeVar

from gpusync.cache import digest, fetch, store
from gpusync.loading.compilers.inputs import Inputs, snapshot

Defines = Mapping[str, object] | Iterable[str] | str
Folders = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]

INSTANCE = "gpusync_instance_"
"""The prefix of the numbered device variables, each of which points at one instance of a kernel template."""
_SEARCH_PATHS = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH")
_OPTIONS_FILE = re.compile(r"(?:@|-optf[=\0]|--options-file[=\0])([^\0,]+)")
T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    """What a compiler needs besides the source."""

    arch: str
    defines: Sequence[str] = ()
    """Each is NAME or NAME=VALUE."""
    includes: Sequence[str | os.PathLike[str]] = ()
    flags: Sequence[str] = ()

    TYPE_HEADERS: ClassVar[Mapping[str, str]] = {}
    """The header that declares each type that a template's arguments may name."""

    @classmethod
    def of(cls, arch: str, defines: Defines, includes: Folders, flags: Iterable[str] | str) -> Self:
        """Make options from any of the forms that `gs.load` accepts."""
        if isinstance(defines, Mapping):
            defines = [name if value is None else f"{name}={_in_c(value)}" for name, value in defines.items()]
        return cls(
            arch,
            (defines,) if isinstance(defines, str) else tuple(defines),
            (includes,) if isinstance(includes, str | os.PathLike) else tuple(includes),
            tuple(flags.split() if isinstance(flags, str) else flags),
        )

    @property
    def preprocessor_options(self) -> list[str]:
        defines = [f"-D{define}" for define in self.defines]
        return defines + [f"-I{os.path.abspath(folder)}" for folder in self.includes]

    def with_instances(self, source: str, instances: Sequence[str]) -> bytes:
        """The source, followed by a variable that instantiates each template that `instances` names."""
        lines = [source]
        for number, name in enumerate(instances):
            headers = (header for word, header in self.TYPE_HEADERS.items() if re.search(word, name))
            lines += [f"#include <{header}>" for header in headers]
            lines += [
                '#line 1 "the kernel\'s name"',
                f"__device__ void* {INSTANCE}{number} = (void*)&{name};",
            ]
        return os.fsencode("\n".join([*lines, ""]))

    def identity(self) -> object:
        """Everything besides these options that decides the compiler's output, such as its version."""
        raise NotImplementedError

    def search_report(self, scratch: Path) -> str:
        """What the preprocessor prints with `-v`, which has the folders in which it looks for headers."""
        raise NotImplementedError

    def cached(self, name: object, compile_: Callable[[], tuple[T, list[str]]]) -> tuple[T, Inputs]:
        """The output of `compile_` and the files that it read.

        The cache serves both until an input changes.
        """
        name = ascii((name, self, self.preprocessor_options))  # A relative folder is named in full.
        paths = [os.environ.get(each) for each in _SEARCH_PATHS]
        key = ascii((self.identity(), paths)).encode() + _own_logic()
        if stored := fetch(name, key):
            made, earlier = pickle.loads(stored)
            if earlier.holds:
                return made, earlier.inputs
        started = time.time()
        made, files = compile_()
        inputs = Inputs.of([*files, *filter(os.path.isfile, _OPTIONS_FILE.findall("\0".join(self.flags)))])
        with tempfile.TemporaryDirectory() as scratch:
            report = self.search_report(Path(scratch))
        if found := snapshot(inputs, report, started):
            store(name, key, pickle.dumps((made, found)))
        return made, inputs


@functools.cache
def _own_logic() -> bytes:
    """A digest of our modules that add to a compiler's options, or that define what the cache stores."""
    names = "builds.py", "inputs.py", "nvcc.py", "clang.py", "opencl.py"
    return digest(*(Path(__file__).with_name(name).read_bytes() for name in names))


def package_folders(name: str) -> list[Path]:
    """The folders of an installed Python package, which is not imported."""
    spec = importlib.util.find_spec(name)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]


def tool_identity(path: str | None) -> object:
    """A value that changes when a program is replaced, but not when the same one is installed again."""
    return path and (os.path.realpath(path), os.path.getsize(path))


def _in_c(value: object) -> object:
    return int(value) if isinstance(value, bool) else value


def instance_symbol(code: str, number: int) -> str | None:
    """The kernel that the variable with this number points at, in PTX or in LLVM IR."""
    found = re.search(rf"\b{INSTANCE}{number} = (?:[^@;\n]*@)?([\w$.]+)", code)
    return found[1] if found else None


def take_out(
    option: re.Pattern[str], words: Iterable[str], passed_on: re.Pattern[str]
) -> tuple[list[str], list[str]]:
    """A command line without the options that match `option`, and the values of those options.

    The word after an option that matches `passed_on` is that option's value, and is always kept.
    """
    kept, values, remaining = [], [], iter(words)
    for word in remaining:
        if option.match(word):
            values.append(word.partition("=")[2] if "=" in word else next(remaining, ""))
        else:
            kept += [word, *itertools.islice(remaining, bool(passed_on.fullmatch(word)))]
    return kept, values


def including(path: Path) -> str:
    """A line of source that includes the file, so that its name never passes through a compiler's shell."""
    name = str(path.absolute())
    return f"#include <{name}>" if '"' in name else f'#include "{name}"'


def diagnostics(output: str, scratch: Path) -> str:
    """A compiler's diagnostics, without the lines that name the temporary file which `including` wrote."""
    lines = output.strip().splitlines()
    return "\n".join(line for line in lines if not line.startswith(f"In file included from {scratch}"))
