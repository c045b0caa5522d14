"""Stream capture: work that goes into a graph instead of a stream, and the calls that this forbids.

The rules are those of "Creating a Graph Using Stream Capture" in the CUDA programming guide. Which error
each breach returns, and whether it invalidates the capture, is as tests/programs/sources/error_codes.txt
records from a GPU.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from gpusync.programs.device.graphs import Graph, Node, Step
from gpusync.programs.device.streams import LONGEST_LIST, Event, Stream
from gpusync.programs.device.work import Launch
from gpusync.programs.errors import Error, Refused, require
from gpusync.programs.process.child import Request


class Mode(Enum):
    """CUDA's cudaStreamCaptureMode, which decides whose captures forbid a thread's unsafe calls."""

    GLOBAL = auto()
    THREAD_LOCAL = auto()
    RELAXED = auto()


@dataclass(eq=False)
class Capture:
    number: int
    origin: Stream
    thread: int
    mode: Mode
    graph: Graph = field(default_factory=Graph)
    streams: set[Stream] = field(default_factory=set)
    is_active: bool = True
    """False once it has been invalidated or has ended."""


@dataclass
class Branch:
    """One stream's position in a capture."""

    capture: Capture
    latest: dict[Node, None] = field(default_factory=dict)
    """The nodes that its next node depends on."""
    kernel: Node | None = None
    """Its latest node, if that is a kernel."""


class _Record(NamedTuple):
    """The point in a capture at which an event was recorded."""

    capture: Capture
    nodes: tuple[Node, ...]


class Captures:
    def __init__(self) -> None:
        self.branches: dict[Stream, Branch] = {}
        self.modes: defaultdict[int, Mode] = defaultdict(lambda: Mode.GLOBAL)
        """The mode of each host thread."""
        self._open: set[Capture] = set()
        self._records: weakref.WeakKeyDictionary[Event, _Record] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count(1)

    def begin(self, stream: Stream, mode: Mode, thread: int) -> None:
        self._check_legacy(stream)
        require(not stream.is_legacy, Error.CAPTURE_UNSUPPORTED)
        require(stream not in self.branches, Error.ILLEGAL_STATE)
        capture = Capture(next(self._numbers), stream, thread, mode)
        self._open.add(capture)
        self._join(stream, capture)

    def end(self, stream: Stream, thread: int) -> Graph:
        """The capture is over even if this fails, unless it began in another stream."""
        self._check_legacy(stream)
        require(stream in self.branches, Error.ILLEGAL_STATE)
        branch = self.branches[stream]
        capture, was_active = branch.capture, branch.capture.is_active
        if stream is not capture.origin:
            _invalidate([capture], Error.CAPTURE_UNMATCHED)
        self._close(capture)
        require(thread == capture.thread or capture.mode is Mode.RELAXED, Error.CAPTURE_WRONG_THREAD)
        require(was_active, Error.CAPTURE_INVALIDATED)
        require(capture.graph.is_joined_by(list(branch.latest)), Error.CAPTURE_UNJOINED)
        return capture.graph

    def destroy(self, stream: Stream) -> None:
        """Take a stream out of its capture. If the capture began in this stream, it ends."""
        if branch := self.branches.pop(stream, None):
            branch.capture.streams.remove(stream)
            if stream is branch.capture.origin:
                self._close(branch.capture)

    def status(self, stream: Stream) -> Branch | None:
        """Asking about the legacy stream may fail, but invalidates nothing."""
        require(not self._blocked_by(stream), Error.CAPTURE_IMPLICIT)
        return self.branches.get(stream)

    @contextlib.contextmanager
    def issuing(self, stream: Stream) -> Iterator[None]:
        """Surround a call that puts work in a stream. If the call fails, a capture there is invalidated."""
        self.check_usable(stream)
        try:
            yield
        except Refused:
            if branch := self.branches.get(stream):
                branch.capture.is_active = False
            raise

    def add(self, stream: Stream, step: Step | None, request: Request, is_dependent: bool = False) -> None:
        branch = self.branches[stream]
        primary = branch.kernel if is_dependent else None
        after = [node for node in branch.latest if node is not primary]
        node = branch.capture.graph.add(Node(step, request, stream.gpu, after, primary))
        branch.latest, branch.kernel = {node: None}, node if isinstance(step, Launch) else None

    def record(self, event: Event, stream: Stream) -> bool:
        """Record an event in the stream's capture, and say whether the stream has one."""
        if branch := self.branches.get(stream):
            self._records[event] = _Record(branch.capture, tuple(branch.latest))
        else:
            self.forget(event)
        return branch is not None

    def forget(self, event: Event) -> None:
        """The event has been recorded outside any capture."""
        self._records.pop(event, None)

    def wait_for(self, event: Event, stream: Stream, request: Request) -> bool:
        """Say whether a capture has taken the wait. A stream that waits for a captured event joins it."""
        record, branch = self._records.get(event), self.branches.get(stream)
        if not record:
            require(not (branch and event.marker), Error.CAPTURE_ISOLATION)
            return branch is not None
        require(record.capture.is_active)
        if stream.is_legacy:
            _invalidate([record.capture], Error.CAPTURE_IMPLICIT)
        if branch and branch.capture is not record.capture:
            _invalidate([record.capture, branch.capture], Error.CAPTURE_MERGE)
        branch = branch or self._join(stream, record.capture)
        branch.latest |= dict.fromkeys(record.nodes)
        if len(branch.latest) > LONGEST_LIST:
            others = [node for node in branch.latest if node is not branch.kernel]
            empty = branch.capture.graph.add(Node(None, request, stream.gpu, others))
            branch.latest = dict.fromkeys(filter(None, [branch.kernel, empty]))
        return True

    def check_usable(self, stream: Stream) -> None:
        self._check_legacy(stream)
        branch = self.branches.get(stream)
        require(not branch or branch.capture.is_active, Error.CAPTURE_INVALIDATED)

    def check_uncaptured(self, stream: Stream) -> None:
        """Refuse, during capture, a call that a graph cannot hold, such as a wait or a query."""
        self._check_legacy(stream)
        if branch := self.branches.get(stream):
            _invalidate([branch.capture], Error.CAPTURE_UNSUPPORTED)

    def check_gpu(self, gpu: int) -> None:
        """Refuse a wait for a whole GPU while any of its streams is being captured."""
        captures = [branch.capture for stream, branch in self.branches.items() if stream.gpu == gpu]
        _invalidate(captures, Error.CAPTURE_UNSUPPORTED)

    def check_event(self, event: Event, invalidates: bool = True) -> None:
        """Refuse to wait for or time a captured event, which stands for nodes and not for real work."""
        if record := self._records.get(event):
            require(record.capture.is_active)
            record.capture.is_active = not invalidates
            raise Refused(Error.CAPTURED_EVENT)

    def check_safe(self, thread: int) -> None:
        """Refuse, during capture, a call that a launch of the graph would not repeat, such as an allocation.

        The runtime's reference gives the rule under cudaThreadExchangeStreamCaptureMode.
        """
        mode = self.modes[thread]
        if mode is not Mode.RELAXED:
            own = [each for each in self._open if each.thread == thread and each.mode is not Mode.RELAXED]
            heeded = [each for each in self._open if each.mode is mode is Mode.GLOBAL]
            _invalidate([*own, *heeded], Error.CAPTURE_UNSUPPORTED)

    def _check_legacy(self, stream: Stream) -> None:
        _invalidate(self._blocked_by(stream), Error.CAPTURE_IMPLICIT)

    def _blocked_by(self, stream: Stream) -> list[Capture]:
        """The captures that work in the legacy stream would depend on."""
        branches = self.branches.items() if stream.is_legacy else ()
        return [each.capture for other, each in branches if other.is_blocking and other.gpu == stream.gpu]

    def _join(self, stream: Stream, capture: Capture) -> Branch:
        capture.streams.add(stream)
        branch = self.branches[stream] = Branch(capture)
        return branch

    def _close(self, capture: Capture) -> None:
        capture.is_active = False
        self._open.remove(capture)
        for stream in capture.streams:
            del self.branches[stream]


def _invalidate(captures: Iterable[Capture], error: Error) -> None:
    """Invalidate the captures and refuse the call, unless there are none."""
    broken = list(captures)
    for capture in broken:
        capture.is_active = False
    require(not broken, error)
