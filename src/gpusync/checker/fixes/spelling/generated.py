"""NVIDIA Warp and TileLang place a kernel's barriers themselves, so its faults get only hints.

So do those of LLVM IR that has no source.
"""

from __future__ import annotations

from gpusync.checker.fixes.edits import Edit
from gpusync.checker.fixes.spelling.language import Language, Phrases, Spelling
from gpusync.checker.source import source_lines
from gpusync.ir.ops import Op
from gpusync.ir.types import Space


class Generated(Language):
    phrases = Phrases(grid_barrier="a second launch", cluster_barrier="a second launch")

    def name_of(self, barrier: Op, space: Space = Space.GENERIC) -> str:
        is_tilelang = any("tilelang" in line for line in source_lines(self.at.file))
        return ("`T.sync_threads()`" if is_tilelang else "a barrier") if barrier is Op.BARRIER else ""

    def statement(self, edit: Edit) -> str | None:
        return None

    def set(self, edit: Edit) -> Spelling | None:
        return None
