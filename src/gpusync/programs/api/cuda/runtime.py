"""What the calls of the CUDA runtime share: the device, the handles, and each host thread's last error."""

from __future__ import annotations

import itertools
import struct
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from gpusync.checker.inspection import Settings
from gpusync.checker.run.rules import rules_for
from gpusync.programs.api.cuda.codes import SUCCESS, Code
from gpusync.programs.api.cuda.headers import Header
from gpusync.programs.api.cuda.rejections import Rejections
from gpusync.programs.device.device import Device
from gpusync.programs.device.effort import Choices
from gpusync.programs.device.launches import KernelFailure
from gpusync.programs.device.memory import GPU_BYTES, Memory
from gpusync.programs.device.modules import Modules
from gpusync.programs.device.queue import Queue
from gpusync.programs.device.streams import Stream
from gpusync.programs.device.wording import HostWording
from gpusync.programs.errors import Error, Refused, require
from gpusync.programs.process.building import Built
from gpusync.programs.process.child import Process, Request
from gpusync.programs.process.host_lines import HostLines

T = TypeVar("T")

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
_FAILURES = {KernelFailure.ASSERT: Error.KERNEL_ASSERTED, KernelFailure.TRAP: Error.KERNEL_TRAPPED}


@dataclass
class HostThread:
    last_error: Code = SUCCESS
    configurations: list[Request] = field(default_factory=list)
    """The configurations of the `<<<...>>>` whose arguments are being evaluated."""
    launching: Request | None = None
    """The configuration whose launch comes next."""


class Runtime:
    def __init__(
        self,
        built: Built,
        process: Process,
        shared_file: int,
        settings: Settings,
        choices: Choices,
    ) -> None:
        self.process = process
        self.header = Header(built.types_header)
        self.rules = rules_for(settings.target)
        """These give the GPU that the program is told of."""
        if choices.multiprocessors:
            capacity = self.rules.capacity._replace(multiprocessors=choices.multiprocessors)
            self.rules = replace(self.rules, capacity=capacity)
        self.memory = Memory(process, shared_file, GPU_BYTES)
        self.modules = Modules(process, self.memory, built)
        self.wording = HostWording(self.memory, HostLines(process.mapping_at))
        self.queue = Queue(process, self.memory, self.wording, settings, choices, built.unseen)
        self.device = Device(process, self.memory, self.wording, self.queue, choices.gpus)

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
        self._unused_handles = itertools.count(1 << 12, 16)

    @property
    def thread(self) -> HostThread:
        return self.threads[self.request.thread]

    @property
    def gpu(self) -> int:
        """The calling thread's current GPU."""
        return self.device.gpus.current(self.request.thread)

    def number(self, code: Code) -> int:
        return self.header.values("cudaError")[code.name]

    def put(self, address: int, format_: str, *values: object) -> None:
        """Store a call's result."""
        require(address)
        self.memory.write(address, struct.pack(format_, *values))

    def handle(self, made: object) -> int:
        """The number by which the program knows an object."""
        if made not in self._handles:
            handle = self._handles[made] = next(self._unused_handles)
            self._objects[handle] = made
        return self._handles[made]

    def hand_out(self, address: int, made: object) -> None:
        self.put(address, "Q", self.handle(made))

    def find(self, handle: int, type_: type[T]) -> T:
        found = self._objects.get(handle)
        if not isinstance(found, type_):
            raise Refused(Error.INVALID_HANDLE)
        return found

    def destroy(self, handle: int, type_: type[T]) -> T:
        found = self.find(handle, type_)
        del self._objects[handle], self._handles[found]
        return found

    def stream(self, handle: int = 0) -> Stream:
        """A program that was compiled for per-thread default streams calls functions with a suffix."""
        if handle == PER_THREAD_STREAM or (not handle and self.request.function.endswith(("_ptds", "_ptsz"))):
            return self.device.per_thread_stream(self.request.thread, self.gpu)
        return self.device.streams.legacy(self.gpu) if handle <= LEGACY_STREAM else self.find(handle, Stream)

    def check_safe(self) -> None:
        """Refuse a call that is unsafe while a stream is being captured."""
        self.device.captures.check_safe(self.request.thread)

    def flush(self) -> None:
        """Print what kernels have printed."""
        if text := self.queue.take_printed():
            self.process.print(text)

    def raise_failure(self) -> None:
        """After a wait, the program hears of a kernel that has failed."""
        if self.queue.executor.failure:
            self.sticky_error = _FAILURES[self.queue.executor.failure]
            raise Refused(self.sticky_error)

    def close(self) -> None:
        self.memory.close()
        self.wording.lines.close()
