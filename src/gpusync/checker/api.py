"""The checker's public calls: check or tune a launch, check several together, or all in a block of code."""

from __future__ import annotations

import contextlib
import dataclasses
import numbers
import warnings
from collections.abc import Iterator
from typing import Any, Literal

from gpusync.checker.bypasses import catching_bypasses
from gpusync.checker.checks import Checks, StopAt
from gpusync.checker.diversion import Diversion, InconclusiveWarning
from gpusync.checker.engine.state.codes import HOST, MOST_GPUS
from gpusync.checker.inspection import Inspection, JointInspection
from gpusync.checker.report.progress import terminal_progress
from gpusync.checker.report.report import Report
from gpusync.checker.run.subject import PlacedLaunch
from gpusync.checker.settings import DEFAULT_TARGET, Settings
from gpusync.checker.tuning.evidence import Evidence
from gpusync.checker.tuning.result import Tuning
from gpusync.checker.tuning.search import tune_launches
from gpusync.forks import delaying_forks
from gpusync.runtime.launch.launch import Launch
from gpusync.runtime.room import why_no_room

_TOGETHER = 'gs.check_together(gs.on(0, first[grid, block], x), gs.on("host", second[grid, block], x))'
_OPTIONS = ("target", "resident", "seed", "schedules", "strict", "max_steps")
_DEFAULT: Any = ...
"""Stands for an option that was not given, since a kernel of the user's may take any value, None included."""


def _launch_of(launch: Launch | Any, caller: str, target: str) -> Launch:
    if not isinstance(launch, Launch):
        from gpusync.loading.api import as_launch  # Slow to import, and only Triton and Numba need it.

        launch = as_launch(launch, target) or launch
    if not isinstance(launch, Launch):
        device = "device, " * (caller == "on")
        raise TypeError(
            f"gs.{caller} takes a kernel with its sizes, and then its arguments: "
            f"gs.{caller}({device}kernel[grid, block], x, y). It was given {launch!r}"
        )
    return launch


@contextlib.contextmanager
def _inspecting(
    launch: Launch | Any, args: tuple[Any, ...], keywords: dict[str, Any], caller: str, *options: Any
) -> Iterator[tuple[Inspection, list[str]]]:
    """Build the inspection of one launch, and show its progress. `options` are in the order of `_OPTIONS`.

    An option goes to the kernel if that has a parameter of the same name which `args` do not fill. The result
    has a note on each such option.
    """
    with delaying_forks(), terminal_progress() as progress:
        given = {name: value for name, value in zip(_OPTIONS, options, strict=True) if value is not _DEFAULT}
        awaited = (
            _launch_of(launch, caller, DEFAULT_TARGET).kernel.parameter_names[len(args) :] if given else []
        )
        own = {name: given.pop(name) for name in awaited if name in given}
        settings = Settings(progress=progress, is_strict=bool(given.pop("strict", False)), **given)
        notes = [
            f"`{name}` went to the kernel's own parameter; for gs.{caller}'s, give the kernel's by position"
            for name in own
        ]
        plan = _launch_of(launch, caller, settings.target).plan_for(settings.target, args, keywords | own)
        yield Inspection(plan, settings), notes


def check(
    launch: Launch | Any,
    /,
    *args: Any,
    target: str = _DEFAULT,
    resident: int | None = _DEFAULT,
    seed: int = _DEFAULT,
    schedules: int | None = _DEFAULT,
    strict: bool = _DEFAULT,
    max_steps: int | None = _DEFAULT,
    **keywords: Any,
) -> Report:
    """Look for races, hangs and other synchronization faults in one launch, with no GPU.

    It runs on copies of the arguments. `target` chooses the rules: NVIDIA's independent lanes, or AMD's
    lockstep waves. `resident` is how many blocks can run at once. `seed` chooses the random schedules, and
    `schedules` how many are tried in all. `strict` drops the conventions, so that only the PTX ISA counts.
    `max_steps` is how many steps a run may take with no thread ending, before it is inconclusive.
    Other keywords go to the kernel, and so does any of these for which it has a parameter left.
    """
    options = target, resident, seed, schedules, strict, max_steps
    try:
        with _inspecting(launch, args, keywords, "check", *options) as (inspection, notes):
            report = inspection.report
    except MemoryError as error:
        return Report.unfinished(why_no_room(error))
    return dataclasses.replace(report, notes=(*report.notes, *notes)) if notes else report


@dataclasses.dataclass(frozen=True, eq=False)
class On:
    """What `on` gives."""

    device: int
    launch: Launch | Any
    args: tuple[Any, ...]
    keywords: dict[str, Any]


def on(device: int | Literal["host"], launch: Launch | Any = None, /, *args: Any, **keywords: Any) -> On:
    """A launch with its arguments, for `check_together` to run on one of eight GPUs or on the host.

    It launches nothing, and the GPU need not exist. Keywords go to the kernel.
    """
    if isinstance(device, str) and device == "host":
        return On(HOST, launch, args, keywords)
    is_number = isinstance(device, numbers.Integral) and not isinstance(device, bool)
    if is_number and int(device) in range(MOST_GPUS):
        return On(int(device), launch, args, keywords)
    raise (ValueError if is_number or isinstance(device, str) else TypeError)(
        f'gs.on takes a device first: a GPU from 0 to {MOST_GPUS - 1}, or "host". It was given {device!r}'
    )


def check_together(
    *launches: On | tuple[Any, ...] | list[On | tuple[Any, ...]],
    target: str = DEFAULT_TARGET,
    resident: int | None = None,
    seed: int = 0,
    schedules: int | None = None,
    strict: bool = False,
    max_steps: int | None = None,
) -> Report:
    """As `check`, for launches that run at the same time and may wait for each other.

    Each is `on(device, kernel[grid, block], *args)`, or the tuple `(kernel[grid, block], *args)` for GPU 0.
    Nothing orders them, except that a list of them is a stream. The report's `outputs` has each launch's, in
    the order in which they are written.
    """
    settings = Settings(target, resident, seed, schedules, is_strict=strict, max_steps=max_steps)
    placed: list[PlacedLaunch] = []
    for stream in launches:
        after: tuple[int, ...] = ()
        for each in map(_with_device, stream if isinstance(stream, list) else [stream]):
            plan = _launch_of(each.launch, "on", target).plan_for(target, each.args, each.keywords)
            placed.append(PlacedLaunch(plan, each.device, after))
            after = (len(placed) - 1,)
    if not placed:
        raise TypeError(f"gs.check_together was given no launch. Call it so: {_TOGETHER}")
    try:
        with delaying_forks(), terminal_progress() as progress:
            report = JointInspection(placed, dataclasses.replace(settings, progress=progress)).report
    except MemoryError as error:
        return Report.unfinished(why_no_room(error))
    if len(launches) == 1 and len(placed) > 1:
        return dataclasses.replace(report, notes=("a list is one stream, so its launches ran in turn",))
    return report


def _with_device(launch: object) -> On:
    if isinstance(launch, On):
        return launch
    if isinstance(launch, tuple) and launch and not isinstance(launch[0], On | tuple | list):
        return On(0, launch[0], launch[1:], {})
    raise TypeError(
        f"gs.check_together takes launches with their arguments, and lists of them: {_TOGETHER}. "
        f"It was given {launch!r}"
    )


def tune(
    launch: Launch | Any,
    /,
    *args: Any,
    target: str = _DEFAULT,
    resident: int | None = _DEFAULT,
    seed: int = _DEFAULT,
    schedules: int | None = _DEFAULT,
    strict: bool = _DEFAULT,
    max_steps: int | None = _DEFAULT,
    **keywords: Any,
) -> Tuning:
    """The weakest orders and scopes with which a clean launch loses no ordering, as a diff to review.

    It takes what `check` takes, changes no file, and leaves alone what the launch does not exercise.
    """
    options = target, resident, seed, schedules, strict, max_steps
    with _inspecting(launch, args, keywords, "tune", *options) as (inspection, notes):
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return tune_launches([Evidence(inspection)])


@contextlib.contextmanager
def checking(
    *,
    target: str | None = None,
    resident: int | None = None,
    seed: int = 0,
    schedules: int | None = None,
    strict: bool = False,
    max_steps: int | None = None,
) -> Iterator[Checks]:
    """Check every launch inside the block, from any thread, and then let it take effect.

    A finding raises `CheckError` before its launch changes anything. Each launch is checked by the rules of
    the device that it runs on, unless `target` names others. One that waits for a launch that is yet to come
    is checked together with it. What this yields has the `report` of them all.
    """
    __tracebackhide__ = True
    checks = Checks(StopAt.FINDING)
    settings = Settings(
        target or DEFAULT_TARGET, resident, seed, schedules, is_strict=strict, max_steps=max_steps
    )

    def note_unchecked(sentence: str) -> None:
        checks.reports.append(Report.unfinished(sentence))
        warnings.warn(sentence, InconclusiveWarning, stacklevel=3)

    with terminal_progress() as progress:
        diversion = Diversion(
            checks, dataclasses.replace(settings, progress=progress), follow_device=target is None
        )
        bypasses = catching_bypasses(note_unchecked, hears_simulated_gpus=False, target=settings.target)
        with diversion.active(), bypasses:
            yield checks
