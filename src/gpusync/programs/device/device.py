"""The simulated GPUs as an API drives them: each call is validated, and then issues work or waits."""

from __future__ import annotations

import itertools

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpusync.checker.run.world.memory import Bytes
from gpusync.programs.device.capture import Captures
from gpusync.programs.device.gpus import Gpus
from gpusync.programs.device.graphs import Executable, Node, RecordEvent, WaitEvent
from gpusync.programs.device.memory import Memory
from gpusync.programs.device.queue import Queue
from gpusync.programs.device.report.wording import HostWording
from gpusync.programs.device.streams import Event, Stream, Streams
from gpusync.programs.device.work import (
    Action,
    Blocking,
    Box,
    Copy,
    Fill,
    HostCall,
    Launch,
    Routine,
    Wait,
    Work,
)
from gpusync.programs.errors import Error, Refused, require
from gpusync.programs.process.child import Process, Request
from gpusync.runtime.room import require_room


class Device:
    """The operations on streams, events and graphs. copies.py and allocation.py have those on memory."""

    def __init__(
        self, process: Process, memory: Memory, wording: HostWording, queue: Queue, gpus: int
    ) -> None:
        self.process, self.memory, self.wording, self.queue = process, memory, wording, queue
        self.gpus = Gpus(gpus)
        self.streams = Streams(queue.submit, gpus)
        self.captures = Captures()
        self._per_thread: dict[tuple[int, int], Stream] = {}
        self._numbers = itertools.count(1)

    def new_stream(self, gpu: int, is_blocking: bool = True, priority: int = 0) -> Stream:
        return Stream(f"stream {next(self._numbers)}", gpu, is_blocking, priority=priority)

    def per_thread_stream(self, thread: int, gpu: int) -> Stream:
        """The per-thread default stream, which synchronizes with the legacy stream and with no other."""
        if (thread, gpu) not in self._per_thread:
            self._per_thread[thread, gpu] = Stream("a thread's default stream", gpu)
        return self._per_thread[thread, gpu]

    def destroy_stream(self, stream: Stream, request: Request) -> None:
        self.captures.destroy(stream)
        self.streams.destroy(stream, request)

    def issue(
        self, stream: Stream, action: Action | None, request: Request, is_dependent: bool = False
    ) -> Work | None:
        """Put an action in a stream. The result is None if it went into a capture instead."""
        self.captures.check_usable(stream)
        if stream in self.captures.branches:
            self.captures.add(stream, action, request, is_dependent)
            return None
        action, peers = self._prepared(action, stream.gpu)
        return self.streams.issue(stream, action, request, peers=peers, is_dependent=is_dependent)

    def launch(self, stream: Stream, launch: Launch, request: Request, is_dependent: bool = False) -> None:
        # Programming guide, "Stream and Event Behavior": a launch fails in another GPU's stream.
        require(stream.gpu == launch.kernel.gpu, Error.INVALID_HANDLE)
        self.issue(stream, launch, request, is_dependent)

    def record(self, event: Event, stream: Stream, request: Request, is_external: bool = False) -> None:
        """An external record in a capture is a node, which records the event at each launch of the graph."""
        with self.captures.issuing(stream):
            require(event.gpu == stream.gpu, Error.INVALID_HANDLE)
            if is_external:
                require(stream in self.captures.branches, Error.ILLEGAL_STATE)
                self.captures.add(stream, RecordEvent(event), request)
            elif not self.captures.record(event, stream):
                self.streams.record(event, stream, request)

    def wait_for(self, event: Event, stream: Stream, request: Request, is_external: bool = False) -> None:
        with self.captures.issuing(stream):
            if is_external:
                require(stream in self.captures.branches, Error.ILLEGAL_STATE)
                self.captures.add(stream, WaitEvent(event), request)
            elif not self.captures.wait_for(event, stream, request):
                self.streams.wait_for(event, stream, request)

    def synchronize(self, gpu: int) -> Blocking[None]:
        self.captures.check_gpu(gpu)
        yield Wait(self.streams.everything([gpu]))

    def synchronize_stream(self, stream: Stream, request: Request) -> Blocking[None]:
        self.captures.check_uncaptured(stream)
        self.captures.check_safe(request.thread)
        yield Wait(self.streams.to_wait_for(stream, request))

    def query_stream(self, stream: Stream, thread: int) -> bool:
        self.captures.check_uncaptured(stream)
        self.captures.check_safe(thread)
        return self._query(self.streams.pending(stream), thread)

    def synchronize_event(self, event: Event, thread: int) -> Blocking[None]:
        yield Wait(self._record_of(event, thread), event.orders_host)

    def query_event(self, event: Event, thread: int) -> bool:
        return self._query(self._record_of(event, thread), thread, event.orders_host)

    def elapsed_seconds(self, start: Event, end: Event, thread: int) -> float | None:
        """The time between two events, as spent on checking. It is None until both are complete."""
        for event in (start, end):
            self.captures.check_event(event, invalidates=False)
        markers = [event.marker for event in (start, end) if event.marker and event.is_timed]
        require(len(markers) == 2 and start.gpu == end.gpu, Error.INVALID_HANDLE)
        if not self._query(markers, thread, end.orders_host):
            return None
        first, last = (marker.finished_at or 0.0 for marker in markers)
        return last - first

    def checked(self, box: Box, request: Request, what: str, must_be_allocated: bool = False) -> Box:
        """Validate a box, and return it with device addresses.

        It must be in a live allocation or host memory.

        `what` is as in "a copy reads".
        """
        address = self.memory.on_device(box.address)
        if block := self.memory.near(address):
            is_valid = not block.freed and block.address <= address and address + box.span <= block.end
        else:
            is_valid = bool(address) and not must_be_allocated
        if not is_valid:
            self.queue.report(request.stack, lambda: self.wording.bad_range(request, what, address, box.span))
            raise Refused(Error.INVALID_VALUE)
        if not block:
            # A bad pointer raises BadAddress now, while the call can still fail.
            for end in (address, address + box.span - 1):
                self.process.read(end, 1)
        return box._replace(address=address)

    def upload_graph(self, executable: Executable, stream: Stream, request: Request) -> Work:
        """Order a graph's launch in a stream, without running any of its nodes."""
        self.captures.check_uncaptured(stream)
        # cudaGraphLaunch: "ordered behind both any previous work in stream and any previous launches".
        executable.end = self.streams.issue(stream, None, request, [executable.end] if executable.end else [])
        return executable.end

    def launch_graph(self, executable: Executable, stream: Stream, request: Request) -> Blocking[None]:
        for node in executable.nodes:
            self._check_memory(node, request)
        start = self.upload_graph(executable, stream, request)
        works: dict[Node, Work] = {}
        may_write_pageable = False
        for node in executable.nodes:
            after = [works[earlier] for earlier in node.after] if node.predecessors else [start]
            if may_write_pageable and self._reads_pageable(node.step):
                # The source is read as the node is issued, so what earlier nodes write must be there first.
                yield Wait(after, orders=False)
            primary = works[node.primary] if node.primary else None
            works[node] = self._launch_node(node, after, primary, request)
            may_write_pageable |= isinstance(node.step, HostCall) or (
                isinstance(node.step, Copy) and not self.memory.near(node.step.target.address)
            )
        for gpu in {node.gpu for node in executable.nodes} - {stream.gpu}:
            # Only a wait for the stream's GPU covers these nodes, so their memory counts as reached by that
            # GPU.
            self.gpus[stream.gpu].reached |= {gpu, *self.gpus[gpu].reached}
        leaves = [works[leaf] for leaf in executable.leaves]
        executable.end = self.streams.issue(stream, None, request, leaves)

    def _check_memory(self, node: Node, launch: Request) -> None:
        """Memory may have been freed since the node was made."""
        if isinstance(node.step, Fill):
            self.checked(node.step.target, launch, "a graph's memset writes")
        elif isinstance(node.step, Copy) and isinstance(node.step.source, Box):
            self.checked(node.step.source, launch, "a graph's copy reads")
            self.checked(node.step.target, launch, "a graph's copy writes")

    def _launch_node(self, node: Node, after: list[Work], primary: Work | None, launch: Request) -> Work:
        step = node.step
        if isinstance(step, WaitEvent) and step.event.marker:
            after = [*after, step.event.marker]
        action, peers = self._prepared(None if isinstance(step, RecordEvent | WaitEvent) else step, node.gpu)
        issued = node.issued._replace(thread=launch.thread)
        work = Work(
            action, issued, node.name, node.gpu, list(after), primary, peers, graph_launch=launch.stack
        )
        self.queue.submit(work, launch.thread)
        if isinstance(step, RecordEvent):
            step.event.marker = work
            self.captures.forget(step.event)
        return work

    def _prepared(self, action: Action | None, gpu: int) -> tuple[Action | None, frozenset[int]]:
        """An action as it is issued now on a GPU, and the peers that it may access."""
        if isinstance(action, Copy | Fill):
            self._note_reach(gpu, action.target)
        if isinstance(action, Copy) and isinstance(action.source, Box):
            self._note_reach(gpu, action.source)
            if self._reads_pageable(action):
                action = Copy(action.target, self._staged(action.source))
        return action, self.gpus[gpu].peers if isinstance(action, Launch | Routine) else frozenset()

    def _note_reach(self, gpu: int, box: Box) -> None:
        """A copy needs no peer access to reach another GPU's memory."""
        if (block := self.memory.near(box.address)) and block.gpu is not None:
            self.gpus[gpu].reached.add(block.gpu)

    def _reads_pageable(self, step: object) -> bool:
        source = step.source if isinstance(step, Copy) else None
        return isinstance(source, Box) and not self.memory.near(source.address)

    def _staged(self, box: Box) -> Bytes:
        require_room(box.span, box.span)
        self.process.read_into(span := np.empty(box.span, np.uint8), box.address)
        return as_strided(span, box.extent[::-1], (box.slice_pitch, box.pitch, 1)).ravel()

    def _record_of(self, event: Event, thread: int) -> list[Work]:
        """An event that has never been recorded counts as complete."""
        self.captures.check_event(event)
        self.captures.check_safe(thread)
        return [event.marker] if event.marker else []

    def _query(self, works: list[Work], thread: int, orders: bool = True) -> bool:
        return not works or self.queue.query(Wait(works, orders), thread)
