"""Apply changes as text, and give a subject the programs that its compilers then make.

Those programs get the positions of the unchanged text, so that waivers and known faults still match.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gpusync.checker.fixes.insertion import is_landmark
from gpusync.checker.fixes.spelling.cpp import Cpp
from gpusync.checker.fixes.spelling.lookup import language_at
from gpusync.checker.patches import Change, apply_changes, in_order
from gpusync.checker.run import Subject
from gpusync.checker.run.world.arguments import allocation_of
from gpusync.checker.run.world.tasks import KernelTask
from gpusync.checker.source import display_path, source_lines
from gpusync.ir.builder import Builder
from gpusync.ir.program import Instruction, Program, Variable
from gpusync.ir.rewrite import rewrite
from gpusync.ir.source import CompileError, Span
from gpusync.loading.edited.files import CannotRecompileError, EditedFile, Files, Recompile, Variation
from gpusync.runtime.cores import usable_cores
from gpusync.runtime.lookahead import Lookahead


def recompiled(subject: Subject, changes: Iterable[Change]) -> Subject:
    """Raises CompileError if the text does not compile, and CannotRecompileError if it cannot be tried."""
    return with_programs(subject, _programs(subject, changes))


@contextlib.contextmanager
def recompiling(
    subject: Subject, alternatives: Sequence[Iterable[Change]]
) -> Iterator[Iterator[Callable[[], Subject]]]:
    """For each alternative in turn, give a call that does what `recompiled` does.

    C++ compilers are separate processes, so several run at once. They start in batches, because a compiler
    cannot be stopped, and the last one that is needed should not wait for one that has only just begun.
    """
    keys, batch = list(map(in_order, alternatives)), usable_cores()

    def call(number: int) -> Subject:
        later = keys[number + 1 : (number // batch + 1) * batch]
        is_cpp = all(
            isinstance(language_at(Span(each.file, each.line)), Cpp) for key in later for each in key
        )
        return with_programs(subject, lookahead.take(keys[number], later if is_cpp else ()))

    with Lookahead(functools.partial(_programs, subject)) as lookahead:
        yield (functools.partial(call, number) for number in range(len(keys)))


def _programs(subject: Subject, changes: Iterable[Change]) -> dict[Program, Program]:
    by_file = itertools.groupby(in_order(changes), lambda change: change.file)
    texts = [_Text(file, list(own)) for file, own in by_file]
    files, paths = tuple(text.file for text in texts), {text.file.path for text in texts}
    programs: dict[Program, Program] = {}
    for task in subject.kernels:
        if task.program not in programs and not paths.isdisjoint(_files_of(task.program.instructions())):
            if task.recompile is None:
                raise CannotRecompileError(f"the source of `{task.name}` is not known")
            new = _compiled(task.recompile, files)
            if missed := paths & _files_of(filter(is_landmark, new.instructions())):
                raise CannotRecompileError(
                    f"the compiler cannot be given a copy of {display_path(min(missed))}"
                )
            programs[task.program] = in_place_of(task.program, new, texts)
    return programs


def varied(subject: Subject, variation: Variation, chosen: Collection[Program] | None = None) -> Subject:
    """Give the subject with another build of clang's programs, or of the chosen ones.

    Raises as `recompiled`.
    """
    tasks, programs = list(subject.tasks), {}
    for index, task in enumerate(tasks):
        if isinstance(task, KernelTask) and task.vary and (chosen is None or task.program in chosen):
            tasks[index] = replace(task, recompile=functools.partial(task.vary, variation))
            programs[task.program] = unedited_in_place_of(task.program, task.vary(variation, ()))
    return with_programs(replace(subject, tasks=tuple(tasks)), programs)


def with_programs(subject: Subject, programs: Mapping[Program, Program]) -> Subject:
    """Give the subject with other builds of these programs, and memory for any variables that they add."""
    known = {variable for program in programs for variable in program.module_variables()}
    used = dict.fromkeys(variable for program in programs.values() for variable in program.module_variables())
    added = (allocation_of(variable) for variable in used if variable not in known)
    tasks = (
        replace(task, program=programs.get(task.program, task.program))
        if isinstance(task, KernelTask)
        else task
        for task in subject.tasks
    )
    return replace(subject, tasks=tuple(tasks), allocations=(*subject.allocations, *added))


def _compiled(recompile: Recompile, files: Files) -> Program:
    """Compile edited files. An error is blamed on the edits only if the same files compile without them."""
    try:
        return recompile(files)
    except CompileError:
        try:
            recompile(tuple(file._replace(after=file.before) for file in files))
        except CompileError:
            raise CannotRecompileError("even an unchanged copy of its source does not compile") from None
        raise


def _files_of(instructions: Iterable[Instruction]) -> set[str]:
    return {frame.file for span in {each.span for each in instructions} for frame in span.stack()}


def in_place_of(old: Program, new: Program, texts: Sequence[_Text] = ()) -> Program:
    """The new program with the old one's positions, and with its global variables, which hold the inputs."""
    by_alias = {text.file.alias: text for text in texts}
    namesakes: defaultdict[object, list[Variable]] = defaultdict(list)
    for variable in old.module_variables():
        namesakes[variable.name, variable.size, variable.initial].append(variable)
    variables: dict[Variable | None, Variable] = {
        variable: same.pop(0)
        for variable in new.module_variables()
        if (same := namesakes[variable.name, variable.size, variable.initial])
    }

    @functools.cache
    def moved(span: Span) -> Span:
        span = by_alias[span.file].original(span) if span.file in by_alias else span
        return span._replace(caller=span.caller and moved(span.caller))

    def rule(builder: Builder, step: Instruction) -> None:
        builder.append(
            replace(step, span=moved(step.span), variable=variables.get(step.variable, step.variable))
        )

    program = rewrite(new, lambda _function, _builder: rule)
    for function in program.functions:
        function.span = moved(function.span)
    return program


unedited_in_place_of = functools.lru_cache(maxsize=64)(in_place_of)


class _Text:
    """One file with its changes. Offsets count bytes, as the columns of spans do."""

    def __init__(self, path: str, changes: list[Change]) -> None:
        before = [f"{line}\n" for line in source_lines(path)]
        after = apply_changes(before, changes)
        self.file = EditedFile(path, "".join(before), "".join(after))
        self._before, self._after = (
            list(itertools.accumulate(map(_size, lines), initial=0)) for lines in (before, after)
        )

        def offset(line: int, column: int) -> int:
            return self._before[line - 1] + (_size(before[line - 1][:column]) if column else 0)

        self._stretches: list[tuple[range, range]] = []
        """Each change's bytes in the new text, and those that it replaced in the old."""
        growth = 0
        for change in changes:
            old = range(offset(change.line, change.column), offset(change.end_line, change.end_column))
            self._stretches.append((range(old.start + growth, old.start + growth + _size(change.text)), old))
            growth += _size(change.text) - len(old)

    def original(self, span: Span) -> Span:
        line, column, is_inserted = self._position(span.line, span.column, is_end=False)
        if is_inserted:
            return span._replace(file=self.file.path, line=line, column=0, end_line=line, end_column=0)
        end_line, end_column = self._position(*span[3:5], is_end=True)[:2] if span.end_line else (0, 0)
        return span._replace(
            file=self.file.path, line=line, column=column, end_line=end_line, end_column=end_column
        )

    def _position(self, line: int, column: int, is_end: bool) -> tuple[int, int, bool]:
        """Where a position of the new text was, and whether it is in text that replaces nothing."""
        line = min(line, len(self._after) - 1)
        # A compiler's column may lie beyond the line, after it has expanded a macro.
        within = min(column, self._after[line] - self._after[line - 1] - 1)
        offset, growth, is_inserted = self._after[line - 1] + within, 0, False
        for new, old in self._stretches:
            if offset - is_end in new:
                offset, growth, is_inserted = old.stop if is_end else old.start, 0, not old
                break
            if offset - is_end >= new.stop:
                growth = new.stop - old.stop
        line = bisect.bisect_right(self._before, offset - growth)
        return line, offset - growth - self._before[line - 1] + column - within, is_inserted


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
