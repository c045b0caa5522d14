"""Verify the fixes that the search found as edits to the IR, by compiling them from their source text.

All of a report's fixes are compiled at once. Only if that fails is each compiled alone, to find the culprit.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from gpusync.checker.engine.state.codes import Reason
from gpusync.checker.faults import identity, is_asynchronous
from gpusync.checker.fixes.applying import edited
from gpusync.checker.fixes.edits import Edit, combine, in_text_order
from gpusync.checker.fixes.recompiling import recompiled, recompiling, varied
from gpusync.checker.fixes.rewrites import rewrites
from gpusync.checker.fixes.search import Diagnosis, Explore, Ignore, Refuted, Repair, may_echo
from gpusync.checker.fixes.spelling.host import Host
from gpusync.checker.fixes.spelling.language import Spelling
from gpusync.checker.fixes.spelling.lookup import changes_for, language_at
from gpusync.checker.fixes.waves.locks import lock_rewrites
from gpusync.checker.fixes.waves.width import for_any_wave, has_same_results
from gpusync.checker.patches import Change
from gpusync.checker.run import Exploration, Subject
from gpusync.checker.run.results import SURVIVED, Fault, Hang, Race
from gpusync.ir.source import CompileError
from gpusync.loading.edited.files import OPTIMISED, CannotRecompileError

_SEARCHES = 6
_REWRITES = 6
"""How many rewrites are compiled for one fault."""
_NO_TEXT = (
    "this clears the fault in the compiled kernel, but the text to change was not found, so none was compiled"
)
_HOST = (
    "the change to host code was tried only on the accesses that the host had made, and was not compiled; "
    "run the program again to check it"
)
_UNCOVERS = "this ends the hang, and a fault of kind `{}` then shows; apply it, and check again"
_NOT_COMPILED = "this was tried only on the compiled kernel, since {}; check again once you have applied it"


def diagnose(subject: Subject, failed: Exploration, explore: Explore, waived: Ignore) -> list[Diagnosis]:
    refuted: Refuted = defaultdict(set)
    for _ in range(_SEARCHES):
        repair = Repair(subject, explore, waived, refuted)
        diagnoses = repair.run(failed)
        if not (culprits := _Trial(repair).culprits()):
            _try_rewrites(repair)
            return diagnoses
        for diagnosis in culprits:
            refuted[identity(diagnosis.fault)].add(frozenset(diagnosis.edits))
    for diagnosis in diagnoses:
        diagnosis.verified = False
        if diagnosis in culprits:
            diagnosis.parts = []
    return diagnoses


class _Trial:
    def __init__(self, repair: Repair) -> None:
        self._repair = repair

    def culprits(self) -> list[Diagnosis]:
        """The fixes that fail as text. One that cannot be tried as text is given a caveat instead."""
        written = []
        for diagnosis in (each for each in self._repair.diagnoses.values() if each.verified):
            if not all(map(changes_for, diagnosis.edits)):
                diagnosis.verified, diagnosis.caveat = False, _NO_TEXT
                continue
            if any(map(_is_for_host, diagnosis.edits)):
                diagnosis.caveat = _HOST
            if not all(map(_is_for_host, diagnosis.edits)):
                written.append(diagnosis)
        if not written or not self._failing([written]):
            return []
        alone = self._failing([[each] for each in written]) if len(written) > 1 else []
        return [each for (each,) in alone] or written[-1:]

    def _failing(self, groups: Sequence[Sequence[Diagnosis]]) -> list[Sequence[Diagnosis]]:
        texts = ([change for edit in self._as_text(each) for change in changes_for(edit)] for each in groups)
        with recompiling(self._repair.original, list(texts)) as builds:
            return [each for each, build in zip(groups, builds, strict=True) if not self._holds(each, build)]

    @property
    def _edits(self) -> list[Edit]:
        return in_text_order(combine(part.edit for part in self._repair.parts))

    def _as_text(self, written: Sequence[Diagnosis]) -> list[Edit]:
        chosen = {edit.at for diagnosis in written for edit in diagnosis.edits}
        return [
            edit for edit in self._edits if edit.at in chosen and changes_for(edit) and not _is_for_host(edit)
        ]

    def _holds(self, written: Sequence[Diagnosis], build: Callable[[], Subject]) -> bool:
        """Whether the subject is clean with these fixes as text, and the others as edits to the result."""
        repair, as_text = self._repair, self._as_text(written)
        try:
            subject = build()
        except CompileError:
            return False
        except CannotRecompileError as error:
            for diagnosis in written:
                diagnosis.caveat = _NOT_COMPILED.format(error)
            return True
        subject = edited(subject, [edit for edit in self._edits if edit not in as_text])
        return repair.explore(subject, written[0].run.schedule, repair.ignores).ok


def changes_of(diagnoses: Collection[Diagnosis]) -> list[Change] | None:
    """The text of all their fixes, or None if some fix has none that can be compiled."""
    edits = in_text_order(combine(part.edit for each in diagnoses for part in each.parts))
    if any(_is_for_host(edit) or not changes_for(edit) for edit in edits):
        return None
    rewritten = (change for each in diagnoses if each.rewrite for change in each.rewrite.changes)
    return [*(change for edit in edits for change in changes_for(edit)), *rewritten]


def _try_rewrites(repair: Repair) -> None:
    """Give each fault that has only a hint the first rewrite that mends it, along with the other fixes."""
    diagnoses = repair.diagnoses.values()
    for diagnosis in (each for each in diagnoses if repair.is_affordable and not each.parts):
        if (changes := changes_of(diagnoses)) is None:
            return
        proposed = itertools.islice(_rewrites_for(diagnosis), _REWRITES)
        tried = [rewrite for rewrite in proposed if _is_apart(rewrite, changes)]
        with recompiling(repair.original, [[*changes, *each.changes] for each in tried]) as builds:
            mending = (
                each for each, build in zip(tried, builds, strict=True) if _mends(repair, diagnosis, build)
            )
            rewrite = next(mending, None)
        if rewrite:
            diagnosis.rewrite, diagnosis.verified = rewrite, True
        elif not diagnosis.on_32_lanes:
            mend_lock(diagnosis, repair.original, changes, repair.explore, repair.waived)


def _rewrites_for(diagnosis: Diagnosis) -> Iterator[Spelling]:
    if diagnosis.on_32_lanes:
        yield from filter(None, [for_any_wave(diagnosis.assumptions)])
    elif isinstance(diagnosis.fault, Race) and not is_asynchronous(diagnosis.fault):
        yield from rewrites(diagnosis.subject, diagnosis.fault)


def _is_apart(rewrite: Spelling, changes: Iterable[Change]) -> bool:
    return not any(
        own.file == other.file and own.line <= other.end_line and other.line <= own.end_line
        for own, other in itertools.product(rewrite.changes, changes)
    )


def mend_lock(
    diagnosis: Diagnosis, subject: Subject, changes: list[Change] | None, explore: Explore, waived: Ignore
) -> None:
    """If lanes wait within their wave, find a rewrite with which the code ends, optimised or not.

    The hang may have hidden other faults. The rewrite is then only a hint, and says so.
    """
    if changes is None or not (isinstance(diagnosis.fault, Hang) and diagnosis.fault.is_within_wave):
        return
    for rewrite in itertools.islice(lock_rewrites(subject, diagnosis.fault), _REWRITES):
        if not _is_apart(rewrite, changes):
            continue
        try:
            builds = [
                recompiled(each, [*changes, *rewrite.changes])
                for each in (subject, varied(subject, OPTIMISED))
            ]
        except (CompileError, CannotRecompileError):
            continue
        ends = (explore(each, None, lambda fault: fault.kind in SURVIVED or waived(fault)) for each in builds)
        if (written := next(ends)).ok and next(ends).ok:
            left = [fault.kind for run in written.runs for fault in run.faults if not waived(fault)]
            diagnosis.rewrite, diagnosis.verified = rewrite, not left
            diagnosis.caveat = _UNCOVERS.format(left[0]) if left else ""
            return


def _mends(repair: Repair, diagnosis: Diagnosis, build: Callable[[], Subject]) -> bool:
    race = diagnosis.fault
    others = (each for each in repair.diagnoses.values() if each is not diagnosis)
    unfixed = [each.fault for each in others if not (each.parts or each.rewrite)]

    def ignores(fault: Fault) -> bool:
        is_anothers = any(may_echo(fault, cause) for cause in unfixed) and not may_echo(fault, race)
        return is_anothers or repair.waived(fault)

    try:
        subject = build()
    except (CompileError, CannotRecompileError):
        return False
    if diagnosis.on_32_lanes:
        after = repair.explore(replace(subject, keeps_footprints=True), None, ignores, may_sweep=False)
        return after.ok and has_same_results(subject, diagnosis.on_32_lanes, after)
    after = repair.explore(subject, diagnosis.run.schedule, ignores)
    if not after.ok or not isinstance(race, Race) or race.reason is not Reason.UNFENCED:
        return after.ok
    # Misplaced fences can stop a signal from being recognised, which hides the finding. So require that the
    # accesses are now ordered.
    is_ordered = all(conflict.address != race.place.address for conflict in after.runs[0].conflicts)
    return is_ordered or any(
        isinstance(note, Race) and note.place.address == race.place.address for note in after.notes
    )


def _is_for_host(edit: Edit) -> bool:
    return isinstance(language_at(edit.at), Host)
