"""Compile a kernel again, from edited text or in another build, whichever language it is in."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, cast

from gpusync.frontends.python.definitions import Definition
from gpusync.ir.program import Program, Traits
from gpusync.loading.edited.files import Files, Unfolded, Vary
from gpusync.runtime.launch.call import Variant
from gpusync.runtime.launch.kernel import PythonVariant

if TYPE_CHECKING:  # A check of a Python kernel does not pay for importing the PTX front end.
    from gpusync.loading.kernel import ModuleVariant


def variant_unfolded(variant: Variant) -> Unfolded | None:
    return None if isinstance(variant, PythonVariant) else cast("ModuleVariant", variant).unfolded()


def variant_vary(variant: Variant) -> Vary | None:
    return None if isinstance(variant, PythonVariant) else cast("ModuleVariant", variant).vary()


def variant_program(variant: Variant, traits: Traits, files: Files) -> Program:
    if not isinstance(variant, PythonVariant):
        return cast("ModuleVariant", variant).edited_program(files)

    from gpusync.frontends.python.compiler import compile_kernel
    from gpusync.loading.edited.functions import edited_function

    @functools.cache
    def edited(definition: Definition) -> Definition:
        function = edited_function(definition.function, files)
        return definition if function is definition.function else Definition(function)

    return compile_kernel(variant.definition, variant.arguments, traits, edited).program
