"""Write worlds of several tasks: kernels and host threads as text, copies, memsets and allocations.

`tangle` and `relay` generate such worlds.
"""

import functools
import struct
from dataclasses import replace

import numpy as np

from gpusync.checker.engine.state.codes import HOST, CommandKind
from gpusync.checker.run import Subject
from gpusync.checker.run.passes.driver import Execution
from gpusync.checker.run.passes.options import Options
from gpusync.checker.run.schedules import Schedule
from gpusync.checker.run.world.layout import Layout
from gpusync.checker.run.world.memory import Allocation, Label
from gpusync.checker.run.world.rules import rules_for
from gpusync.checker.run.world.tasks import KernelTask, ScriptStep, ScriptTask, script_instruction
from gpusync.ir.attributes import AtomicOp
from gpusync.ir.ops import Op
from gpusync.ir.source import Span
from gpusync.ir.types import Order, Scope
from gpusync.runtime.device import Geometry
from tests.engine.programs import ADDRESS, BARE_VERBS, BYTES, FIELDS, THREADS, VERBS, WORDS, written

NOWHERE = Span("world", 1, 1)
READ, WRITE = script_instruction(Op.LOAD, NOWHERE), script_instruction(Op.STORE, NOWHERE)


@functools.lru_cache(maxsize=64)
def _program(text):
    return written(text).kernels[0].program


def kernel(text, *after, blocks=1, threads=THREADS, cluster=1, **fields):
    """Launches of one text share their code. `programs.written` describes the text."""
    geometry = Geometry((blocks, 1, 1), (threads, 1, 1), cluster=(cluster, 1, 1))
    return KernelTask(_program(text), geometry, struct.pack("<Q", ADDRESS), after=after, **fields)


def host(text, *after, previous=None):
    """The steps are a kernel's without their threads. In `add f=1 ->2`, the update has to read 2."""
    steps = tuple(_host_step(*step.split()) for step in text.split(";"))
    return ScriptTask(steps, previous, device=HOST, after=after)


@functools.cache
def _host_step(verb, *words):
    order = dict(FIELDS[word] for word in words if word in FIELDS).get("order", Order.RELAXED)
    if verb == "fence":
        return ScriptStep(CommandKind.FENCE, script_instruction(Op.FENCE, NOWHERE, order=order))
    name, _, value = words[0].partition("=")
    (offset, size), op, value = WORDS[name], VERBS.get(verb, Op.ATOMIC_UPDATE), int(value or 1)
    if op in (Op.LOAD, Op.STORE):
        instruction = script_instruction(op, NOWHERE)
        return ScriptStep(CommandKind.RANGE, instruction, ADDRESS + offset, size, operand=value)
    result = value if verb == "await" else next((int(w[2:]) for w in words if w.startswith("->")), None)
    attribute = AtomicOp.ADD if op is Op.ATOMIC_UPDATE else None
    instruction = script_instruction(op, NOWHERE, size, order, attribute)
    return ScriptStep(CommandKind.ATOMIC, instruction, ADDRESS + offset, size, operand=value, result=result)


def copy(target, source, size, *after, rows=1, pitch=0, device=0):
    """The source has no gaps between its rows."""
    load = ScriptStep(CommandKind.RANGE, READ, ADDRESS + source, size, rows, size)
    store = ScriptStep(CommandKind.RANGE, WRITE, ADDRESS + target, size, rows, pitch)
    return ScriptTask((load, store), after=after, device=device)


def memset(target, word, size, *after, rows=1, pitch=0):
    step = ScriptStep(CommandKind.RANGE, WRITE, ADDRESS + target, size, rows, pitch, operand=word)
    return ScriptTask((step,), after=after)


def lifetime(kind, *after, size=BYTES):
    return ScriptTask((ScriptStep(kind, WRITE, ADDRESS, size),), after=after)


def world(*tasks, size=BYTES, gpu=None, target="sm_90", **fields):
    """Each byte of the upper half of the first 256 holds its own offset, and all the others hold 0."""
    contents = np.zeros(size, np.uint8)
    contents[BYTES // 2 : BYTES] = np.arange(BYTES // 2, BYTES)
    memory = Allocation(ADDRESS, contents, (Label("memory", 0, 4, (size // 4,)),), gpu=gpu)
    return Subject(tasks, (memory,), rules_for(target), **fields)


def fed_live(subject, schedule=Schedule(), eagerly=True):  # noqa: B008
    """Give a live execution the tasks one by one. If `eagerly`, it goes as far as it can after each."""
    layout = Layout(subject.rules, Scope.SYSTEM, subject.overrides)
    for allocation in subject.allocations:
        layout.add_allocation(replace(allocation, contents=allocation.contents.copy()))
    execution = Execution(layout, schedule, Options(is_live=True))
    execution.world.host_may_act = True
    for task in subject.tasks:
        layout.add_task(task)
        execution.catch_up()
        if eagerly:
            execution.drive(None)
    execution.world.host_may_act = False
    execution.drive(None)
    return execution


ACTORS = ("0.0", "0.1", "0.33", "1.0")


def _any_steps(draw, verbs, words, count):
    steps = (draw.choice(verbs) for _ in range(count))
    return [verb if " " in verb or verb in BARE_VERBS else f"{verb} {draw.choice(words)}" for verb in steps]


def _by(actor, steps):
    """A barrier is for every thread, and a wait or a signal may be."""
    return "; ".join(step if ":" in step else f"{actor}:{step}" for step in steps)


def _last_kernel(tasks, device):
    own = (i for i, task in enumerate(tasks) if isinstance(task, KernelTask) and task.device == device)
    return max(own, default=None)


def tangle(draw):
    """Kernels, copies and host scripts with random edges. They touch a few words, and await no flag."""
    gpus, density, tasks, script = draw.choice([1, 2]), draw.choice([0.3, 0.6, 0.9]), [], None
    words = draw.choice([["x", "y"], ["x", "y", "f"], ["x", "x0", "x1", "xx"]])
    verbs = ["load", "store", "add", "fence seq_cst"] * draw.choice([1, 4]) + ["read", "read", "write"]
    for index in range(draw.randint(2, 6)):
        after, kind = [earlier for earlier in range(index) if draw.random() < density], draw.random()
        if kind < 0.15:
            target, size = draw.randrange(10), draw.randint(1, 6)
            tasks.append(draw.choice([copy(target, 128, size, *after), copy(64, target, size, *after)]))
        elif kind < 0.35:
            steps = _any_steps(draw, verbs, words, draw.randint(1, 3))
            tasks.append(host("; ".join(steps), *after, previous=draw.choice([script, script, None])))
            script = index
        else:
            device = draw.randrange(gpus)
            primary = draw.choice([None, _last_kernel(tasks, device)])
            steps = _any_steps(draw, [*verbs, "red"], words, draw.randint(1, 4))
            for extra in draw.sample(
                ["wait", "*:wait", "signal", "*:signal", "*:barrier"], draw.randint(0, 3)
            ):
                steps.insert(draw.randint(0, len(steps)), extra)
            actors = draw.sample(ACTORS, 2)
            text = "; ".join(_by(draw.choice([actors[0], *actors]), [step]) for step in steps)
            after = [earlier for earlier in after if earlier != primary]
            tasks.append(
                kernel(text, *after, blocks=2, cluster=draw.choice([1, 2]), device=device, primary=primary)
            )
    return world(*tasks)


def relay(draw):
    """Each task touches the data and hands on: by a flag, by stream order, or to a dependent launch.

    Each side of a flag has its own order or a fence. If another thread than the one that fences sends the
    flag, only the order of the seq_cst fences protects the data.
    """
    gpus, count, tasks, receive, script = draw.choice([1, 2, 2]), draw.randint(2, 5), [], [], None
    link, scope = None, draw.choice(["device", "system"])
    for index in range(count):
        actor = draw.choice(ACTORS)
        is_host = link != "dependent" and draw.random() < 0.25
        after = [index - 1] if link == "stream" else []
        primary = index - 1 if link == "dependent" else None
        touches = index in (0, count - 1) or draw.random() < 0.3
        steps = receive + _any_steps(draw, ["write", "write", "read", "store", "add"], ["x"], int(touches))
        link = draw.choice(["flag", "flag", "stream", *["dependent"] * (0 if is_host else 2)])
        if link == "flag":
            fences = [[f"fence seq_cst {scope}"] * draw.choice([0, 1, 1]) for _ in range(2)]
            flag = f"flag{index}"
            send = [f"store {flag} {'relaxed' if fences[0] else 'release'} system"]
            receive = [f"await {flag} {'relaxed' if fences[1] else 'acquire'} system", *fences[1]]
            if fences[0] and not is_host and draw.random() < 0.5:
                send = ["*:barrier", f"{actor.partition('.')[0]}.2:{send[0]}"]
            steps += [*fences[0], *send]
        elif link == "dependent":
            steps.insert(draw.randint(0, len(steps)), "signal")
            receive = draw.choice([["wait"], ["*:wait"], ["wait"], []])
        else:
            receive = []
        steps = steps or ["read y"]
        if is_host:
            tasks.append(host("; ".join(steps), *after, previous=draw.choice([script, None])))
            script = index
        else:
            device = draw.randrange(gpus) if primary is None else tasks[primary].device
            tasks.append(kernel(_by(actor, steps), *after, blocks=2, device=device, primary=primary))
    return world(*tasks)
