"""Large launches fit in memory, and their work grows no faster than their threads."""

import subprocess
import sys
from itertools import islice

import pytest

import gpusync as gs
from gpusync.checker.run import schedules
from gpusync.checker.run.passes.options import Options
from gpusync.checker.run.runs import execute
from tests.engine.support import every_run, subject_of, zeros

MILLION_THREADS = """
from gpusync.bench.cpu import KERNELS, THREADS, problem
from gpusync.checker.run import explore, prepare

for kernel in KERNELS.values():
    function, arguments, result, wanted = problem(kernel, 4096)
    subject = prepare(function[4096, THREADS].plan(*arguments))
    exploration = explore(subject, count=3 if len(arguments) == 4 else None)
    subject.write_back(exploration.runs[0])
    assert exploration.ok and (result == wanted).all()
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_million_threads_take_well_under_a_gibibyte():
    done = subprocess.run([sys.executable, "-c", MILLION_THREADS], capture_output=True, text=True, check=True)
    assert int(done.stdout) < 512 * 1024


@gs.function
def meet(flags):
    gs.sync_threads()
    if gs.thread_id() == 0:
        gs.atomic_add(flags, 0, 1, "release", "device")
        while gs.atomic_load(flags, 0, "acquire", "device") < gs.num_blocks():
            pass
    gs.sync_threads()


@gs.kernel
def count(data, flags):
    gs.atomic_add(data, 0, 1)


@gs.kernel
def ticket_lock(data, flags):
    ticket = gs.atomic_add(flags, 0, 1, "relaxed", "device")
    while gs.atomic_load(flags, 1, "acquire", "device") != ticket:
        pass
    data[0] += 1
    gs.atomic_store(flags, 1, ticket + 1, "release", "device")


@gs.kernel
def all_store_then_all_read(data, flags):
    gs.atomic_store(data, 0, 1, "relaxed", "device")
    meet(flags)
    assert data[0] == 1


@gs.kernel
def all_read_then_all_add(data, flags):
    before = data[0]
    meet(flags)
    gs.atomic_add(data, 0, before + 1, "relaxed", "device")


@gs.kernel
def busy_tile(data, flags):
    tile = gs.shared_array(2, gs.int64)
    gs.atomic_store(tile, 0, tile[1], "release", "block")
    gs.sync_threads()
    gs.atomic_load(tile, 0, "acquire", "block")


def passes(kernel, blocks, count):
    subject = subject_of(kernel, blocks, 64, zeros(), zeros())
    return [execute(subject, schedule, Options(), None) for schedule in islice(schedules(), count)]


@pytest.mark.parametrize("kernel", [count, ticket_lock, all_store_then_all_read, all_read_then_all_add])
def test_ten_times_the_threads_take_nothing_like_a_hundred_times_the_steps(kernel):
    small, large = (every_run(subject_of(kernel, blocks, 64, zeros(), zeros()), 9) for blocks in (64, 640))
    assert all(each.ok for each in large)
    assert sum(each.steps for each in large) < 15 * sum(each.steps for each in small)


@pytest.mark.parametrize("kernel", [count, busy_tile])
def test_records_do_not_pile_up(kernel):
    """A million adds to a counter leave one, and a block takes those of its shared memory with it."""
    for each in passes(kernel, 2000, 3):
        pools = {
            name: getattr(each.world, name)[0] for name in ("records", "overflows", "writes", "locations")
        }
        assert {name for name, pool in pools.items() if pool.next - pool.start > 100_000} == set()
        assert each.world.nodes[0].next - each.world.nodes[0].start < 200 * 2000 * 64
