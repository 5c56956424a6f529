import psutil
import pytest

from app.server import sizing
from app.settings import Settings

GIB = 1 << 30


@pytest.mark.parametrize(
    ("core_count", "memory_bytes", "worker_count", "thread_count"),
    [(2, 1_500_000_000, 2, 1), (8, 2 * GIB, 3, 1), (8, GIB // 2, 1, 1), (8, 64 * GIB, 8, 1), (64, 64 * GIB, 8, 8)],
)
def test_worker_and_thread_counts_are_bounded_by_cores_and_memory(
    monkeypatch, tmp_path, core_count, memory_bytes, worker_count, thread_count
):
    monkeypatch.setattr(sizing, "cpu_count", lambda: core_count)
    monkeypatch.setattr(sizing, "get_available_memory", lambda: memory_bytes)
    assert sizing.choose_worker_count(Settings(home=tmp_path, device="cpu")) == worker_count
    assert sizing.choose_thread_count(Settings(home=tmp_path, workers=worker_count)) == thread_count


@pytest.mark.parametrize(
    ("core_count", "memory_bytes", "worker_count", "small_thread_count"),
    [(8, 64 * GIB, 8, 8), (2, 64 * GIB, 2, 32), (8, 4 * GIB, 3, 2), (8, 2 * GIB, 1, 1)],
)
def test_gpu_server_has_a_worker_for_each_core_within_memory(
    monkeypatch, tmp_path, core_count, memory_bytes, worker_count, small_thread_count
):
    monkeypatch.setattr(sizing, "cpu_count", lambda: core_count)
    monkeypatch.setattr(sizing, "get_available_memory", lambda: memory_bytes)
    assert sizing.choose_worker_count(Settings(home=tmp_path), has_gpu=True) == worker_count
    assert sizing.choose_gpu_thread_count(Settings(home=tmp_path, workers=worker_count)) == small_thread_count


@pytest.mark.parametrize(("memory_bytes", "has_room"), [(2 * GIB, False), (8 * GIB, True)])
def test_large_graph_gets_second_session_only_with_spare_memory(monkeypatch, tmp_path, memory_bytes, has_room):
    monkeypatch.setattr(sizing, "cpu_count", lambda: 2)
    monkeypatch.setattr(sizing, "get_available_memory", lambda: memory_bytes)
    assert (sizing.compute_max_second_session_bytes(Settings(home=tmp_path, workers=2)) > 100_000_000) == has_room


@pytest.mark.parametrize(
    ("cgroup_text", "files", "expected"),
    [
        ("0::/", {"memory.max": GIB}, GIB),
        ("0::/pod/box", {"pod/memory.max": GIB, "pod/box/memory.max": "max"}, GIB),
        ("4:memory:/docker/id\n1:cpu:/\n0::/", {"memory/memory.limit_in_bytes": GIB}, GIB),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
        ("0::/", {}, None),
    ],
)
def test_memory_limit_is_read_from_cgroup_v1_or_v2(tmp_path, cgroup_text, files, expected):
    for name, text in {"cgroup": cgroup_text, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert sizing.get_available_memory(tmp_path, tmp_path) == (expected or psutil.virtual_memory().total)


@pytest.mark.parametrize(("memory_bytes", "worker_count"), [(1_500_000_000, 1), (2_000_000_000, 2)])
def test_two_workers_need_2_gb_for_zero_shot_model(monkeypatch, tmp_path, memory_bytes, worker_count):
    monkeypatch.setattr(sizing, "cpu_count", lambda: 2)
    monkeypatch.setattr(sizing, "get_available_memory", lambda: memory_bytes)
    assert sizing.has_memory_for_zero_shot_model(Settings(home=tmp_path, workers=2)) == (worker_count == 2)
    (tmp_path / "models/siglip-base").mkdir(parents=True)
    assert sizing.choose_worker_count(Settings(home=tmp_path, device="cpu")) == worker_count
