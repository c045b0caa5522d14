"""Write a litmus test as the kernel that a user would, with a line for each instruction, for the checker."""

import itertools
import linecache
from collections import Counter, defaultdict

import numpy as np

import gpusync as gs
from gpusync.checker.run.subject import PlacedLaunch
from gpusync.frontends.python.intrinsics import instruction
from gpusync.ir.attributes import AtomicOp, BarrierKind
from gpusync.ir.ops import Op
from gpusync.litmus.hardware.blocks import barrier_positions, blocks
from gpusync.litmus.syntax import Barrier, Compute, Fence, Jump, LitmusError, Load, Register, Store, Update

LANES = 32
_files = itertools.count()


class Translation:
    """`launch(memory, finals)` runs the test once. Threads with no part in it exit at once."""

    def __init__(self, test, dtype="int32", shared=False):
        self.test = test
        self.dtype = dtype
        self.storage = list(test.memory)
        self.lines = []
        self.origins = {}
        """For each line of the kernel, the thread and the line of the test that it stands for."""
        self.seats = _seats(test)
        self._write_kernel(shared)
        path = f"<litmus kernel {next(_files)}>"
        linecache.cache[path] = 0, None, [line + "\n" for line in self.lines], path
        namespace = {
            "gs": gs,
            "instruction": instruction,
            "Op": Op,
            "AtomicOp": AtomicOp,
            "BarrierKind": BarrierKind,
        }
        exec(compile("\n".join(self.lines), path, "exec"), namespace)
        grid, block = (1 + max(column) for column in zip(*self.seats, strict=True))
        cluster = 2 if any(thread.place.cluster is not None for thread in test.threads) else 1
        self.kernel = gs.kernel(namespace["litmus"])
        self.launch = self.kernel.configure(grid + -grid % cluster, block, cluster=cluster)

    def launches(self, apart):
        """One launch for each GPU of the test, or for each cluster. Each is told its first block."""
        block, cluster = self.launch.geometry.block, self.launch.geometry.cluster[0]
        spans = defaultdict(list)
        for thread in self.test.threads:
            place = thread.place
            spans[place.gpu, place.cluster if apart else 0].append(place.block // cluster)
        arguments = self.arguments()
        for (gpu, _), clusters in spans.items():
            first = min(clusters) if len(spans) > 1 else 0
            launch = self.kernel.configure(cluster * (max(clusters) + 1 - first), block, cluster=cluster)
            yield PlacedLaunch(launch.plan(*arguments, cluster * first), gpu)

    def arguments(self):
        memory = np.array([*self.test.memory.values(), 0], self.dtype)
        return memory, np.zeros(len(self.test.terms) + 1, self.dtype)

    def outcome(self, memory, finals):
        return tuple(
            int(finals[number] if isinstance(term, Register) else memory[self.storage.index(term)])
            for number, term in enumerate(self.test.terms)
        )

    def _emit(self, depth, *lines):
        self.lines += ["    " * depth + line for line in lines]

    def _write_kernel(self, shared):
        test = self.test
        self._emit(0, "def litmus(memory, finals, first_block=0):")
        self._emit(
            1, "block = first_block + gs.block_id()", "seat = block * 1000 + gs.thread_id()", "me = -1"
        )
        for thread, (block, seat) in enumerate(self.seats):
            self._emit(1, f"me = {thread} if seat == {block * 1000 + seat} else me")
            names = {word for each in test.threads[thread].code for word in (each.result, *each.operands)}
            for name in sorted(
                {name for name in names if isinstance(name, str)} | {*test.threads[thread].registers}
            ):
                self._emit(
                    1, f"p{thread}{name} = gs.{self.dtype}({test.threads[thread].registers.get(name, 0)})"
                )
        self._emit(1, "if me < 0:", "    return")
        self._emit(
            1,
            f"cells = gs.shared_array({len(self.storage) + 1}, memory.dtype)" if shared else "cells = memory",
        )
        copy = "if me == 0:", "    for index in range(len(memory)):", "        {}[index] = {}[index]"
        if shared:
            self._emit(1, *(line.format("cells", "memory") for line in copy), "gs.sync_threads()")
        for block in blocks(test):
            self._write_block(block)
        if shared:
            self._emit(1, "gs.sync_threads()", *(line.format("memory", "cells") for line in copy))
        for number, term in enumerate(test.terms):
            if isinstance(term, Register):
                self._emit(1, f"if me == {term.thread}:", f"    finals[{number}] = p{term.thread}{term.name}")

    def _write_block(self, block):
        """Barriers of the whole block are `sync_threads`. The others are PTX's counted barriers."""
        try:
            cuts = barrier_positions(self.test, block)
        except LitmusError:
            cuts = {thread: [] for thread in block}
        for phase in range(len(cuts[block[0]]) + 1):
            if phase:
                self._emit(1, f"if block == {self.seats[block[0]][0]}:", "    gs.sync_threads()")
            for thread in block:
                bounds = [-1, *cuts[thread], len(self.test.threads[thread].code)]
                self._write_phase(thread, block, bounds[phase] + 1, bounds[phase + 1])

    def _write_phase(self, thread, block, start, end):
        code = self.test.threads[thread].code
        loops = any(isinstance(code[at], Jump) and code[at].target <= at for at in range(start, end))
        self._emit(1, f"if me == {thread}:", f"    at = {start}")
        self._emit(2, f"while at < {end}:" if loops else "if True:", "    pass")
        for at in range(start, end):
            self._emit(3, f"if at == {at}:", f"    at = {at + 1}")
            self._emit(4, self._statement(thread, block, code[at]))
            self.origins[len(self.lines)] = thread, code[at].line

    def _statement(self, thread, block, each):
        values = [f"p{thread}{word}" if isinstance(word, str) else str(word) for word in each.operands]
        assign = f"p{thread}{each.result} = " if each.result else ""
        if isinstance(each, Jump):
            return f"at = {each.target} if {values[0]} {'==' if each.equal else '!='} {values[1]} else at"
        if isinstance(each, Compute) and each.operation == "add":
            return assign + " + ".join(values)
        if isinstance(each, Barrier):
            return self._counted_barrier(block, each)
        strength = (
            f"gs.Order.{each.order.name}, scope=gs.Scope.{each.scope.name}" if each.order is not None else ""
        )
        if isinstance(each, Fence):
            return f"gs.fence(order={strength})"
        index = self.storage.index(each.location)
        if each.order is None:
            return f"{assign}cells[{index}]" if isinstance(each, Load) else f"cells[{index}] = {values[0]}"
        if isinstance(each, Update) and not each.result:
            operands = f"cells[{index}:], gs.{self.dtype}({values[0]})"
            update = f"attribute=AtomicOp({each.operation!r})"
            return f"instruction(Op.ATOMIC_UPDATE, None, {operands}, {update}, order={strength})"
        name = {Load: "load", Store: "store"}.get(type(each)) or each.operation.replace("exch", "exchange")
        return f"{assign}gs.atomic_{name}({', '.join(['cells', str(index), *values])}, order={strength})"

    def _counted_barrier(self, block, barrier):
        code = [each for thread in block for each in self.test.threads[thread].code]
        if code.count(barrier) == 1 and not barrier.quorum:
            return "pass"
        name = list(dict.fromkeys(each for each in code if isinstance(each, Barrier))).index(barrier) + 1
        threads = LANES * (barrier.quorum or code.count(barrier))
        operands = f"gs.uint32({name}), gs.uint32({threads}), False, False"
        return f"instruction(Op.NAMED_BARRIER, gs.uint32, {operands}, attribute=BarrierKind.SYNC)"


def _seats(test):
    """Each thread's block, and its place in it. A thread that names no warp gets its own."""
    lanes, seats = Counter(), []
    for number, thread in enumerate(test.threads):
        warp = number if thread.place.warp is None else thread.place.warp
        seats.append((thread.place.block, warp * LANES + lanes[thread.place.block, warp]))
        lanes[thread.place.block, warp] += 1
    return seats
