import contextlib
import json
import os
import signal
import socket
import sys

import httpx
import psutil
import pytest
from loky import cpu_count

from tests.support import digit_images, load
from tests.support.api import DIGITS_ROUTE, assert_problem, parse_metrics
from tests.support.commands import run_command
from tests.support.disruptions import terminate_under_load
from tests.support.images import encode_image, upscale_with_noise
from tests.support.processes import BIN, build_environment, find_free_port, start_fivesight, start_server, wait_until


def count_connections(worker):
    return sum(connection.status == psutil.CONN_ESTABLISHED for connection in worker.net_connections())


def test_connections_reach_every_worker_and_metrics_survive_a_dead_worker(tmp_path, samples):
    def post_image(data):
        """POST `data` on a new connection, which any worker may accept."""
        return httpx.post(server.url + DIGITS_ROUTE, content=data, trust_env=False)

    with start_fivesight(tmp_path, executable=BIN / "fivesight", workers=2) as server:
        wait_until(lambda: len(server.list_listening_workers()) == 2)
        with contextlib.ExitStack() as connections:
            for _ in range(40):
                connections.enter_context(socket.create_connection(("127.0.0.1", server.port), 30))
            wait_until(lambda: all(count_connections(worker) > 4 for worker in server.list_workers()))
        for data in [samples["seven"]] * 20 + [samples["number"]] * 7 + [b"notes"] * 3:
            post_image(data)
        killed_worker = server.list_workers()[0]
        killed_worker.kill()
        wait_until(lambda: len(server.list_listening_workers()) == 2 and killed_worker not in server.list_workers())
        assert all(post_image(samples["seven"]).status_code == 200 for _ in range(10))
        with server.create_client() as client:
            metrics = parse_metrics(client.get("/metrics").text)
    assert f"Worker {killed_worker.pid} died" in server.log_path.read_text()
    assert metrics["fivesight_requests_total", DIGITS_ROUTE, "200"] == 37
    assert metrics["fivesight_answers_total", "labelled", "mnist-cnn"] == 30
    assert metrics["fivesight_answers_total", "mnist-cnn", "multiple_digits"] == 7
    assert metrics["fivesight_rejections_total", "not_an_image"] == 3
    assert metrics["fivesight_stage_seconds_count", "infer"] == 37


def test_request_id_appears_in_response_header_and_json_log(server, client, samples):
    response = client.post(DIGITS_ROUTE, headers={"X-Request-ID": "client-1"}, content=samples["seven"])
    assert response.headers["x-request-id"] == "client-1"
    generated_id = client.get("/v1/people/Zoë", headers={"X-Request-ID": 'a"b'}).headers["x-request-id"]
    wait_until(lambda: generated_id in server.log_path.read_text())
    log_records = {line.get("id"): line for line in map(json.loads, server.log_path.read_text().splitlines())}
    assert log_records["client-1"]["route"] == DIGITS_ROUTE
    assert log_records["client-1"]["status"] == 200
    assert log_records[generated_id]["code"] == "unauthorized"
    assert "Zo" not in json.dumps(log_records[generated_id])


def test_sigterm_fails_no_request(tmp_path):
    image_bytes = encode_image(
        upscale_with_noise(digit_images.blend_ink(digit_images.render_digit_coverage(3)), 0), "JPEG"
    )
    drop_capabilities = ["setpriv", "--bounding-set", "-net_admin,-net_raw"] if os.geteuid() == 0 else []
    port = find_free_port()
    command = [*drop_capabilities, BIN / "fivesight", "serve", "--port", port]
    with start_server(
        command, port, tmp_path / "log", build_environment(tmp_path, workers=2), "/health/ready"
    ) as server:
        outcomes = terminate_under_load(server, load.Workload("/v1/photos/classify", [image_bytes]))
        assert server.process.returncode == 0
    assert set(outcomes) == {200, "refused"}


@pytest.mark.parametrize(
    "redirection", ["2>/dev/full", "2> >(true)", "2> >(sleep 600)"], ids=["full disk", "closed pipe", "blocked pipe"]
)
def test_server_survives_an_unwritable_log(tmp_path, redirection):
    port = find_free_port()
    command = ["bash", "-c", f'exec "$0" serve --port $1 {redirection}', BIN / "fivesight", port]
    with start_server(
        command, port, tmp_path / "log", build_environment(tmp_path, workers=1), "/health/ready"
    ) as server:
        with server.create_client() as client:
            assert {client.get("/nope").status_code for _ in range(600)} == {404}  # more lines than a pipe holds
        (killed_worker,) = server.list_workers()
        killed_worker.kill()
        wait_until(lambda: set(server.list_listening_workers()) - {killed_worker})
        server.process.terminate()
        assert server.process.wait(40) == 0


def test_workers_can_share_one_socket_as_on_windows_and_macos(tmp_path, samples):
    (tmp_path / "serve.py").write_text(
        "import mimetypes\n"
        "from app.cli import main\n"
        "from app.server import sockets\n"
        "sockets.HAS_BALANCED_REUSEPORT = False\n"
        "mimetypes.add_type('text/plain', '.js')\n"  # a common mapping in the Windows registry
        "if __name__ == '__main__': main()"
    )
    port = find_free_port()
    command = [sys.executable, tmp_path / "serve.py", "serve", "--port", port]
    with start_server(
        command, port, tmp_path / "log", build_environment(tmp_path, workers=2), "/health/ready"
    ) as server:
        with server.create_client() as client:
            headers = client.get("/static/main.js").headers
        assert headers["content-type"].split(";")[0] == "text/javascript"
        assert headers["cache-control"] == "no-cache"
        assert set(terminate_under_load(server, load.Workload(DIGITS_ROUTE, [samples["seven"]]))) == {200, "refused"}


def test_stalled_uploads_fill_the_budget_then_time_out_and_free_it(tmp_path, samples):
    limits = {"max_request_bytes": 1_000_000, "max_held_bytes": 1_000_000, "upload_stall_seconds": 3}
    large_body = samples["seven"] + bytes(500_000)
    with (
        start_fivesight(tmp_path, workers=1, **limits) as server,
        server.create_client() as client,
        socket.create_connection(("127.0.0.1", server.port), 30) as stalled,
    ):
        stalled.sendall(b"POST /v1/digits/recognize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999\r\n\r\nabc")
        assert client.post(DIGITS_ROUTE, content=samples["seven"]).status_code == 200
        rejected = client.post(DIGITS_ROUTE, content=large_body)
        assert_problem(rejected, 503, "overloaded")
        assert rejected.headers["retry-after"] == "1"
        assert stalled.recv(100).startswith(b"HTTP/1.1 408")
        assert client.post(DIGITS_ROUTE, content=large_body).status_code == 200


def test_queued_job_is_dropped_when_its_client_disconnects(tmp_path):
    image_bytes = encode_image(
        upscale_with_noise(digit_images.blend_ink(digit_images.render_digit_coverage(3)), 0), "JPEG", progressive=True
    )
    request = (
        b"POST /v1/photos/classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(image_bytes)
        + image_bytes
    )
    with start_fivesight(tmp_path, workers=1) as server, server.create_client() as client:

        def get_metric(*key):
            return parse_metrics(client.get("/metrics").text).get(key, 0)

        with contextlib.ExitStack() as connections:
            for _ in range(20 * cpu_count()):
                connections.enter_context(socket.create_connection(("127.0.0.1", server.port), 30)).sendall(request)
            wait_until(lambda: get_metric("fivesight_stage_seconds_count", "queue") > 21 * cpu_count())
        wait_until(lambda: server.log_path.read_text().count("/v1/photos/classify") == 20 * cpu_count())
        assert get_metric("fivesight_requests_total", "/v1/photos/classify", "499") > 0
        assert get_metric("fivesight_stage_seconds_count", "infer") < 20 * cpu_count()
        wait_until(lambda: get_metric("fivesight_held_bytes") == 0)


def test_port_in_use_is_rejected(server, tmp_path):
    result = run_command(tmp_path, "fivesight", "serve", "--port", server.port, check=False)
    assert result.returncode == 1
    assert f"Cannot listen on 127.0.0.1:{server.port}" in result.stderr


def test_failed_startup_exits_with_its_cause(tmp_path):
    result = run_command(tmp_path, "fivesight", "serve", "--port", find_free_port(), "--device", "cuda", check=False)
    assert result.returncode == 1
    assert "Cannot run on cuda" in result.stderr


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGHUP])
def test_workers_do_not_outlive_their_supervisor(tmp_path, signal_number):
    with start_fivesight(tmp_path, executable=BIN / "fivesight", workers=1) as server:
        (worker,) = server.list_workers()
        server.process.send_signal(signal_number)
        wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
