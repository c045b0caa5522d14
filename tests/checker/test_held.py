"""A launch that waits for another is held, and checked together with it."""

import json
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker import diversion
from gpusync.runtime.drivers.gpu import Gpu
from gpusync.runtime.launch.launch import Plan
from gpusync.targets.lookup import target_named

pytestmark = pytest.mark.gpusync_unchecked

LIBRARY = (Path(__file__).parents[2] / "docs" / "library.md").read_text(encoding="utf-8")
EXAMPLE = "import gpusync as gs\n" + re.search(r"```python\n(from concurrent.*?)```", LIBRARY, re.DOTALL)[1]
# The twin hands plain data over, with the channel's message as its index.
TWIN = (
    EXAMPLE.replace("(channel, n):", "(channel, n, data):")
    .replace("end.send(i * i)", "data[i] = i * i\n            end.send(i)")
    .replace("(channel, out):", "(channel, out, data):")
    .replace("= channel.receive()", "= data[channel.receive()]")
    .replace("with ThreadPool", "data = gs.mapped_array(1000, gs.int32)\nwith ThreadPool")
    .replace("len(out))\n", "len(out), data)\n")
    .replace("(channel, out)\n", "(channel, out, data)\n")
)
SCRIPTS = {
    "as it stands": (EXAMPLE, set()),
    "with data": (TWIN, set()),
    "relaxed": (TWIN.replace('scope="system"', 'scope="system", order="relaxed"'), {"race"}),
    "block scope": (EXAMPLE.replace('scope="system"', 'scope="block"'), {"hang"}),
}


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", *map(str, words)], capture_output=True, text=True, timeout=200
    )


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_command_checks_the_channel_of_the_manual(tmp_path, name):
    text, kinds = SCRIPTS[name]
    (tmp_path / "script.py").write_text(f"{text}print('took effect')\n")
    done = command("gpusync", "check", "--json", tmp_path / "script.py")
    assert {finding["kind"] for finding in json.loads(done.stdout)["findings"]} == kinds, done.stderr
    assert done.returncode == bool(kinds)
    assert ("took effect" in done.stderr) == ("hang" not in kinds)


def test_pytest_checks_the_channel_of_the_manual(tmp_path):
    tests = "import runpy\n"
    for name, script in ("clean", "as it stands"), ("faulty", "relaxed"):
        (path := tmp_path / f"{name}.py").write_text(SCRIPTS[script][0])
        tests += f"def test_{name}():\n    runpy.run_path({str(path)!r})\n"
    (tmp_path / "test_channel.py").write_text(tests)
    done = command("pytest", "--gpusync-check", "-p", "no:cacheprovider", tmp_path)
    assert "1 failed, 1 passed" in done.stdout and "::test_faulty" in done.stdout, done.stdout
    assert "1 finding" in done.stdout


def test_launches_that_wait_for_each_other_are_not_tuned(tmp_path):
    (tmp_path / "script.py").write_text(EXAMPLE.replace("1000", "40").replace("999", "39"))
    done = command("gpusync", "tune", tmp_path / "script.py")
    assert done.returncode == 2 and "checked but not tuned" in done.stderr


@gs.kernel
def produce(channel, data, first, n):
    for i in range(first, first + n):
        data[i] = i * i
        channel.send(i)


@gs.kernel
def consume(channel, data, out):
    for i in range(len(out)):
        out[i] = data[channel.receive()]


@gs.kernel
def wait(flag, out):
    while not gs.atomic_load(flag, 0, "acquire", "system"):
        pass
    out[0] = 1


@gs.kernel
def signal(flag):
    gs.atomic_store(flag, 0, 1, "release", "system")


def cpu(kernel):
    return kernel.configure(1, 1, device="cpu")


def zeros(*sizes):
    return [np.zeros(size, np.int32) for size in sizes]


def new_channel(**options):
    return gs.Channel(gs.int32, device="cpu", **options)


@pytest.fixture
def held(monkeypatch):
    """A semaphore that is released for each launch that is held, so that a test chooses who comes first."""
    semaphore, wait_for = threading.Semaphore(0), diversion.Diversion._wait_for

    def announcing(self, members):
        if not all(member.has_ended for member in members):
            semaphore.release()
        wait_for(self, members)

    monkeypatch.setattr(diversion.Diversion, "_wait_for", announcing)
    return semaphore


@pytest.mark.parametrize("order", ["acq_rel", "relaxed"])
@pytest.mark.parametrize("direction", [1, -1])
def test_either_end_may_come_first(held, order, direction):
    channel, (data, out) = new_channel(order=order), zeros(40, 40)
    first, second = [(cpu(produce), channel, data, 0, 40), (cpu(consume), channel, data, out)][::direction]
    with gs.checking() as checks, ThreadPoolExecutor() as pool:
        futures = [pool.submit(*first)]
        held.acquire()
        futures.append(pool.submit(*second))
    if order == "relaxed":
        assert all(isinstance(future.exception(), gs.CheckError) for future in futures)
        assert {finding.kind for finding in checks.report.findings} == {"race"} and not data.any()
    else:
        assert checks.report.ok and len(checks.report.launches) == 2
        assert (out == np.arange(40) ** 2).all()


@pytest.mark.parametrize("order", ["acq_rel", "relaxed"])
def test_a_producer_that_could_end_alone_is_checked_with_a_consumer_that_overlaps_it(monkeypatch, order):
    admit, has_turn = diversion.Diversion._admit, threading.Event()

    def slowly(self, member):
        if not has_turn.is_set():
            has_turn.set()
            while not self._arrivals:
                time.sleep(0.01)
        admit(self, member)

    monkeypatch.setattr(diversion.Diversion, "_admit", slowly)
    channel, (data, out) = new_channel(order=order), zeros(4, 4)
    with gs.checking() as checks, ThreadPoolExecutor() as pool:
        pool.submit(cpu(produce), channel, data, 0, 4)
        has_turn.wait()
        pool.submit(cpu(consume), channel, data, out)
    assert {finding.kind for finding in checks.report.findings} == ({"race"} if order == "relaxed" else set())
    assert out[3] == (0 if order == "relaxed" else 9)


def test_a_launch_that_ends_returns_while_its_partner_waits_for_more(held):
    channel, (data, out, flag) = new_channel(), zeros(90, 90, 1)
    with gs.checking() as checks, ThreadPoolExecutor() as pool:
        future = pool.submit(cpu(consume), channel, data, out)
        held.acquire()
        for first in 0, 30, 60:
            cpu(produce)(channel, data, first, 30)
            assert data[first + 29] == (first + 29) ** 2
            cpu(signal)(flag)
            flag[0] = 0
        future.result()
    assert checks.report.ok and (out == np.arange(90) ** 2).all()


def test_python_changing_a_half_done_group_is_inconclusive(held):
    channel, (data, out) = new_channel(), zeros(60, 60)
    with gs.checking() as checks, ThreadPoolExecutor() as pool:
        future = pool.submit(cpu(consume), channel, data, out)
        held.acquire()
        cpu(produce)(channel, data, 0, 30)
        data[0] = 5
        assert "Python changed `data`" in str(future.exception())
    assert checks.report.inconclusive and not checks.report.findings


def test_python_may_write_the_flag_itself(held):
    flag, out = zeros(1, 1)
    with gs.checking() as checks, ThreadPoolExecutor() as pool:
        future = pool.submit(cpu(wait), flag, out)
        held.acquire()
        flag[0] = 1
        future.result()
    assert checks.report.ok and out[0] == 1


def test_a_thread_that_sleeps_may_still_launch():
    flag, out = zeros(1, 1)
    with gs.checking() as checks:
        threading.Timer(1, cpu(signal), [flag]).start()
        cpu(wait)(flag, out)
    assert checks.report.ok and out[0] == 1


def in_a_joined_thread(launch):
    errors = []

    def catching():
        try:
            launch()
        except gs.CheckError as error:
            errors.append(error)

    thread = threading.Thread(target=catching)
    thread.start()
    thread.join()
    raise errors[0]


def in_a_future(launch):
    with ThreadPoolExecutor() as pool:
        pool.submit(launch).result()


def beside_an_idle_pool(launch):
    with ThreadPoolExecutor() as pool:
        pool.submit(time.sleep, 0.3)
        launch()


@pytest.mark.parametrize(
    "how", [lambda launch: launch(), in_a_joined_thread, in_a_future, beside_an_idle_pool]
)
def test_it_is_a_hang_once_nothing_else_can_come(how):
    with gs.checking(), pytest.raises(gs.CheckError) as raised:
        how(lambda: cpu(wait)(*zeros(1, 1)))
    assert [finding.kind for finding in raised.value.report.findings] == ["hang"]


def test_a_thread_that_never_launches_or_waits_makes_it_inconclusive(monkeypatch):
    monkeypatch.setattr(diversion, "PATIENCE", 0.2)
    with gs.checking() as checks, ThreadPoolExecutor() as pool:
        future = pool.submit(cpu(wait), *zeros(1, 1))
        while not future.done():
            time.sleep(0.01)
    assert "MainThread neither launched it nor waited" in str(future.exception())
    assert checks.report.inconclusive and not checks.report.findings


@pytest.fixture
def gpu(monkeypatch):
    """Launches that name a stream are on a mock GPU, on which nothing runs for real."""
    stand_in = type(
        "StandIn", (), {"is_gpu": True, "ordinal": 1, "lanes": 32, "target": target_named("sm_90")}
    )
    device, choose = Gpu.register(stand_in)(), Plan.device.func
    monkeypatch.setattr(
        Plan, "device", property(lambda plan: device if plan.launch.placement.stream else choose(plan))
    )
    return lambda kernel, stream=11: kernel.configure(1, 1, stream=stream)


@pytest.mark.parametrize("scope", ["system", "device"])
def test_a_gpu_launch_returns_at_once_and_is_checked_with_the_hosts(gpu, scope):
    channel, (data, out) = new_channel(scope=scope), zeros(40, 40)
    with gs.checking():
        gpu(produce)(channel, data, 0, 40)
        if scope == "system":
            cpu(consume)(channel, data, out)
            assert out[39] == 39 * 39
        else:
            with pytest.raises(gs.CheckError, match="on GPU 1"):
                cpu(consume)(channel, data, out)


def test_a_held_gpu_launch_holds_its_stream_and_no_other(gpu):
    flag, out = zeros(1, 1)
    with gs.checking():
        gpu(wait)(flag, out)
        gpu(signal, stream=12)(flag)
    assert out[0] == 1
    flag, out = zeros(1, 1)
    with pytest.raises(gs.CheckError, match="hang"), gs.checking():
        gpu(wait)(flag, out)
        gpu(signal)(flag)


def test_synchronize_waits_for_a_held_gpu_launch(gpu):
    flag, out = zeros(1, 1)
    with gs.checking():
        gpu(wait)(flag, out)
        threading.Timer(0.3, cpu(signal), [flag]).start()
        gs.synchronize()
        assert out[0] == 1
        gpu(wait)(*zeros(1, 1))
        with pytest.raises(gs.CheckError, match="hang"):
            gs.synchronize()
