"""The folder through which the child processes of a check report to the process that began it.

Files outlast a process that is killed, and need no thread to receive them. Each child holds a lock on a file
of its own, which the system releases however the child ends.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpusync.checker.report.report import Report

VARIABLE = "GPUSYNC_MAILBOX"
"""The environment variable that gives a child the folder. It is empty for a child that is not supervised."""


class Presence:
    """Shows that a child is alive. It is made before a fork, so that the child is never unaccounted for."""

    def __init__(self, folder: Path) -> None:
        self._stem = folder / uuid.uuid4().hex
        self._file = self._stem.with_suffix(".alive").open("w")
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def sign(self) -> None:
        print(os.getpid(), file=self._file, flush=True)

    def show_checking(self, kernel: str | None) -> None:
        """Name a launch whose report is still to come, or say with None that there is none."""
        path = self._stem.with_suffix(".checking")
        if kernel:
            path.write_text(kernel, encoding="utf-8")
        else:
            path.unlink(missing_ok=True)

    def close(self) -> None:
        """Close the file. The lock stays held for as long as a forked process has the same file open."""
        self._file.close()


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def create(cls, options: dict[str, Any]) -> Mailbox:
        mailbox = cls(Path(tempfile.mkdtemp(prefix="gpusync-")))
        (mailbox.folder / "options").write_text(json.dumps(options))
        return mailbox

    def options(self) -> Any:
        return json.loads((self.folder / "options").read_text())

    @property
    def is_open(self) -> bool:
        return (self.folder / "options").exists()

    @property
    def is_paused(self) -> bool:
        return (self.folder / "paused").exists()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        (self.folder / "paused").touch()
        try:
            yield
        finally:
            (self.folder / "paused").unlink()

    def post(self, report: Report) -> None:
        draft = self.folder / f"{time.time_ns()}-{uuid.uuid4().hex}"
        draft.write_text(report.to_json(), encoding="utf-8")
        draft.rename(draft.with_suffix(".report"))

    def living(self) -> list[int]:
        """The process ids of the children. One that has only just been forked gives 0."""
        return [int(path.read_text() or 0) for path in self.folder.glob("*.alive") if _is_locked(path)]

    @property
    def is_checking(self) -> bool:
        """Whether some child is in the middle of a check."""
        return any(_is_locked(path.with_suffix(".alive")) for path in self.folder.glob("*.checking"))

    def collect(self) -> Iterator[Report]:
        """The reports that have come since the last call, and one for each child that died in a check."""
        dead = [path for path in self.folder.glob("*.checking") if not _is_locked(path.with_suffix(".alive"))]
        yield from _unfinished(dead, "ended")
        for path in sorted(self.folder.glob("*.report")):
            yield Report.from_json(path.read_bytes())
            path.unlink()

    def close(self) -> list[Report]:
        """The last reports. A child that begins a launch from now on finds the mailbox closed."""
        (self.folder / "options").unlink()
        reports = [*_unfinished(list(self.folder.glob("*.checking")), "was left"), *self.collect()]
        shutil.rmtree(self.folder, ignore_errors=True)
        return reports


def _unfinished(markers: list[Path], how: str) -> Iterator[Report]:
    for path in markers:
        with contextlib.suppress(FileNotFoundError):
            kernel = path.read_text(encoding="utf-8")
            path.unlink()
            yield Report.unfinished(f"a child process {how} in the middle of a launch of {kernel}")


def _is_locked(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
