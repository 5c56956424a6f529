"""A bulk call over 5,000 files, during which the server is killed and restarted."""

import contextlib
import itertools
import threading

import httpx
import pytest

from fivesight import Client
from tests.support.digit_images import blend_ink, render_digit_coverage
from tests.support.images import encode_image
from tests.support.processes import start_fivesight

FILE_COUNT = 5000
DIGITS = "0123457"  # a prime number of them, so that a batch at a wrong offset changes the labels


@pytest.fixture
def paths(tmp_path):
    """Tiny images of `DIGITS` in rotation. Trailing bytes make each file's content unique."""
    images = [encode_image(blend_ink(render_digit_coverage(digit, size=28))) for digit in DIGITS]
    paths = [tmp_path / f"{index}.png" for index in range(FILE_COUNT)]
    for path, image in zip(paths, itertools.cycle(images)):
        path.write_bytes(image + path.name.encode())
    return paths


def test_bulk_call_resumes_from_checkpoint_and_survives_restart(paths, tmp_path):
    options = {"task": "digits", "threshold": 0, "checkpoint": tmp_path / "checkpoint"}
    expected = [(str(path), digit) for path, digit in zip(paths, itertools.cycle(DIGITS))]
    upload_counts = []

    def count_uploads(response):
        upload_counts.append(len(response.json()["results"]) if response.read() and response.is_success else 0)

    with contextlib.ExitStack() as stack:
        server = stack.enter_context(start_fivesight(tmp_path / "home", workers=1))

        with Client(server.url) as client, contextlib.closing(client.classify_many(paths, **options)) as predictions:
            first_results = list(itertools.islice(predictions, 1000))

        next_server = start_fivesight(tmp_path / "home", port=server.port, workers=1)
        restart_thread = threading.Thread(target=stack.enter_context, args=(next_server,))
        progress_reports = []
        results = []
        with Client(server.url, http_client=httpx.Client(event_hooks={"response": [count_uploads]})) as client:
            for prediction in client.classify_many(paths, progress=progress_reports.append, **options):
                results.append((prediction.file, prediction.label))
                if len(results) == 2500:
                    server.kill()
                    restart_thread.start()
        restart_thread.join()

    assert results == expected
    progress = progress_reports[-1]
    assert (progress.completed_count, progress.total_count, progress.failed_count) == (FILE_COUNT, FILE_COUNT, 0)
    assert progress.resumed_count >= len(first_results)
    assert sum(upload_counts) == FILE_COUNT - progress.resumed_count
    assert len(upload_counts) < FILE_COUNT / 10
