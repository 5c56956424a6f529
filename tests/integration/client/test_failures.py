"""Retries, batch sizes, checkpoints and progress, against a mock transport that fails as servers and proxies do."""

import asyncio
import contextlib
import email.utils
import itertools
import logging
import pickle
import re
import sys
import threading
import time

import httpx
import pytest

from fivesight import (
    ApiError,
    AsyncClient,
    CheckpointError,
    Client,
    ConnectionFailedError,
    InvalidResponseError,
    RequestTimeoutError,
    _retries,
)
from fivesight._batches import BatchSizer
from fivesight._io import BlockingIo
from tests.support.processes import wait_until

BASE_URL = "http://127.0.0.1:1/prefix"
NO_MODELS = httpx.Response(200, json={"models": []})


def create_client(handle_request, **options):
    return Client(BASE_URL, http_client=httpx.Client(transport=httpx.MockTransport(handle_request)), **options)


def create_scripted_client(*steps, **options):
    """Return a client whose requests get `steps` in turn. The last one repeats, and an exception is raised."""
    remaining_steps = itertools.chain(steps, itertools.repeat(steps[-1]))

    def handle_request(_):
        step = next(remaining_steps)
        if isinstance(step, Exception):
            raise step
        return step

    return create_client(handle_request, **options)


def build_problem(status, code, retry_after=None, **members):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return httpx.Response(status, headers=headers, json={"status": status, "code": code, "detail": "No.", **members})


def make_files(count, size=0):
    return [f"<{index}>".encode().ljust(size) for index in range(count)]


def list_uploads(request):
    return re.findall(r"<(\d+)>", request.read().decode())


def echo_uploads(request):
    """Respond with a prediction for each uploaded file, whose label is that file's index."""
    fields = {"model": "echo", "confidence": 1, "reason": None, "candidates": [], "field_of_later_release": 1}
    results = [{"prediction": {"label": label, **fields}} for label in list_uploads(request)]
    return httpx.Response(200, json={"results": results})


@pytest.fixture
def delays(monkeypatch):
    """The client's sleeps in seconds. They advance the clock of its retries instead of waiting."""
    delays = []

    class Clock:
        time = staticmethod(time.time)
        monotonic = staticmethod(lambda: sum(delays))

    async def record_sleep(_, seconds):
        if seconds:
            delays.append(seconds)

    monkeypatch.setattr(_retries, "time", Clock)
    monkeypatch.setattr(BlockingIo, "sleep", record_sleep)
    return delays


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_waits_for_retry_after(delays, status, as_date):
    retry_after = email.utils.formatdate(time.time() + 61, usegmt=True) if as_date else 60
    assert create_scripted_client(build_problem(status, "overloaded", retry_after), NO_MODELS).list_models() == []
    assert delays == [pytest.approx(65, abs=12)]


@pytest.mark.parametrize(
    "response",
    [
        build_problem(503, "no_face_pack"),
        build_problem(503, "model_not_installed", retry_after=600),
        build_problem(500, "internal_error"),
        build_problem(401, "unauthorized"),
    ],
    ids=lambda response: response.json()["code"],
)
def test_lasting_error_is_not_retried(delays, response):
    with pytest.raises(ApiError, match=response.json()["code"]):
        create_scripted_client(response, NO_MODELS).list_models()
    assert delays == []


def test_backoff_grows_and_ends_at_retry_timeout(delays, caplog):
    with pytest.raises(ApiError, match="502 http_error"):
        create_scripted_client(httpx.Response(502, text="<html>"), retry_timeout=30).list_models()
    assert delays[0] < delays[1] < delays[2]
    assert sum(delays) == pytest.approx(30)
    assert [record.levelno for record in caplog.records if record.levelno > logging.INFO] == [logging.WARNING]


def test_advancing_download_extends_retry_timeout(delays):
    responses = [build_problem(503, "model_downloading", 5, progress=index / 10) for index in range(10)]
    assert create_scripted_client(*responses, NO_MODELS, retry_timeout=10).list_models() == []


def test_server_that_never_responded_fails_immediately(delays):
    with pytest.raises(ConnectionFailedError, match="Check base_url"):
        create_scripted_client(httpx.ConnectError("Connection refused"), NO_MODELS).list_models()


def test_wait_until_ready_retries_first_connection(delays):
    create_scripted_client(httpx.ConnectError("Connection refused"), httpx.Response(200)).wait_until_ready()
    assert len(delays) == 1


@pytest.mark.parametrize(
    ("failure", "is_retried"),
    [
        (httpx.ConnectError("refused"), True),
        (build_problem(503, "overloaded", 1), True),
        (httpx.RemoteProtocolError("disconnected"), False),
        (httpx.Response(504), False),
    ],
)
def test_deletion_is_retried_only_if_it_was_not_executed(delays, failure, is_retried):
    client = create_scripted_client(NO_MODELS, failure, httpx.Response(204))
    client.list_models()
    with contextlib.nullcontext() if is_retried else pytest.raises((ApiError, ConnectionFailedError)):
        client.delete_model("mine")


@pytest.mark.parametrize("response", [httpx.Response(200, text="<html>"), httpx.Response(200, json={"other": 1})])
def test_response_of_another_service_is_rejected(response):
    with pytest.raises(InvalidResponseError):
        create_scripted_client(response).classify(b"image")


def test_error_survives_pickling():
    (error,) = create_scripted_client(build_problem(415, "not_an_image")).classify_many([__file__])
    assert str(pickle.loads(pickle.dumps(error))) == f"{__file__}: No. (415 not_an_image)"


@pytest.mark.parametrize(
    "call",
    [
        lambda client: client.delete_face("person", ".."),
        lambda client: client.delete_example("mine", ""),
        lambda client: client.delete_model("mine/classes"),
        lambda client: client.read_many("scans"),
        lambda client: client.read_numbers(7),
        lambda client: client.classify(b"image", labels="cat"),
        lambda client: client.classify(b"image", labels=[]),
        lambda client: client.write_spreadsheet([], "numbers.txt"),
        lambda _: Client("localhost:8000"),
    ],
)
def test_invalid_argument_sends_no_request(call):
    with pytest.raises((TypeError, ValueError)):
        call(create_client(lambda request: pytest.fail(str(request))))


def test_batch_size_follows_duration():
    sizer = BatchSizer()
    sizer.record_success(64, 64_000, seconds=0.01)
    assert sizer.max_count == 256
    assert sizer.max_bytes < 1_000_000  # 256 large documents must not follow
    sizer.record_success(8, 8_000_000, seconds=16)
    assert sizer.max_count == 1


def test_batches_adapt_to_size_limit_of_proxy():
    statuses = []

    def limit_size(request):
        response = httpx.Response(413, text="<html>") if len(request.read()) > 100_000 else echo_uploads(request)
        statuses.append(response.status_code)
        return response

    predictions = create_client(limit_size).classify_many(make_files(500, size=10_000))
    assert [prediction.label for prediction in predictions] == list(map(str, range(500)))
    assert 0 < statuses.count(413) < 10


@pytest.mark.parametrize("is_timeout", [False, True])
def test_file_that_fails_its_batch_is_isolated(is_timeout):
    def fail_one_file(request):
        if "13" not in list_uploads(request):
            return echo_uploads(request)
        if is_timeout:
            raise httpx.ReadTimeout("")
        return build_problem(500, "internal_error")

    outcomes = list(create_client(fail_one_file).classify_many(make_files(40)))
    assert isinstance(outcomes.pop(13), RequestTimeoutError if is_timeout else ApiError)
    assert [int(outcome.label) for outcome in outcomes] == [index for index in range(40) if index != 13]


def test_results_keep_order_when_later_batch_finishes_first():
    has_finished_later_batch = threading.Event()

    def delay_first_batch(request):
        if "0" in list_uploads(request):
            assert has_finished_later_batch.wait(30)
        has_finished_later_batch.set()
        return echo_uploads(request)

    predictions = create_client(delay_first_batch).classify_many(make_files(20))
    assert [int(prediction.label) for prediction in predictions] == list(range(20))


def test_closing_generator_stops_retries():
    def overload_later_batches(request):
        return echo_uploads(request) if "0" in list_uploads(request) else build_problem(503, "overloaded", 100)

    with contextlib.closing(create_client(overload_later_batches).classify_many(make_files(20))) as predictions:
        next(predictions)
    wait_until(lambda: all(thread.name != "fivesight" for thread in threading.enumerate()), 30)


def test_async_client_retries_and_leaves_no_task_after_error():
    responses = iter([build_problem(503, "overloaded", 0), build_problem(503, "overloaded", 100)])
    transport = httpx.MockTransport(lambda _: next(responses, build_problem(401, "unauthorized")))

    async def count_remaining_tasks():
        async with AsyncClient(BASE_URL, http_client=httpx.AsyncClient(transport=transport)) as client:
            with pytest.raises(ApiError, match="unauthorized"):
                await anext(client.classify_many(make_files(20)))
        await asyncio.sleep(0)
        return len(asyncio.all_tasks()) - 1

    assert asyncio.run(count_remaining_tasks()) == 0


@pytest.mark.parametrize(
    ("client_options", "call_options", "expected_uploads"),
    [({}, {}, ["2"]), ({}, {"threshold": 0}, ["1", "2"]), ({"api_key": "another"}, {}, ["1", "2"])],
)
def test_checkpoint_applies_to_same_content_and_options(tmp_path, client_options, call_options, expected_uploads):
    uploads = []

    def record_uploads(request):
        uploads.extend(list_uploads(request))
        return echo_uploads(request)

    path = tmp_path / "image"
    path.write_bytes(b"<0>")
    list(create_client(echo_uploads).classify_many([b"<1>", path], checkpoint=tmp_path / "checkpoint"))
    path.write_bytes(b"<2>")
    client = create_client(record_uploads, **client_options)
    predictions = client.classify_many([b"<1>", path], checkpoint=tmp_path / "checkpoint", **call_options)
    assert [prediction.label for prediction in predictions] == ["1", "2"]
    assert uploads == expected_uploads


def test_lasting_outage_is_raised_and_completed_batches_are_resumed(delays, tmp_path):
    def refuse_later_batches(request):
        if "0" in list_uploads(request):
            return echo_uploads(request)
        raise httpx.ConnectError("Connection refused")

    options = {"checkpoint": tmp_path / "checkpoint"}
    with pytest.raises(ConnectionFailedError):
        list(create_client(refuse_later_batches, concurrency=1).classify_many(make_files(6), **options))
    reports = []
    list(create_client(echo_uploads).classify_many(make_files(6), progress=reports.append, **options))
    assert (reports[-1].completed_count, reports[-1].resumed_count) == (6, 4)


def test_failed_file_is_sent_again_on_resume(tmp_path):
    failure = httpx.Response(200, json={"results": [{"error": build_problem(422, "damaged_image").json()}]})
    list(create_scripted_client(failure).classify_many([b"<0>"], checkpoint=tmp_path / "checkpoint"))
    assert next(create_client(echo_uploads).classify_many([b"<0>"], checkpoint=tmp_path / "checkpoint")).label == "0"


def test_other_file_is_not_used_as_checkpoint(tmp_path):
    path = tmp_path / "numbers.csv"
    path.write_text("file,page\n")
    with pytest.raises(CheckpointError):
        next(create_client(echo_uploads).classify_many([b"<0>"], checkpoint=path))
    assert path.read_text() == "file,page\n"


@pytest.mark.parametrize(
    ("is_terminal", "progress", "expected_pattern"),
    [
        (False, None, ""),
        (False, True, r"(?s).*Classifying: 6 of 6 files, 1 failed\n"),
        (True, None, r"Classifying: 0 of 6 files\r +\rClassifying: 4 of 6 files\r +\r"),
        (True, False, ""),
    ],
)
def test_progress_output(capsys, monkeypatch, tmp_path, is_terminal, progress, expected_pattern):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    client = create_client(echo_uploads, concurrency=1)
    list(client.classify_many([*make_files(5), tmp_path / "missing"], progress=progress))
    assert re.fullmatch(expected_pattern, capsys.readouterr().err)
