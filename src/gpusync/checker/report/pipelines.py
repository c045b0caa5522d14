"""Word the faults of asynchronous pipelines, in terms of operations, waits, phases and bytes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gpusync.checker.engine.state.codes import Cause, Reason, SiteKind
from gpusync.checker.faults import (
    MBARRIER_BYTES,
    MOST_MBARRIERS,
    in_mbarriers,
    initialises,
    waits_on_mbarrier,
)
from gpusync.checker.fixes.links import Gap, Missing
from gpusync.checker.fixes.placement import parting_frame
from gpusync.checker.fixes.remedies import (
    GROUPED,
    Addition,
    Amendment,
    Commit,
    Fence,
    GroupWait,
    Operand,
    PhaseWait,
)
from gpusync.checker.fixes.spelling.language import Language, word
from gpusync.checker.fixes.spelling.lookup import language_of
from gpusync.checker.fixes.spelling.operands import choice_of
from gpusync.checker.fixes.spelling.ptx import SCOPES
from gpusync.checker.report.drafts import Draft, Mark
from gpusync.checker.report.styled import count
from gpusync.checker.run import Subject
from gpusync.checker.run.results import Hang, MbarrierFault, Race, Step, Unawaited, Waiting
from gpusync.checker.run.sites import Site, invalidates, is_mbarrier
from gpusync.checker.run.world.memory import Place
from gpusync.checker.run.world.threads import ThreadId
from gpusync.checker.source import user_frames
from gpusync.ir.attributes import AccessKind, ProxyFence
from gpusync.ir.mbarriers import MbarrierState
from gpusync.ir.ops import Op
from gpusync.ir.source import Span
from gpusync.ir.types import Agent, Scope, Space

_OPERATIONS = {
    Agent.REMOTE: "an `st.async`",
    Agent.BULK_TRACKED: "a bulk copy",
    Agent.BULK_GROUPED: "a bulk copy",
    Agent.WGMMA: "a `wgmma`",
    Agent.TENSOR_LOAD: "a `tcgen05.ld`",
    Agent.TENSOR_STORE: "a `tcgen05.st`",
    Agent.TENSOR_MMA: "a `tcgen05.mma`",
    Agent.TENSOR_COPY: "a `tcgen05.cp`",
    Agent.TENSOR_SHIFT: "a `tcgen05.shift`",
}
_ISSUERS = {
    Agent.WGMMA: "the warpgroup of ",
    **dict.fromkeys([Agent.TENSOR_LOAD, Agent.TENSOR_STORE], "the warp of "),
}
LACKS = {
    Cause.IN_FLIGHT: Missing.WAIT,
    Cause.PROXY: Missing.PROXY,
    Cause.MAP_PROXY: Missing.MAP_FENCE,
    Cause.TENSOR_FENCE: Missing.TENSOR_FENCE,
}
_LABELS = {
    Missing.WAIT: "this lets other threads go on while the operation is in flight",
    Missing.COMMIT: "this covers only operations that have been committed",
    Missing.PHASE: "this lets other threads go on, though nobody here has waited for the phase",
    Missing.LATE_ARRIVAL: "this arrival lets the other thread go on, but comes before the access",
    Missing.PROXY: "this orders the threads, but not the async proxy",
    Missing.MAP_FENCE: "this orders the threads, but not the reads of a tensor map",
    Missing.TENSOR_FENCE: "this orders the threads, but not their `tcgen05` operations",
}


def mbarrier_at(place: Place | None) -> str:
    """An mbarrier that lies in a struct or in dynamic shared memory has no name of its own."""
    if place is None:
        return "the mbarrier"
    place = in_mbarriers(place)
    if len(place.index) == 1 and (
        place.index[0] * MBARRIER_BYTES != place.offset or place.shape[0] > MOST_MBARRIERS
    ):
        return f"the mbarrier at byte {place.offset:,} of `{place.name}`"
    return f"the mbarrier `{place}`"


def _line(span: Span) -> str:
    return f"{os.path.basename(span.file)}:{span.line}"


def _at(site: Site, frame: Span) -> Site:
    return replace(site, instruction=replace(site.instruction, span=frame))


def _lacking(state: MbarrierState) -> str:
    """What keeps a phase from completing."""
    arrivals = (
        f"{state.pending:,} of its {state.expected:,} arrivals" if state.expected > 1 else "its arrival"
    )
    if state.pending_bytes < 0:
        excess = f"has had {count(-state.pending_bytes, 'byte')} more than it expects"
        return f"lacks {arrivals}, and {excess}" if state.pending else excess
    lacks = [arrivals] * bool(state.pending) + [count(state.pending_bytes, "expected byte")] * bool(
        state.pending_bytes
    )
    return f"lacks {' and '.join(lacks)}"


class PipelineWording:
    def __init__(self, subject: Subject, thread: Callable[[ThreadId], str]) -> None:
        """`thread` gives a thread's name."""
        self._subject, self._thread = subject, thread

    def operation(self, site: Site) -> str:
        """What an asynchronous access is a part of, with its article."""
        instruction = site.instruction
        parts = [each.instruction for each in self._subject.sites if each.span == site.span]
        if instruction.agent in (Agent.BULK_TRACKED, Agent.BULK_GROUPED):
            if any(each.attribute is AccessKind.TENSOR_MAP for each in parts):
                return "a tensor copy"
        if instruction.agent is Agent.REMOTE and not any(
            each.op is Op.STORE and each.agent for each in parts
        ):
            return "a `red.async`"
        return (
            language_of(site).phrases.copy
            if instruction.agent is Agent.COPY
            else _OPERATIONS[instruction.agent]
        )

    def actor(self, step: Step) -> str:
        agent, thread = step.site.instruction.agent, self._thread(step.thread)
        return f"{self.operation(step.site)} issued by {_ISSUERS.get(agent, '')}{thread}" if agent else thread

    def access(self, site: Site, verb: str) -> str:
        """A noun with its article, if the access is asynchronous or is to an mbarrier."""
        instruction = site.instruction
        if instruction.agent:
            return f"{self.operation(site)}'s {'signal' if is_mbarrier(instruction) else verb}"
        if not is_mbarrier(instruction):
            return ""
        if instruction.op is Op.STORE:
            return "an `mbarrier.inval`" if invalidates(instruction) else "an `mbarrier.init`"
        return "a wait" if instruction.op is Op.ATOMIC_LOAD else "an arrival"

    def race_hint(self, race: Race) -> str:
        """For a race in a pipeline, of which the log shows nothing more."""
        earlier, language = race.first.site, language_of(race.second.site)
        if initialises(race):
            return (
                f"put {language.name_of(Op.BARRIER)} between `mbarrier.init` and every use, or the cluster's "
                "barrier if a peer uses it. A relaxed arrival there needs `fence.mbarrier_init` before it"
            )
        agent = earlier.instruction.agent
        if race.cause is Cause.IN_FLIGHT and agent in GROUPED:
            wait = language.name_for(GroupWait(agent, commits=True))
            return f"have the threads that issue the operation call {wait} before they signal to others"
        if race.cause is Cause.IN_FLIGHT:
            return "wait on the operation's mbarrier first, for the phase in which it completes"
        fences = {
            Cause.PROXY: [Fence(ProxyFence.ASYNC)],
            Cause.MAP_PROXY: [Fence(ProxyFence.MAP_RELEASE), Fence(ProxyFence.MAP_ACQUIRE)],
            Cause.TENSOR_FENCE: [Fence(ProxyFence.TENSOR_BEFORE), Fence(ProxyFence.TENSOR_AFTER)],
        }
        if race.cause is Cause.UNORDERED:
            return (
                "have the thread that issues the operation wait for the other first, on an mbarrier or at a "
                "barrier; if the operation was meant to come first, have the other thread wait for it"
            )
        before, *after = map(language.name_for, fences[race.cause])
        return f"put {before} between the first access and its barrier or arrival" + "".join(
            f", and {each} between the other thread's wait and the second" for each in after
        )

    def hang(self, hang: Hang, gaps: Sequence[Gap], is_verified: bool, marks: list[Mark]) -> Draft:
        """Word a hang at an mbarrier.

        Of those that are awaited, a partly filled phase is the likeliest cause.
        """
        blamed = {gap.remedy.mbarrier for gap in gaps if isinstance(gap.remedy, Amendment)}

        def likelihood(waiting: Waiting) -> tuple[bool, ...]:
            state = MbarrierState.of(waiting.value)
            return (
                waiting.place in blamed,
                0 < state.pending < state.expected,
                not state.pending,
                state.pending_bytes < 0,
            )

        waiting = max(filter(waits_on_mbarrier, hang.waiting), key=likelihood)
        state, mbarrier = MbarrierState.of(waiting.value), mbarrier_at(waiting.place)
        wrong = [Missing.PARITY, Missing.SAME_PARITY, *[Missing.FIRST_ROUND] * is_verified]
        if gaps and gaps[0].missing in wrong and isinstance(gaps[0].remedy, Amendment):
            return Draft(
                f"threads wait on {mbarrier_at(gaps[0].remedy.mbarrier)} for the wrong parity", marks
            )
        message = f"threads wait on {mbarrier} for a phase that {_lacking(state)}"
        if state.pending_bytes and not state.pending:
            hint = "make the bytes that `expect_tx` counts those of the copies that signal this mbarrier"
        elif state.pending_bytes < 0:
            hint = (
                "have the thread that issues the copies count their bytes, with `mbarrier.arrive.expect_tx`"
            )
        elif state.pending < state.expected:
            hint = (
                "have every thread that the mbarrier counts arrive in each phase, or count only those that do"
            )
        else:
            hint = "nobody arrives in this phase: arrive on every path, and wait only for phases that come"
        return Draft(message, marks, hint)

    @staticmethod
    def waits(waiting: Waiting) -> str:
        state = MbarrierState.of(waiting.value)
        return (
            f"waiting on {mbarrier_at(waiting.place)}, whose phase of parity {state.parity} {_lacking(state)}"
        )

    def unawaited(self, fault: Unawaited) -> Draft:
        site, operation = fault.at.site, self.operation(fault.at.site)
        message = f"a block may end while {operation} still uses its shared memory"
        if not is_mbarrier(site.instruction):
            wait = language_of(site).name_for(
                GroupWait(site.instruction.agent, only_reads=True, commits=True)
            )
            return Draft(message, [(site, f"read by {self.actor(fault.at)}")], f"end the thread with {wait}")
        hint = f"have that block wait on {mbarrier_at(fault.place)} for this phase too, before it ends"
        return Draft(message, [(site, f"{self.actor(fault.at)} signals {mbarrier_at(fault.place)}")], hint)

    def misuse(self, fault: MbarrierFault) -> Draft:
        site, mbarrier, who = fault.at.site, mbarrier_at(fault.place), self.actor(fault.at)
        what, other = self.access(site, "write") or "a write", fault.other
        if fault.reason is Reason.NO_MBARRIER:
            hint = (
                "have one thread make it with `mbarrier.init`, and put a barrier between that and every use, "
                "for the whole cluster if other blocks use it"
            )
            return Draft(
                f"{what} finds {mbarrier} uninitialised, or invalidated", [(site, f"by {who}")], hint
            )
        if fault.reason is Reason.MBARRIER_OVERWRITTEN:
            hint = (
                "let one thread initialise it, and end it with `mbarrier.inval` before its memory is reused"
            )
            links = [(other.site, f"initialised by {self._thread(other.thread)}")] if other else []
            return Draft(
                f"{what} overwrites {mbarrier}, which is still valid",
                [(site, f"by {who}")],
                hint,
                links=links,
            )
        if fault.reason is Reason.REMOTE_WAIT:
            hint = "wait on an mbarrier of the thread's own block, and have the other block arrive there"
            return Draft(f"a wait on {mbarrier} of another block", [(site, f"by {who}")], hint)
        if fault.reason is Reason.EXPECTED_LATE:
            hint = (
                "expect a phase's bytes before its last arrival, or with it, by `mbarrier.arrive.expect_tx`"
            )
            return Draft(
                f"bytes are expected on {mbarrier} only after the phase's last arrival",
                [(site, f"by {who}")],
                hint,
            )
        if fault.reason is Reason.BYTES_TOO_EARLY:
            hint = "issue a phase's copies only once a wait has shown that the phase before is complete"
            message = f"the bytes of {self.operation(site)} may count in the phase before, on {mbarrier}"
            return Draft(message, [(site, f"{who} signals before anybody has waited for that phase")], hint)
        marks = [(site, f"{who} arrives here")]
        if fault.reason is Reason.TOO_MANY_ARRIVALS:
            hint = (
                "initialise it with the number of arrivals in one phase; if it has that already, the thread "
                "has run ahead into the next round, and must first wait until the stage is free"
            )
            return Draft(f"more arrivals on {mbarrier} than its phase has pending", marks, hint)
        links = [(other.site, f"{self.actor(other)} completed the phase before")] if other else []
        hint = (
            "before a thread arrives again, have it wait until the last phase has been seen: "
            "a producer waits for an empty stage, and a consumer for a full one"
        )
        return Draft(
            f"an arrival on {mbarrier} before anybody has waited for its last phase", marks, hint, links=links
        )

    def marks(self, gap: Gap, accesses: Sequence[Span]) -> Iterator[Mark]:
        """The lines that show a gap, besides the `accesses` themselves. A wrapper is marked at its call."""
        remedy, missing, site = gap.remedy, gap.missing, gap.site

        def called(site: Site) -> Site:
            return _at(site, parting_frame(gap.other.span, site.span)) if gap.other else site

        if missing is Missing.BARRIER:
            if gap.other and gap.other.kind is SiteKind.ASYNC_WAIT:
                yield (
                    _at(gap.other, parting_frame(site.span, gap.other.span)),
                    "this waits only for its own threads' operations",
                )
        elif isinstance(remedy, Amendment):
            if site.span not in accesses and missing is not Missing.ANY_ARRIVAL:
                yield _at(site, choice_of(remedy.operand, site.span).frame), _amendment_label(missing, remedy)
        elif missing in _LABELS and site.span not in accesses and not site.span.end_line:
            yield called(site), _LABELS[missing]
        if gap.fence:
            space = "global" if gap.fence.space is Space.GLOBAL else "shared"
            yield called(gap.fence), f"this proxy fence is only for {space} memory"
        if gap.misplaced and not gap.misplaced.span.end_line:
            yield (
                called(gap.misplaced),
                f"this {'fence' if isinstance(remedy, Fence) else 'wait'} comes too late",
            )

    def hint(self, gaps: Sequence[Gap]) -> str:
        if gaps and gaps[0].missing is Missing.ANY_ARRIVAL:
            return _arrival_advice(gaps)
        return ", and ".join(dict.fromkeys(filter(None, map(self._advice, gaps))))

    def _advice(self, gap: Gap) -> str:
        remedy, language = gap.remedy, language_of(gap.site)
        here = _line(parting_frame(gap.other.span, gap.site.span) if gap.other else gap.site.span.user)
        if isinstance(remedy, PhaseWait) and remedy.block is not None and not remedy.is_only_phase:
            here = "the signal that passes it on"
        elif isinstance(remedy, PhaseWait) and len(user_frames(gap.site.span)) > 2:
            here = "the access"  # Deep in a library, no one of its calls is sure to be the place.
        if isinstance(remedy, Amendment):
            has_boxes = any(
                site.instruction.attribute is AccessKind.TENSOR_MAP for site in self._subject.sites
            )
            return _amendment_advice(gap, remedy, language, has_boxes)
        if isinstance(remedy, Addition):
            return _addition_advice(gap, remedy, language.name_for(remedy), here)
        if gap.missing is Missing.FREE_STAGE:
            return (
                "before a stage is refilled, its readers must wait until it is full and then arrive, "
                "and the producer must wait for those arrivals"
            )
        if gap.missing is Missing.LATE_ARRIVAL and gap.other:
            arrival, access = (
                parting_frame(gap.other.span, gap.site.span),
                parting_frame(gap.site.span, gap.other.span),
            )
            return (
                f"arrive at {_line(arrival)} only after {_line(access)}; if that is so already, make the "
                "mbarrier count every thread that arrives, and have the other thread wait for the right phase"
            )
        if gap.missing is Missing.BARRIER and gap.other:
            barrier = {
                Scope.WARP: language.name_of(Op.SYNC_LANE),
                Scope.CLUSTER: language.phrases.cluster_barrier,
            }.get(
                gap.level, f"{language.name_of(Op.BARRIER)}, or a named barrier if only some warps come there"
            )
            behind = _line(parting_frame(gap.site.span, gap.other.span))
            return f"make the threads meet between {behind} and {here}, with {barrier}"
        if gap.missing in (Missing.SCOPE, Missing.ACQUIRE, Missing.RELEASE):
            weak = gap.fence or gap.site
            wanted = SCOPES[gap.level] if gap.missing is Missing.SCOPE else word(gap.missing)
            what = "fence" if gap.fence else "signal" if weak.may_write else "wait"
            return f"give the {what} at {_line(weak.span.user)} `.{wanted}`"
        return ""


def _amendment_label(missing: Missing, amendment: Amendment) -> str:
    if amendment.operand is Operand.GROUPS:
        return f"this leaves the newest {count(amendment.old, 'group')} in flight"
    if amendment.operand is Operand.READ:
        return "this waits until the copy has read its source, and not for its writes"
    if amendment.operand is Operand.BYTES:
        return f"this expects {count(amendment.old, 'byte')}, but the phase's copies bring {amendment.new:,}"
    if missing is Missing.ANY_WAIT:
        return f"no thread ever waits on {mbarrier_at(amendment.mbarrier)}, which this makes"
    if amendment.operand is Operand.ARRIVALS:
        return f"this counts {count(amendment.old, 'arrival')} a phase, but {amendment.new:,} threads arrive"
    if missing is Missing.SAME_PARITY:
        return "this asks for a phase that the thread has seen already, so it passes at once"
    return f"this asks for parity {amendment.old}, but the phase that it needs has parity {amendment.new}"


def _amendment_advice(gap: Gap, amendment: Amendment, language: Language, has_boxes: bool) -> str:
    at, mbarrier = _line(choice_of(amendment.operand, gap.site.span).frame), mbarrier_at(amendment.mbarrier)
    if amendment.operand is Operand.GROUPS:
        return f"give the wait at {at} a count of {amendment.new}, and not {amendment.old}"
    if amendment.operand is Operand.READ:
        return f"wait for the writes too at {at}, with {language.name_for(GroupWait(amendment.agent))}"
    if amendment.operand is Operand.BYTES:
        return (
            f"expect {count(amendment.new, 'byte')} at {at}, and not {amendment.old:,}; or else make the "
            f"copies that signal {mbarrier} bring {amendment.old:,} in each phase"
            + ". A tensor copy always brings its whole box"
            * has_boxes
        )
    if gap.missing is Missing.ANY_WAIT:
        return f"wait on {mbarrier} and its like in each round, before using or refilling what it guards"
    if amendment.operand is Operand.ARRIVALS:
        return f"if those threads all arrive in each phase, make the count {amendment.new:,} at {at}"
    if gap.missing is Missing.SAME_PARITY:
        return f"flip the parity at {at} after each wait on {mbarrier}, since its phases alternate"
    if gap.missing is Missing.FIRST_ROUND:
        return (
            f"nobody has arrived on {mbarrier}. If the first wait at {at} is for a stage that starts empty, "
            "flip its parity, since parity 1 passes at once; otherwise add the arrival"
        )
    return (
        f"flip the parity at {at}: the first phase of an mbarrier has parity 0, and they alternate from there"
    )


def _arrival_advice(gaps: Sequence[Gap]) -> str:
    places = (gap.remedy.mbarrier for gap in gaps if isinstance(gap.remedy, Amendment))
    starved = f"no thread ever arrives on {' or on '.join(dict.fromkeys(map(mbarrier_at, places)))}"
    if wait := gaps[0].other:
        at = _line(parting_frame(gaps[0].site.span, wait.span))
        return f"{starved}: have the threads that wait at {at} arrive once they have finished with a stage"
    return f"{starved}: add the arrival that each round owes it"


def _addition_advice(gap: Gap, addition: Addition, name: str, here: str) -> str:
    if gap.missing is Missing.CLUSTER_START:
        return f"have every thread of the cluster call {name} first"
    if gap.missing is Missing.CLUSTER_END:
        return f"have every thread of the cluster call {name} before it ends"
    if gap.missing is Missing.LAST_WAIT:
        return f"have the thread that issues it call {name} before it ends"
    if isinstance(addition, PhaseWait):
        who = "" if addition.block is None else f", in block {addition.block}"
        parity = f"parity {addition.parity}" if addition.is_only_phase else "the parity of this round's phase"
        move = f"move the wait to before {here}" if gap.misplaced else ""
        return move or f"wait on {mbarrier_at(addition.mbarrier)} for {parity} before {here}{who}"
    if isinstance(addition, Commit):
        if addition.agent >= Agent.TENSOR_MMA:
            return f"follow the operation with {name} on an mbarrier, and wait on that before {here}"
        return f"put {name} after the operation, and before the wait at {here}"
    if isinstance(addition, GroupWait):
        return f"have the threads that issue the operation call {name} before {here}"
    who = (
        "the later thread, after its wait and"
        if isinstance(addition, Fence) and addition.follows_wait
        else "each thread that makes the first access, after it and"
    )
    return f"put {name} in {who} before {here}"
