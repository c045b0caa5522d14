"""What a language must say about edits, and the parts that all languages share."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from dataclasses import replace
from enum import Enum
from typing import ClassVar, NamedTuple

from gpusync.checker.fixes.edits import NO_STRENGTH, Action, Edit
from gpusync.checker.fixes.remedies import Addition
from gpusync.checker.patches import Change
from gpusync.checker.source import indentation, source_line
from gpusync.ir.ops import Op
from gpusync.ir.source import Span
from gpusync.ir.types import Order, Scope, Space

_PREAMBLE = re.compile(r"\s*(//|#(?!\s*(if|el|endif)))")
"""A comment or a pragma belongs to the statement under it, so a new statement goes above it."""


class Spelling(NamedTuple):
    advice: str
    changes: tuple[Change, ...] = ()
    """There are no changes if the text to change could not be found, as when it is inside a macro."""


class Phrases(NamedTuple):
    """What hints call things in one language. The defaults name no language's calls."""

    grid_barrier: str = "a counter that each block adds to with a release, and polls with an acquire"
    cluster_barrier: str = "a flag that is stored with a release and polled with an acquire"
    flag: str = "store it with a release, and poll it with an acquire"
    plain_load: str = "use a plain load"
    bounds: str = "check the index against the array's length"
    bounds_of_swap: str = ""
    """For a compare-and-swap, if `bounds` cannot be followed there."""
    shared_bytes: str = "`shared_bytes=`, or `--shared-bytes`"
    wave_lock: str = ""
    """The loop in which lanes of one wave may contend for a lock."""
    copy: str = "a `cp.async`"


class Language(ABC):
    """Spells the edits at one place in a user's source."""

    scopes: ClassVar[tuple[Scope, ...]] = (Scope.BLOCK, Scope.DEVICE, Scope.SYSTEM)
    phrases: ClassVar[Phrases] = Phrases()

    def __init__(self, at: Span) -> None:
        self.at = at
        self.line = source_line(at.file, at.line)

    def name_of(self, barrier: Op, space: Space = Space.GENERIC) -> str:
        """The barrier's call in backquotes, for a hint. Empty if the language has no such barrier."""
        statement = self.statement(self.limited(Edit(Action.BEFORE, self.at, barrier), space))
        return f"`{statement.rstrip(';')}`" if statement else ""

    def limited(self, edit: Edit, space: Space) -> Edit:
        """A new barrier or fence for that memory alone, in a language whose barriers name their memory."""
        return edit

    def nearest(self, edit: Edit) -> Edit:
        """The weakest edit that this language can write, of those that are at least as strong."""
        if edit.new == NO_STRENGTH:
            return edit
        scopes = (Scope.BLOCK, Scope.CLUSTER, Scope.SYSTEM) if edit.is_mbarrier else self.scopes
        new = edit.new._replace(scope=min(scope for scope in scopes if scope >= edit.new.scope))
        if edit.op is Op.FENCE and new.order is not Order.RELAXED:
            new = new._replace(order=self.fence_order(edit))
        return replace(edit, new=new)

    def fence_order(self, edit: Edit) -> Order:
        return edit.new.order

    def spell(self, edit: Edit) -> Spelling | None:
        """The advice and the changes that make an edit, or None if the language cannot express it."""
        if not edit.inserts:
            if edit.action is Action.SET and edit.op is Op.FENCE and edit.new.order is Order.RELAXED:
                return self.remove()
            forms = {
                Action.SET: self.set_mbarrier if edit.is_mbarrier else self.set,
                Action.AMEND: self.amend,
                Action.WHOLE_WARP: self.whole_warp,
                Action.UPDATE: self.update,
                Action.ATOMIC: self.atomic,
                Action.SURROUND: self.surround,
            }
            return forms[edit.action](edit)
        addition = edit.remedy if isinstance(edit.remedy, Addition) else None
        statement = self.addition(addition) if addition else self.statement(edit)
        if not statement:
            return None
        name = self.name_for(addition) if addition else f"`{statement.rstrip(';')}`"
        indent = self.line[: indentation(self.line)]
        if edit.action is Action.BEFORE:
            first = self.at.line
            while _PREAMBLE.match(source_line(self.at.file, first - 1)):
                first -= 1
            change = Change(self.at.file, first, 0, first, 0, f"{indent}{statement}\n")
            return Spelling(f"add {name} before line {first}", (change,))
        last = self.at.end_line
        end = len(source_line(self.at.file, last))
        change = Change(self.at.file, last, end, last, end, f"\n{indent}{statement}")
        return Spelling(f"add {name} after line {last}", (change,))

    @abstractmethod
    def statement(self, edit: Edit) -> str | None:
        """The fence, barrier or wait that the edit adds, or None if the language has no such statement."""

    @abstractmethod
    def set(self, edit: Edit) -> Spelling | None: ...

    def addition(self, addition: Addition) -> str | None:
        """The statement for a part of an asynchronous pipeline, or None if the language has none."""
        return None

    def name_for(self, addition: Addition) -> str:
        """What advice calls it, in backquotes."""
        return " and ".join(f"`{each}`" for each in addition.ptx.split("; "))

    def set_mbarrier(self, edit: Edit) -> Spelling | None:
        return None

    def amend(self, edit: Edit) -> Spelling | None:
        return None

    def remove(self) -> Spelling | None:
        return None

    def whole_warp(self, edit: Edit) -> Spelling | None:
        return Spelling(f"use the mask of the whole warp, `0xffffffff`, on line {self.at.line}")

    def update(self, edit: Edit) -> Spelling | None:
        return None

    def atomic(self, edit: Edit) -> Spelling | None:
        return None

    def surround(self, edit: Edit) -> Spelling | None:
        return None

    def definition(self) -> str:
        """The name of the macro or the wrapper that a barrier comes from. Its uses are mended together."""
        return ""

    def matches(self, pattern: str) -> list[re.Match[str]]:
        """The pattern's matches in the line, up to any comment."""
        return list(re.finditer(pattern, re.sub(r"\s(//|#).*", "", self.line)))

    def only(self, pattern: str) -> re.Match[str] | None:
        """The pattern's match in the line, if there is exactly one."""
        matches = self.matches(pattern)
        return matches[0] if len(matches) == 1 else None

    def swap(self, *swaps: tuple[re.Match[str], str]) -> Spelling:
        """Put each text in place of its match."""
        file, line = self.at.file, self.at.line
        advice = " and ".join(f"`{text}` in place of `{match[0]}`" for match, text in swaps)
        changes = tuple(Change(file, line, match.start(), line, match.end(), text) for match, text in swaps)
        return Spelling(f"use {advice} on line {line}", changes)

    def delete_line(self) -> Spelling:
        change = Change(self.at.file, self.at.line, 0, max(self.at.line, self.at.end_line) + 1, 0, "")
        return Spelling(f"remove the fence on line {self.at.line}", (change,))


def word(value: Enum) -> str:
    return value.value if isinstance(value, Space) else value.name.lower()


def threadfence(scope: Scope) -> str:
    """The name that CUDA, Numba and gpusync share for a seq_cst fence."""
    return "threadfence" if scope is Scope.DEVICE else f"threadfence_{word(scope)}"
