"""What differs among the passes that are made of one schedule."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpusync.checker.engine.state.codes import Junk
from gpusync.checker.run.world.memory import Bytes


@dataclass(frozen=True)
class Options:
    junk: Mapping[int, Junk] = field(default_factory=dict)
    """For some sites, what a shuffle from an absent lane gives. The other sites give zeros."""
    junked_lanes: int = 0
    """At those sites, a mask of the lanes that get junk even if their source lane is present."""
    most_taints: int = 0
    """If this is not 0, the pass follows suspect values, until it has made so many taints."""
    sample: int | None = None
    """If such a pass follows only the first few accesses at the `counted` sites, this is their number."""
    straying: frozenset[int] = frozenset()
    """The sites whose loads may go just outside an array."""
    counted: frozenset[int] = frozenset()
    """The sites at which a load races only if its value is used."""
    used_loads: Bytes | None = None
    """For each load at those sites, whether its value is used, if a pass has found that out."""
    most_steps: int | None = None
    """The step at which to stop when repeating a run that never ended. Taints would hide the hang's proof."""
    orders_waves: bool = False
    """Whether lockstep orders all the accesses of a wave, and not only the volatile ones."""
    all_resident: bool = False
    most_resident: int | None = None
    step_limit: int | None = None
    prints: bool = False
    log_room: int = 0
    watched: tuple[int, ...] | None = ()
    """The addresses whose plain accesses are logged, or None for every address."""
    is_live: bool = False
    """Whether the run changes the allocations' own contents, and the layout may grow while it goes on."""
