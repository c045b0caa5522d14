"""Edits in HIP's device code, in the style of the file: CUDA's intrinsics, or clang's builtins."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from gpusync.checker.fixes.edits import NO_STRENGTH, Action, Edit, Strength
from gpusync.checker.fixes.spelling import hip_barriers
from gpusync.checker.fixes.spelling.cpp import FENCE, Swap
from gpusync.checker.fixes.spelling.device import CLASSIC_ATOMIC, DeviceCpp, suffix
from gpusync.checker.fixes.spelling.hip_barriers import BUILTIN_FENCE, SCOPE_STRINGS, builtin_fence
from gpusync.checker.fixes.spelling.language import Phrases, Spelling
from gpusync.checker.fixes.spelling.libcu import scope_swaps
from gpusync.ir.ops import Op
from gpusync.ir.types import Order, Scope, int64, uint64
from gpusync.loading.cpp.expressions import arguments_of, callee_name

if TYPE_CHECKING:
    from tree_sitter import Node

_HIP_SCOPES = {
    Scope.THREAD: "SINGLETHREAD",
    Scope.WARP: "WAVEFRONT",
    Scope.BLOCK: "WORKGROUP",
    Scope.DEVICE: "AGENT",
    Scope.SYSTEM: "SYSTEM",
}
_SCOPE_NAMES = {
    "__HIP_MEMORY_SCOPE_": _HIP_SCOPES,
    "__MEMORY_SCOPE_": dict(
        zip(_HIP_SCOPES, ("SINGLE", "WVFRNT", "WRKGRP", "DEVICE", "SYSTEM"), strict=True)
    ),
}
"""For `__hip_atomic_*` and for `__scoped_atomic_*`, whose scopes have different numbers."""
_USES_BUILTINS = re.compile(r"__builtin_amdgcn_(fence|\w+_barrier)")
_ONLY_ON_DEVICE = re.compile(r"threadIdx|__sync|__threadfence|__builtin_amdgcn|\batomic[A-Z]")
_FLOAT_ATOMIC = r"(?:un)?safeAtomic(Add|Min|Max)|atomic(Add)NoRet"


class Hip(DeviceCpp):
    scopes = (Scope.WARP, Scope.BLOCK, Scope.DEVICE, Scope.SYSTEM)
    without_atomic_sub = dict.fromkeys([int64, uint64], "unsigned long long")
    phrases = Phrases(
        grid_barrier="`grid.sync()`",
        flag=(
            "store it with `__hip_atomic_store` and `__ATOMIC_RELEASE`, and poll it with `__hip_atomic_load` "
            "and `__ATOMIC_ACQUIRE`"
        ),
        plain_load="use a plain load, or drop `const __restrict__`",
        wave_lock="`for (bool waiting = true; __any(waiting);) if (waiting && try_lock()) "
        "{ work(); unlock(); waiting = false; }`",
    )

    def nearest(self, edit: Edit) -> Edit:
        """HIP has no classic atomic of block scope, and a wave's scope is only for code that uses it."""
        is_for_wave = edit.op is Op.SYNC_WAVE or (edit.action is Action.SET and edit.old.scope <= Scope.WARP)
        least = Scope.DEVICE if edit.action is Action.UPDATE else Scope.WARP if is_for_wave else Scope.BLOCK
        if edit.new == NO_STRENGTH or edit.is_of_barrier:
            return edit
        return super().nearest(replace(edit, new=edit.new._replace(scope=max(least, edit.new.scope))))

    def fence_order(self, edit: Edit) -> Order:
        """A `__threadfence` is seq_cst."""
        if edit.action is Action.SET and (call := self.call_here()):
            return Order.SEQ_CST if re.fullmatch(FENCE, self.source.text_of(call)) else edit.new.order
        return edit.new.order if self._uses_builtins else Order.SEQ_CST

    @property
    def _uses_builtins(self) -> bool:
        return _USES_BUILTINS.search(self.source.code) is not None

    def statement(self, edit: Edit) -> str:
        is_builtin = edit.op is Op.FENCE and self._uses_builtins
        return f"{builtin_fence(edit.new)};" if is_builtin else super().statement(edit)

    def spell(self, edit: Edit) -> Spelling | None:
        needs_device = edit.inserts or edit.action is Action.UPDATE
        return None if needs_device and self._may_run_on_host else super().spell(edit)

    @property
    def _may_run_on_host(self) -> bool:
        """Whether the function may also run on the host.

        Only device code is recompiled, so errors would hide.
        """
        function = next((node for node in self.nodes if node.type == "function_definition"), None)
        text = self.source.code[self.source.start_of(function) : function.end_byte] if function else ""
        return "__host__" in text.partition("{")[0] and not _ONLY_ON_DEVICE.search(text)

    def definition(self) -> str:
        return hip_barriers.wrapper(self)

    def surround(self, edit: Edit) -> Spelling | None:
        return hip_barriers.surrounded(self, edit.new)

    def whole_warp(self, edit: Edit) -> None:
        """A mask for 32 lanes is seldom the only such assumption, so waves/width.py changes them all."""

    def set(self, edit: Edit) -> Spelling | None:
        if edit.is_of_barrier:
            return hip_barriers.on_all_memory(self, edit)
        call = self.call_here()
        if call is None:
            # The fence may be one that an earlier fix has added.
            return self._elsewhere(edit) if edit.op is Op.FENCE and self.at.end_line else None
        name = callee_name(self.source, call)
        if re.fullmatch(FENCE, f"{name}()"):
            return self.replace((call.byte_range, super().statement(edit).rstrip(";")))
        if re.fullmatch(f"{CLASSIC_ATOMIC}|{_FLOAT_ATOMIC}", name):
            return self._set_classic(call, name, edit)
        return self._set_arguments(call, edit)

    def _set_classic(self, call: Node, name: str, edit: Edit) -> Spelling | None:
        if edit.new.order is not edit.old.order:
            return None
        if name in ("atomicInc", "atomicDec"):  # These have no `_system` form.
            operands = ", ".join(map(self.text, arguments_of(call)))
            scope = SCOPE_STRINGS[edit.new.scope]
            text = f'__builtin_amdgcn_atomic_{name[-3:].lower()}32({operands}, __ATOMIC_RELAXED, "{scope}")'
            return self.replace((call.byte_range, text))
        if edit.new.scope < Scope.DEVICE:
            return None
        stem = re.sub(_FLOAT_ATOMIC, r"atomic\1\2", name).removesuffix("_system")
        return self.replace((self.find(rf"\b{name}\b", call)[0].span(), stem + suffix(edit.new.scope)))

    def _set_arguments(self, call: Node, edit: Edit) -> Spelling | None:
        swaps: list[Swap] = []
        if edit.new.order is not edit.old.order:
            own = [each for each in self.order_arguments(edit.op) if each.call == call]
            if len(own) != 1 or not own[0].says(edit.old.order):
                return None
            swaps += own[0].swaps(edit)
        if edit.new.scope is not edit.old.scope:
            scopes = self._scope_swaps(call, edit)
            if not scopes:
                return self._elsewhere(edit)
            swaps += scopes
        if edit.new.space is not edit.old.space:
            if callee_name(self.source, call) != BUILTIN_FENCE:
                return self._elsewhere(edit)
            return hip_barriers.without_spaces(self, [call], swaps)
        return self.replace(*swaps)

    def _scope_swaps(self, call: Node, edit: Edit) -> list[Swap]:
        """A constant that names the scope is changed where it is defined, but only to widen it."""
        old, new = edit.old.scope, edit.new.scope
        spellings = {f'"{SCOPE_STRINGS[old]}"': f'"{SCOPE_STRINGS[new]}"'}
        spellings |= {prefix + names[old]: prefix + names[new] for prefix, names in _SCOPE_NAMES.items()}
        for argument in arguments_of(call):
            text = self.source.text_of(argument)
            if text in spellings:
                return [(argument.byte_range, spellings[text])]
            if argument.type == "identifier" and new > old:
                pattern = (
                    rf"(?m)^[ \t]*(?:#\s*define|(?:static |constexpr |const )+\w+)\s+{text}[\s=]+(\S+?);?\s"
                )
                values = list(re.finditer(pattern, self.source.text))
                if len(values) == 1 and values[0][1] in spellings:
                    return [(values[0].span(1), spellings[values[0][1]])]
        return scope_swaps(self, edit)

    def _elsewhere(self, edit: Edit) -> Spelling:
        """Advice with no changes, for when the text to change is in a macro, a wrapper or another file."""
        if edit.op is Op.FENCE:
            return Spelling(f"make the fence on line {self.at.line} `{self.statement(edit).rstrip(';')}`")
        return Spelling(f"give the atomic on line {self.at.line} `{_arguments(edit.new)}`")

    def atomic(self, edit: Edit) -> Spelling | None:
        if edit.op is Op.STORE:
            if (store := self.assignment("=")) is None:
                return None
            text = f"__hip_atomic_store({store.address}, {store.operand}, {_arguments(edit.new)})"
            return self.replace((store.node.byte_range, text))
        if (read := self.read_here()) is None:
            return None
        return self.replace(
            (read.byte_range, f"__hip_atomic_load({self.address_of(read)}, {_arguments(edit.new)})")
        )


def _arguments(strength: Strength) -> str:
    return f"__ATOMIC_{strength.order.name}, __HIP_MEMORY_SCOPE_{_HIP_SCOPES[strength.scope]}"
