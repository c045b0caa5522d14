"""Time the checker on the textbook kernels."""

import os

import gpusync as gs
from gpusync.bench.cpu import KERNELS, THREADS, problem
from gpusync.bench.suite import Case, Ours, Setting, Suite, expect
from gpusync.bench.timing import seconds_per_run
from gpusync.checker.run import Schedule, prepare, run

BLOCKS = 256


def one_schedule(setting: Setting, kernel: int, blocks: int, cores: int) -> float:
    function, arguments, result, wanted = problem(kernel, blocks)

    def check() -> None:
        subject = prepare(function[blocks, THREADS].plan(*arguments))
        outcome = run(subject, Schedule())
        expect(outcome.ok, True)
        subject.write_back(outcome)

    seconds = seconds_per_run(check, lambda: None)
    expect(result, wanted)
    return seconds / (blocks * THREADS)


def whole_check(setting: Setting, kernel: int, blocks: int, cores: int) -> float:
    function, arguments, _, _ = problem(kernel, blocks)
    launch = function[blocks, THREADS]
    seconds = seconds_per_run(lambda: expect(gs.check(launch, *arguments).ok, True), lambda: None)
    return seconds / (blocks * THREADS)


def _cases(cores: int) -> dict[str, Case]:
    return {name: (kernel, BLOCKS, cores) for name, kernel in KERNELS.items()}


SUITES = (
    Suite(
        "schedule",
        "One GPU thread's share of one checked run, on one core",
        lambda device: _cases(1),
        (Ours(one_schedule),),
        runs_on="cpu",
    ),
    Suite(
        "check",
        "One GPU thread's share of a whole default check, on every core",
        lambda device: _cases(os.cpu_count() or 1),
        (Ours(whole_check),),
        runs_on="cpu",
    ),
)
