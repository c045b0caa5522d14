"""Pickle the function that compiles a kernel again, for `Description.rebuild`."""

from __future__ import annotations

import base64
import io
import marshal
import pickle
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from gpusync.loading.edited.files import Rebuild
from gpusync.programs.python import lines


def saved(rebuild: Rebuild) -> str:
    return base64.b64encode(pickle.dumps(rebuild)).decode()


def saved_with_functions(
    rebuild: Rebuild, cloudpickle: Any, reduce: Callable[[Any], object] = lambda _: None
) -> str:
    """The user's modules are saved by value, so that the server runs none of them. Empty if that fails.

    `reduce` is as `__reduce__` for the compiler's objects that cannot be pickled, and gives None for others.
    """
    registered = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> object:
            if isinstance(value, CodeType):  # cloudpickle would leave its file out.
                return marshal.loads, (marshal.dumps(value),)
            is_defined = isinstance(value, FunctionType | type)
            module = sys.modules.get(value.__module__) if is_defined else value
            if isinstance(module, ModuleType) and _is_users(module) and module not in registered:
                cloudpickle.register_pickle_by_value(module)
                registered.append(module)
            return reduce(value) or super().reducer_override(value)

    try:
        Pickler(file := io.BytesIO()).dump(rebuild)
    except Exception:  # Saving the program's objects runs their code, which may raise anything.
        return ""
    finally:
        for module in registered:
            cloudpickle.unregister_pickle_by_value(module)
    return base64.b64encode(file.getvalue()).decode()


def _is_users(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None) or "<none>"
    return lines.is_users(file) and "-packages/" not in file
