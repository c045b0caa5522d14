"""Shorthands for checking a kernel written in a test."""

from itertools import islice

import numpy as np

from gpusync.checker.run import Schedule, explore, prepare, run, schedules


def zeros(count=256, dtype=np.int32):
    return np.zeros(count, dtype)


def subject_of(kernel, grid, block, *args, target="sm_90", resident=None, **options):
    return prepare(kernel.configure(grid, block, **options).plan(*args), target, resident)


def faults_of(subject):
    """Those of the first schedule that shows any."""
    exploration = explore(subject)
    assert exploration.inconclusive is None
    return exploration.runs[-1].faults


def only_fault(subject):
    (fault,) = faults_of(subject)
    return fault


def every_run(subject, count=12):
    return [run(subject, schedule) for schedule in islice(schedules(), count)]


def clean_outputs(subject):
    """The arguments after the first schedule, if no schedule shows a fault."""
    assert faults_of(subject) == ()
    return subject.arrays(run(subject, Schedule()))


def source_of(step):
    """The line at which a thread was."""
    return step.site.span.user.excerpt().splitlines()[0].strip()
