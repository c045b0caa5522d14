"""A process that uses CUDA: its threads' requests and events, and what the server may do to it."""

from __future__ import annotations

import contextlib
import ctypes
import json
import mmap
import os
import re
import signal
import struct
import time
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path
from typing import Any

from gpusync.programs.errors import NotModelled
from gpusync.programs.process import mappings, protocol
from gpusync.programs.process.building import HOST_FUNCTION_CALL, Built
from gpusync.programs.process.channels import Ended as Ended
from gpusync.programs.process.elf import REGISTER
from gpusync.programs.process.events import EventLog, HostEvent
from gpusync.programs.process.family import CALL_RETURNED as CALL_RETURNED
from gpusync.programs.process.family import FAULT as FAULT
from gpusync.programs.process.family import FORKED, LOADED, Arrival, Family, let_exit
from gpusync.programs.process.family import LOG_FULL as LOG_FULL
from gpusync.programs.process.family import STRONG as STRONG
from gpusync.programs.process.family import Request as Request
from gpusync.programs.process.glue import namesake
from gpusync.programs.process.protocol import Shared

_CONCURRENT = "two processes use the GPUs at the same time, which is not modelled"
_DRIVER_CALL = re.compile("cu[A-Z]")
_SIGACTION = struct.Struct("Q128xi12x")
_SA_SIGINFO = 4
_PAGE = 4096
_LARGE = 1 << 20
_LAST_ADDRESS = (1 << 64) - 1
_SETTLING_SECONDS = 0.02
_EXIT_CHECK_SECONDS = 0.2
_STARTING_SECONDS, _NEXT_BINARY_SECONDS = 0.05, 0.001
"""How long `let_start` waits for a registration that is due, and for one that may follow."""


class BadAddress(Exception):
    """The process has no memory at this address."""

    def __init__(self, address: int) -> None:
        super().__init__(f"{address:#x}")
        self.address = address


class Process:
    def __init__(self, built: Built, family: Family, first: Arrival, shared: int) -> None:
        """Serve the process that `family.next_caller` has given, and let it map the file `shared`."""
        self._built, self._family, self._channels = built, family, family.channels
        self._pid, self._stubs = first.channel.pid, first.stubs
        self._held: dict[int, int] = {}
        """The task id of each thread whose request has been received and not answered."""
        self._unread: Request | None = None
        self.early_binaries: list[int] = []
        """The wrappers of the fat binaries that `let_start` has registered."""
        self._constants: dict[str, int] = {}
        self.python_lines: dict[int, list[tuple[str, int]]] = {}
        """For each negative entry of a `Request.stack`, its Python files and lines, innermost first."""
        self._driver_callers: set[int] = set()
        self._calling_files: set[mappings.Mapping] = set()
        """The files that have called the driver, and may do so."""
        self.serving = first.request
        """The request on whose thread `call`, `print` and `constant` run."""
        self._loaded = dict.fromkeys(mappings.mappings(self._pid))
        """All the files that the process has had, the latest last."""
        self._memory = os.open(f"/proc/{self._pid}/mem", os.O_RDWR)
        addresses = self.unpack(f"{len(protocol.SYMBOLS)}Q", first.symbols)
        self._symbols: dict[str, int] = dict(zip(protocol.SYMBOLS, addresses, strict=True))
        self.shared_file = self._open(shared)
        """The process's own descriptor for `shared`."""
        with open(os.memfd_create("gpusync-glue"), "r+b") as file:
            file.truncate(Shared.layout().size)
            self._shared = Shared.ctype().from_buffer(mmap.mmap(file.fileno(), 0))
            theirs = self._open(file.fileno())
        if not self.call("join_server", theirs, self._scratch_string(self._channels.dispatchers_path)) & 1:
            raise NotModelled("the program's process could not share memory with the checker")
        self._dispatcher = self._channels.admit_dispatcher()
        self._log = EventLog(self._shared)
        self.kernels, self.variables = self._log.kernels, self._log.variables
        self._own_action = _SIGACTION.pack(self._symbols["on_fault"], _SA_SIGINFO)
        self._borrowed_action = b""
        self.lends_faults = False
        """Whether we may borrow SIGSEGV, as the program's handler only reports crashes, like Python's."""
        if not self._fault_handler():
            self._handle_faults(self._own_action)

    def _scratch_string(self, text: str) -> int:
        self.write(self._symbols["scratch"], os.fsencode(text) + b"\0")
        return self._symbols["scratch"]

    def _open(self, descriptor: int) -> int:
        path = self._scratch_string(Family.path_of(descriptor))
        return as_int(self.call("open", path, os.O_RDWR | os.O_CLOEXEC))

    def receive(self, seconds: float) -> Request | None:
        """The next request of any thread, or None if none comes in that time."""
        if request := self._unread:
            self._unread = None
            return request
        deadline = time.monotonic() + seconds
        while not (arrival := self._own(self._family.receive(max(0, min(seconds, _EXIT_CHECK_SECONDS))))):
            if (seconds := deadline - time.monotonic()) <= 0:
                return None
        request = self.serving = arrival.request
        self._held[request.thread] = arrival.task
        if (place := min(request.stack, default=0)) < 0 and place not in self.python_lines:
            self.python_lines[place] = json.loads(self.string(-place))
        if HOST_FUNCTION_CALL.search(request.function):
            # The function may start much later, and take a lock that this thread has released meanwhile.
            self._shared.is_threaded = True
        elif _DRIVER_CALL.match(request.function) and not self._driver_callers.issuperset(request.stack[:1]):
            self._check_redirected(request.stack[0])
        return request

    def let_start(self) -> None:
        """Answer the registrations that come before `main`, with the handles that the runtime would give."""
        seconds = _STARTING_SECONDS
        while request := self.receive(seconds):
            if namesake(request.function) == REGISTER:
                self.early_binaries.append(request.words[0])
            elif request.function != f"{REGISTER}End":
                self._unread = request
                return
            self.answer(request, len(self.early_binaries))
            seconds = _STARTING_SECONDS if request.function == REGISTER else _NEXT_BINARY_SECONDS

    def await_request(self) -> None:
        """Wait until there is a request for `receive` to give."""
        while not self._unread:
            self._unread = self.receive(_EXIT_CHECK_SECONDS)

    def _own(self, arrival: Arrival | None) -> Arrival | None:
        """Return an arrival if it is this process's call, and handle any other. `exec` ends a process too."""
        is_own = arrival and arrival.channel.pid == self._pid
        if arrival and is_own and arrival.request.function != LOADED:
            return arrival
        if self._dispatcher.is_closed:
            if arrival:
                self._family.put_back(arrival)
            raise Ended
        if arrival and arrival.request.function == LOADED:
            loaded = self._family.redirect(arrival)
            self._note_loaded(loaded if is_own else ())
        elif arrival and not let_exit(arrival):
            # The process is about to be killed, so flush its output. Only the dispatcher thread can do that
            # now.
            self._dispatcher.call(self._symbols["fflush"], self.word(self._symbols["stdout"]))
            raise NotModelled(FORKED if arrival.request.thread < 0 else _CONCURRENT)
        return None

    def mapping_at(self, address: int) -> mappings.Mapping | None:
        return next(
            (each for each in reversed(self._loaded) if address - each.shift in each.file.extent), None
        )

    def _check_redirected(self, caller: int) -> None:
        """Refuse a driver call that comes from a static runtime which could not be redirected."""
        self._driver_callers.add(caller)
        # Reading the mappings takes milliseconds, and CUDA's Python bindings call from hundreds of places.
        if self.mapping_at(caller) in self._calling_files:
            return
        self._note_loaded(mappings.mappings(self._pid))
        if mapping := self.mapping_at(caller):
            if mapping.obstacle and mapping.file.name != mappings.WARP:
                raise NotModelled(mapping.obstacle)
            self._calling_files.add(mapping)

    def _note_loaded(self, loaded: Sequence[mappings.Mapping]) -> None:
        for mapping in loaded:
            self._loaded[mapping] = self._loaded.pop(mapping, None)

    def answer(self, request: Request, value: int) -> None:
        self._held.pop(request.thread, None)
        if channel := self._channels.numbered.get(request.channel):
            channel.order(0, value)

    @property
    def can_be_woken(self) -> bool:
        """Whether a timer, another process or unseen code may act while every thread waits."""
        return self._built.can_be_woken

    @property
    def folder(self) -> Path:
        """Its working directory."""
        return Path(f"/proc/{self._pid}/cwd").resolve()

    def _fault_handler(self) -> int:
        self.call("sigaction", signal.SIGSEGV, 0, self._symbols["scratch"])
        return self.word(self._symbols["scratch"])

    def _handle_faults(self, action: bytes) -> None:
        self.write(self._symbols["scratch"], action)
        self.call("sigaction", signal.SIGSEGV, self._symbols["scratch"], 0)

    def claim_faults(self) -> bool:
        """Have segmentation faults reported. False if the program needs to handle them itself."""
        if self._fault_handler() == self._symbols["on_fault"]:
            return True
        if self.lends_faults:
            self._borrowed_action = self.read(self._symbols["scratch"], _SIGACTION.size)
            self._handle_faults(self._own_action)
        return self.lends_faults

    def return_faults(self) -> None:
        if self._borrowed_action and self._fault_handler() == self._symbols["on_fault"]:
            self._handle_faults(self._borrowed_action)
        self._borrowed_action = b""

    def call(self, function: str | int, *arguments: int) -> int:
        """Call a function in the program, on the thread that waits for the answer to `serving`.

        `function` is an address, or one of the glue's `SYMBOLS`.
        """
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
        """All threads' events since the last call, in an order that is consistent with happens-before."""
        return self._log.drain()

    @property
    def logs_accesses(self) -> bool:
        """Whether accesses are logged. They always are once the program has had a second thread."""
        return bool(self._shared.logs_accesses)

    @logs_accesses.setter
    def logs_accesses(self, value: bool) -> None:
        self._shared.logs_accesses = value

    def locate_with(self, function: int) -> None:
        self._shared.locate = function

    def show_on_first_gpu(self, is_so: bool) -> None:
        self._shared.is_on_first_gpu = is_so

    def watch(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Watch the arena and these ranges, which are pairs of a start and an end and must not overlap."""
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
        """A value that is equal for two requests of a thread only if it made no progress between them.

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
        """The state of each thread that is not `held`, or None unless all of them are in untimed waits.

        Linux's own status is consulted too, since a thread that has been woken may wait long for a core.
        """
        sleepers: dict[int, Hashable] = {}
        try:
            folder = Path(f"/proc/{self._pid}/task")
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
        self._transfer_pieces(os.preadv, memoryview(buffer), address)

    def write(self, address: int, data: Any) -> None:
        self._transfer_pieces(os.pwritev, memoryview(data), address)

    def _transfer_pieces(self, operation: Any, view: memoryview, address: int) -> None:
        if len(view) < _LARGE:
            self._transfer(operation, view, address)
            return
        from gpusync.runtime import bulk

        def transfer(piece: slice) -> BadAddress | None:
            try:
                self._transfer(operation, view[piece], address + piece.start)
            except BadAddress as error:
                return error
            return None

        # The lowest bad address is the one to report, whichever core meets its own first.
        if error := next(filter(None, bulk.by_pieces(len(view), transfer)), None):
            raise error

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
        """The address at which the program can call any of NVIDIA's functions, covered or not."""
        return self._family.stub(self._stubs, function)

    def string(self, address: int) -> str:
        text = b""
        while b"\0" not in text:
            text += self.read(address + len(text), _PAGE - (address + len(text)) % _PAGE)
        return os.fsdecode(text.partition(b"\0")[0])

    def constant(self, text: str) -> int:
        """The address of a permanent copy of the text in the program, as a C string."""
        if text not in self._constants:
            data = text.encode() + b"\0"
            self._constants[text] = self.call("malloc", len(data))
            self.write(self._constants[text], data)
        return self._constants[text]

    def print(self, text: str) -> None:
        """Print through the program's own `stdout`, so that the text stays in order with the host's lines."""
        data, scratch = text.encode(errors="replace"), self._symbols["scratch"]
        for start in range(0, len(data), protocol.SCRATCH_BYTES):
            self.write(scratch, part := data[start : start + protocol.SCRATCH_BYTES])
            self.call("fwrite", scratch, 1, len(part), self.word(self._symbols["stdout"]))

    def close(self) -> None:
        if not self._dispatcher.is_closed:
            self._family.child.kill()  # A script must not go on to its next step.
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        os.close(self._memory)


def _catches(process: Path, number: int) -> bool:
    (mask,) = re.findall(rb"\nSigCgt:\s(\w+)", (process / "status").read_bytes())
    return bool(int(mask, 16) >> number - 1 & 1)


def as_int(word: int) -> int:
    """A C int, whose register's upper half may hold anything."""
    return ctypes.c_int(word).value
