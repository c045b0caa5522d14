"""Read what an executable or a shared library holds of CUDA, without walking its other symbols."""

from __future__ import annotations

import functools
import mmap
import os
import re
import struct
from collections.abc import Iterator

from gpusync.cache import kept, stamp
from gpusync.loading import fat_binaries

_HEADER = struct.Struct("<4sB13xH12x2Q8xH2x2H")
"""Magic, class, machine, the offsets of the segments and sections, their counts, and the names' section."""
_SEGMENT = struct.Struct("<2I2Q16xQ8x")
"""Type, flags, offset, address and size in memory."""
_SECTION = struct.Struct("<2I16x2QI20x")
"""Name, type, offset, size and link."""
_SYMBOL = [("name", "<u4"), ("info", "u1"), ("", "u1"), ("section", "<u2"), ("value", "<u8", 2)]
_CLASS_64, _X86_64, _LOAD, _INTERPRETER, _RUNS, _FUNCTION = 2, 62, 1, 3, 1, 2
_NVIDIA_PREFIXES = (b"cu", b"__cu", b"nccl", b"__gmon")
_OWN_WRAPPER = struct.pack("<2I", fat_binaries.WRAPPER_MAGIC, 1)
"""The start of the fat binary wrapper that a source registers. The device linker's has version 2."""
REGISTER = "__cudaRegisterFatBinary"
LOAD_NOTICE = "__gmon_start__"
"""The C start files make each object call this function before its constructors, if any object defines it."""


class Elf:
    """Raises ValueError for a file that is no ELF file of x86-64."""

    def __init__(self, path: str) -> None:
        self.path, self.name = path, os.path.basename(path)
        with open(path, "rb") as file:
            self._stamp = stamp(os.fstat(file.fileno()))
            self._data = data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        try:
            magic, width, machine, segments, sections, segment_count, count, names = _HEADER.unpack_from(data)
            if (magic, width, machine) != (b"\x7fELF", _CLASS_64, _X86_64):
                raise ValueError(f"{path} is not built for x86-64")
            self._segments = list(
                _SEGMENT.iter_unpack(data[segments : segments + _SEGMENT.size * segment_count])
            )
            self._table = list(_SECTION.iter_unpack(data[sections : sections + _SECTION.size * count]))
            if sections + _SECTION.size * count > len(data):
                raise IndexError
            self._sections = {self._string(self._table[names][2] + each[0]): each for each in self._table}
        except (struct.error, IndexError):
            raise ValueError(f"{path} is damaged or cut short") from None

    def _string(self, start: int) -> str:
        return os.fsdecode(self._data[start : self._data.find(b"\0", start)])

    def _section(self, name: str) -> memoryview:
        _, _, offset, size, _ = self._sections.get(name, (0,) * 5)
        return memoryview(self._data)[offset : offset + size]

    def _symbols(self, table: str) -> Iterator[tuple[str, int]]:
        """The symbols named like NVIDIA's, each with its function's address, or 0 if it is undefined."""
        if table not in self._sections:
            return
        import numpy as np

        symbols = np.frombuffer(self._section(table), np.dtype(_SYMBOL))
        symbols = symbols[(symbols["section"] == 0) | (symbols["info"] & 15 == _FUNCTION)]
        strings, text = self._table[self._sections[table][4]][2], np.frombuffer(self._data, np.uint8)
        for prefix in _NVIDIA_PREFIXES:
            found = symbols
            for place, byte in enumerate(prefix):
                found = found[text[found["name"].astype(np.int64) + (strings + place)] == byte]
            for name, section, (address, _) in found[["name", "section", "value"]].tolist():
                yield self._string(strings + name), int(address) if section else 0

    @functools.cached_property
    def extent(self) -> range:
        """The addresses that the file gives to its code and data."""
        loaded = [(address, address + size) for kind, _, _, address, size in self._segments if kind == _LOAD]
        return range(min(loaded)[0], max(loaded)[1])

    @functools.cached_property
    def code_pages(self) -> dict[int, int]:
        """For each segment of code, the address of its first page, by that page's offset in the file."""
        code = (each for each in self._segments if each[0] == _LOAD and each[1] & _RUNS)
        return {offset & -mmap.PAGESIZE: address & -mmap.PAGESIZE for _, _, offset, address, _ in code}

    @property
    def is_dynamic(self) -> bool:
        return any(kind == _INTERPRETER for kind, *_ in self._segments)

    @property
    def has_lines(self) -> bool:
        return not self._sections.keys().isdisjoint((".debug_line", ".gnu_debuglink"))

    @functools.cached_property
    def imports(self) -> frozenset[str]:
        return frozenset(name for name, address in self._symbols(".dynsym") if not address)

    @functools.cached_property
    def functions(self) -> dict[str, int]:
        """The address of each function named like NVIDIA's that the file defines, local ones included."""
        symbols = (*self._symbols(".dynsym"), *self._symbols(".symtab"))
        return {name: address for name, address in symbols if address}

    @functools.cached_property
    def has_static_runtime(self) -> bool:
        """Whether the static CUDA runtime is linked in.

        A stripped one is known by `dlvsym` and an error's name.
        """
        if not re.search(rb"\0dlvsym\0", self._section(".dynstr")):
            return False

        def search() -> bool:
            return REGISTER in self.functions or self._data.find(b"cudaErrorInsufficientDriver\0") >= 0

        return kept(f"static runtime in {self.path}", search, repr(self._stamp).encode())

    @property
    def has_device_code(self) -> bool:
        return _OWN_WRAPPER in bytes(self._section(".nvFatBinSegment"))

    @property
    def has_hip_code(self) -> bool:
        return ".hip_fatbin" in self._sections

    @functools.cached_property
    def ptx(self) -> list[fat_binaries.PtxImage]:
        sections = map(self._section, (".nv_fatbin", "__nv_relfatbin"))
        return [image for section in sections for image in fat_binaries.images(section)]
