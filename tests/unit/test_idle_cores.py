import asyncio
import threading

import numpy as np
import pytest

from app.runtime import idle_cores
from app.runtime.idle_cores import IdleCoreRunner, IdleCores
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from app.server import concurrency, sizing
from app.server.admission import Admission
from app.server.concurrency import ConcurrencyDetector
from app.settings import Settings

GRAPH = (BUNDLED_MODELS_DIRECTORY / "mnist-cnn/model.onnx").read_bytes()
BATCH = np.random.default_rng(0).integers(256, size=(2, 28, 28), dtype=np.uint8)
AVAILABLE_CORES = IdleCores(thread_count=2, max_graph_bytes=len(GRAPH), are_available=lambda: True)


@pytest.fixture
def runner(monkeypatch):
    monkeypatch.setattr(idle_cores, "MIN_PARALLEL_SECONDS", 0)
    return IdleCoreRunner(GRAPH, lambda: GRAPH, [BATCH])


def run_and_wait_for_load(runner, cores):
    """Run `BATCH` in a job that may use `cores`. Return the runner that the job's next call would use, if parallel."""
    other_threads = set(threading.enumerate())
    with idle_cores.idle_cores.set(cores):
        runner.run(BATCH)
        for thread in set(threading.enumerate()) - other_threads:
            thread.join()
        return runner._get_parallel_runner(BATCH)


def test_lone_job_uses_several_threads_that_do_not_spin(runner):
    parallel_runner = run_and_wait_for_load(runner, AVAILABLE_CORES)
    options = parallel_runner._session.get_session_options()
    assert options.intra_op_num_threads == 2
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert np.array_equal(parallel_runner.run(BATCH), runner.run(BATCH))


@pytest.mark.parametrize(
    "cores",
    [None, AVAILABLE_CORES._replace(are_available=lambda: False), AVAILABLE_CORES._replace(max_graph_bytes=1000)],
    ids=["outside a server", "busy server", "no memory"],
)
def test_other_jobs_use_one_thread(runner, cores):
    assert run_and_wait_for_load(runner, cores) is None


def test_short_call_uses_one_thread(runner, monkeypatch):
    monkeypatch.setattr(idle_cores, "MIN_PARALLEL_SECONDS", 3600)
    assert run_and_wait_for_load(runner, AVAILABLE_CORES) is None


def test_second_session_is_released_when_idle_and_opened_again(runner, monkeypatch):
    first_parallel_runner = run_and_wait_for_load(runner, AVAILABLE_CORES)
    runner.release_idle_memory()
    assert run_and_wait_for_load(runner, AVAILABLE_CORES) is first_parallel_runner
    monkeypatch.setattr(idle_cores, "IDLE_TIMEOUT_SECONDS", -1)
    runner.release_idle_memory()
    assert run_and_wait_for_load(runner, AVAILABLE_CORES) not in (None, first_parallel_runner)


def test_overlapping_jobs_of_two_workers_make_the_server_busy(tmp_path, monkeypatch):
    monkeypatch.setattr(concurrency, "QUIET_SECONDS", 10)
    first_worker = ConcurrencyDetector(tmp_path)
    second_worker = ConcurrencyDetector(tmp_path)
    for worker in (first_worker, second_worker):
        with worker.track_job() as is_alone:
            assert is_alone()
    with first_worker.track_job() as is_first_alone, second_worker.track_job() as is_second_alone:
        assert not is_first_alone()
        assert not is_second_alone()
    with second_worker.track_job() as is_alone:
        assert not is_alone()
        monkeypatch.setattr(concurrency, "QUIET_SECONDS", 0)
        assert is_alone()


@pytest.mark.parametrize(("core_count", "thread_count"), [(1, None), (2, 2), (64, 4)])
def test_job_is_offered_the_cores_of_the_quota(monkeypatch, tmp_path, core_count, thread_count):
    monkeypatch.setattr(sizing, "cpu_count", lambda: core_count)
    admission = Admission(Settings(home=tmp_path, device="cpu"))
    cores = asyncio.run(admission.run_job("small", idle_cores.idle_cores.get))
    assert (cores and cores.thread_count) == thread_count
