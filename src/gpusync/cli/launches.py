"""Make the launches that a command line asks for: one of a named kernel, or all that a script makes."""

from __future__ import annotations

import contextlib
import re
import shlex
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpusync.checker.checks import Checks
from gpusync.checker.inspection import Inspection, JointInspection
from gpusync.checker.report.report import Report
from gpusync.checker.settings import Settings
from gpusync.cli import process
from gpusync.cli.array_specs import FORMS, parse_value
from gpusync.cli.kernel_files import FoundKernel, kernels_in
from gpusync.cli.scripts import ScriptError, as_program, run_as_main, users_code
from gpusync.ir.source import extension
from gpusync.loading.compilers.builds import Options
from gpusync.loading.names import NameNotFound, is_instance
from gpusync.runtime.launch.launch import Plan
from gpusync.supervision import termination
from gpusync.supervision.supervision import Supervision, forbid_later_launches


@dataclass(frozen=True)
class Request:
    command: str
    path: Path
    rest: Sequence[str]
    kernel: str | None
    grid: str | None
    block: str | None
    arguments: Sequence[str]
    shared_bytes: int
    cluster: str | None
    cooperative: bool
    target: str | None
    defines: Sequence[str]
    includes: Sequence[Path]

    @property
    def is_script(self) -> bool:
        launch = self.kernel, self.grid, self.block, self.arguments, self.shared_bytes, self.cluster
        return extension(self.path) == ".py" and not any(
            [*launch, self.cooperative, *self.defines, *self.includes]
        )

    @property
    def _is_cpp(self) -> bool:
        return extension(self.path) not in (".py", ".cl", ".ptx", ".ll")

    def inspect(
        self,
        checks: Checks,
        settings: Settings,
        seen: Callable[[JointInspection], None] = lambda _: None,
        uses_real_gpus: bool = False,
    ) -> None:
        """Have `checks` judge each launch, and hand it to `seen` before it changes its arguments."""
        if not self.is_script:
            inspection = Inspection(self.plan(settings), settings)
            seen(inspection)
            checks.judge(inspection)
            return
        if process.is_own:
            forbid_later_launches()
        supervision = Supervision(checks, settings, self.target is None, seen, uses_real_gpus=uses_real_gpus)
        with contextlib.closing(supervision):
            try:
                self._run_script(supervision)
            except ScriptError as error:
                raise ScriptError("\n".join([str(error), *supervision.notes])) from None
        if supervision.refusals:
            # The script caught the refusal and went on, so the launch would otherwise seem checked.
            raise ScriptError(f"a launch in {self.path} could not be checked:\n{supervision.refusals[0]}")
        if checks.report.ok and not checks.report.launches:
            notes = "".join(f"\n{note}" for note in supervision.notes)
            raise ValueError(
                f"{self.path} launched no kernel, so nothing was checked. To launch one from here, name it:\n"
                f"  {shlex.join(['gpusync', self.command, str(self.path), '--kernel', 'NAME'])}{notes}"
            )

    def _run_script(self, supervision: Supervision) -> None:
        # A `Stop`, which ends the script at a finding, is to `users_code` an exit with no error.
        with users_code(self.path), as_program(self.path, self.rest):
            with supervision.stretch(), process.exits_caught():
                # Tuning goes on afterwards, and needs libraries that their exit functions would close.
                run_as_main(self.path, runs_exit_functions=self.command == "check")
        if termination.received == signal.SIGTERM:
            raise termination.Terminated  # The script has caught it, and may have skipped launches.
        if process.waits_for_script() and (left := supervision.wait()):
            supervision.checks.reports.append(Report.unfinished(left))

    def plan(self, settings: Settings) -> Plan:
        name, entry = self._entry(self._build(settings))
        given = self._match_arguments(name, entry)
        missing = [each.name for each in entry.parameters if each.example and each.name not in given]
        sizes = {"--grid": self.grid, "--block": self.block or entry.block}
        missing = [option for option, size in sizes.items() if size is None] + missing
        if missing:
            usage = self._usage(f"needs {', '.join(missing)}", name, entry, given)
            raise ValueError(usage + self._whole_program())
        random, values = np.random.default_rng(settings.seed), {}
        for parameter, text in given.items():
            try:
                values[parameter] = parse_value(text, random)
            except (ValueError, OSError, EOFError) as error:
                raise ValueError(f"--arg {shlex.quote(text)}, for {parameter}: {error}") from None
        launch = entry.kernel.configure(
            _sizes("--grid", self.grid),
            _sizes("--block", sizes["--block"]),
            shared_bytes=self.shared_bytes,
            cluster=_sizes("--cluster", self.cluster) if self.cluster else None,
            cooperative=self.cooperative,
        )
        in_order = []
        for each in entry.parameters:
            if each.name not in values:
                break
            in_order.append(values.pop(each.name))
        return launch.plan(*in_order, **values)

    def _build(self, settings: Settings) -> Options:
        if extension(self.path) == ".py":
            return Options(settings.target, self.defines, self.includes, self.rest)
        from gpusync.loading.api import build_for  # Slow to import, and Python kernels do without it.

        return build_for(self.path, self.target, self.defines, self.includes, self.rest)

    def _entry(self, build: Options) -> tuple[str, FoundKernel]:
        with users_code(self.path) if extension(self.path) == ".py" else contextlib.nullcontext():
            kernels = kernels_in(self.path, build, self.kernel)
        listed = ", ".join(kernels.names)
        if not listed and self._is_cpp and not is_instance(self.kernel or ""):
            raise ValueError(
                f"{self.path} instantiates no kernel. Name a template with its arguments, as in "
                f"--kernel '{self.kernel or 'NAME'}<float>'.{self._whole_program()}"
            )
        if self.kernel is None and len(kernels.names) != 1:
            problem = f"{listed}: choose with --kernel" if listed else "no kernel"
            raise ValueError(f"{self.path} has {problem}{self._whole_program()}")
        name = self.kernel or kernels.names[0]
        try:
            return name, kernels.find(name)
        except NameNotFound as error:
            raise ValueError(str(error)) from None
        except LookupError:
            raise ValueError(f"{self.path} has no kernel {name}; it has {listed or 'none'}") from None

    def _whole_program(self) -> str:
        """A paragraph that points to `gpusync run`, if the file has a `main`."""
        has_main = self._is_cpp and re.search(rb"\bint\s+main\s*\(", self.path.read_bytes())
        if self.command != "check" or not has_main:
            return ""
        return f"\n\nOr check the whole program: {shlex.join(['gpusync', 'run', str(self.path)])}"

    def _match_arguments(self, name: str, entry: FoundKernel) -> dict[str, str]:
        """Each parameter's text. Unnamed arguments fill the remaining parameters, in order."""
        names = [*(parameter.name for parameter in entry.parameters), *entry.options]
        matches = [(text, re.fullmatch(r"(\w+)=(.*)", text, re.DOTALL)) for text in self.arguments]
        given: dict[str, str] = {}
        for named in (match for _, match in matches if match):
            if named[1] not in names or named[1] in given:
                problem = "was given twice" if named[1] in given else "has no parameter"
                raise ValueError(self._usage(f"{problem} {named[1]}", name, entry, given))
            given[named[1]] = named[2]
        unnamed = [text for text, match in matches if not match]
        left = [parameter.name for parameter in entry.parameters if parameter.name not in given]
        given |= dict(zip(left, unnamed, strict=False))
        if len(unnamed) > len(left):
            raise ValueError(self._usage(f"was given {len(self.arguments)} arguments", name, entry, given))
        return {each: given[each] for each in names if each in given}

    def _usage(self, problem: str, name: str, entry: FoundKernel, given: dict[str, str]) -> str:
        words = ["gpusync", self.command, str(self.path), "--kernel", name]
        words += ["--grid", self.grid or "4", "--block", self.block or entry.block or "64"]
        for parameter in entry.parameters:
            if value := given.get(parameter.name, parameter.example):
                words += ["--arg", f"{parameter.name}={value}"]
        kept = {"--shared-bytes": self.shared_bytes, "--cluster": self.cluster, "--target": self.target}
        words += [word for option, value in kept.items() if value for word in (option, str(value))]
        words += ["--cooperative"] * self.cooperative
        words += [*(f"-D{define}" for define in self.defines), *(f"-I{folder}" for folder in self.includes)]
        words += ["--", *self.rest] if self.rest else []
        signature = f"{entry.kernel.name}({', '.join(each.declaration for each in entry.parameters)})"
        command = f"Edit this command:\n\n  {shlex.join(words)}"
        return f"{signature} {problem}. {command}\n\nAn --arg is one of:\n{FORMS}"


def _sizes(option: str, text: str | None) -> tuple[int, ...]:
    sizes = (text or "").strip("() ")
    if not re.fullmatch(r"[1-9]\d*(\s*[,x]\s*[1-9]\d*){0,2}", sizes):
        raise ValueError(f"{option} takes one to three positive sizes, such as 256 or 16,16, not {text!r}")
    return tuple(map(int, re.split("[,x]", sizes)))
