"""Read the PTX in a fat binary, the container in which nvcc embeds a source's device code."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import lz4.block
import zstandard

from gpusync.ir.source import CompileError
from gpusync.loading.compilers.nvcc import capability, rank

HEADER = struct.Struct("<I2xHQ")
"""A fat binary's magic number, and the sizes of its header and of its images."""
MAGIC = 0xBA55ED50
WRAPPER_MAGIC = 0x466243B1
"""The start of the wrapper, the struct through which nvcc's host code points at a fat binary."""
ADD_PTX = (
    "add a virtual architecture, as with nvcc's `-gencode arch=compute_90,code=compute_90`, "
    "or CMake's `-DCMAKE_CUDA_ARCHITECTURES=90`, with no `-real`"
)
_IMAGE = struct.Struct("<H2xIQI6xHI8xQ8xQ")
"""Kind, header size, padded size, compressed size, major version, architecture, flags and plain size."""
_PTX = 1
_LZ4, _ZSTD = 1 << 13, 1 << 15
"""The flags of a compressed image. Older toolkits use LZ4, and newer ones zstd."""
_SUFFIXES = {1 << 20: "a", 1 << 21: "f"}
_RELEASES_AHEAD = 4
"""CUDA 13 writes PTX 9, and CUDA 12 writes PTX 8."""


class PtxImage(NamedTuple):
    arch: str
    """As in sm_90 or sm_90a."""
    release: int
    """The major version of the toolkit that made it."""
    stored: memoryview
    flags: int
    size: int

    def text(self) -> str:
        try:
            if self.flags & _ZSTD:
                data = zstandard.decompress(self.stored, self.size)
            elif self.flags & _LZ4:
                data = lz4.block.decompress(self.stored, self.size)
            else:
                data = bytes(self.stored)
        except (zstandard.ZstdError, lz4.block.LZ4BlockError):
            data = b""
        if b".version" not in data:
            raise CompileError("the PTX in a fat binary cannot be read", fix="give nvcc `-no-compress`")
        return os.fsdecode(data.rstrip(b"\0"))

    def runs_on(self, gpu: str) -> bool:
        """PTX ISA 11.1.2: an `a` target runs only on its own GPU, and an `f` target only in its family."""
        own, theirs = capability(self.arch), capability(gpu)
        if self.arch.endswith("a"):
            return own == theirs
        return own <= theirs and (own // 10 == theirs // 10 or not self.arch.endswith("f"))


def images(data: bytes | memoryview) -> Iterator[PtxImage]:
    """The PTX images in the consecutive fat binaries of `data`. Nothing is copied or decompressed."""
    view, start = memoryview(data), 0
    while start + HEADER.size <= len(view):
        magic, header, size = HEADER.unpack_from(view, start)
        if magic != MAGIC:  # The linker pads between fat binaries.
            start += 8
            continue
        at, start = start + header, start + max(header + size, HEADER.size)
        while at + _IMAGE.size <= min(start, len(view)):
            kind, header, size, packed, major, number, flags, plain = _IMAGE.unpack_from(view, at)
            if kind == _PTX:
                suffix = "".join(letter for bit, letter in _SUFFIXES.items() if flags & bit)
                stored = view[at + header :][: packed or size]
                yield PtxImage(f"sm_{number}{suffix}", major + _RELEASES_AHEAD, stored, flags, plain)
            at += max(header + size, _IMAGE.size)


def best_image(among: Iterable[PtxImage], gpu: str) -> PtxImage | None:
    """The newest image that the GPU can run, which its driver would choose."""
    suitable = (each for each in among if each.runs_on(gpu))
    return max(suitable, key=lambda each: rank(each.arch), default=None)
