"""Compare the checker with the axiomatic model on generated programs.

    python -m tests.litmus.differential --programs 2000

The model must allow whatever the checker shows. In the other direction, this measures what share of the
model's outcomes and races, other than those from load buffering, the checker's schedules find.
"""

import argparse
import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import joblib

from gpusync.checker.run import run, schedules
from gpusync.checker.run.subject import prepare_together
from gpusync.litmus.parser import parse
from gpusync.litmus.search import Search
from gpusync.litmus.syntax import LitmusError
from gpusync.litmus.verdict import races
from tests.litmus.generators import GENERATORS
from tests.litmus.kernels import Translation

FIRST_RUNS = 32
"""Every program gets at least these, which are about what a check of a larger kernel makes."""


@dataclass
class Comparison:
    disagreement: str | None = None
    wanted: dict[str, set] = field(default_factory=lambda: defaultdict(set))
    """What the model has without load buffering, by measure."""
    found_in: dict[object, int] = field(default_factory=dict)
    """The number of the first schedule that showed each outcome and each race."""


def compare(program, runs, racy=False):
    """With `racy`, go on looking for the outcomes that only executions with a race have."""
    test = parse(program.text())
    comparison = Comparison()
    racing_with = _enumerate(test, comparison.wanted)
    if not racy:
        comparison.wanted["racy outcomes"] = set()
    translation = Translation(test, program.dtype, program.shared)
    subject = prepare_together(list(translation.launches(program.apart)))
    missing = set().union(*comparison.wanted.values())
    for schedule in itertools.islice(schedules(), runs):
        result = run(subject, schedule)
        outcome = translation.outcome(*subject.arrays(result)[:2])
        if result.inconclusive or any(fault.kind != "race" for fault in result.faults):
            comparison.disagreement = f"{schedule} gave {result.inconclusive or result.faults}"
            break
        reported = [
            frozenset(translation.origins.get(step.site.span.line) for step in (race.first, race.second))
            for race in result.faults
        ]
        if lacking := _lacking(racing_with, outcome, reported):
            comparison.disagreement = f"{schedule} gave {lacking} {test.describe(outcome)}"
            break
        for seen in (outcome, *reported):
            comparison.found_in.setdefault(seen, schedule.number)
            missing.discard(seen)
        if not missing and schedule.number >= FIRST_RUNS:
            break
    return comparison


def _lacking(racing_with, outcome, reported):
    """What the model lacks. A run's first race must go with its outcome; later ones with any outcome."""
    if outcome not in racing_with:
        return "the outcome"
    false = (set(reported[:1]) - racing_with[outcome]) | set(reported).difference(*racing_with.values())
    return f"the races {[*map(set, false)]} with" if false else None


def _enumerate(test, wanted):
    """For each allowed outcome, the races of the executions that end in it. Also fills `wanted`."""
    racing_with = defaultdict(set)
    for each in Search(test, limit=10**7).runs():
        execution, outcomes = each.execution, set(each.outcomes())
        pairs = {frozenset({race.first[:2], race.second[:2]}) for race in races(each)}
        for outcome in outcomes:
            racing_with[outcome] |= pairs
        program_order = execution.program.program_order
        steps = program_order | execution.reads_from | program_order @ execution.barrier_order @ program_order
        if steps.plus.is_irreflexive:
            wanted["racy outcomes" if pairs else "race-free outcomes"] |= outcomes
            wanted["races"] |= pairs
    wanted["racy outcomes"] -= wanted["race-free outcomes"]
    return dict(racing_with)


def minimise(program, runs):
    """A program that still shows a disagreement, and from which nothing more can be taken."""
    for smaller in program.smaller():
        try:
            if compare(smaller, runs).disagreement:
                return minimise(smaller, runs)
        except LitmusError:
            continue
    how = f"{program.dtype}, shared={program.shared}, apart={program.apart}"
    return f"{program.text()}{how}: {compare(program, runs).disagreement}"


class Shares:
    def __init__(self):
        self.wanted, self.found, self.found_at_first = Counter(), Counter(), Counter()

    def add(self, comparison):
        firsts = {
            measure: [comparison.found_in.get(each) for each in comparison.wanted[measure]]
            for measure in ("race-free outcomes", "racy outcomes", "races")
        }
        firsts["racy programs"] = (
            [min(filter(None, firsts["races"]), default=None)] if firsts["races"] else []
        )
        for measure, numbers in firsts.items():
            self.wanted[measure] += len(numbers)
            self.found[measure] += sum(number is not None for number in numbers)
            self.found_at_first[measure] += sum(number <= FIRST_RUNS for number in filter(None, numbers))

    def __getitem__(self, measure):
        return self.found[measure] / self.wanted[measure]

    def __str__(self):
        return "\n".join(
            f"  {measure:<19}{wanted:>8,}  {self[measure]:.2%} found, "
            f"{self.found_at_first[measure] / wanted:.2%} in the first {FIRST_RUNS} runs"
            for measure, wanted in (+self.wanted).items()
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--programs", type=int, default=2000, help="from each generator")
    parser.add_argument("--generators", nargs="+", choices=GENERATORS, default=GENERATORS)
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--runs", type=int, default=4000, help="the most schedules for one program")
    parser.add_argument("--racy", action="store_true", help="also count the outcomes that need a race")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    disagreements = 0
    for name in options.generators:
        shares, generate = Shares(), GENERATORS[name]
        seeds = range(options.first, options.first + options.programs)
        tasks = (joblib.delayed(compare)(generate(seed), options.runs, options.racy) for seed in seeds)
        for seed, comparison in zip(
            seeds, joblib.Parallel(options.jobs, return_as="generator")(tasks), strict=True
        ):
            shares.add(comparison)
            if comparison.disagreement:
                disagreements += 1
                print(f"{name} {seed}:\n{minimise(generate(seed), options.runs)}\n", flush=True)
        print(f"{name}: {options.programs:,} programs\n{shares}", flush=True)
    raise SystemExit(f"{disagreements} disagreements" if disagreements else 0)


if __name__ == "__main__":
    main()
