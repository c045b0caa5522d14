"""A subject is a world that can be checked any number of times: its tasks and its initial memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gpusync.checker.run.results import Run
from gpusync.checker.run.sites import Site, depends_on_schedule
from gpusync.checker.run.world.arguments import Copies, copy_memory
from gpusync.checker.run.world.layout import Layout, Overrides
from gpusync.checker.run.world.memory import Allocation
from gpusync.checker.run.world.rules import Rules, rules_for
from gpusync.checker.run.world.tasks import KernelTask, ScriptTask, Task, is_host_thread
from gpusync.checker.run.world.variables import with_own_variables
from gpusync.forks import delaying_forks
from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Function, Instruction, Program
from gpusync.ir.types import Order, Scope
from gpusync.loading.recompiling import variant_program, variant_unfolded, variant_vary
from gpusync.runtime.device import LaunchError
from gpusync.runtime.launch.call import Variant
from gpusync.runtime.launch.kernel import PythonVariant
from gpusync.runtime.launch.launch import Plan
from gpusync.targets.gpu import KIB, check_shared_fits, static_shared_bytes
from gpusync.targets.lookup import target_named


@dataclass(frozen=True, eq=False)
class Subject:
    """Nothing changes a subject. `dataclasses.replace` and the methods below make variants of it."""

    tasks: tuple[Task, ...]
    allocations: tuple[Allocation, ...]
    """All the global memory that there is. Allocations must not overlap."""
    rules: Rules
    most_resident: int | None = None
    """How many blocks of a grid can run at once, if that is not what the target holds."""
    overrides: Overrides = field(default_factory=dict, repr=False)
    step_limit: int | None = None
    """How many steps with no thread ending make a run inconclusive. passes/driver.py has the default."""
    copies: Copies | None = field(default=None, repr=False)
    is_partial: bool = False
    """Whether the program may later issue work that these tasks wait for. Their waiting is then no hang."""
    keeps_footprints: bool = False
    """Whether the first schedule's run is to say which bytes it read and wrote."""
    always_used: frozenset[Instruction] = field(default=frozenset(), repr=False)
    """Accesses whose values an earlier check found to be used, so that no pass need follow them again.
    """

    @cached_property
    def layout(self) -> Layout:
        devices = {task.device for task in self.tasks if isinstance(task, KernelTask) or _synchronizes(task)}
        layout = Layout(self.rules, Scope.SYSTEM if len(devices) > 1 else Scope.DEVICE, self.overrides)
        for allocation in self.allocations:
            layout.add_allocation(allocation)
        for task in self.tasks:
            layout.add_task(task)
        return layout

    @property
    def sites(self) -> Sequence[Site]:
        return self.layout.sites

    @cached_property
    def kernels(self) -> list[KernelTask]:
        return [task for task in self.tasks if isinstance(task, KernelTask)]

    @cached_property
    def program(self) -> Program:
        """All the code of the tasks, for analysis and not for running.

        The host's accesses form one function.
        """
        programs = list(dict.fromkeys(task.program for task in self.kernels))
        if len(programs) == 1 and len(self.kernels) == len(self.tasks):
            return programs[0]
        host_scripts = filter(is_host_thread, self.tasks)
        accesses = dict.fromkeys(step.instruction for task in host_scripts for step in task.steps)
        host = Function("host", blocks=[Block([*accesses, Instruction(Op.RETURN)])])
        first, *others = *(function for program in programs for function in program.functions), host
        return Program(first, others)

    @property
    def is_clustered(self) -> bool:
        return any(task.geometry.clustered for task in self.kernels)

    @property
    def is_simple(self) -> bool:
        """Whether one run stands for every schedule: threads meet only in ways that leave them no choice."""
        return not self.is_clustered and not any(map(depends_on_schedule, self.sites))

    def overridden(self, changes: Mapping[int, tuple[Order, Scope]]) -> Subject:
        """Give a variant with another order and scope at these sites, without compiling anything.

        To remove a fence, make it relaxed.
        """
        added = {self.sites[index].instruction: change for index, change in changes.items()}
        return replace(self, overrides={**self.overrides, **added})

    def with_programs(self, change: Callable[[Program], Program]) -> Subject:
        once = cache(change)
        tasks = (
            replace(task, program=once(task.program)) if isinstance(task, KernelTask) else task
            for task in self.tasks
        )
        return replace(self, tasks=tuple(tasks))

    def arrays(self, run: Run) -> list[NDArray[Any]]:
        """Each array among the arguments of a prepared subject, launch by launch, as the run left it."""
        assert self.copies
        return self.copies.arrays(run.outputs)

    def write_back(self, run: Run) -> None:
        """Make the run take effect on the arguments themselves, and on the module's variables."""
        assert self.copies
        self.copies.write_back(run.outputs)


def _synchronizes(task: ScriptTask) -> bool:
    return any(step.instruction.op not in (Op.LOAD, Op.STORE) for step in task.steps)


class PlacedLaunch(NamedTuple):
    """A launch from Python, and its place among others. `KernelTask` describes the fields."""

    plan: Plan
    device: int = 0
    after: tuple[int, ...] = ()


def prepare(
    plan: Plan, target: str = "sm_90", resident: int | None = None, is_strict: bool = False
) -> Subject:
    """Refuse what a launch on `target` would refuse, and copy the arguments."""
    return prepare_together([PlacedLaunch(plan)], target, resident, is_strict)


def prepare_together(
    launches: Sequence[PlacedLaunch],
    target: str = "sm_90",
    resident: int | None = None,
    is_strict: bool = False,
    step_limit: int | None = None,
) -> Subject:
    """As `prepare`, with a task for each launch. Every device can reach every array."""
    if resident is not None and resident < 1:
        raise LaunchError(f"resident is how many blocks can run at once, so it cannot be {resident}")
    rules = rules_for(target, is_strict)
    for launch in launches:
        _refuse_large_shared_arrays(launch.plan.call.variant, rules)
    compilations = [launch.plan.validate(rules.traits, rules.limits) for launch in launches]
    programs = with_own_variables(
        [each.program for each in compilations], [launch.device for launch in launches]
    )
    uses = [each.arrays for each in compilations]
    copies = copy_memory([launch.plan.call for launch in launches], uses, programs)
    tasks = (
        KernelTask(
            program,
            plan.geometry,
            parameters,
            recompile=partial(variant_program, plan.call.variant, rules.traits),
            unfold=partial(variant_unfolded, plan.call.variant),
            vary=variant_vary(plan.call.variant),
            name=plan.launch.kernel.name,
            device=device,
            after=after,
        )
        for (plan, device, after), program, parameters in zip(
            launches, programs, copies.parameters, strict=True
        )
    )
    return Subject(tuple(tasks), copies.allocations, rules, resident, step_limit=step_limit, copies=copies)


@delaying_forks()
def _refuse_large_shared_arrays(variant: Variant, rules: Rules) -> None:
    """Refuse a Python kernel whose shared arrays do not fit.

    Other kernels have passed their own compilers.
    """
    if not isinstance(variant, PythonVariant):
        return
    # Near the limit the target's own code decides, since it may declare more, as for AMD's named barriers.
    if (
        static_shared_bytes(variant.compilation(rules.traits).program) + KIB
        > rules.limits.static_shared_bytes
    ):
        target = target_named(rules.name)
        check_shared_fits(variant.compilation(target.traits).program, target)
