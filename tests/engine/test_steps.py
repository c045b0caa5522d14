"""The tight loops over a warp's lanes take the steps in the order that the scheduler would."""

import random
from itertools import islice

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.run import run, schedules
from gpusync.checker.run.passes import driver
from tests.engine.support import subject_of, zeros
from tests.engine.test_tallies import described
from tests.engine.test_twin import EAGER_COLLECTION

BALLOT, SHUFFLE, SYNC, TICKET, MASK, BARRIER, EXIT = range(7)
THREADS = 72


@gs.kernel
def follow(steps, counter, out):
    """Each step is an operation, the lanes in each of its groups, and which groups take it."""
    lane, seen = gs.lane_id(), gs.uint32(gs.thread_id())
    for step in range(len(steps)):
        operation, width, groups = steps[step, 0], steps[step, 1], steps[step, 2]
        mask = gs.uint32((gs.uint64(1) << width) - 1 << lane // width * width)
        if operation == BARRIER:
            gs.sync_threads()
        elif not groups >> lane // width & 1:
            pass
        elif operation == BALLOT:
            seen += gs.uint32(gs.ballot(seen & 1 == 0, mask))
        elif operation == SHUFFLE:
            seen = 3 * seen + gs.shuffle_xor(seen, 1, mask=mask)
        elif operation == SYNC:
            gs.sync_lane(mask)
        elif operation == TICKET:
            seen += gs.atomic_add(counter, 0, 1, "relaxed", "device")
        elif operation == MASK:
            seen += gs.uint32(gs.lane_mask())
        else:
            break
    out[gs.global_id()] = seen


def subject_for(seed):
    """Some lists are longer than a quantum. The tickets show in what order the threads have run."""
    draw = random.Random(seed)
    operations = [BALLOT, SHUFFLE] * 12 + [SYNC, TICKET] * 4 + [MASK, BARRIER, EXIT]
    steps = [
        (
            operation,
            draw.choice([4, 16, 32, 32]),
            2 if operation == EXIT else draw.choice([-1, -1, -1, 1, 5, 6]),
        )
        for operation in draw.choices(operations, k=draw.choice([10, 150]))
    ]
    return subject_of(
        follow, 2, THREADS, np.array(steps, np.int32), zeros(1, np.uint32), zeros(2 * THREADS, np.uint32)
    )


@pytest.mark.parametrize("seed", range(8))
def test_tight_loops_change_no_run(seed, monkeypatch):
    subject, some = subject_for(seed), list(islice(schedules(seed), 2))
    tight = [described(run(subject, schedule)) for schedule in some]
    # The loops return to the scheduler whenever the collector is due.
    monkeypatch.setattr(driver, "LEAST_CREDIT", EAGER_COLLECTION)
    assert tight == [described(run(subject, schedule)) for schedule in some]
