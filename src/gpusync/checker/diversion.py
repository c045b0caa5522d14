"""Check each launch that Python makes, from any thread, and then let it take effect.

A launch that hangs polling global memory is held for as long as another launch can still come, and is checked
together with those that do. Its thread waits meanwhile, unless the launch is on a GPU and so returns at once.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence

from gpusync.checker.checks import Checks, StopAt
from gpusync.checker.held import Group, Member, ended_in, placed, stalled_run
from gpusync.checker.inspection import Inspection, JointInspection, own_target
from gpusync.checker.python_threads import PythonThreads, Standstill
from gpusync.checker.report.report import CheckError, Report
from gpusync.checker.settings import DEFAULT_TARGET, Settings
from gpusync.forks import delaying_forks
from gpusync.runtime.arrays.retention import before_synchronize
from gpusync.runtime.device import Device
from gpusync.runtime.launch.launch import Plan, diverted
from gpusync.runtime.room import why_no_room

PATIENCE = 60.0
"""The seconds for which a launch is held while some thread neither launches its partner nor waits."""
_LOOK_EVERY = 0.02
_STILL_FOR = 0.1
"""For how many seconds every thread must be blocked before a held launch is taken to have no partner."""
_TARGET_FOR_LANES = {32: DEFAULT_TARGET, 64: "gfx942"}


class InconclusiveWarning(UserWarning):
    """A launch inside `checking` could not be checked to its end."""


class Stop(SystemExit):
    """Ends a script that cannot usefully go on, bypassing its handlers. Other threads end on it silently."""


class Diversion:
    """Receives Python's launches. Only the thread that holds `_turn` may check one or touch the groups."""

    def __init__(
        self,
        checks: Checks,
        settings: Settings,
        follow_device: bool,
        seen: Callable[[JointInspection], None] = lambda _: None,
    ) -> None:
        """`seen` is handed each inspection that is judged."""
        self._checks, self._settings, self._follow_device, self._seen = checks, settings, follow_device, seen
        self.refusals: list[Exception] = []
        """The errors of the launches that could not be checked at all."""
        self._turn = threading.Condition()
        self._groups: list[Group] = []
        self._arrivals: dict[Member, None] = {}
        """The launches whose threads are waiting for the turn, and that no other thread has checked."""
        self._inside: list[threading.Thread] = []
        """The threads that have the turn, or wait for a held launch."""
        self._returned: list[Member] = []
        """The GPU launches that returned while they were held. A later wait raises their errors."""
        self._awaited: dict[threading.Thread, Sequence[Member]] = {}
        self._threads = PythonThreads()
        self.has_stopped = False

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        __tracebackhide__ = True
        with diverted(self.launch), before_synchronize(self.synchronize), self.concluding():
            yield

    @contextlib.contextmanager
    def concluding(self) -> Iterator[None]:
        """Leaving waits for the held launches, whose partners have to come from inside the block."""
        __tracebackhide__ = True
        self._threads = PythonThreads()
        try:
            yield
        except (Exception, SystemExit) as error:
            try:
                self._wait_for_held(lambda _: True)
            except (CheckError, Stop) as held:
                error.add_note(str(held))
            raise
        else:
            self._wait_for_held(lambda _: True)
        finally:
            self._abandon()

    @property
    def held_kernels(self) -> list[str]:
        return [member.plan.launch.kernel.name for group in self._groups for member in group.members]

    @contextlib.contextmanager
    def _taking_turn(self) -> Iterator[None]:
        with self._turn:
            self._inside.append(threading.current_thread())
            try:
                yield
            finally:
                self._inside.remove(threading.current_thread())
                self._turn.notify_all()

    @contextlib.contextmanager
    def _noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.refusals.append(error)
            raise

    def launch(self, plan: Plan) -> None:
        __tracebackhide__ = True
        with self._noting_refusal():
            member = Member(plan)
        self._arrivals[member] = None
        with self._taking_turn():
            self._arrivals.pop(member, None)
            if self.has_stopped:
                raise Stop
            if not member.is_admitted:
                with self._noting_refusal():
                    self._admit_or_stop(member)
            if plan.device.is_gpu and not member.has_ended:
                self._returned.append(member)
                return
            self._wait_for([member])
            self._raise_error(member)
        # An inconclusive launch may wait for another thread's, so it runs without the turn.
        if member.runs_for_real:
            plan.run()

    def synchronize(self, device: Device | None) -> None:
        __tracebackhide__ = True
        if self._returned and threading.current_thread() not in self._inside:
            self._wait_for_held(lambda own: own.is_gpu and device in (None, own))

    def _wait_for_held(self, chosen: Callable[[Device], bool]) -> None:
        __tracebackhide__ = True
        with self._taking_turn():
            held = (member for group in self._groups for member in group.members)
            members = [member for member in (*self._returned, *held) if chosen(member.plan.device)]
            self._wait_for(members)
            for member in members:
                if member in self._returned:
                    self._returned.remove(member)
                    self._raise_error(member)

    def _raise_error(self, member: Member) -> None:
        """Once a group's error has been raised, no later wait raises it again."""
        __tracebackhide__ = True
        if member.error:
            self._returned = [other for other in self._returned if other.error is not member.error]
            raise member.error

    def _admit_or_stop(self, member: Member) -> None:
        try:
            self._admit(member)
        except MemoryError as error:
            self._checks.reports.append(report := Report.unfinished(why_no_room(error)))
            self._stop([member], report)
        finally:
            if self._settings.progress:
                self._settings.progress("", 1)

    @delaying_forks()
    def _admit(self, member: Member) -> None:
        alone = Inspection(member.plan, self._settings_for([member]))
        if not any(group.concerns(member, alone) for group in self._groups) and not stalled_run(alone):
            self._admit_waiters(member)
        groups = [group for group in self._groups if group.concerns(member, alone)]
        if not groups:
            self._settle([member], alone, [])
            return
        for group in groups:
            self._catch_up(group)
        groups = [group for group in self._groups if group.concerns(member, alone)]
        earlier = [other for group in groups for other in group.members]
        # What orders Python's threads is not seen, so a launch that has returned comes first.
        member.after = [other for other in earlier if other.has_ended or member.is_queued_behind(other)]
        self._check([*earlier, member], groups)

    def _admit_waiters(self, member: Member) -> None:
        """First admit the launches that were made during this one's check, if they may be waiting for it.

        Nothing orders two calls that overlap, so the verdict must not depend on which got the turn.
        """
        for other in list(self._arrivals):
            if other in self._arrivals and member.shares_memory(other) and not member.is_queued_behind(other):
                del self._arrivals[other]
                settings = dataclasses.replace(self._settings_for([other]), schedules=1)
                # A launch that is refused is refused again when its own thread has the turn.
                with contextlib.suppress(Exception):
                    if stalled_run(Inspection(other.plan, settings)):
                        self._admit(other)
                        other.is_admitted = True

    def _check(self, members: list[Member], groups: list[Group]) -> None:
        settings = self._settings_for(members)
        if len(members) == 1:
            inspection: JointInspection = Inspection(members[0].plan, settings)
        else:
            earlier = (group.inspection.copies for group in groups if group.has_had_effect)
            inspection = JointInspection(placed(members), settings, earlier)
        self._settle(members, inspection, groups)

    def _settings_for(self, members: Sequence[Member]) -> Settings:
        """One check has one set of rules, which are a GPU's if there is one."""
        if not self._follow_device:
            return self._settings
        device = max((member.plan.device for member in members), key=lambda device: device.is_gpu)
        target = device.target.name if device.is_gpu else _TARGET_FOR_LANES[device.lanes]
        own = own_target(member.plan for member in members)
        return dataclasses.replace(self._settings, target=own or target)

    def _settle(self, members: list[Member], inspection: JointInspection, replaced: list[Group]) -> None:
        """Judge these launches, or hold them as a group in place of the groups that they came from."""
        stalled = stalled_run(inspection)
        if stalled is None:
            self._judge(members, inspection)
        self._groups = [group for group in self._groups if group not in replaced]
        if stalled is None:
            return
        group = Group(members, inspection, inspection.copies.inputs)
        group.since = min(each.since for each in (group, *replaced))
        self._groups.append(group)
        for member in ended_in(stalled, members):
            member.has_ended = True
        if group.has_had_effect:
            inspection.subject.write_back(stalled)
            group.memory = stalled.outputs

    def _judge(self, members: Sequence[Member], inspection: JointInspection) -> None:
        """Judge the launches and let them take effect.

        They run for real if that is safe and is the code that was checked. Otherwise the first run's results
        are written back.
        """
        self._seen(inspection)
        verdict, report = self._checks.judge(inspection), inspection.report
        has_had_effect = any(member.has_ended for member in members)
        if verdict.stops or (has_had_effect and not verdict.results):
            self._stop(members, report)
            return
        if report.inconclusive:
            warnings.warn(str(report), InconclusiveWarning, stacklevel=6)
        first = members[0]
        can_run = not (first.plan.device.is_gpu and first.plan.call.variant.own_target)
        is_same_code = inspection.plans == [first.plan]
        as_checked = is_same_code and can_run and first.plan.device.lanes == inspection.subject.rules.lanes
        if as_checked and not verdict.is_faulty and not report.inconclusive and verdict.results:
            _run_now(first)
        elif verdict.results and (has_had_effect or not report.inconclusive):
            inspection.subject.write_back(verdict.results)
            print(verdict.results.printed, end="")
        else:
            for member in members:
                if member.plan.device.is_gpu:
                    _run_now(member)
                else:
                    member.runs_for_real = True
        for member in members:
            member.has_ended = True

    def _stop(self, members: Sequence[Member], report: Report) -> None:
        """Give the members an error to raise.

        A test or a child process may catch it and go on; a script ends.
        """
        self.has_stopped = self._checks.stop_at is StopAt.FAILURE
        error = Stop() if self.has_stopped else CheckError(report)
        for member in members:
            if not member.has_ended:
                member.error, member.has_ended = error, True

    def _wait_for(self, members: Sequence[Member]) -> None:
        thread = threading.current_thread()
        self._awaited[thread] = members
        before: tuple[Standstill | None, list[Group]] = None, []
        still_since = 0.0
        try:
            while not all(member.has_ended for member in members):
                if self.has_stopped:
                    self._abandon()
                    return
                held = [each for each, own in self._awaited.items() if not all(one.has_ended for one in own)]
                now = self._threads.standstill(held), list(self._groups)
                for group in list(self._groups):
                    self._catch_up(group)
                if now[0] is None or now != before or now[1] != self._groups:
                    # On the first look no thread has had time to stand still, so no group is given up yet.
                    if before[1]:
                        self._give_up_overdue()
                    before, still_since = now, time.monotonic()
                elif time.monotonic() > still_since + _STILL_FOR:
                    # The thread that gets this group's error may go on to launch another group's partner.
                    if closed := [group for group in self._groups if not group.is_open_to_other_processes]:
                        self._conclude(closed[0])
                    else:
                        self._give_up_overdue()
                if not all(member.has_ended for member in members):
                    self._turn.wait(_LOOK_EVERY)
        except BaseException:
            # After Ctrl-C, nothing would be left to end the other threads' waits.
            self._abandon()
            raise
        finally:
            del self._awaited[thread]

    def _catch_up(self, group: Group) -> None:
        """Check the group again if Python has written its memory, which may be what it waits for."""
        if name := group.inspection.copies.first_difference(group.memory):
            if group.has_had_effect:
                self._give_up(group, f"Python changed `{name}` between the launches that it was checked with")
            else:
                self._check(group.members, [group])

    def _conclude(self, group: Group) -> None:
        self._judge(group.members, group.inspection)
        self._groups.remove(group)

    def _give_up_overdue(self) -> None:
        for group in list(self._groups):
            if time.monotonic() > group.since + PATIENCE:
                reason = f"the thread {self._threads.busy} neither launched it nor waited"
                if group.is_open_to_other_processes:
                    reason = "no other process that shares its memory wrote what it waits for"
                self._give_up(group, f"in {PATIENCE:g} s, {reason}")

    def _give_up(self, group: Group, reason: str) -> None:
        name = next(member.plan.launch.kernel.name for member in group.members if not member.has_ended)
        report = Report.unfinished(f"{name} hangs unless another launch comes, and {reason}")
        self._checks.reports.append(report)
        self._groups.remove(group)
        self._stop(group.members, report)

    def _abandon(self) -> None:
        with self._turn:
            for group in list(self._groups):
                self._give_up(group, "the check ended first")


def _run_now(member: Member) -> None:
    """Run a launch for real, and keep any error for the launch's own thread to raise."""
    try:
        member.plan.run()
    except Exception as error:
        member.error = error
