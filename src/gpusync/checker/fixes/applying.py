"""Apply edits to all the tasks of a subject: to its kernels' programs, and to its host threads' scripts."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpusync.checker.engine.state.codes import CommandKind
from gpusync.checker.fixes.edits import Action, Edit, apply_edits, in_text_order
from gpusync.checker.fixes.insertion import frame_within
from gpusync.checker.run import Subject
from gpusync.checker.run.world.tasks import ScriptStep, ScriptTask, Task, is_host_thread, script_instruction
from gpusync.ir.ops import Op
from gpusync.ir.program import Instruction, Program


def edited(subject: Subject, edits: Sequence[Edit]) -> Subject:
    if not edits:
        return subject
    subject = subject.with_programs(lambda program: _edited_program(program, tuple(in_text_order(edits))))
    tasks = list(subject.tasks)
    for thread in _host_threads(tasks):
        scripts = [list(script.steps) for script in thread.values()]
        for edit in edits:
            scripts = _with_fence(scripts, edit) if edit.inserts else _with_strength(scripts, edit)
        for (index, script), steps in zip(thread.items(), scripts, strict=True):
            tasks[index] = replace(script, steps=tuple(steps))
    return replace(subject, tasks=tuple(tasks))


@functools.lru_cache(maxsize=128)
def _edited_program(program: Program, edits: tuple[Edit, ...]) -> Program:
    """Apply edits in order.

    Each prefix is cached, since a search repeats them and each program is compiled.
    """
    return apply_edits(_edited_program(program, edits[:-1]), edits[-1:]) if edits else program


def _host_threads(tasks: Sequence[Task]) -> Iterator[dict[int, ScriptTask]]:
    """The scripts of each host thread, in order, by their indices."""
    threads: defaultdict[int, dict[int, ScriptTask]] = defaultdict(dict)
    first: dict[int, int] = {}
    for index, task in enumerate(tasks):
        if is_host_thread(task):
            first[index] = index if task.previous is None else first[task.previous]
            threads[first[index]][index] = task
    return iter(threads.values())


def _with_strength(scripts: list[list[ScriptStep]], edit: Edit) -> list[list[ScriptStep]]:
    @functools.cache
    def changed(instruction: Instruction) -> Instruction:
        is_named = edit.action is Action.SET and edit.names(instruction)
        return replace(instruction, order=edit.new.order) if is_named else instruction

    return [[step._replace(instruction=changed(step.instruction)) for step in steps] for steps in scripts]


def _with_fence(scripts: list[list[ScriptStep]], edit: Edit) -> list[list[ScriptStep]]:
    """Add the fence wherever the thread enters the edit's lines, or wherever it leaves them."""
    if edit.op is not Op.FENCE:
        return scripts
    fence = ScriptStep(CommandKind.FENCE, script_instruction(Op.FENCE, edit.at, order=edit.new.order))
    # Walking the steps backwards turns leaving the lines into entering them.
    direction = 1 if edit.action is Action.BEFORE else -1
    fenced, was_inside = [], False
    for steps in scripts[::direction]:
        script = []
        for step in steps[::direction]:
            is_inside = frame_within(step.instruction, edit.at) is not None
            script += [fence, step] if is_inside and not was_inside else [step]
            was_inside = is_inside
        fenced.append(script[::direction])
    return fenced[::direction]
