"""What a user chooses for a whole program, beyond the settings of each check."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Choices(NamedTuple):
    kernels: Sequence[str] = ()
    """The kernels to check, or none for all of them."""
    every_launch: bool = False
    """Whether each launch gets every schedule, however many came before."""
    output_to_stderr: bool = False
    gpus: int = 2
    """How many GPUs the program sees."""
    samples: bool = False
    """Whether the later repeats of a launch are checked only now and then, even on new data."""
    multiprocessors: int | None = None
    """The number of multiprocessors that each GPU reports. By default, that of the largest of its kind."""
