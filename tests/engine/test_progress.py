"""A hang is proved, a long wait is not taken for one, and nothing that a kernel does holds up the process."""

import os
import signal
import threading
from collections import deque
from dataclasses import replace

import pytest

import gpusync as gs
from gpusync.checker.engine.state.codes import Interleaving, Limit, Staleness
from gpusync.checker.run import Schedule, explore, replay, run
from gpusync.checker.run.passes import workspace
from tests.engine.support import clean_outputs, every_run, faults_of, only_fault, source_of, subject_of, zeros


@gs.function
def poll(flags, index):
    return gs.atomic_load(flags, index, "acquire", "device")


@gs.kernel
def meet_all(flags):
    if gs.thread_id() == 0:
        gs.atomic_add(flags, 3, 1, "release", "device")
        while poll(flags, 3) < gs.num_blocks():
            pass
    gs.sync_threads()


@gs.kernel
def count_for_ever(flags):
    tries = 0
    while poll(flags, 0) == 0:
        tries += 1
    flags[1] = tries


def test_a_hang_says_who_waits_where_for_what():
    @gs.kernel
    def kernel(flags):
        if gs.thread_id() == 1:
            while poll(flags, 5) != 1:
                pass
        gs.sync_threads()

    hang = only_fault(subject_of(kernel, 3, 64, zeros() - 7))
    spinning, blocked = hang.waiting
    assert (str(spinning.place), spinning.value, spinning.threads, spinning.blocks) == ("flags[5]", -7, 3, 3)
    assert spinning.at.thread[:2] == (0, 1)
    assert (source_of(blocked.at), blocked.threads, blocked.place) == ("gs.sync_threads()", 3 * 63, None)
    assert (hang.unstarted, hang.residency) == (0, False)


@pytest.mark.parametrize("blocks", [5, 100, 300])
def test_blocks_that_wait_for_each_other_are_let_in_and_counted(blocks):
    exploration = explore(subject_of(meet_all, blocks, 2, zeros()), count=10)
    assert exploration.ok and exploration.blocks_at_once == blocks


def test_a_parked_thread_goes_on_as_soon_as_its_flag_changes():
    @gs.kernel
    def kernel(flags):
        if gs.block_id() == 0:
            while poll(flags, 0) == 0:
                pass
        else:
            gs.atomic_store(flags, 0, 1)
            while poll(flags, 1) == 0:
                pass
        gs.atomic_store(flags, 1, 1)

    log = replay(subject_of(kernel, 2, 1, zeros()), Schedule()).log
    assert [event.thread.block for event in log][-7:] == [1, 1, 1, 0, 0, 1, 1]


def test_residency_is_blamed_only_if_more_room_would_help():
    hang = only_fault(subject_of(meet_all, 100, 2, zeros(), resident=99))
    assert (hang.unstarted, hang.residency) == (1, True)
    hang = only_fault(subject_of(meet_all, 100, 2, zeros() - 1, resident=99))
    assert (hang.unstarted, hang.residency) == (1, False)


def test_the_target_says_how_many_blocks_are_resident():
    assert only_fault(subject_of(meet_all, 73, 1024, zeros(), target="sm_75")).residency
    assert run(subject_of(meet_all, 73, 1024, zeros(), target="sm_75", cooperative=True), Schedule()).ok


def test_polling_for_an_abort_needs_no_other_block():
    @gs.kernel
    def kernel(flags, out):
        total = 0
        for step in range(500):
            total += step + poll(flags, 0)
        out[gs.global_id()] = total

    subject = subject_of(kernel, 8, 4, zeros(), zeros())
    assert set(clean_outputs(subject)[1][:32]) == {sum(range(500))}
    assert explore(subject).blocks_at_once == 1


@pytest.mark.parametrize("counts", [False, True])
def test_a_wait_that_times_out_ends(counts):
    @gs.kernel
    def kernel(flags):
        for _ in range(5):
            start, tries = gs.clock(), 0
            while poll(flags, 0) == 0 and gs.clock() - start < 5_000_000_000:
                if counts:
                    tries += 1
            flags[1] += 1 + (tries < 0)

    assert clean_outputs(subject_of(kernel, 1, 1, zeros()))[0][1] == 5


def test_a_delay_ends():
    @gs.kernel
    def kernel(out):
        start = gs.clock()
        while gs.clock() - start < 2_000_000_000:
            pass
        out[gs.thread_id()] = 1

    assert clean_outputs(subject_of(kernel, 1, 64, zeros()))[0].sum() == 64


def test_time_does_not_run_out_while_the_awaited_work_goes_on():
    @gs.kernel
    def kernel(flags, out):
        if gs.block_id() == 0:
            start = gs.clock()
            while poll(flags, 0) == 0:
                assert gs.clock() - start < 1_000_000_000
        else:
            total = gs.uint32(1)
            for _ in range(2_000_000):
                total = total * 3 + 1
            out[0] = total
            gs.atomic_store(flags, 0, 1, "release", "device")

    assert all(each.ok for each in every_run(subject_of(kernel, 2, 1, zeros(), zeros()), 6))


def test_a_wait_that_backs_off_for_ever_hangs():
    @gs.kernel
    def kernel(flags):
        start = gs.clock()
        while poll(flags, 0) == 0:
            gs.sleep(min(gs.clock() - start, 1000))

    assert only_fault(subject_of(kernel, 2, 32, zeros())).kind == "hang"


def test_a_thread_that_polls_many_words_sees_each_change():
    @gs.kernel
    def kernel(flags):
        if gs.block_id() == 0:
            total = 0
            while total < 9:
                total = 0
                for word in range(1, 10):
                    total += gs.atomic_load(flags, word, "relaxed", "device")
        else:
            gs.atomic_store(flags, gs.block_id(), 1, "relaxed", "device")

    assert faults_of(subject_of(kernel, 10, 1, zeros())) == ()
    assert only_fault(subject_of(kernel, 9, 1, zeros())).kind == "hang"


def test_a_whole_block_that_spins_round_a_barrier():
    @gs.kernel
    def kernel(flags):
        seen = gs.shared_array(1, gs.int32)
        if gs.block_id() == 70:
            gs.atomic_store(flags, 0, 1, "relaxed", "device")
        while gs.block_id() == 0:
            if gs.thread_id() == 0:
                seen[0] = poll(flags, 0)
            gs.sync_threads()
            if seen[0]:
                break
            gs.sync_threads()

    assert faults_of(subject_of(kernel, 71, 40, zeros())) == ()
    assert str(only_fault(subject_of(kernel, 70, 40, zeros())).waiting[0].place) == "flags[0]"


def test_waiters_that_keep_changing_memory():
    @gs.kernel
    def semaphore(permits):
        while gs.atomic_sub(permits, 0, 1, "acquire", "device") <= 0:
            gs.atomic_add(permits, 0, 1, "relaxed", "device")
        gs.atomic_add(permits, 0, 1, "release", "device")

    assert faults_of(subject_of(semaphore, 3, 1, zeros() + 1)) == ()
    assert only_fault(subject_of(semaphore, 3, 1, zeros())).kind == "hang"


@pytest.mark.parametrize("counts", [False, True])
def test_a_plain_poll_races_with_the_later_block_that_it_waits_for(counts):
    @gs.kernel
    def kernel(flags):
        tries = 0
        while gs.block_id() == 0 and flags[0] == 0:
            if counts:
                tries += 1
        if gs.block_id() == 3:
            flags[0] = 1
        flags[1 + gs.block_id()] = tries

    assert {fault.kind for fault in run(subject_of(kernel, 4, 1, zeros()), Schedule()).faults} == {"race"}


def test_a_loop_that_counts_only_in_memory_is_no_hang():
    @gs.kernel
    def kernel(out):
        count = gs.local_array(1, gs.int32)
        count[0] = 0
        while count[0] < 100_000:
            count[0] += 1
        out[0] = count[0]

    assert clean_outputs(subject_of(kernel, 1, 1, zeros()))[0][0] == 100_000


def test_threads_that_collide_only_while_they_keep_step_are_no_hang():
    @gs.kernel
    def kernel(wants):
        me = gs.block_id()
        while True:
            gs.atomic_store(wants, me, 1)
            if gs.atomic_load(wants, 1 - me) == 0:
                break
            gs.atomic_store(wants, me, 0)
        gs.atomic_store(wants, me, 0)

    in_step = run(subject_of(kernel, 2, 1, zeros()), Schedule(interleaving=Interleaving.ROUND_ROBIN))
    assert in_step.ok and in_step.steps > 100


def test_a_poll_is_stale_at_most_twice_in_a_row():
    @gs.kernel
    def kernel(flags):
        if gs.block_id() == 0:
            gs.atomic_store(flags, 0, 1)
        while poll(flags, 0) == 0:
            pass

    assert run(subject_of(kernel, 2, 1, zeros()), Schedule(staleness=Staleness.OLDEST)).stale_loads == 2


def test_an_empty_endless_loop_hangs():
    @gs.kernel
    def kernel(n):
        while n != gs.thread_id():
            pass

    (waiting,) = only_fault(subject_of(kernel, 1, 8, 3)).waiting
    assert waiting.threads == 7 and waiting.place is None


def test_a_state_that_never_repeats_is_inconclusive():
    @gs.kernel
    def counts_in_memory(flags):
        while True:
            flags[0] += 1

    for kernel in (count_for_ever, counts_in_memory):
        result = run(replace(subject_of(kernel, 1, 1, zeros()), step_limit=100_000), Schedule())
        assert result.faults == () and result.inconclusive.limit is Limit.STEPS and not result.ok


def test_endless_recursion_is_inconclusive():
    @gs.function(inline=False)
    def deeper(n) -> gs.int64:
        return deeper(n + 1) + 1

    @gs.kernel
    def kernel(out):
        out[0] = deeper(gs.thread_id())

    result = run(subject_of(kernel, 1, 2, zeros()), Schedule())
    assert result.faults == () and result.inconclusive.limit is Limit.UNSUPPORTED


@pytest.mark.parametrize("pool", ["heap", "nodes", "records", "overflows", "writes", "locations"])
def test_running_out_of_memory_is_inconclusive(pool, monkeypatch):
    @gs.kernel
    def kernel(flags):
        step = 1 + flags[256 + gs.lane_id()] + poll(flags, gs.global_id())
        gs.atomic_add(flags, gs.global_id(), step, "release", "device")

    monkeypatch.setitem(workspace.POOLS, pool, 1000)
    monkeypatch.setattr(workspace, "_spare_pools", deque(maxlen=0))
    result = run(subject_of(kernel, 4, 64, zeros(288)), Schedule())
    assert result.faults == () and result.inconclusive.limit is Limit.MEMORY


def test_a_livelock_in_a_crowd_is_proved_within_the_limit():
    @gs.kernel
    def rally(flags):
        me = gs.thread_id()
        if gs.block_id() == gs.num_blocks() - 1 and me < 2:
            while True:
                while gs.atomic_load(flags, 0, "relaxed", "device") != me:
                    pass
                gs.atomic_store(flags, 0, 1 - me, "relaxed", "device")
        while me == 0 and not poll(flags, 1):
            pass
        gs.sync_threads()

    result = run(replace(subject_of(rally, 128, 256, zeros()), step_limit=1 << 24), Schedule())
    assert [fault.kind for fault in result.faults] == ["hang"] and result.inconclusive is None


def test_ctrl_c_stops_a_run():
    subject = replace(subject_of(count_for_ever, 1, 1, zeros()), step_limit=1 << 62)
    sender = threading.Thread(target=os.kill, args=(os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(subject, Schedule(), progress=lambda *_: sender.ident or sender.start())
    finally:
        signal.signal(signal.SIGINT, previous)


def test_threads_that_wait_for_a_failed_one_are_no_hang():
    @gs.kernel
    def kernel(flags):
        if gs.global_id() == 0:
            assert flags[1] == 1, "no luck"
            gs.atomic_store(flags, 0, 1, "release", "device")
        gs.sync_threads()
        while poll(flags, 0) == 0:
            pass

    failure = only_fault(subject_of(kernel, 2, 64, zeros()))
    assert failure.kind == "assert" and "no luck" in failure.message
