"""Order each piece of work after the work that its stream promises it follows, and after nothing else.

Only the latest work of each stream is kept. An edge is never left out just because its work has already run,
since a GPU need not have run it by then.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from gpusync.programs.device.work import Action, Launch, Work
from gpusync.programs.process.child import Request

LEGACY = "the default stream"
LONGEST_LIST = 16
"""A longer list of predecessors is replaced by one marker that follows them all."""

Latest = dict[Hashable, Work]
"""The latest work of each of several streams."""


@dataclass(eq=False)
class Stream:
    name: str
    gpu: int
    is_blocking: bool = True
    """Whether it synchronizes implicitly with its GPU's legacy default stream."""
    is_legacy: bool = False
    priority: int = 0
    tail: Work | None = field(default=None, repr=False)
    """Work that follows all that has been issued in the stream."""
    kernel: Work | None = field(default=None, repr=False)
    """The stream's latest kernel, if only events have been recorded or waited for since."""
    awaited: Latest = field(default_factory=dict, repr=False)
    """The work of other streams that this one has been made to follow since `kernel`."""
    followed: Sequence[Work] = field(default=(), repr=False)
    """The GPU-wide work that `tail` is known to follow, so that its edges are not repeated."""


@dataclass(eq=False)
class Event:
    gpu: int
    is_timed: bool
    marker: Work | None = None
    """Its latest record, or None until there is one."""
    orders_host: bool = True
    """Whether a host that finds it complete follows its work."""


@dataclass
class _Gpu:
    legacy: Stream
    everything: Latest = field(default_factory=dict)
    """Together these follow all of the GPU's work, that of destroyed streams included."""
    blocking: Latest = field(default_factory=dict)
    """The work of blocking streams that the legacy stream does not follow yet."""
    barrier: Work | None = None
    """The latest work that all later work on the GPU must follow."""


class Streams:
    def __init__(self, submit: Callable[[Work, int], None], gpus: int) -> None:
        """`submit` takes each new piece of work, and the host thread that issued it."""
        self._submit = submit
        self._gpus = [_Gpu(Stream(LEGACY, gpu, is_legacy=True)) for gpu in range(gpus)]

    def legacy(self, gpu: int) -> Stream:
        return self._gpus[gpu].legacy

    def everything(self, gpus: Iterable[int]) -> list[Work]:
        """What a wait for whole GPUs waits for."""
        return [work for gpu in gpus for work in self._gpus[gpu].everything.values()]

    def pending(self, stream: Stream) -> list[Work]:
        """What a query of the stream asks about: all that its next work would follow."""
        return [*filter(None, [stream.tail]), *self._implicit(stream)]

    def to_wait_for(self, stream: Stream, request: Request) -> list[Work]:
        """Like `pending`, but the list stays short however often the host waits."""
        if stream.is_legacy:
            self._shorten_blocking(stream.gpu, request)
        return self.pending(stream)

    def issue(
        self,
        stream: Stream,
        action: Action | None,
        request: Request,
        after: Sequence[Work] = (),
        peers: frozenset[int] = frozenset(),
        is_dependent: bool = False,
    ) -> Work:
        """Put work at the end of a stream. A dependent launch may overlap the stream's previous kernel."""
        tail, primary = stream.tail, stream.kernel if is_dependent else None
        own = list(stream.awaited.values()) if primary else list(filter(None, [tail]))
        edges = [*own, *self._take_implicit(stream), *after]
        work = Work(action, request, stream.name, stream.gpu, edges, primary, peers)
        self._submit(work, request.thread)
        stream.kernel, stream.awaited = work if isinstance(action, Launch) else None, {}
        if primary and tail and tail is not primary:
            # The launch has overtaken some events, which later work and the host's waits must still follow.
            self._advance(stream, self._marker(stream, request, [tail, work]))
        else:
            self._advance(stream, work)
        return work

    def record(self, event: Event, stream: Stream, request: Request) -> None:
        event.marker = self._mark(stream, request, [])

    def wait_for(self, event: Event, stream: Stream, request: Request) -> None:
        """The stream follows the event's latest record, whichever GPU that is on, and no later record."""
        self._mark(stream, request, [event.marker] if event.marker else [])

    def serialize(self, stream: Stream, action: Action, request: Request, gpus: Iterable[int]) -> Work:
        """Issue work that follows all earlier work on these GPUs, and that all their later work follows."""
        numbers = sorted({stream.gpu, *gpus})
        work = self.issue(stream, action, request, self.everything(numbers))
        for number in numbers:
            gpu = self._gpus[number]
            gpu.barrier, gpu.everything, gpu.blocking = work, {work: work}, {}
        return work

    def destroy(self, stream: Stream, request: Request) -> None:
        """Destroy a stream. Its work goes on, and waits for the GPU or the legacy stream still cover it."""
        self._shorten_blocking(stream.gpu, request)

    def _mark(self, stream: Stream, request: Request, after: list[Work]) -> Work:
        """Add an event's marker, which does not keep a dependent launch from overlapping its primary.

        The reference lets such a launch overlap "the previous kernel in the stream", and an H200 does start
        it ahead of the events between the two.
        """
        others = [*self._take_implicit(stream), *after]
        marker = self._marker(stream, request, [*filter(None, [stream.tail]), *others])
        if stream.kernel:
            stream.awaited.update({work: work for work in others})
            self._shorten(stream.awaited, stream, request)
        self._advance(stream, marker)
        return marker

    def _implicit(self, stream: Stream) -> list[Work]:
        """The work of other streams that the stream's next work follows without being asked to."""
        # "The legacy stream first waits on all blocking streams, the action is queued in the legacy stream,
        # and then all blocking streams wait on the legacy stream." Each GPU has a legacy stream of its own.
        blocking = self._gpus[stream.gpu].blocking.values() if stream.is_legacy else ()
        return [*blocking, *(work for work in self._gpu_wide(stream) if work not in stream.followed)]

    def _gpu_wide(self, stream: Stream) -> list[Work]:
        gpu = self._gpus[stream.gpu]
        legacy = gpu.legacy.tail if stream.is_blocking and not stream.is_legacy else None
        return [work for work in (legacy, gpu.barrier) if work and work is not stream.tail]

    def _take_implicit(self, stream: Stream) -> list[Work]:
        implicit = self._implicit(stream)
        stream.followed = self._gpu_wide(stream)
        if stream.is_legacy:
            self._gpus[stream.gpu].blocking = {}
        return implicit

    def _advance(self, stream: Stream, tail: Work) -> None:
        gpu = self._gpus[stream.gpu]
        stream.tail = gpu.everything[stream] = tail
        if stream.is_blocking and not stream.is_legacy:
            gpu.blocking[stream] = tail
        self._shorten(gpu.everything, stream, tail.issued)

    def _shorten_blocking(self, number: int, request: Request) -> None:
        # Unlike `everything`, this list is also queried. Issuing does not shorten it, since a query would
        # then find a marker that the host has not waited for, even after a wait for each stream.
        gpu = self._gpus[number]
        if marker := self._shorten(gpu.blocking, gpu.legacy, request):
            gpu.everything[marker] = marker
            self._shorten(gpu.everything, gpu.legacy, request)

    def _shorten(self, latest: Latest, stream: Stream, request: Request) -> Work | None:
        """Replace the contents of a long list by one marker, which is returned."""
        if len(latest) <= LONGEST_LIST:
            return None
        marker = self._marker(stream, request, list(latest.values()))
        latest.clear()
        latest[marker] = marker
        return marker

    def _marker(self, stream: Stream, request: Request, after: list[Work]) -> Work:
        marker = Work(None, request, stream.name, stream.gpu, after)
        self._submit(marker, request.thread)
        return marker
