"""Convert 8-bit floats with other operations, on targets that have no instruction for it."""

from __future__ import annotations

from gpusync.frontends.formats import FORMATS
from gpusync.frontends.rounding import rounded_bits, widen
from gpusync.ir.builder import Builder
from gpusync.ir.folding import FoldingBuilder
from gpusync.ir.numbers import Code, Num
from gpusync.ir.program import Function, Traits, Value
from gpusync.ir.types import FLOAT8, Type, float32


class _ConvertingBuilder(FoldingBuilder):
    def convert(self, value: Value, type_: Type) -> Value:
        if value.type in FLOAT8 and type_ is float32:
            with Code.continuing(self, {}) as code:
                return widen(Num(code, value).unsigned, FORMATS[value.type]).value
        if value.type is float32 and type_ in FLOAT8:
            with Code.continuing(self, {}) as code:
                return rounded_bits(Num(code, value), FORMATS[type_]).view(type_).value
        return super().convert(value, type_)


def builder_for(function: Function, traits: Traits) -> Builder:
    return FoldingBuilder(function) if "float8" in traits.features else _ConvertingBuilder(function)
