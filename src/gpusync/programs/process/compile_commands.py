"""Learn how a prebuilt program's sources were compiled, from the compile_commands.json of its build."""

from __future__ import annotations

import functools
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpusync.loading.compilers.nvcc import PASSED_ON, without_architectures

FILE = "compile_commands.json"
_OUTPUTS = re.compile(r"-(o|MF|MT|x)")
"""These options take the next word as their value, and do not affect the PTX."""
_PHASES = re.compile(r"-(c|MD|MMD|lineinfo|-generate-line-info)")
_SEARCHED = re.compile(r"(-I|-isystem=?)(.+)")


def commands_near(binary: Path) -> dict[Path, tuple[str, ...]]:
    """nvcc's flags for each CUDA source, from the nearest folder above the binary that lists them."""
    listing = next((folder / FILE for folder in binary.parents if (folder / FILE).is_file()), None)
    return _read(listing) if listing else {}


@functools.cache
def _read(listing: Path) -> dict[Path, tuple[str, ...]]:
    """A listing that cannot be read counts as none, since it only serves to try fixes."""
    commands = {}
    try:
        for entry in json.loads(listing.read_bytes()):
            folder, (compiler, *words) = (
                Path(entry["directory"]),
                entry.get("arguments") or shlex.split(entry["command"]),
            )
            if Path(compiler).name == "nvcc":
                flags = _flags([word for word in words if word != entry["file"]], folder)
                commands[(folder / entry["file"]).resolve()] = tuple(without_architectures(flags)[0])
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}
    return commands


def _flags(words: Sequence[str], folder: Path) -> Iterator[str]:
    remaining = iter(words)
    for word in remaining:
        if word in ("--options-file", "-optf"):
            yield from _flags(shlex.split((folder / next(remaining, "")).read_text()), folder)
        elif _OUTPUTS.fullmatch(word):
            next(remaining, "")
        elif PASSED_ON.fullmatch(word):
            yield from (word, next(remaining, ""))
        elif searched := _SEARCHED.fullmatch(word):
            yield f"{searched[1]}{folder / searched[2]}"
        elif not _PHASES.fullmatch(word):
            yield "-rdc=true" if word == "-dc" else word
