"""The server process that simulates the GPUs for one supervised Python process, its parent."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from gpusync.checker.mailbox import Mailbox
from gpusync.checker.report.progress import progress_line
from gpusync.checker.settings import Settings
from gpusync.ir.source import CompileError
from gpusync.programs.choices import Choices
from gpusync.programs.errors import INTERRUPTED, NotModelled
from gpusync.programs.runner import serve_parent
from gpusync.runtime.garbage import YOUNG_OBJECTS


class _Parent:
    """Implements `family.Child` for the parent, which is already running and must never be killed."""

    def __init__(self) -> None:
        self._pid = os.getppid()

    def greet(self, lobby: str, libraries: list[str]) -> _Parent:
        print(json.dumps({"lobby": lobby, "libraries": libraries}), flush=True)
        return self

    def poll(self) -> int | None:
        return None if os.getppid() == self._pid else 0

    def wait(self) -> int:
        return 0

    def kill(self) -> None:
        pass


@contextlib.contextmanager
def _progress(
    log: TextIO | None, signals: int | None, is_orphan: Callable[[], bool]
) -> Iterator[Callable[[str, float], None]]:
    """Show the progress of long checks, and exit if nobody is left to read the report.

    Ctrl-C or SIGTERM stops only the check, so that the program gets its answer, and can still ask for a
    report. `signals` is a pipe that carries the numbers of the signals that the program has received.
    """
    interrupted = threading.Event()
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: interrupted.set())
    with progress_line(log) as tell:
        tell("", 1)
        looked = time.monotonic()

        def progress(doing: str, done: float) -> None:
            nonlocal looked
            if time.monotonic() > looked + 1:
                looked = time.monotonic()
                if is_orphan():
                    sys.exit()
                with contextlib.suppress(BlockingIOError):
                    if signals is not None and signal.SIGTERM in os.read(signals, 1 << 16):
                        interrupted.set()
            if doing and interrupted.is_set():
                interrupted.clear()
                raise NotModelled(INTERRUPTED)
            tell(doing and f"gpusync: {doing}", done)

        yield progress


def main() -> None:
    gc.set_threshold(YOUNG_OBJECTS)
    options, parent = json.loads(sys.argv[1]), _Parent()
    mailbox = Mailbox(Path(options["mailbox"]))
    # A child shares its output with its parent, so it writes lines and draws no bar.
    descriptor = options["progress"] or (os.dup(2) if options["is_child"] else None)
    log = None if descriptor is None else os.fdopen(descriptor, "w")
    with _progress(
        log, options["signals"], lambda: parent.poll() is not None and not mailbox.is_open
    ) as progress:
        settings = Settings(**options["settings"] | {"progress": progress})
        try:
            serve_parent(parent.greet, settings, Choices(gpus=1), mailbox if options["is_child"] else None)
        except (CompileError, OSError, ValueError) as error:
            print(json.dumps({"error": str(error)}))
        except Exception:
            # The program ends with its server, and pytest would then lose the stderr that it has captured.
            os.write(options["progress"] or 2, traceback.format_exc().encode())
            sys.exit(1)


if __name__ == "__main__":
    main()
