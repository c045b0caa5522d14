"""Words for what is particular to AMD: waves, their size, their locks and their bare barriers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gpusync.checker.engine.state.codes import Reason
from gpusync.checker.faults import steps_of
from gpusync.checker.fixes.edits import Action, Edit, Strength
from gpusync.checker.fixes.links import Gap, Missing
from gpusync.checker.fixes.search import Diagnosis
from gpusync.checker.fixes.spelling.lookup import language_at, language_of
from gpusync.checker.fixes.waves.width import NARROW_TARGET
from gpusync.checker.report.findings import Finding
from gpusync.checker.report.hints import waits_in_acquire
from gpusync.checker.run.results import Fault, Hang, LaneFault
from gpusync.checker.source import Location, source_line, written_at
from gpusync.ir.attributes import AtomicOp
from gpusync.ir.ops import Op
from gpusync.ir.source import OPENCL
from gpusync.ir.types import Order

_WARP = re.compile(r'`[^`]*`|"[^"]*"|(?<![\w.-])warp(?=s?\b)')
_ANY_SIZE = (
    "write it for waves of any size: use `warpSize` in place of 32, start shuffles at `warpSize / 2`, keep "
    "ballots in `unsigned long long` with `__popcll` and `__ffsll`, and name every lane with `~0ull`"
)
BARE_BARRIER = "a barrier without its fences"
BARE_LABELS = {
    Missing.RELEASE: "no fence releases before this barrier",
    Missing.ACQUIRE: "no fence acquires after this barrier",
}
_WAIT = "__builtin_amdgcn_s_waitcnt"
_BARE = "a bare barrier only makes threads meet: without fences, the compiler may move accesses across it"


def reworded(finding: Finding, change: Callable[[str], str]) -> Finding:
    """The message of an assertion is the user's own, and stays."""
    return replace(
        finding,
        message=finding.message if finding.kind == "assert" else change(finding.message),
        locations=tuple(dict.fromkeys(replace(at, label=change(at.label)) for at in finding.locations)),
        notes=tuple(map(change, finding.notes)),
        fix=change(finding.fix),
    )


def in_waves(finding: Finding) -> Finding:
    """Say wave for warp, except in quoted code."""
    return reworded(finding, lambda text: _WARP.sub(lambda m: "wave" if m[0] == "warp" else m[0], text))


def with_width(finding: Finding, diagnosis: Diagnosis) -> Finding:
    """Point at the text that assumes 32 lanes, if the fault comes from that."""
    if not diagnosis.on_32_lanes and not (diagnosis.assumptions and _is_for_32_lanes(diagnosis.fault)):
        return finding
    marks = [Location.of(each.at, each.label, "link") for each in diagnosis.assumptions]
    notes = finding.notes
    if diagnosis.on_32_lanes:
        rules = diagnosis.subject.rules
        notes = (
            f"on {NARROW_TARGET}, with 32 lanes, there is no such fault; {rules.name} has {rules.lanes}",
            *notes,
        )
    fix = finding.fix if finding.changes else _ANY_SIZE
    return replace(finding, locations=(*finding.locations, *marks), notes=notes, fix=fix)


def _is_for_32_lanes(fault: Fault) -> bool:
    if not isinstance(fault, LaneFault):
        return False
    return fault.reason is Reason.HALF_WAVE or (
        fault.reason is Reason.NOT_IN_MASK and fault.mask == 0xFFFFFFFF
    )


def bare_barrier_notes(gaps: Sequence[Gap]) -> Iterator[str]:
    bare = (gap.site.span for gap in gaps if gap.site.is_bare and not gap.fence)
    for at in [written_at(span) for span in bare if span.dialect != OPENCL][:1]:
        follows_wait = any(_WAIT in source_line(at.file, line) for line in (at.line - 1, at.line))
        yield _BARE + f". `{_WAIT}` is no fence" * follows_wait


def barrier_hint(gaps: Sequence[Gap]) -> str:
    """Empty unless all that is missing is the fences of a bare barrier, or a fence's other memory."""
    advice = []
    for gap in gaps:
        at = written_at((gap.fence or gap.site).span)
        if gap.missing is Missing.SPACE:
            advice.append(f"have the fences on line {at.line} order shared and global memory")
        elif not gap.site.is_bare:
            return ""
        elif gap.fence:
            advice.append(f"give the fence on line {at.line} the scope of its barrier")
        else:
            fence = Edit(Action.BEFORE, at, Op.FENCE, Strength(Order[gap.missing.name], gap.site.scope))
            side = "before" if gap.missing is Missing.RELEASE else "after"
            call = language_at(at).statement(fence)
            what = f"`{call.rstrip(';')}`" if call else "a fence"
            advice.append(f"put {what} {side} the barrier on line {at.line}")
    return ", and ".join(dict.fromkeys(advice))


def wave_wait_hint(hang: Hang) -> str:
    poll = steps_of(hang)[0].site
    language = language_of(poll)
    loop = language.phrases.wave_lock
    if any(map(waits_in_acquire, hang.waiting)):
        return "take the lock in a `with`, which lets the lanes of a wave take turns"
    if not loop:
        return "use `gs.Mutex`, or do the guarded work inside a loop that ends on a ballot"
    lock = f"let one lane of each wave take the lock, or unlock inside a loop that ends on a vote: {loop}"
    if poll.instruction.op is Op.ATOMIC_CAS or poll.instruction.attribute is AtomicOp.EXCHANGE:
        return lock
    order = f"have it write before the wait, with {language.name_of(Op.SYNC_LANE) or 'a barrier'} between"
    return f"put the awaited lane in another wave, or {order}. For a lock, {lock}"
