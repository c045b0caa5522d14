"""Assemble PTX with the toolkit's ptxas, for a driver that is too old to do so.

NVIDIA's "Minor Version Compatibility" has a driver load the machine code of any toolkit of its major release.
"""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from pathlib import Path

from gpusync.cache import kept
from gpusync.ir.source import CompileError
from gpusync.loading.compilers.nvcc import find_nvcc


def cubin(ptx: bytes, arch: str, driver_version: int) -> bytes | None:
    """The machine code, or None if ptxas is missing, of another major release, or rejects the PTX."""
    try:
        ptxas = Path(find_nvcc()).resolve().with_name("ptxas")
        version = subprocess.run([ptxas, "--version"], capture_output=True, check=False).stdout
    except (CompileError, OSError):
        return None
    if not re.search(rb"release %d\." % (driver_version // 1000), version):
        return None

    def assemble() -> bytes | None:
        with tempfile.TemporaryDirectory() as folder:
            source, made = Path(folder, "module.ptx"), Path(folder, "module.cubin")
            source.write_bytes(ptx)
            command = [os.fspath(ptxas), f"-arch={arch}", os.fspath(source), "-o", os.fspath(made)]
            failed = subprocess.run(command, capture_output=True, check=False).returncode
            return None if failed else made.read_bytes()

    return kept(f"cubin for {arch}", assemble, ptx, version)
