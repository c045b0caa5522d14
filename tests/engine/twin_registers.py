"""The twin's rules for the registers of a `wgmma` (PTX ISA 9.7.15.7), over the statements that run.

As docs/ptx.md says, a register of A may be read while in use, and a `mov` only gives a value a new name.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from gpusync.ir.attributes import RegisterRule


class Statement(NamedTuple):
    verb: str
    """One of "product", "fence", "commit", "wait", "move" and "other"."""
    line: int
    written: tuple = ()
    """For a product these are its accumulators, whose number gives its shape, and `read` is A."""
    read: tuple = ()
    newest: int = 0
    """How many groups a wait leaves in flight."""


@dataclass(frozen=True)
class Register:
    """What is outstanding. Groups are numbered from 1, so that 0 is none."""

    result_of: int = 0
    """The last group whose result it holds, or is a copy of."""
    sum_of: int = 0
    operand_of: int = 0
    accesses: frozenset = frozenset()
    """Those since the last fence: "other", "operand", or the shape of a product that accumulated in it."""


def broken_rules(path):
    """Give each broken rule in the order of the path, with its line and the group that it lacks, if any."""
    registers, open_group, awaited, has_fenced = {}, 1, 0, False

    def state(name):
        return registers.get(name, Register())

    for verb, line, written, read, newest in path:
        targets, sources = [*map(state, written)], [*map(state, read)]
        reads = max((each.result_of for each in sources), default=0) if verb != "move" else 0
        own = (each.sum_of for each in targets if verb != "product")
        overwrites = max([0, *own, *(each.operand_of for each in targets)])
        for rule, group in (RegisterRule.READ, reads), (RegisterRule.WRITE, overwrites):
            if group > awaited:
                yield line, rule, group

        if verb == "product":
            shape = len(written)
            unfenced = [each.accesses - {shape} for each in targets]
            unfenced += [each.accesses - {"operand"} for each in sources]
            if not has_fenced or any(unfenced):
                yield line, RegisterRule.FENCE, None
            for name in read:
                registers[name] = _accessed(state(name), "operand", operand_of=open_group)
            for name in written:
                registers[name] = _accessed(state(name), shape, result_of=open_group, sum_of=open_group)
        elif verb == "fence":
            has_fenced = True
            registers = {name: replace(each, accesses=frozenset()) for name, each in registers.items()}
        elif verb == "commit":
            open_group += 1
        elif verb == "wait":
            awaited = max(awaited, open_group - 1 - newest)
        elif verb == "move":
            # The product keeps its place, and both names are free to take other values.
            source = sources[0] if sources else Register()
            value = Register(source.result_of, accesses=source.accesses - {"operand"})
            registers |= dict.fromkeys(written + read, value)
        else:
            registers |= dict.fromkeys(written, Register())
            registers |= {name: _accessed(state(name), "other") for name in (*written, *read)}


def _accessed(register, access, **groups):
    return replace(register, accesses=register.accesses | {access}, **groups)
