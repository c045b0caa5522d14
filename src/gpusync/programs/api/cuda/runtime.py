"""What all of CUDA's calls share: the device, the handles, and each host thread's last error."""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from gpusync.checker.engine.state.codes import Grain
from gpusync.checker.mailbox import Mailbox
from gpusync.checker.report.report import Report
from gpusync.checker.run.world.rules import rules_for
from gpusync.checker.settings import Settings
from gpusync.programs.api.cuda import properties
from gpusync.programs.api.cuda.codes import CODES, MESSAGES, SUCCESS, Code
from gpusync.programs.api.cuda.contexts import Context, Contexts
from gpusync.programs.api.cuda.headers import Header
from gpusync.programs.api.cuda.rejections import Rejections
from gpusync.programs.choices import Choices
from gpusync.programs.device import copies
from gpusync.programs.device.code.modules import Modules
from gpusync.programs.device.device import Device
from gpusync.programs.device.execution.launches import KernelFailure
from gpusync.programs.device.memory import GPU_BYTES, Memory
from gpusync.programs.device.operators import Operators
from gpusync.programs.device.queue import Queue
from gpusync.programs.device.report.wording import HostWording
from gpusync.programs.device.streams import Stream
from gpusync.programs.device.work import Blocking, Copy, Fill, call_name
from gpusync.programs.errors import Error, NotModelled, Refused, require
from gpusync.programs.process.building import Built
from gpusync.programs.process.child import Process, Request
from gpusync.programs.process.host_lines import HostLines

T = TypeVar("T")

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
_PER_THREAD = ("_ptds", "_ptsz", "_spt")
_FAILURES = {
    KernelFailure.ASSERT: Error.KERNEL_ASSERTED,
    KernelFailure.TRAP: Error.KERNEL_TRAPPED,
    KernelFailure.STOPPED: Error.STOPPED,
}


@dataclass
class HostThread:
    last_error: Code = SUCCESS
    configurations: list[Request] = field(default_factory=list)
    """The configurations of the `<<<...>>>` whose arguments are being evaluated."""
    launching: Request | None = None
    """The configuration whose launch comes next."""


class Runtime:
    """HIP's runtime derives from this one, and overrides what differs."""

    HEADER = Header
    LEAST_PRIORITY, GREATEST_PRIORITY = 0, -5

    def __init__(
        self,
        built: Built,
        process: Process,
        shared_file: int,
        settings: Settings,
        choices: Choices,
    ) -> None:
        self.built, self.process = built, process
        self.header = self.HEADER(built.types_header)
        self.rules = rules_for(settings.target)
        """The rules of the GPU, with the capacity that the program is told it has."""
        if choices.multiprocessors:
            capacity = self.rules.capacity._replace(multiprocessors=choices.multiprocessors)
            self.rules = replace(self.rules, capacity=capacity)
        self.memory = Memory(process, shared_file, GPU_BYTES)
        self.memory.device_grain = self.device_grain()
        self.modules = Modules(process, self.memory, built)
        self.wording = HostWording(self.memory, HostLines(process.mapping_at, process.python_lines))
        self.queue = Queue(process, self.memory, self.wording, settings, choices, built.unseen)
        self.device = Device(process, self.memory, self.wording, self.queue, choices.gpus)
        self.contexts = Contexts(self.device)
        self.operators = Operators(self.device)
        self.is_python = False
        """Whether the program is Python.

        A stop of the check is then an error code, and the program goes on.
        """
        self.stops: list[str] = []
        """The reasons for which work has been dropped since the last report."""
        self.posted: list[Report] = []
        self.asks_for_reports = False
        """Whether the program has begun a check of its own, as pytest does. It then says when to report."""

        self._follows_host = built.is_instrumented or bool(built.unseen)
        self.request = Request("", 0, (), ())
        """The call being served."""
        self.threads: defaultdict[int, HostThread] = defaultdict(HostThread)
        self.remarks: dict[Hashable, str] = {}
        """The calls that failed, for the end of the report."""
        self.rejections = Rejections()
        self.settings: dict[Hashable, int] = {}
        """What the program has set on each GPU, which it may read back and which changes nothing."""
        self.sticky_error: Error | None = None
        """The failure of a kernel that the program has heard of. Nearly every later call returns it."""
        self._objects: dict[int, object] = {}
        self._handles: dict[object, int] = {}
        self._stream_contexts: dict[Stream, Context] = {}
        self._unused_handles = itertools.count(1 << 12, 16)

    @property
    def thread(self) -> HostThread:
        return self.threads[self.request.thread]

    @property
    def is_driver_call(self) -> bool:
        return self.request.function[2].isupper()

    @property
    def caller(self) -> str:
        """The name of the file whose code makes the call."""
        mapping = self.process.mapping_at(self.request.stack[0])
        return mapping.file.name if mapping else ""

    def context(self) -> Context:
        """The calling thread's context. If it has none, the runtime gives it one, but the driver fails."""
        if not self.is_driver_call:
            self.contexts.bind(self.request.thread)
        return self.contexts.current(self.request)

    @property
    def gpu(self) -> int:
        """The calling thread's current GPU."""
        return self.context().gpu

    def number(self, code: Code) -> int:
        return self.header.values("cudaError")[code.name]

    def device_grain(self) -> Grain:
        return Grain.FINE

    def spelled(self, name: str) -> str:
        """What the program calls something that has this name in CUDA."""
        return name

    def error_name(self, number: int) -> str:
        """Empty if no error has the number."""
        return self.spelled(self.header.name("cudaError", number))

    def properties(self, gpu: int) -> dict[str, Any]:
        self.device.gpus.check(gpu)
        return properties.properties(self.rules, gpu)

    def copy_async(self, copy: Copy, stream: Stream) -> Blocking[None]:
        return copies.copy_async(self.device, copy, stream, self.request)

    def copy_sync(self, copy: Copy, stream: Stream, named_gpus: Sequence[int] = ()) -> Blocking[None]:
        return copies.copy_sync(self.device, copy, stream, self.request, named_gpus)

    def fill_sync(self, fill: Fill) -> Blocking[None]:
        return copies.fill_sync(self.device, fill, self.stream(), self.request)

    def put(self, address: int, format_: str, *values: object) -> None:
        """Store a call's result."""
        require(address)
        self.memory.write(address, struct.pack(format_, *values))

    def put_optional(self, address: int, format_: str, *values: object) -> None:
        """Store a result that the program may decline, with a null pointer."""
        if address:
            self.put(address, format_, *values)

    def not_covered(self, what: str) -> NotModelled:
        """`what` is as in "calls cudaGraphExecUpdate"."""
        return NotModelled(f"the program {what}{self.wording.where(self.request)}, which is not covered")

    def handle(self, made: object) -> int:
        """The number by which the program knows an object."""
        if made not in self._handles:
            handle = self._handles[made] = next(self._unused_handles)
            self._objects[handle] = made
        return self._handles[made]

    def hand_out(self, address: int, made: object) -> None:
        self.put(address, "Q", self.handle(made))

    def find(self, handle: int, type_: type[T], otherwise: Error = Error.INVALID_HANDLE) -> T:
        found = self._objects.get(handle)
        if not isinstance(found, type_):
            raise Refused(otherwise)
        return found

    def destroy(self, handle: int, type_: type[T]) -> T:
        found = self.find(handle, type_)
        del self._objects[handle], self._handles[found]
        return found

    def stream(self, handle: int = 0) -> Stream:
        """The stream of a handle.

        With per-thread default streams, functions have a suffix such as `_ptsz`.
        """
        if handle == PER_THREAD_STREAM or (not handle and self.request.function.endswith(_PER_THREAD)):
            return self.device.per_thread_stream(self.request.thread, self.gpu)
        if handle <= LEGACY_STREAM:
            return self.device.streams.legacy(self.gpu)
        stream = self.find(handle, Stream)
        if (context := self._stream_contexts[stream]).is_active:
            self.contexts.use(context, self.request)
        return stream

    def new_stream(self, is_blocking: bool, priority: int) -> Stream:
        stream = self.device.new_stream(self.gpu, is_blocking, priority)
        self._stream_contexts[stream] = self.context()
        return stream

    def context_of(self, stream: Stream) -> Context:
        return self._stream_contexts.get(stream) or self.context()

    def destroy_context(self, context: Context) -> Blocking[None]:
        """Destroy a context, which clears a sticky error.

        Destroying a primary one resets device variables.
        """
        yield from self.contexts.destroy(context, self.request)
        if context is self.contexts.primary(context.gpu):
            self.modules.reset(context.gpu)
        self.queue.executor.failure = self.sticky_error = None

    def check_safe(self) -> None:
        """Refuse a call that is unsafe while a stream is being captured."""
        self.device.captures.check_safe(self.request.thread)

    def check_host_is_followed(self) -> None:
        """Refuse to map host memory in a program that named no such call, and so has no hooks."""
        if not self._follows_host:
            name, where = call_name(self.request), self.wording.where(self.request)
            raise NotModelled(
                f"the program calls {name}{where} through a pointer, so its host code was not built to be "
                f"checked; name {name} in one of its sources, if only in a comment"
            )

    def show_selection(self) -> None:
        """Let the glue in a Python program answer `cudaGetDevice` itself, while every thread is on GPU 0."""
        first = self.contexts.primary(0)
        is_simple = first.is_active and not first.flags and self.device.gpus.is_first_selected
        self.process.show_on_first_gpu(self.is_python and is_simple)

    def flush(self) -> None:
        """Print what kernels have printed."""
        if text := self.queue.take_printed():
            self.process.print(text)

    def raise_failure(self) -> None:
        """Return a failed kernel's error from the current call, as a wait does on a GPU."""
        if self.queue.executor.failure:
            self.sticky_error = _FAILURES[self.queue.executor.failure]
            raise Refused(self.sticky_error)

    def stop(self, reason: str) -> None:
        """Give up the work that has been issued. Calls fail from now on, until the next report."""
        self.stops.append(reason)
        self.queue.abandon()
        self.sticky_error = Error.STOPPED

    def explanation(self, number: int) -> str:
        """What a program prints for an error."""
        if self.stops and number == self.number(CODES[Error.STOPPED]):
            return f"gpusync: {self.stops[0]}"
        numbers = self.header.values("cudaError")
        messages = (message for name, message in MESSAGES.items() if numbers.get(name) == number)
        return self.spelled(next(messages, self.error_name(number))) or "unrecognized error code"

    def take_report(self, limit: str = "", has_failed: bool = False) -> Report:
        """The report on everything since the last call.

        If the program `has_failed`, unread errors are fine.
        """
        limit = "; ".join(filter(None, dict.fromkeys([limit, *self.stops])))
        limit = limit or ("" if has_failed else "; ".join(self.rejections.unread()))
        remarks = [remark for remark in self.remarks.values() if remark not in limit]
        report = self.queue.take_report(limit, [*remarks, *self.modules.remarks])
        self.stops, self.remarks, self.rejections, self.modules.remarks = [], {}, Rejections(), {}
        return report

    def post_report(self, mailbox: Mailbox) -> None:
        report = self.take_report()
        if report != Report([], [], []):
            self.posted.append(report)
            with contextlib.suppress(FileNotFoundError):  # The check has ended.
                mailbox.post(report)

    def close(self) -> None:
        self.memory.close()
        self.wording.lines.close()
