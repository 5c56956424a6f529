import asyncio
import contextlib
import threading

import pytest
from starlette.requests import ClientDisconnect

from app.errors import BatchTooLargeError, OverloadedError
from app.server.admission import Admission, ByteBudget, Queue, Reservation
from app.settings import MIB, Settings
from app.vision.memory import LARGE_JOB_BYTES, reserve


@pytest.fixture
def create_admission(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    return lambda **settings: Admission(Settings(device="cpu", workers=1000, **settings))  # one thread per queue


@contextlib.asynccontextmanager
async def block_queue(admission, queue, reserved_bytes=0):
    started = threading.Event()
    released = threading.Event()

    def block():
        reserve(reserved_bytes)
        reserve(reserved_bytes)  # a job must not wait for itself
        started.set()
        released.wait()

    task = asyncio.create_task(admission.run_job(queue, block))
    await asyncio.to_thread(started.wait)
    try:
        yield
    finally:
        released.set()
        await task


def test_small_body_is_admitted_when_large_ones_fill_the_budget():
    budget = ByteBudget(32 * MIB)
    Reservation(budget).reserve_body(32 * MIB)
    reservation = Reservation(budget)
    reservation.reserve_body(1000)
    with pytest.raises(OverloadedError):
        reservation.reserve_body(MIB)
    assert budget.used_bytes == 32 * MIB + 1000


@pytest.mark.parametrize(
    ("response_size", "expected_error"), [(20 * MIB, OverloadedError), (30 * MIB, BatchTooLargeError)]
)
def test_response_is_retryable_only_if_it_fits_an_empty_budget(response_size, expected_error):
    budget = ByteBudget(32 * MIB)
    Reservation(budget).reserve_body(10 * MIB)
    reservation = Reservation(budget)
    reservation.reserve_body(5 * MIB)
    with pytest.raises(expected_error):
        reservation.reserve_response(response_size)


def test_each_queued_job_gets_its_own_result_or_error(create_admission):
    async def run_scenario():
        jobs = [admission.run_job("small", lambda index=index: 60 // (index % 7)) for index in range(100)]
        return await asyncio.gather(*jobs, return_exceptions=True)

    admission = create_admission(max_queue_seconds=60)
    actual = [None if isinstance(result, ZeroDivisionError) else result for result in asyncio.run(run_scenario())]
    assert actual == [60 // (index % 7) if index % 7 else None for index in range(100)]
    assert admission.waiting_count == 0


def test_blocked_queue_times_out_and_does_not_block_the_others(create_admission):
    async def run_scenario():
        admission = create_admission(max_queue_seconds=0.3)
        async with block_queue(admission, "large"):
            assert await admission.run_job("small", lambda: "digit") == "digit"
            assert await admission.query(lambda: "row") == "row"
            with pytest.raises(OverloadedError, match="in the queue 'large'"):
                await admission.run_job("large", pytest.fail)
        assert admission.waiting_count == 0
        assert await admission.run_job("large", lambda: "photo") == "photo"

    asyncio.run(run_scenario())


def test_waiting_job_is_dropped_on_disconnect_or_cancellation(create_admission):
    async def is_disconnected():
        return True

    async def run_scenario():
        admission = create_admission(max_queue_seconds=60)
        completed = []
        async with block_queue(admission, "small"):
            disconnected = asyncio.create_task(admission.run_job("small", lambda: completed.append(1), is_disconnected))
            cancelled = asyncio.create_task(admission.run_job("small", lambda: completed.append(2)))
            remaining = asyncio.create_task(admission.run_job("small", lambda: completed.append(3)))
            await asyncio.sleep(0)
            assert admission.waiting_count == 3
            cancelled.cancel()
        with pytest.raises(ClientDisconnect):
            await disconnected
        await remaining
        assert completed == [3]

    asyncio.run(run_scenario())


def test_full_queue_rejects_immediately(create_admission):
    async def run_scenario():
        admission = create_admission(max_queue_seconds=60)
        async with block_queue(admission, "small"):
            jobs = [asyncio.create_task(admission.run_job("small", int)) for _ in range(1024)]
            await asyncio.sleep(0)
            with pytest.raises(OverloadedError, match="is full"):
                await admission.run_job("small", int)
        await asyncio.gather(*jobs)

    asyncio.run(run_scenario())


@pytest.mark.parametrize(("size", "is_same_worker"), [(LARGE_JOB_BYTES, True), (LARGE_JOB_BYTES + 1, False)])
def test_reserved_memory_is_exclusive_across_queues_and_workers(create_admission, size, is_same_worker):
    async def run_scenario():
        first = create_admission(max_queue_seconds=0.2)
        second = first if is_same_worker else create_admission(max_queue_seconds=0.2)
        async with block_queue(first, "large", size):
            await second.run_job("small", lambda: reserve(MIB if is_same_worker else LARGE_JOB_BYTES))
            with pytest.raises(OverloadedError, match="very large"):
                await second.run_job("small", lambda: reserve(size))
        with pytest.raises(ZeroDivisionError):
            await first.run_job("small", lambda: (reserve(size), 1 / 0))
        await second.run_job("small", lambda: reserve(size))

    asyncio.run(run_scenario())


def test_continuation_outlasts_the_timeout_of_a_new_job(create_admission):
    async def run_scenario():
        async with block_queue(admission, "large"):
            continuation = asyncio.create_task(admission.run_continuation("a", "large", lambda: "read"))
            for _ in range(2):
                with pytest.raises(OverloadedError):
                    await admission.run_job("large", lambda: None)
        return await continuation

    admission = create_admission(max_queue_seconds=0.05)
    assert asyncio.run(run_scenario()) == "read"


def test_wait_behind_a_continuation_does_not_time_out(create_admission):
    async def run_scenario():
        started = threading.Event()
        released = threading.Event()

        def read_page():
            started.set()
            released.wait()

        continuation = asyncio.create_task(admission.run_continuation("a", "large", read_page))
        try:
            await asyncio.to_thread(started.wait)
            job = asyncio.create_task(admission.run_job("large", lambda: "classified"))
            async with block_queue(admission, "small"):  # a later job's timeout shows that the first one's has passed
                with pytest.raises(OverloadedError):
                    await admission.run_job("small", lambda: None)
        finally:
            released.set()
        await continuation
        return await job

    admission = create_admission(max_queue_seconds=0.3)
    assert asyncio.run(run_scenario()) == "classified"


def test_timeout_restarts_after_a_continuation():
    async def wait_for_admission(queue):
        async with queue.admit():
            await asyncio.Event().wait()

    async def run_scenario():
        queue = Queue("large", 1, 0.05)
        async with queue.admit(is_continuation=True):
            _admitted, rejected = (asyncio.create_task(wait_for_admission(queue)) for _ in range(2))
            await asyncio.sleep(0)
        await rejected

    with pytest.raises(OverloadedError):
        asyncio.run(run_scenario())
