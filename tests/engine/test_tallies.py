"""A run that keeps shared additions as tallies is the same as one that keeps every addition."""

import random
from itertools import islice

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker.run import Schedule, run, schedules
from gpusync.checker.run.passes.driver import Execution
from gpusync.checker.run.passes.options import Options
from tests.engine.support import faults_of, subject_of, zeros

ADD, TICKET, BLOCK_ADD, BARRIER, LOAD, STORE, POLL, SET, MAX, WARP_ADD, FENCE = range(11)
WORDS, THREADS = 3, 40


@gs.kernel
def follow(steps, out):
    """Each step is an operation, the range of threads that make it, a word and an operand."""
    words, me, seen = gs.shared_array(WORDS, gs.int32), gs.thread_id(), gs.int32(0)
    if me < WORDS:
        words[me] = 0
    gs.sync_threads()
    for step in range(len(steps)):
        operation, word, operand = steps[step, 0], steps[step, 3], steps[step, 4]
        if operation == BARRIER:
            gs.sync_threads()
        elif not steps[step, 1] <= me <= steps[step, 2]:
            pass
        elif operation == ADD:
            gs.atomic_add(words, word, operand, "relaxed", "device")
        elif operation == TICKET:
            seen = 3 * seen + gs.atomic_add(words, word, operand, "relaxed", "device")
        elif operation == BLOCK_ADD:
            gs.atomic_add(words, word, operand, "relaxed", "block")
        elif operation == LOAD:
            seen = 3 * seen + words[word]
        elif operation == STORE:
            words[word] = operand
        elif operation == POLL:
            seen = 3 * seen + gs.atomic_load(words, word, "relaxed", "device")
        elif operation == SET:
            gs.atomic_store(words, word, operand, "relaxed", "device")
        elif operation == MAX:
            gs.atomic_max(words, word, operand, "relaxed", "device")
        elif operation == WARP_ADD:
            gs.atomic_add(words, word, operand, "relaxed", "warp")
        else:
            gs.fence("acq_rel", "block")
    out[gs.global_id()] = seen


def random_steps(draw):
    for _ in range(draw.randint(3, 9)):
        operation = draw.choice([ADD, TICKET, BARRIER] * 4 + list(range(FENCE + 1)))
        first = draw.randrange(THREADS)
        yield operation, first, first + draw.choice([0, 2, 20]), draw.randrange(WORDS), draw.randrange(5)


def subject_for(steps):
    return subject_of(follow, 2, THREADS, np.array(list(steps), np.int32), zeros(2 * THREADS))


def described(result):
    outputs = [bytes(each) for each in result.outputs]
    found = result.faults, result.notes, result.conflicts, result.reached
    return outputs, found, result.steps, bytes(result.schedule.path)


@pytest.mark.parametrize("seed", range(40))
def test_tallies_change_no_run(seed):
    subject = subject_for(random_steps(random.Random(seed)))
    for schedule in islice(schedules(seed), 12):
        subject.layout.needs_every_addition = False
        with_tallies = run(subject, schedule)
        subject.layout.needs_every_addition = True
        assert described(with_tallies) == described(run(subject, schedule))


def test_a_word_that_is_only_added_to_takes_no_location():
    execution = Execution(subject_for([(TICKET, 0, THREADS, 0, 1)]).layout, Schedule(), Options())
    execution.drive(None)
    assert execution.world.locations[0].next == execution.world.locations[0].start


def test_a_load_races_with_a_tally_unless_a_barrier_lies_between():
    adding, loading = (ADD, 0, 31, 0, 1), (LOAD, 32, 32, 0, 0)
    assert faults_of(subject_for([adding, loading]))
    assert not faults_of(subject_for([adding, (BARRIER, 0, 0, 0, 0), loading]))
