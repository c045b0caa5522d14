"""Put a finding into OpenCL's words, in which local memory is what a work-group shares."""

from __future__ import annotations

import re

from gpusync.checker.fixes.links import Missing
from gpusync.checker.report.findings import Finding
from gpusync.checker.report.hints import INACTIVE_LANE_HINT
from gpusync.checker.report.waves import BARE_BARRIER, BARE_LABELS, reworded

_WORDS = {
    "thread": "work-item",
    "block": "work-group",
    "warp": "sub-group",
    "shared": "local",
    "local": "private",
    Missing.SPACE.value: "a missing fence flag",
    BARE_BARRIER: "a barrier with no flags",
    **dict.fromkeys(BARE_LABELS.values(), "this orders no memory"),
    INACTIVE_LANE_HINT: "have the whole sub-group make the call, or use a `sub_group_non_uniform_` function",
}
_ANY_WORD = re.compile(
    rf'`[^`]*`|"[^"]*"|(?<![\w./-])({"|".join(map(re.escape, _WORDS))})(?=s?(?![\w-]|\.\w))'
)


def in_opencl(finding: Finding) -> Finding:
    def change(text: str) -> str:
        # A work-item's private arrays all go by this one name.
        text = text.replace("`local memory", "`private memory")
        return _ANY_WORD.sub(lambda match: _WORDS.get(match[0], match[0]), text)

    return reworded(finding, change)
