"""Skip Typer's conversion of defaults, strings and the file argument, so that commands start faster.

Typer imports Pydantic at its first conversion, which takes a quarter of the time of a small check. It has no
public way to avoid that, so each parameter's `process_value` is replaced. tests/cli/test_start_up.py shows
whether a new Typer still allows it.
"""

from __future__ import annotations

import functools
import os
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

from typer.core import TyperCommand, TyperGroup

_TEXTS = (str, str | None, list[str], list[str] | None)


class QuickCommand(TyperCommand):
    @property
    def own_options(self) -> dict[str, bool]:
        """Each spelling of an option, and whether that option takes a value."""
        names = ((name, each) for each in self.params for name in each.opts if name[0] == "-")
        return {name: not getattr(each, "is_flag", False) for name, each in names}

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _add_shortcuts(self, ctx)
        return super().parse_args(ctx, args)


class QuickGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _add_shortcuts(self, ctx)
        return super().parse_args(ctx, args)


def _add_shortcuts(command: Any, context: Any) -> None:
    hints = typing.get_type_hints(command.callback)
    for parameter in command.get_params(context):
        convert = functools.partial(type(parameter).process_value, parameter)
        parameter.process_value = functools.partial(_value, parameter, hints.get(parameter.name), convert)


def _value(parameter: Any, hint: object, convert: Callable[[Any, Any], Any], context: Any, given: Any) -> Any:
    """Whatever Typer might refuse goes to Typer, so that the errors are its own."""
    if context.get_parameter_source(parameter.name).name == "DEFAULT":
        default = [] if parameter.multiple or parameter.nargs != 1 else parameter.default
        return convert(context, given) if parameter.required else default
    if hint in _TEXTS and given:
        return given if isinstance(given, str) else list(given)
    if parameter.name == "file" and os.path.isfile(given) and os.access(given, os.R_OK):
        return Path(given)
    return convert(context, given)
