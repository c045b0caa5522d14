"""How Python's libraries spell the calls that a hint names."""

from __future__ import annotations

import re

from gpusync.checker.source import source_lines

_CALLS = ("cudaEventRecord", "cudaStreamWaitEvent", "cudaStreamSynchronize", "cudaDeviceSynchronize")
_SPELLINGS = {
    "torch": (
        "stream.record_event()",
        "stream.wait_event(event)",
        "stream.synchronize()",
        "torch.cuda.synchronize()",
    ),
    "cupy": (
        "stream.record()",
        "stream.wait_event(event)",
        "stream.synchronize()",
        "cupy.cuda.Device().synchronize()",
    ),
    "numba": ("event.record(stream)", "event.wait(stream)", "stream.synchronize()", "cuda.synchronize()"),
    "warp": ("wp.record_event()", "wp.wait_event(event)", "wp.synchronize_stream()", "wp.synchronize()"),
}


def respelled(hint: str, file: str) -> str:
    """Spell a hint's calls as the library that `file` imports does. Of several, the first listed wins."""
    imports = re.findall(r"(?m)^\s*(?:import ([\w., ]+)|from (\w+))", "\n".join(source_lines(file)))
    imported = re.findall(r"(?<![\w.])\w+", " ".join(map("".join, imports)))
    spelling = next((calls for library, calls in _SPELLINGS.items() if library in imported), _CALLS)
    for call, spelled in zip(_CALLS, spelling, strict=True):
        hint = hint.replace(call, spelled)
    return hint
