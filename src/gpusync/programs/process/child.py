"""The program's own process: its threads' requests and events, and what the server may do to it."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import signal
import struct
import subprocess
import sys
import time
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpusync.programs.errors import NotModelled
from gpusync.programs.process import protocol
from gpusync.programs.process.building import HOST_FUNCTION_CALL, Built
from gpusync.programs.process.channels import Channel, Channels, socket_pair
from gpusync.programs.process.channels import Ended as Ended
from gpusync.programs.process.events import EventLog, HostEvent
from gpusync.programs.process.protocol import Shared, Special

FAULT = "<fault>"
"""A segmentation fault: the address, and 1 for a write. Unless the answer is true, the program crashes."""
STRONG = "<strong>"
"""What `events.strong_access` reads. The server performs an atomic, and answers with the old value."""
LOG_FULL = "<log full>"
"""The thread goes on once `Process.events` has been called and the request answered."""
CALL_RETURNED = "<call returned>"
"""A host function has returned. The word is its token."""

_SPECIAL = {
    Special.FAULT: (FAULT, 2),
    Special.STRONG: (STRONG, 6),
    Special.LOG_FULL: (LOG_FULL, 0),
    Special.CALL_RETURNED: (CALL_RETURNED, 1),
}
"""The name of each, and its number of words."""
_HEADER = struct.Struct(f"2q3Q{protocol.ARGUMENTS}Q")
"""A `Message` up to its frames."""
_SIGACTION = struct.Struct("Q128xi12x")
_SA_SIGINFO = 4
_PAGE = 4096
_LAST_ADDRESS = (1 << 64) - 1
_SETTLING_SECONDS = 0.02
_EXIT_CHECK_SECONDS = 0.2


class BadAddress(Exception):
    """The process has no memory at this address."""

    def __init__(self, address: int) -> None:
        super().__init__(f"{address:#x}")
        self.address = address


class Request(NamedTuple):
    """What a thread waits for the server to do."""

    function: str
    """The name of a runtime call, or `FAULT`, `STRONG`, `LOG_FULL` or `CALL_RETURNED`."""
    thread: int
    """0 for the main thread. No number is used twice, and those of forked processes are negative."""
    words: tuple[int, ...]
    stack: tuple[int, ...]
    """An address inside each instruction on the way here, innermost first."""
    channel: int = 0
    state: int = 0
    """For `Process.fingerprint`."""


class Process:
    def __init__(self, built: Built, arguments: Sequence[str], shared: int, output_to_stderr: bool) -> None:
        """`arguments` start with the program's name. It inherits the file descriptor `shared`."""
        self._built = built
        (lobby, their_lobby), (dispatcher, their_dispatcher) = socket_pair(), socket_pair()
        with their_lobby, their_dispatcher, open(os.memfd_create("gpusync-glue"), "r+b") as file:
            file.truncate(Shared.layout().size)
            self._shared = Shared.ctype().from_buffer(mmap.mmap(file.fileno(), 0))
            descriptors = their_lobby.fileno(), their_dispatcher.fileno(), file.fileno()
            self._child = subprocess.Popen(
                arguments,
                executable=built.executable,
                pass_fds=(*descriptors, shared),
                env=os.environ | {protocol.VARIABLE: " ".join(map(str, descriptors))},
                stdout=sys.__stderr__ if output_to_stderr else None,
            )
        self._channels, self._dispatcher = Channels(lobby), Channel(dispatcher)
        self._log = EventLog(self._shared)
        self._kinds = _SPECIAL | {n: (name, protocol.ARGUMENTS) for n, name in enumerate(built.functions)}
        self._host_function_calls = set(filter(HOST_FUNCTION_CALL.search, built.functions))
        self._memory = -1
        self._symbols: dict[str, int] = {}
        self._constants: dict[str, int] = {}
        self._held: dict[int, int] = {}
        """The task id of each thread whose request has been received and not answered."""
        self.serving = Request("", 0, (), ())
        """The request on whose thread `call`, `print` and `constant` run."""

    def receive(self, seconds: float) -> Request | None:
        """The next request of any thread, or None if none comes in that time."""
        while not (received := self._channels.receive(max(0, min(seconds, _EXIT_CHECK_SECONDS)))):
            if self._child.poll() is not None:  # A process that it started may hold the sockets open.
                raise Ended
            seconds -= _EXIT_CHECK_SECONDS
            if seconds <= 0:
                return None
        channel, message = received
        number, thread, task, state, depth, *words = _HEADER.unpack_from(message)
        function, count = self._kinds[number]
        stack = struct.unpack_from(f"{depth}Q", message, _HEADER.size)
        self.serving = Request(function, thread, tuple(words[:count]), stack, channel, state)
        self._held[thread] = task
        if not self._symbols and thread >= 0:
            self._meet()
        if function in self._host_function_calls:
            # The function may start much later, and take a lock that this thread has released meanwhile.
            self._shared.is_threaded = True
        return self.serving

    def answer(self, request: Request, value: int) -> None:
        self._held.pop(request.thread, None)
        if channel := self._channels.numbered.get(request.channel):
            channel.order(0, value)

    @property
    def can_be_woken(self) -> bool:
        """Whether a timer, another process or unseen code may act while every thread waits."""
        return self._built.can_be_woken

    def is_forked(self, request: Request) -> bool:
        return request.thread < 0

    def _meet(self) -> None:
        self._memory = os.open(f"/proc/{self._child.pid}/mem", os.O_RDWR)
        addresses = self.unpack(f"{len(protocol.SYMBOLS)}Q", self._shared.symbols)
        self._symbols = dict(zip(protocol.SYMBOLS, addresses, strict=True))
        if not self._fault_handler():
            self.write(self._symbols["scratch"], _SIGACTION.pack(self._symbols["on_fault"], _SA_SIGINFO))
            self.call("sigaction", signal.SIGSEGV, self._symbols["scratch"], 0)

    def _fault_handler(self) -> int:
        self.call("sigaction", signal.SIGSEGV, 0, self._symbols["scratch"])
        return self.word(self._symbols["scratch"])

    def reports_faults(self) -> bool:
        """False once the program handles segmentation faults itself."""
        return self._fault_handler() == self._symbols["on_fault"]

    def call(self, function: str | int, *arguments: int) -> int:
        """On the thread of `serving`, which must be unanswered. A name is one of the glue's `SYMBOLS`."""
        channel = self._channels.numbered.get(self.serving.channel)
        if not channel:
            raise Ended
        return channel.call(self._symbols[function] if isinstance(function, str) else function, *arguments)

    def start_call(self, function: int, *arguments: int) -> int:
        """Start a host function, with up to five arguments, on a thread of its own. Returns its number."""
        token = self._dispatcher.call(self._symbols["start_call"], function, *arguments)
        if not token:
            raise NotModelled("the system has no thread left for a host function")
        return token

    def events(self) -> list[HostEvent]:
        """Those of all threads since the last call, in an order that is consistent with happens-before."""
        return self._log.drain()

    @property
    def logs_accesses(self) -> bool:
        """While this is false, watched memory is watched only if the program has had a second thread."""
        return bool(self._shared.logs_accesses)

    @logs_accesses.setter
    def logs_accesses(self, value: bool) -> None:
        self._shared.logs_accesses = value

    def watch(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Watch the arena and just these ranges, each a start and an end, of which none overlap."""
        if len(ranges) >= protocol.MOST_RANGES:
            raise NotModelled(f"the program has registered {len(ranges):,} ranges of memory at once")
        shared, bounds = self._shared, [bound for pair in sorted(ranges) for bound in pair]
        shared.version[0] += 1
        shared.range_count[0] = len(ranges)
        ctypes.memmove(shared.ranges, struct.pack(f"{len(bounds)}Q", *bounds), 8 * len(bounds))
        shared.version[0] += 1
        for (tested,) in [shared.loads] if shared.counts_stores else [shared.loads, shared.stores]:
            tested.start[0], tested.end[0] = (bounds[0], bounds[-1]) if bounds else (0, 0)

    def fingerprint(self, request: Request) -> Hashable:
        """Equal for two requests of a thread only if the thread cannot have advanced between them.

        The program counts its stores only from the first call on, so earlier requests equal no other.
        """
        if self._built.unseen or not self._built.is_instrumented:
            return object()
        if not self._shared.counts_stores:
            (tested,) = self._shared.stores
            tested.start[0], tested.end[0] = 0, _LAST_ADDRESS
            self._shared.counts_stores = True
        return (request.thread, request.function, request.state) if request.state else object()

    def can_act(self, blocked: Collection[int]) -> bool:
        """False only if no thread can ever go on unless the server answers one of those in `blocked`."""
        held = {self._held[thread] for thread in blocked if thread in self._held}
        before = self._sleepers(held)
        if before is None:
            return True
        if before:
            time.sleep(_SETTLING_SECONDS)
        return self._sleepers(held) != before

    def _sleepers(self, held: Collection[int]) -> dict[int, Hashable] | None:
        """The state of each other task, if all are in untimed waits.

        The system's word counts too, since a task that has been woken may wait long for a core.
        """
        sleepers: dict[int, Hashable] = {}
        try:
            folder = Path(f"/proc/{self._child.pid}/task")
            tasks = set(map(int, os.listdir(folder)))
            # A handler runs even on a thread that the server holds.
            if self.can_be_woken and _catches(folder.parent, signal.SIGALRM):
                return None
            for task in tasks - {*held, self._shared.dispatcher}:
                wait = self._shared.waits[task % protocol.WAIT_SLOTS]
                status = (folder / str(task) / "status").read_bytes()
                if re.search(rb"\nState:\sZ", status):  # The main thread has called `pthread_exit`.
                    continue
                if wait % (1 << 32) != task or not re.search(rb"\nState:\sS", status):
                    return None
                sleepers[task] = wait, self._shared.head[0], *re.findall(rb"ctxt_switches:.*", status)
        except OSError:
            return None
        if sleepers and (self.can_be_woken or self._shared.has_forked):
            return None
        return sleepers if (held or sleepers) and tasks.issuperset(held) else None

    def read_into(self, buffer: Any, address: int) -> None:
        self._transfer(os.preadv, memoryview(buffer), address)

    def write(self, address: int, data: Any) -> None:
        self._transfer(os.pwritev, memoryview(data), address)

    def _transfer(self, operation: Any, view: memoryview, address: int) -> None:
        done = 0
        while done < len(view):
            try:
                moved = operation(self._memory, [view[done:]], address + done)
            except (OSError, OverflowError):
                raise BadAddress(address + done) from None
            if not moved:
                raise Ended
            done += moved

    def read(self, address: int, size: int) -> bytes:
        self.read_into(buffer := bytearray(size), address)
        return bytes(buffer)

    def unpack(self, format_: str, address: int) -> tuple[Any, ...]:
        return struct.unpack(format_, self.read(address, struct.calcsize(format_)))

    def word(self, address: int) -> int:
        return int(self.unpack("Q", address)[0])

    def address_of(self, function: str) -> int:
        """Of one of the glue's functions, for the program to call."""
        return self.word(self._symbols["glue_functions"] + 8 * self._built.functions.index(function))

    def string(self, address: int) -> str:
        text = b""
        while b"\0" not in text:
            text += self.read(address + len(text), _PAGE - (address + len(text)) % _PAGE)
        return os.fsdecode(text.partition(b"\0")[0])

    def constant(self, text: str) -> int:
        """The address of a C string there, which lasts."""
        if text not in self._constants:
            data = text.encode() + b"\0"
            self._constants[text] = self.call("malloc", len(data))
            self.write(self._constants[text], data)
        return self._constants[text]

    def print(self, text: str) -> None:
        """Through the program's own `stdout`, so that it keeps its place among the host's lines."""
        data, scratch = text.encode(errors="replace"), self._symbols["scratch"]
        for start in range(0, len(data), protocol.SCRATCH_BYTES):
            self.write(scratch, part := data[start : start + protocol.SCRATCH_BYTES])
            self.call("fwrite", scratch, 1, len(part), self.word(self._symbols["stdout"]))

    def wait(self) -> int:
        """The exit status, or minus the signal that killed it."""
        return self._child.wait()

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
        self._channels.close()
        self._dispatcher.socket.close()
        if self._memory >= 0:
            os.close(self._memory)


def _catches(process: Path, number: int) -> bool:
    (mask,) = re.findall(rb"\nSigCgt:\s(\w+)", (process / "status").read_bytes())
    return bool(int(mask, 16) >> number - 1 & 1)


def as_int(word: int) -> int:
    """A C int, whose register's upper half may hold anything."""
    return ctypes.c_int(word).value
