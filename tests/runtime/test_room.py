"""How much memory is left, as read from made-up files of the kernel's."""

import pytest

from gpusync.runtime import cgroups, room

GIB = 1 << 30
MEMINFO = f"MemTotal: {64 << 20} kB\nMemAvailable: {40 << 20} kB\nSwapTotal: 0 kB\nSwapFree: 0 kB\n"


@pytest.fixture
def system(tmp_path, monkeypatch):
    def write(cgroup, files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in {"proc/meminfo": MEMINFO, "proc/self/cgroup": cgroup, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n".replace("\n\n", "\n"))
        return room.memory_budget()

    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(room, "_memory_cgroups", room._memory_cgroups.__wrapped__)
    return write


def version_2(folder, limit, used, cached=0):
    stat = f"anon 5\nactive_file {cached // 2}\ninactive_file {cached // 2}"
    return {f"{folder}/memory.max": limit, f"{folder}/memory.current": used, f"{folder}/memory.stat": stat}


def test_with_no_cgroup_limit_the_machine_decides(system):
    budget = system("0::/job", version_2("job", "max", GIB))
    assert (budget.limit, budget.used, budget.source) == (64 * GIB, 24 * GIB, "this machine has")


def test_the_page_cache_does_not_count_as_used(system):
    budget = system("0::/", version_2(".", 2 * GIB, 2 * GIB, cached=3 * GIB // 2))
    assert budget.left == 3 * GIB // 2 - room.MARGIN


def test_the_tightest_cgroup_above_the_process_decides(system):
    files = version_2("pod", 4 * GIB, 3 * GIB) | version_2("pod/job", 3 * GIB, GIB)
    assert system("0::/pod/job", files)[:2] == (4 * GIB, 3 * GIB)


def test_a_version_1_container_sees_its_own_cgroup_at_the_top(system):
    files = {
        "memory/memory.limit_in_bytes": 2 * GIB,
        "memory/memory.usage_in_bytes": GIB,
        "memory/memory.stat": f"total_inactive_file {GIB // 4}",
    }
    assert system("5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n0::/", files)[:2] == (2 * GIB, 3 * GIB // 4)


def test_a_refusal_gives_the_whole_size_and_the_limit(system):
    system("0::/", version_2(".", 2 * GIB, GIB))
    room.require_room(memory=GIB // 2)
    with pytest.raises(
        room.NoRoom, match=r"needs about 4\.1 GiB of memory, and its container allows 2\.0 GiB"
    ):
        room.require_room(memory=3 * GIB)
