"""The checker agrees with the twin on the registers of generated `wgmma`s.

`python -m tests.engine.test_registers FIRST COUNT` tries more seeds.
"""

import random
from collections import Counter

import gpusync as gs
from gpusync.checker.run import Schedule, prepare, run
from gpusync.ir.attributes import RegisterRule
from tests.engine.agreement import assert_reaches, main
from tests.engine.products import CHOICES, FRESH, Products, path
from tests.engine.twin_registers import broken_rules
from tests.ptx.support import arrays


def products(seed):
    draw, tally = random.Random(seed), Counter()
    kernel = Products(draw)
    launch, (given, out) = gs.loads(kernel.text)["k"][1, 128], arrays()
    for given[0] in {(1 << CHOICES) - 1, draw.randrange(1 << CHOICES), draw.randrange(1 << CHOICES)}:
        result = run(prepare(launch.plan(given, out)), Schedule())
        found = {(fault.at.site.span.line, fault.at.site.instruction.attribute) for fault in result.faults}
        statements = [*path(kernel.body, given[0])]
        broken = [*broken_rules(statements)]
        # A group's missing wait is reported once, and a `mov` that happens to change no bit is no write.
        copies = {each.line for each in statements if each.verb == "move" and each.read != FRESH}
        waits = [(line, rule) for line, rule, group in broken if group and line not in copies]
        owed = {(line, rule) for line, rule, _ in broken if rule is RegisterRule.FENCE}
        firsts = {(line, rule) for line, rule, group in broken if group and line in copies} | set(waits[:1])
        context = f"seed {seed}, input {given[0]}: {found}, {broken}\n{kernel.text}"
        assert result.inconclusive is None and owed <= found <= {each[:2] for each in broken}, context
        assert not waits or found & firsts, context
        tally.update({"runs", "faulty" if found else "clean", *(rule.name for _, rule in found)})
    return tally


def test_registers_agree():
    assert_reaches(products, 10, "READ WRITE FENCE")


if __name__ == "__main__":
    main(products=products)
