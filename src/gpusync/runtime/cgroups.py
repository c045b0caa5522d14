"""Find the cgroups that limit this process's memory and CPU time, as in a container or a batch job."""

from __future__ import annotations

import contextlib
from pathlib import Path

ROOT = Path("/")
"""The folder that holds `proc` and `sys`."""


def folders(controller: str) -> list[tuple[Path, int]]:
    """The folders of this process's cgroup and of its ancestors, each with its cgroup version, 1 or 2.

    Some may not exist: a container may have its own cgroup mounted at the top, whatever its path is.
    """
    found = []
    with contextlib.suppress(OSError):
        for line in (ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount, version = (controller, 1) if controllers else ("", 2)
                own = Path(name.lstrip("/"))
                found += [(ROOT / "sys/fs/cgroup" / mount / each, version) for each in (own, *own.parents)]
    return found
