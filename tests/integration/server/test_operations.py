import fcntl
import os
import shutil
from pathlib import Path

import pytest

from tests.support.api import DIGITS_ROUTE, parse_metrics
from tests.support.processes import start_fivesight, wait_until


def get_metrics_directory(server):
    paths = (Path(file.path) for file in server.list_workers()[0].open_files())
    return next(path.parent for path in paths if path.match("gauge_*.db"))


@pytest.mark.parametrize("probe", ["live", "ready"])
def test_probe_has_the_field_that_kserve_client_reads(client, probe):
    assert client.get(f"/v2/health/{probe}").json() == {"status": "ok", probe: True}


def test_metrics_directory_has_the_lock_that_systemd_tmpfiles_respects(server):
    descriptor = os.open(get_metrics_directory(server), os.O_RDONLY)
    try:
        with pytest.raises(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        os.close(descriptor)


def test_metrics_count_again_after_their_files_are_deleted(tmp_path, samples):
    with start_fivesight(tmp_path, workers=1) as server, server.create_client() as client:

        def get_request_count():
            metrics = parse_metrics(client.get("/metrics").raise_for_status().text)
            return metrics.get(("fivesight_requests_total", DIGITS_ROUTE, "200"), 0)

        def assert_request_is_counted():
            previous_count = get_request_count()
            client.post(DIGITS_ROUTE, content=samples["seven"]).raise_for_status()
            wait_until(lambda: get_request_count() == previous_count + 1, 10)

        directory = get_metrics_directory(server)
        assert_request_is_counted()
        shutil.rmtree(directory)
        assert_request_is_counted()
        (counter_file,) = directory.glob("counter_*.db")
        counter_file.unlink()
        wait_until(counter_file.exists, 10)  # with no scrape, as in a worker that the scrapes never reach
        assert_request_is_counted()
