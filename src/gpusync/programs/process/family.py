"""Follow a command and all the processes that it starts.

Each preloads the glue, and reports what it loads.
"""

from __future__ import annotations

import contextlib
import os
import struct
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from gpusync.programs.errors import NotModelled
from gpusync.programs.process import mappings, protocol
from gpusync.programs.process.channels import Channel, Channels
from gpusync.programs.process.glue import namesake
from gpusync.programs.process.glue.objects import Glue
from gpusync.programs.process.protocol import Special

FAULT = "<fault>"
"""A segmentation fault: the address, and 1 for a write. Unless the answer is true, the program crashes."""
STRONG = "<strong>"
"""An atomic or volatile access; see `events.strong_access`.

The server performs it, and returns the old value.
"""
LOG_FULL = "<log full>"
"""The thread goes on once `Process.events` has been called and the request answered."""
CALL_RETURNED = "<call returned>"
"""A host function has returned. The word is its token."""
LOADED = "<loaded>"
"""Files have been loaded, and their constructors are about to run."""
FORKED = "a process that the program forked has called the runtime, which is not modelled"

_SPECIAL = {
    Special.FAULT: (FAULT, 2),
    Special.STRONG: (STRONG, 6),
    Special.LOG_FULL: (LOG_FULL, 0),
    Special.CALL_RETURNED: (CALL_RETURNED, 1),
    Special.LOADED: (LOADED, 0),
}
"""The name of each, and its number of words."""
_HEADER = struct.Struct(f"2q6Q{protocol.ARGUMENTS}Q")
"""A `Message` up to its frames."""
_EXIT_CHECK_SECONDS = 0.005


class Request(NamedTuple):
    """What a thread waits for the server to do."""

    function: str
    """The name of a runtime call, or `FAULT`, `STRONG`, `LOG_FULL` or `CALL_RETURNED`."""
    thread: int
    """0 for the main thread. No number is used twice, and those of other processes are negative."""
    words: tuple[int, ...]
    stack: tuple[int, ...]
    """An address inside each instruction on the way here, innermost first.

    A last, negative entry is minus the address of the text that has the Python lines.
    """
    channel: int = 0
    state: int = 0
    """For `Process.fingerprint`."""


class Arrival(NamedTuple):
    """A request, and where it comes from."""

    request: Request
    channel: Channel
    task: int
    symbols: int
    """The address of the glue's table of `SYMBOLS` in that process."""
    stubs: int


class Child(Protocol):
    """The command's own process, with the methods of `subprocess.Popen` that are needed."""

    def poll(self) -> int | None: ...

    def wait(self) -> int: ...

    def kill(self) -> None: ...


Start = Callable[[str, list[str]], Child]
"""Starts the command, given the lobby's path and the libraries that it must load before all others."""


def preloading(executable: Path, command: Sequence[str], output_to_stderr: bool) -> Start:
    """`command` starts with the name that the program is told it has."""

    def start(lobby: str, libraries: list[str]) -> Child:
        added = {
            protocol.VARIABLE: lobby,
            "LD_PRELOAD": " ".join([*libraries, *os.environ.get("LD_PRELOAD", "").split()]),
            "ASAN_OPTIONS": f"verify_asan_link_order=0:{os.environ.get('ASAN_OPTIONS', '')}",
        }
        output = sys.__stderr__ if output_to_stderr else None
        return subprocess.Popen(command, executable=executable, env=os.environ | added, stdout=output)

    return start


class Family:
    def __init__(self, glue: Glue, start: Start) -> None:
        self._functions, self._numbers = (
            list(glue.functions),
            {each: n for n, each in enumerate(glue.functions)},
        )
        self._exported = frozenset(glue.functions)
        self._put_back: Arrival | None = None
        self._folder = os.open(glue.folder, os.O_RDONLY)
        # This name for the folder is short enough for a socket, and has no space to split LD_PRELOAD at.
        folder = self.path_of(self._folder)
        self.channels = Channels(f"{folder}/{self._folder}")
        self.child = start(self.channels.lobby_path, [f"{folder}/{name}" for name in glue.files])

    @staticmethod
    def path_of(descriptor: int) -> str:
        """The name by which the family's processes can open a file of this one's."""
        return f"/proc/{os.getpid()}/fd/{descriptor}"

    def stub(self, stubs: int, function: str) -> int:
        """The address at which a process calls a function. One that the glue lacks takes a spare stub."""
        if function not in self._numbers:
            if len(self._functions) == len(self._exported) + protocol.SPARE_STUBS:
                raise NotModelled(f"the program has too many of NVIDIA's functions, such as {function}")
            self._numbers[function] = len(self._functions)
            self._functions.append(function)
        return stubs + protocol.STUB_BYTES * self._numbers[function]

    def receive(self, seconds: float) -> Arrival | None:
        """None if no request comes in that time, or sooner if a channel closes."""
        if arrival := self._put_back:
            self._put_back = None
            return arrival
        if not (received := self.channels.receive(seconds)):
            return None
        channel, message = received
        number, thread, task, state, depth, symbols, stubs, place, *words = _HEADER.unpack_from(message)
        function, count = _SPECIAL[number] if number < 0 else (self._functions[number], protocol.ARGUMENTS)
        stack = struct.unpack_from(f"{depth}Q", message, _HEADER.size)
        stack += (-place,) if place else ()
        request = Request(function, thread, tuple(words[:count]), stack, channel.number, state)
        return Arrival(request, channel, task, symbols, stubs)

    def put_back(self, arrival: Arrival) -> None:
        self._put_back = arrival

    def redirect(self, arrival: Arrival) -> list[mappings.Mapping]:
        """Serve a `LOADED` request, and give all that its process has loaded."""
        pid, loaded = arrival.channel.pid, []
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # The process has been killed.
            for mapping in (loaded := mappings.mappings(pid)):
                if mapping.file.has_static_runtime and not mapping.obstacle:
                    mappings.redirect(
                        pid, mapping, self._exported, lambda name: self.stub(arrival.stubs, name)
                    )
        arrival.channel.order(0, 0)
        return loaded

    def next_caller(self, is_early: bool = False) -> Arrival | None:
        """Wait for the next process to make a call, and return that call without consuming it.

        Returns None once the command has ended. With `is_early`, a process that has only started counts too.
        """
        while True:
            if not (arrival := self.receive(_EXIT_CHECK_SECONDS)):
                if self.child.poll() is not None:
                    return None
            elif arrival.request.function == LOADED and not is_early:
                self.redirect(arrival)
            elif arrival.request.thread >= 0:
                self.put_back(arrival)
                return arrival
            elif not let_exit(arrival):
                raise NotModelled(FORKED)

    def close(self) -> None:
        self.child.kill()
        self.child.wait()
        self.channels.close()
        os.close(self._folder)


def let_exit(arrival: Arrival) -> bool:
    """Answer a process that is not being served, if it is only exiting. False for any other request."""
    if is_exiting := namesake(arrival.request.function) == "__cudaUnregisterFatBinary":
        arrival.channel.order(0, 0)
    return is_exiting
