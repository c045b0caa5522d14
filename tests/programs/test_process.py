"""The program's side of the interface, driven by a small server that knows nothing of CUDA."""

import collections
import mmap
import os
import sys

import pytest

from gpusync.checker.source import source_line
from gpusync.ir.types import Order
from gpusync.programs.errors import NotModelled
from gpusync.programs.process import instrumentation
from gpusync.programs.process.arena import BASE
from gpusync.programs.process.building import build
from gpusync.programs.process.child import CALL_RETURNED, FAULT, LOG_FULL, STRONG, Ended, Process
from gpusync.programs.process.events import HostEventKind as Kind
from gpusync.programs.process.events import StrongKind, strong_access
from gpusync.programs.process.family import Family, preloading
from gpusync.programs.process.host_lines import HostLines
from gpusync.programs.process.recipes import Recipe

MAPPED_BYTES = 1 << 28
MAP_FIXED_NOREPLACE = 0x100000


class Server:
    """Maps the start of the arena, performs atomics, and keeps every event."""

    def __init__(self, built, scene, logs_accesses):
        file = os.memfd_create("arena")
        os.ftruncate(file, MAPPED_BYTES)
        self.family = Family(built.glue, preloading(built.executable, ["host", scene], False))
        self.process = Process(built, self.family, self.family.next_caller(is_early=True), file)
        self.line_finder = HostLines(self.process.mapping_at, {})
        self.events, self.strong, self.overflows = [], [], 0
        first = self.next_call()
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | MAP_FIXED_NOREPLACE
        assert (
            self.process.call("mmap", BASE, MAPPED_BYTES, access, flags, self.process.shared_file, 0) == BASE
        )
        os.close(file)
        self.process.logs_accesses = logs_accesses
        self.process.answer(first, 0)

    def next_call(self):
        """Unanswered. None if the program has ended."""
        while True:
            try:
                request = self.process.receive(30)
            except Ended:
                return None
            finally:
                self.events += self.process.events()
            assert request
            old = 0
            if request.function == STRONG:
                self.strong.append(access := strong_access(request))
                old = int.from_bytes(self.process.read(access.address, access.size), sys.byteorder)
                if (new := access.written(old)) is not None:
                    self.process.write(access.address, new.to_bytes(access.size, sys.byteorder))
            elif request.function == LOG_FULL:
                self.overflows += 1
            else:
                return request
            self.process.answer(request, old)

    def finish(self):
        while request := self.next_call():
            self.process.answer(request, 0)
        assert self.family.child.wait() == 0
        return self

    def comment(self, stack):
        """The comment on a stack's line."""
        span = self.line_finder.of(stack)
        return source_line(span.file, span.line).partition("// ")[2].strip()

    def accesses(self):
        return [event for event in self.events if event.kind in (Kind.READ, Kind.WRITE)]


@pytest.fixture(scope="module")
def built(sources, tmp_path_factory):
    flags = "-std=c++20 -O1 -D_FORTIFY_SOURCE=2 -Xcompiler=-Wall,-Werror"  # Ubuntu fortifies by default.
    recipe = Recipe.parse([str(sources / "host.cpp"), *flags.split()])
    return build(recipe, (), tmp_path_factory.mktemp("host"))


@pytest.fixture
def start(built):
    servers = []

    def start(scene, logs_accesses=True):
        servers.append(Server(built, scene, logs_accesses))
        return servers[-1]

    yield start
    for server in servers:
        server.line_finder.close()
        server.process.close()
        server.family.close()


def is_ordered(events):
    """Whether the one write happens before the one read."""
    informed, fenced, pending, objects, accesses = set(), set(), set(), set(), []
    for thread, kind, address, _, _ in events:
        if kind in (Kind.WRITE, Kind.READ):
            accesses.append((kind, thread in informed))
        if kind is Kind.THREAD_CREATED and thread in informed:
            informed.add(address)
        if kind is Kind.RELEASE_FENCE and thread in informed:
            fenced.add(thread)
        if (kind is Kind.RELEASE and thread in informed) or (kind is Kind.RELAXED_WRITE and thread in fenced):
            objects.add(address)
        if kind is Kind.THREAD_ENDED and thread in informed:
            objects.add(thread)
        if kind is Kind.RELAXED_READ and address in objects:
            pending.add(thread)
        learns = kind in (Kind.ACQUIRE, Kind.THREAD_JOINED) and address in objects
        if kind is Kind.WRITE or learns or (kind is Kind.ACQUIRE_FENCE and thread in pending):
            informed.add(thread)
    assert [kind for kind, _ in accesses] == [Kind.WRITE, Kind.READ]
    return accesses[1][1]


ORDERED = (
    "mutex, trylock, timed lock, rwlock, spin lock, condition, timed condition, semaphore, pthread barrier, "
    "barrier, latch, once, once that throws, guard, promise, async, create, destructor, atomic, exchange, "
    "fences"
).split(", ")
UNORDERED = ["nothing", "absent lock", "other mutex", "failed trylock", "relaxed load", "one fence"]


@pytest.mark.parametrize("scene", ORDERED + UNORDERED)
def test_threads_are_ordered_by_their_own_synchronization_alone(start, scene):
    events = start(scene).finish().events
    assert is_ordered(events) == (scene in ORDERED)
    assert len(events) < 100  # Several of the scenes spin.


def test_a_lock_that_is_absent_gives_no_acquire(start):
    def acquirers(scene):
        events = start(scene).finish().events
        return [event.thread for event in events if event.thread and event.kind is Kind.ACQUIRE]

    assert (acquirers("mutex"), acquirers("absent lock")) == ([1, 2], [1])


def test_loops_give_few_events_at_the_users_lines(start):
    found = collections.defaultdict(list)
    for event in (server := start("loops")).finish().accesses():
        found[server.comment(event.stack)].append((event.kind, event.address - BASE, event.size))
    n = 4 << 22
    assert sorted(found.pop("up")) == [(Kind.READ, n, n), (Kind.READ, 2 * n, n), (Kind.WRITE, 0, n)]
    assert found == {
        "down": [(Kind.WRITE, 0, n)],
        "columns": [(Kind.READ, 4096 * row, 2048) for row in range(64)],
        "fill": [(Kind.WRITE, 32, 400)],
        "memcpy": [(Kind.READ, 400, 24), (Kind.WRITE, 0, 24)],
        "memset": [(Kind.WRITE, 0, 40)],
        "fread": [(Kind.WRITE, 0, 12)],
    }


def test_a_full_log_loses_nothing(start):
    server = start("flood").finish()
    assert server.overflows
    assert sorted(event.address for event in server.accesses()) == list(range(BASE, BASE + 800_000, 8))


def test_a_drain_during_a_loop_loses_nothing(start):
    server = start("loops")
    while not server.process.receive(0):
        server.events += server.process.events()
    end = BASE
    for event in server.events + server.process.events():
        if event.kind is Kind.WRITE:
            assert event.address <= end
            end = event.address + event.size
    assert end == BASE + (4 << 22)


def test_the_server_performs_atomics_on_watched_memory(start):
    server = start("strong").finish()
    assert [(kind, address and address - BASE, *rest) for kind, address, *rest in server.strong] == [
        (StrongKind.STORE, 0, 4, Order.RELEASE, 7, 0),
        (StrongKind.ADD, 0, 4, Order.ACQUIRE, 0xFFFFFFFF, 0),
        (StrongKind.CAS, 0, 4, Order.RELEASE, 9, 5),
        (StrongKind.CAS, 0, 4, Order.ACQ_REL, 9, 6),
        (StrongKind.LOAD, 8, 1, Order.RELAXED, 0, 0),
        (StrongKind.CAS, 8, 1, Order.SEQ_CST, 255, 0),
        (StrongKind.FENCE, 0, 0, Order.ACQUIRE, 0, 0),
        (StrongKind.VOLATILE_LOAD, 0, 4, Order.RELAXED, 0, 0),
        (StrongKind.VOLATILE_STORE, 4, 4, Order.RELAXED, 0, 0),
    ]
    assert server.events[0][1:4] == (Kind.WRITE, BASE + 16, 16)


def test_nothing_is_logged_for_one_thread_until_the_server_asks(start):
    server = start("strong", logs_accesses=False).finish()
    assert not server.events and not server.strong
    assert is_ordered(start("mutex", logs_accesses=False).finish().events)


def test_only_the_listed_ranges_are_watched(start):
    server = start("registered")
    request = server.next_call()
    own = request.words[0]
    server.process.watch([(own + 800, own + 808), (own + 400, own + 404)])
    server.process.answer(request, 0)
    found = [(event.address - own, event.size) for event in server.finish().events]
    assert found == [(400, 4), (800, 4), (804, 4), (400, 4), (800, 8)]


@pytest.mark.parametrize("scene, writes", [("read fault", 0), ("atomic fault", 1)])
def test_an_access_to_unmapped_memory_faults(start, scene, writes):
    server = start(scene)
    request = server.next_call()
    assert (request.function, request.words) == (FAULT, (BASE + (1 << 30), writes))
    assert server.comment(request.stack) == scene and not server.strong


def test_host_functions_run_side_by_side_with_no_request_held(start):
    server = start("host functions")
    request = server.next_call()
    server.process.answer(request, 0)
    tokens = [server.process.start_call(request.words[1], index) for index in range(2)]
    requests = [server.next_call() for _ in range(3)]
    returned = {each.thread: each.words for each in requests if each.function == CALL_RETURNED}
    assert returned == {token: (token,) for token in tokens} and len({0, *tokens}) == 3
    assert {(each.thread, each.address) for each in server.accesses()} == {
        (tokens[0], BASE),
        (tokens[1], BASE + 4),
    }
    assert Kind.THREAD_CREATED not in {event.kind for event in server.events}


@pytest.mark.parametrize("scene", ["join", "future"])
def test_no_thread_can_act_if_all_wait_for_one_that_is_held(start, scene):
    server = start(scene)
    request = server.next_call()
    assert request.thread == 1 and server.process.can_act([])
    while server.process.can_act([1]):
        assert not server.process.receive(0.01)
    server.process.answer(request, 0)
    assert server.process.can_act([1])
    server.finish()


@pytest.mark.parametrize("scene", ["timed future", "sleeper"])
def test_a_thread_in_a_timed_wait_can_act(start, scene):
    server = start(scene)
    request = server.next_call()
    assert not server.process.receive(0.1)
    assert server.process.can_act([request.thread])


@pytest.mark.parametrize(
    "scene, distinct", [("poll", 1), ("poll global", 8), ("poll clock", 8), ("poll local", 8)]
)
def test_a_fingerprint_repeats_only_if_the_loop_stands_still(start, scene, distinct):
    server, prints = start(scene), []
    for _ in range(10):
        prints.append(server.process.fingerprint(request := server.next_call()))
        server.process.answer(request, 1)
    assert len(set(prints[2:])) == distinct


def test_a_forked_process_is_told_apart_and_logs_nothing(start):
    server = start("fork")
    with pytest.raises(NotModelled, match="forked"):
        server.next_call()
    assert not server.events


def test_the_process_ends_with_its_last_thread(start):
    assert (0, Kind.THREAD_ENDED) in [event[:2] for event in start("main exits").finish().events]


@pytest.mark.parametrize("call, has_hooks", [("cudaMalloc", False), ("cudaMallocHost", True)])
def test_only_a_program_that_has_a_use_for_hooks_gets_them(sources, tmp_path, call, has_hooks):
    source = tmp_path / "main.cpp"
    source.write_text("#include <cuda_runtime_api.h>\nint main() { void* p; return ALLOCATE(&p, 4); }")
    built = build(Recipe.parse([str(source), f"-DALLOCATE={call}"]), (), tmp_path)
    assert (built.is_instrumented, built.unseen) == (has_hooks, "")


def test_all_of_an_ordinary_program_is_seen(built):
    assert built.unseen == ""


@pytest.mark.parametrize(
    "flags, compiled, imports, expected",
    [
        ("-lm -lineinfo -Xcompiler=-lpthread -I/x/my-lib -DF=a.c", [], "syscall omp_get_wtime", ""),
        ("", ["out/lib.o"], "", "lib.o was compiled elsewhere"),
        ("-l tbb", [], "", "the library tbb was compiled elsewhere"),
        ("-Xlinker=-z,now,/x/libz.so.1", [], "", "libz.so.1 was compiled elsewhere"),
        ("-lgomp", [], "GOMP_parallel", "the program uses OpenMP"),
        ("", [], "dlopen", "the program uses dlopen"),
        ("-Xcompiler -fsanitize=undefined,address", [], "", "the program is built with -fsanitize=address"),
    ],
)
def test_what_is_unseen_is_named(flags, compiled, imports, expected):
    assert instrumentation.unseen(flags.split(), compiled, imports.split(), False) == expected
