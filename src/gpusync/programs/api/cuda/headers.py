"""Read enumerations and structures from the toolkit's own header, since they differ among its releases."""

from __future__ import annotations

import bisect
import ctypes
import functools
import re
from pathlib import Path
from typing import Any

_TYPES: dict[str, Any] = {
    "char": ctypes.c_char,
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "long": ctypes.c_long,
    "size_t": ctypes.c_size_t,
    "cudaUUID_t": ctypes.c_char * 16,
}
_FIELD = re.compile(r"(\w[\w ]*?)([\s*]+)(\w+)\s*(?:\[(\d+)\])?\s*;")


class Header:
    def __init__(self, path: Path) -> None:
        self._text = re.sub(r"/\*(?s:.*?)\*/|//.*", "", path.read_text(errors="replace"))
        self._path = path
        self.values = functools.cache(self._values)
        self.structure = functools.cache(self._structure)

    @functools.cached_property
    def version(self) -> int:
        """As in 13000."""
        text = self._path.with_name("cuda_runtime_api.h").read_text(errors="replace")
        return int(re.findall(r"#define CUDART_VERSION\s+(\d+)", text)[0])

    @functools.cached_property
    def driver(self) -> Header:
        return Header(self._path.with_name("cuda.h"))

    @functools.cached_property
    def driver_versions(self) -> dict[str, list[int]]:
        """For each of the driver's functions, the releases that gave it a new version, in order."""
        text = "".join(file.read_text(errors="replace") for file in self._path.parent.glob("cuda*Typedefs.h"))
        versions: dict[str, list[int]] = {}
        for function, version in re.findall(r"\*\s*PFN_(\w+?)_v(\d+)\)", text):
            bisect.insort(versions.setdefault(function, []), int(version))
        return versions

    def _body(self, keyword: str, name: str) -> str:
        found = re.search(rf"\b{keyword}\s+(?:__device_builtin__\s+)?{name}\s*\{{([^}}]*)", self._text)
        if not found:
            raise ValueError(f"{self._path} does not declare {name}")
        return found[1]

    def _values(self, enumeration: str) -> dict[str, int]:
        pairs = re.findall(r"(\w+)\s*=\s*(\d\w*)", self._body("enum", enumeration))
        return {name: int(value, 0) for name, value in pairs}

    def name(self, enumeration: str, value: int) -> str:
        """Empty if the enumeration has no such value."""
        return next((name for name, each in self.values(enumeration).items() if each == value), "")

    def _structure(self, name: str) -> type[ctypes.Structure]:
        fields = []
        for type_name, stars, field, length in _FIELD.findall(self._body("struct", name)):
            type_ = _TYPES[
                "size_t" if "*" in stars else "int" if type_name.startswith("enum ") else type_name
            ]
            fields.append((field, type_ * int(length) if length else type_))
        return type(name, (ctypes.Structure,), {"_fields_": fields})

    def packed(self, structure: str, values: dict[str, Any]) -> bytes:
        """Fields that are not given are zero, and those that this release lacks are left out."""
        return bytes(self.structure(structure)(**values))
