"""What a user chooses for a check. This module imports nothing that is slow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpusync.checker.run.world.rules import Rules

DEFAULT_TARGET = "sm_90"

Progress = Callable[[str, float], None]
"""A callback that is given what is under way, and how much of that is done, from 0 to 1."""


@dataclass(frozen=True)
class Settings:
    target: str = DEFAULT_TARGET
    resident: int | None = None
    seed: int = 0
    schedules: int | None = None
    progress: Progress | None = None
    is_strict: bool = False
    max_steps: int | None = None

    def __post_init__(self) -> None:
        for name in ("resident", "schedules", "max_steps"):
            if getattr(self, name) is not None and getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, got {getattr(self, name)}")

    @property
    def rules(self) -> Rules:
        from gpusync.checker.run.world.rules import rules_for

        return rules_for(self.target, self.is_strict)
