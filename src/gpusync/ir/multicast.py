"""What a multimem address (PTX ISA 8.2.3) is on the CPU and in the checker.

It is an address in the first GPU's copy of some memory, with a tag in its upper bits. The copies lie at equal
distances. The tag indexes the table LAYOUTS, which says how many copies there are and how far apart. An
ordinary address has the tag 0, whose entry has no copies.
"""

from __future__ import annotations

from typing import Any, SupportsIndex

from gpusync.ir.program import Variable
from gpusync.ir.types import Space

TAG_SHIFT = 52
TAGS = 1 << 64 - TAG_SHIFT
COUNT_BITS = 8


class _Layouts(Variable):
    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """A process has one such variable, even for the programs that come from the cache."""
        return "LAYOUTS" if self is LAYOUTS else super().__reduce_ex__(protocol)


LAYOUTS = _Layouts("the multicast objects", Space.GLOBAL, 8 * TAGS, 8, 8)
"""One word for each tag. Its low COUNT_BITS count the copies, and the rest give their distance apart."""
