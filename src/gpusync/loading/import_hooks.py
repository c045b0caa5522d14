"""Run a callback just before or after another library's module is imported, without importing it."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from gpusync.runtime.garbage import fewer_collections

_before: defaultdict[str, list[Callable[[ModuleSpec], object]]] = defaultdict(list)
_after: defaultdict[str, list[Callable[[ModuleType], object]]] = defaultdict(list)


def before_import(name: str, action: Callable[[ModuleSpec], object]) -> None:
    """Nothing happens for a module that has been imported already."""
    _before[name].append(action)
    _watch()


def after_import(name: str, action: Callable[[ModuleType], object]) -> None:
    """For a module that has been imported already, the action is taken now."""
    if module := sys.modules.get(name):
        action(module)
    else:
        _after[name].append(action)
        _watch()


def _watch() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    """Lets the other finders find a module, and then wraps its loader."""

    @classmethod
    def find_spec(cls, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _before and name not in _after:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not cls)
        spec = next(filter(None, others), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, name)  # type: ignore[assignment]
        return spec


class _Loader:
    """Wraps a loader to run the callbacks. The loader may serve many modules, so it is not patched."""

    def __init__(self, loader: Any, name: str) -> None:
        self._loader, self._name = loader, name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._loader, attribute)

    def create_module(self, spec: ModuleSpec) -> Any:
        for action in _before.pop(self._name, ()):
            action(spec)
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        with fewer_collections():  # A library such as torch makes a million objects, and no garbage.
            self._loader.exec_module(module)
        for action in _after.pop(self._name, ()):
            action(module)
