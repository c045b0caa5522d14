"""Find a project's pyproject.toml, and read gpusync's table in it."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any

from gpusync.ir.source import CompileError


def nearest_project(start: Path) -> Path | None:
    candidates = (folder / "pyproject.toml" for folder in (start, *start.parents))
    return next((path for path in candidates if path.is_file()), None)


def project_settings(path: Path) -> dict[str, Any]:
    """The `[tool.gpusync]` table."""
    try:
        return dict(tomllib.loads(path.read_text("utf-8-sig")).get("tool", {}).get("gpusync", {}))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise CompileError(f"cannot read {path}: {error}") from error
