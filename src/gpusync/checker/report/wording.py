"""Put a raw fault, and the gaps behind it, into the words of a finding."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpusync.checker.engine.state.codes import HOST, Convention, Interleaving, Reason, SiteKind
from gpusync.checker.faults import (
    early_steps,
    in_elements,
    initialises,
    is_asynchronous,
    is_overlap,
    reads_through_cache,
    steps_of,
    waits_on_mbarrier,
)
from gpusync.checker.fixes.edits import in_text_order
from gpusync.checker.fixes.links import Gap, Missing
from gpusync.checker.fixes.search import MOST_FINDINGS, Diagnosis
from gpusync.checker.fixes.spelling.language import word
from gpusync.checker.fixes.spelling.lookup import spell
from gpusync.checker.patches import in_order, unified_diff
from gpusync.checker.report.conventions import CONVENTIONS
from gpusync.checker.report.drafts import Draft, one
from gpusync.checker.report.findings import Finding
from gpusync.checker.report.hints import (
    INACTIVE_LANE_HINT,
    RUN_AHEAD_HINT,
    STALE_HINT,
    assertion_hint,
    fence_hint,
    is_too_narrow,
    misuse_hint,
    polling_hint,
    race_hint,
    range_hint,
    task_race_hint,
    waits_in_acquire,
    waits_in_library,
)
from gpusync.checker.report.opencl import in_opencl
from gpusync.checker.report.pipelines import LACKS, PipelineWording, mbarrier_at
from gpusync.checker.report.registers import register_words
from gpusync.checker.report.styled import count
from gpusync.checker.report.waves import (
    BARE_BARRIER,
    BARE_LABELS,
    bare_barrier_notes,
    barrier_hint,
    in_waves,
    wave_wait_hint,
    with_width,
)
from gpusync.checker.run import Subject
from gpusync.checker.run.results import (
    SURVIVED,
    BadAccess,
    BarrierFault,
    Fault,
    Hang,
    LaneFault,
    MbarrierFault,
    Race,
    RegisterFault,
    Run,
    Step,
    Unawaited,
    UnsetUse,
    Waiting,
)
from gpusync.checker.run.sites import Site, is_mbarrier
from gpusync.checker.run.world.memory import Place
from gpusync.checker.run.world.tasks import KernelTask, ScriptTask, Task, is_host_thread
from gpusync.checker.run.world.threads import ThreadId, coordinates
from gpusync.checker.source import Location, user_frames, written_at
from gpusync.ir.attributes import AccessKind, BarrierKind
from gpusync.ir.ops import Op
from gpusync.ir.program import TENSOR_MEMORY
from gpusync.ir.source import OPENCL
from gpusync.ir.types import Scope, Space
from gpusync.runtime.device import Geometry, Sizes

_NULL_PAGE = 4096
_CAP = f"the report stops at {MOST_FINDINGS} findings, and there are more: fix these, and check again"
_APART = {
    Scope.THREAD: "in one thread",
    Scope.WARP: "in different lanes",
    Scope.BLOCK: "in different warps",
    Scope.CLUSTER: "in different blocks of a cluster",
    Scope.DEVICE: "in different blocks",
    Scope.SYSTEM: "on different devices",
}
_PARTICIPLES = {"read": "read", "write": "written", "update": "updated"}
_GAP_LABELS = {
    Missing.RELEASE: "this signals the other thread, but does not release",
    Missing.ACQUIRE: "this sees the signal, but does not acquire",
    Missing.SEQ_CST: "this read may run ahead of the thread's own write",
    Missing.ORDER: "this is too weak",
    Missing.LANES: "these are only the lanes that happen to be here together",
}
_IN_TENSOR_MEMORY = "lane {}, column {} of tensor memory"
_EQUAL_VALUES = "both stored the same value on these inputs; if they always do, let one thread store it"
_UNSET_HINTS = {
    Space.SHARED: "write every element that is used, before a barrier; shared memory starts as junk",
    Space.LOCAL: "write every element that is used; a local array starts as junk",
    Space.GLOBAL: "set it first, as with `cudaMemset`; a new allocation holds junk",
}
_BAD_ACCESSES = {
    Reason.OUT_OF_RANGE: ("is outside its array", ""),
    Reason.MISALIGNED: ("is misaligned", "align the address to the size of the whole access"),
    Reason.WRONG_SPACE: ("is in another kind of memory than its pointer says", "check the pointer's cast"),
    Reason.READ_ONLY: ("is to read-only memory", "write to a copy"),
    Reason.NO_PEER_ACCESS: (
        "is to the memory of another GPU, with no peer access",
        "call `cudaDeviceEnablePeerAccess` for that GPU first, or copy the data",
    ),
    Reason.BLOCK_NOT_STARTED: (
        "is to the shared memory of a block that may not have started",
        "have the cluster meet at its barrier first",
    ),
    Reason.BLOCK_EXITED: (
        "is to the shared memory of a block that may have ended",
        "have the cluster meet at its barrier before any of its blocks ends",
    ),
}
_BOUNDS_HINTS = {
    "is not aligned": _BAD_ACCESSES[Reason.MISALIGNED][1],
    "must be aligned": "give the copy addresses and sizes with that alignment",
    "not at a multiple of 16 bytes": "start the box at a multiple of 16 bytes in its rows",
    "are not all allocated": (
        "keep to the columns that `tcgen05.alloc` gave, and have all the warps that use them meet at a "
        "barrier after it, and at another before `tcgen05.dealloc`"
    ),
    "of tensor memory": "have each warp keep to its own 32 lanes of tensor memory",
}


class Wording:
    """Words the findings of one subject."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._pipelines = PipelineWording(subject, self._thread)

    def finding(self, diagnosis: Diagnosis, waiver: str = "") -> Finding:
        gaps, fault = diagnosis.gaps, diagnosis.fault
        draft = self._draft(diagnosis, gaps)
        links = [*draft.links, *(mark for gap in gaps for mark in self._gap_marks(gap, fault))]
        suspected = () if initialises(fault) else diagnosis.suspected
        hint = (
            barrier_hint(suspected) or fence_hint(suspected) or self._pipelines.hint(suspected) or draft.hint
        )
        locations = [
            *(Location.of(site.span, label) for site, label in draft.marks if self._is_shown(site, fault)),
            *(Location.of(site.span, label, "link") for site, label in links),
            *(
                Location.of(call, "called from here", "call")
                for site, _ in (*draft.marks, *links)
                for call in user_frames(site.span)[1:]
            ),
            *self._launches(fault),
        ]
        spelled = (
            [diagnosis.rewrite] if diagnosis.rewrite else list(map(spell, in_text_order(diagnosis.edits)))
        )
        spellings = [spelling for spelling in spelled if spelling]
        written = all(spelling.changes for spelling in spellings)
        changes = in_order(change for spelling in spellings for change in spelling.changes if written)
        finding = Finding(
            diagnosis.fault.kind,
            draft.message,
            self._task(steps_of(fault)[0]).name,
            tuple(dict.fromkeys(locations)),
            (
                *draft.notes,
                *bare_barrier_notes(gaps),
                *_convention(fault),
                *_how_seen(diagnosis.run),
                *(() if waiver or diagnosis.parts else _aftermath(diagnosis)),
                *self._too_small(diagnosis),
                *[_CAP] * diagnosis.is_last_allowed,
            ),
            ", and ".join(dict.fromkeys(spelling.advice for spelling in spellings)) or hint,
            diagnosis.verified and all(spelled),
            changes,
            unified_diff(changes),
            waiver,
            diagnosis.caveat,
        )
        if steps_of(fault)[0].site.span.dialect == OPENCL:
            return in_opencl(with_width(finding, diagnosis))
        return in_waves(with_width(finding, diagnosis)) if self._subject.rules.lockstep else finding

    def _gap_marks(self, gap: Gap, fault: Fault) -> Iterator[tuple[Site, str]]:
        follows_step = gap.other is not None and gap.other.kind in (SiteKind.ASYNC_WAIT, SiteKind.PROXY_FENCE)
        if gap.missing.is_in_pipeline or (gap.missing is Missing.BARRIER and follows_step):
            return self._pipelines.marks(gap, [step.site.span for step in steps_of(fault)])
        return _gap_marks(gap, fault)

    def _task(self, step: Step) -> Task:
        return self._subject.tasks[step.thread.task]

    def _geometry(self, thread: ThreadId) -> Geometry:
        return self._subject.layout.placed[thread.task].numbering.geometry

    def _is_shown(self, site: Site, fault: Fault) -> bool:
        """Whether to mark the site.

        In a race between tasks, a library's kernel is shown at its launch instead.
        """
        is_between = isinstance(fault, Race) and fault.is_between_tasks
        has_origins = all(self._task(step).origin for step in steps_of(fault) if not step.site.is_scripted)
        return (
            site.span.user.line > 0
            if site.is_scripted
            else not (is_between and has_origins and site.span.user.library)
        )

    def _launches(self, fault: Fault) -> Iterator[Location]:
        """The lines of a program that launched the kernels at fault."""
        for step in steps_of(fault):
            task = self._task(step)
            if isinstance(task, KernelTask) and task.origin and (span := task.origin.span):
                if isinstance(fault, Race) and fault.is_between_tasks:
                    role = "link" if self._is_shown(step.site, fault) else "fault"
                    yield Location.of(span, f"launched in {task.stream}", role)
                else:
                    yield Location.of(span, "launched here", "call")

    def _draft(self, diagnosis: Diagnosis, gaps: list[Gap]) -> Draft:
        fault = diagnosis.fault
        if isinstance(fault, Race):
            return self._race(fault, gaps, diagnosis.run)
        if isinstance(fault, LaneFault):
            return self._lane(fault)
        if isinstance(fault, BarrierFault):
            return self._barrier(fault)
        if isinstance(fault, Hang):
            return self._hang(fault, diagnosis)
        if isinstance(fault, BadAccess | UnsetUse):
            draft = self._bad_access(fault) if isinstance(fault, BadAccess) else self._unset(fault)
            if diagnosis.run.stale_loads and draft.hint:
                draft.hint = f"{STALE_HINT}. Otherwise, {draft.hint}"
            return draft
        if isinstance(fault, MbarrierFault):
            return self._pipelines.misuse(fault)
        if isinstance(fault, Unawaited):
            return self._pipelines.unawaited(fault)
        if isinstance(fault, RegisterFault):
            return Draft(*register_words(fault, self._some(fault.at, fault.count)))
        task = self._task(fault.at)
        marks = [(fault.at.site, f"in {self._some(fault.at, fault.count)}")]
        if fault.kind == "bounds":
            hint = next((hint for words, hint in _BOUNDS_HINTS.items() if words in fault.message), "")
            return Draft(fault.message, marks, hint or range_hint(task, fault.at.site))
        if fault.kind == "lane":
            return Draft(fault.message, marks, INACTIVE_LANE_HINT)
        draft = Draft(f"assertion failed: {fault.message}" if fault.message else "assertion failed", marks)
        if gaps and gaps[0].missing is not Missing.LANES:
            draft.notes.append(f"with {_lacks(gaps)}, an atomic load may return an older value")
        elif not gaps:
            draft.hint = assertion_hint(fault, diagnosis.run, task)
        return draft

    def _too_small(self, diagnosis: Diagnosis) -> Iterator[str]:
        """Warn if the launch is so small that its weakest fix may be too weak for a larger one."""
        fault = diagnosis.fault
        geometry = self._geometry(steps_of(fault)[0].thread)
        scopes = {Scope.WARP if edit.op is Op.SYNC_LANE else edit.new.scope for edit in diagnosis.edits}
        in_shared_memory = isinstance(fault, Race) and fault.place.space is Space.SHARED
        if Scope.WARP in scopes and geometry.threads <= self._subject.rules.lanes:
            yield "a block of this launch is one warp; with more, the fix may have to cover the block"
        elif scopes & {Scope.WARP, Scope.BLOCK} and geometry.blocks == 1 and not in_shared_memory:
            yield "this launch has one block; with more, the fix may have to cover the device"

    def _thread(self, thread: ThreadId) -> str:
        task, geometry, kernels = (
            self._subject.tasks[thread.task],
            self._geometry(thread),
            self._subject.kernels,
        )
        if isinstance(task, ScriptTask):
            return f"{task.name} in {task.stream}" if task.stream else task.name
        name = f"thread {_position(thread.thread, geometry.block)}"
        if geometry.blocks > 1:
            name = f"block {_position(thread.block, geometry.grid)}, {name}"
        if len(self._subject.tasks) > 1:
            name += f" of `{task.name}`"
        namesakes = [other for other in kernels if (other.name, other.device) == (task.name, task.device)]
        if len(namesakes) > 1 and not task.origin:
            name += f" (launch {thread.task + 1})"
        if any(other.device != task.device for other in kernels):
            name += " on the host" if task.device == HOST else f" on GPU {task.device}"
        return name

    def _some(self, step: Step, threads: int) -> str:
        return self._pipelines.actor(step) + (f" and {count(threads - 1, 'other')}" if threads > 1 else "")

    def _place(self, place: Place, step: Step) -> Place:
        return in_elements(place, step.site, self._subject.program)

    def _access(self, site: Site, verb: str) -> str:
        # The fix of an earlier finding may have made the access atomic, but the user's text is still plain.
        as_written = [each for each in self._subject.sites if each.span == site.span] or [site]
        is_strong = site.is_strong and any(each.is_strong for each in as_written)
        return self._pipelines.access(site, verb) or one(f"{_strength(site)} {verb}" if is_strong else verb)

    def _race(self, race: Race, gaps: list[Gap], run: Run) -> Draft:
        steps = [(race.second, race.second_writes), (race.first, race.first_writes)]
        verbs = [_verb(step.site, writes) for step, writes in steps]
        nouns = [self._access(step.site, verb) for verb, (step, _) in zip(verbs, steps, strict=True)]
        # A write is named first, unless a pipeline's gap shows that the read was meant to be over before it.
        meant = next((gap.other for gap in gaps if gap.missing.is_in_pipeline), None)
        is_second_first = meant is race.second.site or (verbs[1] == "read" and meant is not race.first.site)
        pair = " and ".join(nouns[:: 1 if is_second_first else -1])
        if nouns[0] == nouns[1]:
            pair = f"{nouns[0]} and another's" if "'s " in nouns[0] else f"two {nouns[0].partition(' ')[2]}s"
        shared = "shared " * (race.place.space is Space.SHARED and race.place.name != TENSOR_MEMORY)
        marks = [
            (step.site, f"{_PARTICIPLES[verb]} by {self._pipelines.actor(step)}")
            for verb, (step, _) in zip(verbs, steps, strict=True)
        ]
        other_name = self._subject.layout.place(race.place.address, race.first.thread)
        if race.is_between_tasks and other_name and str(other_name) != str(race.place):
            marks[1] = race.first.site, f"{marks[1][1]}, as `{self._place(other_name, race.first)}`"
        lacks = (
            _lacks(gaps)
            or (Missing.ATOMIC if is_overlap(race) else LACKS.get(race.cause, Missing.ATOMIC)).value
        )
        if not gaps and race.is_between_tasks and is_too_narrow(race):
            lacks = Missing.SCOPE.value
        elif not gaps and early_steps(self._subject, race):
            lacks = Missing.GRID_WAIT.value
        if any(is_mbarrier(step.site.instruction) for step, _ in steps):
            pair += f" on {mbarrier_at(race.place)}"
        else:
            pair += f" of {shared}{self.element(race)}"
        message = f"{lacks} between {pair}" if lacks.startswith("no ") else f"{lacks} leaves {pair} unordered"
        if reads_through_cache(race):
            message = f"a read through the read-only cache of `{race.place.name}`, which this launch writes"
        if not race.is_between_tasks:
            hint = (
                self._pipelines.race_hint(race)
                if (is_asynchronous(race) and not is_overlap(race)) or initialises(race)
                else race_hint(race, run, self._subject)
            )
            return Draft(message, marks, hint, [_EQUAL_VALUES] * race.are_equal)
        if hint := task_race_hint(race, self._subject):
            return Draft(message, marks, hint)
        hint, notes = self.missing_wait(race)
        return Draft(message if gaps else self._unordered_tasks(race), marks, hint, [] if gaps else notes)

    def _unordered_tasks(self, race: Race) -> str:
        accesses = [(race.first, race.first_writes), (race.second, race.second_writes)]
        accesses = accesses if self.is_in_issue_order(race) else accesses[::-1]
        tasks = [self._task(step) for step, _ in accesses]
        phrases = []
        for task, (_, writes) in zip(tasks, accesses, strict=True):
            verb = "write" if writes else "read"
            if isinstance(task, KernelTask):
                phrases.append(f"the {verb} by kernel `{task.name}`")
            else:
                phrases.append(
                    f"{task.name}'s {verb}" if is_host_thread(task) else f"a {verb} by {task.name}"
                )
        lacks = "no sync" if any(map(is_host_thread, tasks)) else "no event or sync"
        return f"{lacks} between {' and '.join(phrases)} of {self.element(race)}"

    def is_in_issue_order(self, race: Race) -> bool:
        return race.first.thread.task < race.second.thread.task

    def element(self, race: Race) -> str:
        if race.place.name == TENSOR_MEMORY:
            return _IN_TENSOR_MEMORY.format(*race.place.index)
        return f"`{self._place(race.place, race.second)}`"

    def missing_wait(self, race: Race) -> tuple[str, list[str]]:
        """The hint and the notes for a race between tasks of which neither waits for the other."""
        return (
            "run the two launches one after the other, or hand the data over with a release and an acquire",
            [],
        )

    def _lane(self, fault: LaneFault) -> Draft:
        who, mask = self._thread(fault.at.thread), f"{fault.mask:#x}"
        if fault.reason is Reason.NOT_IN_MASK:
            marks = [(fault.at.site, f"called with mask {mask} by {who}")]
            draft = Draft(f"lane {fault.lane} is not in the mask that it passes", marks)
            draft.hint = "put every lane that makes this call in its mask, or keep the others from making it"
            if fault.mask == 0xFFFFFFFF:
                rules = self._subject.rules
                draft.notes.append(
                    f"a warp on {rules.name} has {rules.lanes} lanes, and this mask names only 32"
                )
            return draft
        if fault.reason is Reason.HALF_WAVE:
            marks = [(fault.at.site, f"{who} reads lane 16 here, and never a lane above 31")]
            hint = "start at half the wave's size instead of 16, or use the results of both halves"
            return Draft("a reduction for 32 lanes loses the data of lanes 32 to 63", marks, hint)
        if fault.other is None:
            marks = [(fault.at.site, f"with mask {mask}, {who} reads a value that is undefined")]
            message = f"a shuffle reads lane {fault.lane}, which takes no part, and the value is used"
            hint = (
                "let the whole warp make the call, with a neutral value in idle lanes, or discard such values"
            )
            return Draft(message, marks, hint)
        marks = [
            (fault.at.site, f"{who} waits here with mask {mask}"),
            (fault.other.site, f"but lane {fault.lane} waits here"),
        ]
        hint = "take the mask from a ballot before the branch, or move the call to where every lane makes it"
        return Draft(f"the mask names lane {fault.lane}, which never comes", marks, hint)

    def _barrier(self, fault: BarrierFault) -> Draft:
        steps = [step for step in (fault.at, fault.other) if step]
        marks = [(step.site, f"{self._thread(step.thread)} arrives here") for step in steps]
        if fault.reason is Reason.DIFFERENT_BARRIERS and fault.other:
            at, other = (step.site.instruction for step in steps)
            if at.op in (Op.CLUSTER_ARRIVE, Op.CLUSTER_WAIT):
                hint = "move the barrier out of the branch, or drop `.aligned` from both instructions"
                return Draft(
                    "the lanes of a warp reach an aligned cluster barrier at different instructions",
                    marks,
                    hint,
                )
            if at.op is other.op and (at.attribute is BarrierKind.REDUCE) != (
                other.attribute is BarrierKind.REDUCE
            ):
                hint = (
                    "have every thread at this barrier use the reduction, with a neutral vote if it has none"
                )
                return Draft("a barrier that reduces meets one that does not", marks, hint)
            hint = "move the barrier out of the branch or loop, so that every thread reaches it equally often"
            return Draft("the threads of a block wait at different barriers", marks, hint)
        if fault.absent:
            hint = "have every work-item reach the barrier, and guard only the work around it"
            return Draft(
                f"{self._thread(fault.absent)} never comes to a barrier that is for all", marks, hint
            )
        if fault.reason is Reason.DIFFERENT_ROUNDS:
            hint = "make the condition the same for the whole block, or move the barrier out of the branch"
            return Draft("the threads of a block reach a barrier in different rounds of a loop", marks, hint)
        if fault.reason is Reason.DIFFERENT_COUNTS:
            hint = "give every arrival at a barrier the same count"
            return Draft("threads disagree on how many meet at a barrier", marks, hint)
        if fault.other:
            marks = [(fault.at.site, f"{self._thread(fault.at.thread)} arrives here a second time")]
            return Draft("a warp arrives at a named barrier twice in one phase", marks, RUN_AHEAD_HINT)
        return Draft("a barrier is used in a way that the hardware does not allow", marks, misuse_hint(fault))

    def _hang(self, hang: Hang, diagnosis: Diagnosis) -> Draft:
        merged: dict[object, Waiting] = {}
        for each in hang.waiting:
            key: tuple[object, ...] = (
                each.at.site.span.user,
                each.behind_wave,
                not each.place or waits_in_library(each),
            )
            key = (*key, waits_on_mbarrier(each) and each.at.site.span)
            first = merged.get(key, each._replace(threads=0))
            merged[key] = first._replace(threads=first.threads + each.threads)
        marks = [(waiting.at.site, self._waits(waiting)) for waiting in merged.values()]
        polling = (each for each in hang.waiting if not waits_in_library(each))
        polled = next((self._place(each.place, each.at) for each in polling if each.place), None)
        if hang.residency:
            resident = hang.resident
            draft = Draft(
                f"running blocks wait for {count(hang.unstarted, 'block')} that cannot start", marks
            )
            draft.notes.append(f"{resident:,} can run at once, and one leaves only when all its threads end")
            draft.hint = (
                f"launch at most {count(resident, 'block')}, cooperatively, and loop over the work; "
                "or let the last block to arrive do what the others wait for"
            )
        elif hang.is_within_wave:
            draft = Draft("lanes in lockstep wait for a lane of their own wave", marks)
            draft.notes.append(
                f"on {self._subject.rules.name}, a lane that spins holds back the rest of its wave"
            )
            draft.hint = wave_wait_hint(hang)
        elif is_asynchronous(hang):
            draft = self._pipelines.hang(hang, diagnosis.gaps, diagnosis.verified, marks)
        elif polled:
            draft = Draft(f"threads wait for `{polled}` to change, and no thread is left to change it", marks)
            write = diagnosis.last_write(polled)
            draft.hint = polling_hint(hang, write)
            if write:
                draft.links.append((write.site, f"{self._thread(write.thread)} wrote it last"))
        else:
            hint = "make every thread that is counted arrive, every holder release, and every loop end"
            if any(map(waits_in_acquire, hang.waiting)):
                hint = (
                    "release on every path, and take several locks in one order, as `MutexArray.all_of` does"
                )
            draft = Draft("threads wait for others that have ended, or are waiting too", marks, hint)
        draft.links += [(each.watchdog, "the wait times out here") for each in hang.waiting if each.watchdog]
        return draft

    def _waits(self, waiting: Waiting) -> str:
        who = self._some(waiting.at, waiting.threads)
        if waiting.behind_wave:
            return f"{who}: held back by the lanes that spin"
        if waiting.at.site.instruction.op is Op.AWAIT:
            return f"{who}: waiting for {waiting.at.site.instruction.text[0]}"
        if waits_on_mbarrier(waiting):
            return f"{who}: {self._pipelines.waits(waiting)}"
        if waiting.place and not waits_in_library(waiting):
            return f"{who}: polling `{self._place(waiting.place, waiting.at)}`, which stays {waiting.value}"
        return f"{who}: {'looping' if waiting.at.site.kind is SiteKind.LOOP else 'waiting'} here"

    def _unset(self, fault: UnsetUse) -> Draft:
        site, place = fault.at.site, self._place(fault.place, fault.at)
        verb = _verb(site, site.may_write)
        marks = [(site, f"{_PARTICIPLES[verb]} by {self._some(fault.at, fault.count)}")]
        local = f"`{variable}`" if (variable := site.instruction.symbol) else "local memory"
        where = {Space.SHARED: f"shared `{place}`", Space.LOCAL: local}.get(place.space, f"`{place}`")
        if place.name == TENSOR_MEMORY:
            where = _IN_TENSOR_MEMORY.format(*place.index)
        draft = Draft(
            f"{self._pipelines.access(site, verb) or one(verb)} of {where}, which nobody has written",
            marks,
            f"give {local} a value where it is declared" if variable else _UNSET_HINTS[place.space],
        )
        if written_at(fault.use.span) != written_at(site.span):
            user = "" if fault.user == fault.at.thread else f" in {self._thread(fault.user)}"
            label = f"the value {'decides a branch' if fault.use.targets else 'is used'} here{user}"
            draft.links.append((replace(site, instruction=fault.use), label))
        return draft

    def _bad_access(self, fault: BadAccess) -> Draft:
        site, place = fault.at.site, fault.place and self._place(fault.place, fault.at)
        problem, hint = _BAD_ACCESSES[fault.reason]
        if (
            fault.reason is Reason.BLOCK_NOT_STARTED
            and site.instruction.attribute is AccessKind.PAIR_ALLOCATED
        ):
            message = (
                "a warp allocates tensor memory for its CTA pair, whose other block may not have started"
            )
            marks = [(site, f"by {self._some(fault.at, fault.count)}")]
            return Draft(message, marks, hint, [_only_strict(Convention.PAIR_START)])
        verb = _verb(site, site.may_write)
        where = f"`{place}`" if place else f"address {fault.address:#x}"
        who = self._some(fault.at, fault.count)
        if site.kind is SiteKind.PRINT:
            return Draft(
                f"printf is given a bad pointer, to {where}",
                [(site, f"printed by {who}")],
                "pass a string that lies in the GPU's memory",
            )
        marks = [(site, f"{count(site.size, 'byte')} {_PARTICIPLES[verb]} by {who}")]
        if not place and fault.address < _NULL_PAGE:
            return Draft(f"{one(verb)} through a null pointer", marks, "pass an array for that pointer")
        hint = hint or range_hint(self._task(fault.at), site)
        access = self._pipelines.access(site, verb) or one(verb)
        what = f"on {mbarrier_at(fault.place)}" if is_mbarrier(site.instruction) and place else f"of {where}"
        draft = Draft(f"{access} {what} {problem}", marks, hint)
        if place and place.shape and fault.reason is Reason.OUT_OF_RANGE:
            draft.notes.append(f"`{place.name}` has {' x '.join(map(str, place.shape))} elements")
        return draft


def _gap_marks(gap: Gap, fault: Fault) -> Iterator[tuple[Site, str]]:
    weak = gap.fence or gap.site
    if gap.missing is Missing.SCOPE:
        yield weak, f"its scope is the {word(weak.scope)}, but the threads are {_APART[gap.level]}"
    elif gap.missing is Missing.SPACE:
        yield weak, f"this orders only {word(weak.space)} memory"
    elif gap.missing is Missing.BARRIER and gap.other:
        # Where the barrier is missing between the accesses themselves, the headline says it all.
        accesses = [step.site.span for step in steps_of(fault)]
        if gap.site.span not in accesses:
            yield (
                gap.site,
                f"this thread signals without waiting for the rest of its {word(max(gap.level, Scope.WARP))}",
            )
        elif gap.other.span not in accesses:
            yield gap.other, "only this thread waits for the signal; the rest of its block goes ahead"
    elif gap.site.is_bare and gap.missing in BARE_LABELS:
        yield gap.site, BARE_LABELS[gap.missing]
    elif gap.missing in _GAP_LABELS and fault.kind != "lane":
        yield gap.site, _GAP_LABELS[gap.missing]
        if gap.fence:
            yield gap.fence, f"this fence is only {word(gap.fence.order)}"
        if gap.misplaced:
            side = (
                "after the data and before the signal"
                if gap.missing is Missing.RELEASE
                else "after the signal and before the data"
            )
            yield gap.misplaced, f"this fence would have to come {side}"


def _convention(fault: Fault) -> Iterator[str]:
    if isinstance(fault, Race | Unawaited | MbarrierFault | BarrierFault) and fault.convention:
        yield _only_strict(fault.convention)


def _only_strict(convention: Convention) -> str:
    row = CONVENTIONS[convention]
    return f"this is a fault only in a strict check. By the convention `{row.name}`, {row.allows}"


def _lacks(gaps: Iterable[Gap]) -> str:
    words = (BARE_BARRIER if gap.site.is_bare and not gap.fence else gap.missing.value for gap in gaps)
    return " and ".join(itertools.islice(dict.fromkeys(words), 2))


def _verb(site: Site, writes: bool) -> str:
    return "read" if not writes else "update" if site.may_read else "write"


def _strength(site: Site) -> str:
    return "volatile" if site.is_volatile else "atomic"


def _position(index: int, sizes: Sizes) -> str:
    axes = 3 if sizes[2] > 1 else 2 if sizes[1] > 1 else 1
    return str(index if axes == 1 else coordinates(index, sizes)[:axes])


def _aftermath(diagnosis: Diagnosis) -> Iterator[str]:
    """Mention a failure that may follow from a fault with no fix. It is no finding, but it ended the run."""
    failures = (each for each in diagnosis.run.faults if each.kind not in SURVIVED)
    if diagnosis.fault.kind in SURVIVED and (failure := next(failures, None)):
        line = written_at(steps_of(failure)[0].site.span).line
        yield f"that run also has a fault of kind `{failure.kind}` on line {line}, perhaps as a result"


def _how_seen(run: Run) -> Iterator[str]:
    schedule = run.schedule
    in_turn = schedule.interleaving is Interleaving.UNTIL_WAIT
    traits = {
        "threads were interleaved": not in_turn,
        "later threads went first": in_turn and schedule.reverse,
        "atomic loads returned old values": run.stale_loads > 0,
    }
    how = " and ".join(trait for trait, holds in traits.items() if holds)
    if schedule.number > 1:
        yield f"seen in run {schedule.number}" + (how and f", in which {how}")
