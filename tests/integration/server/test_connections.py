"""Limits on the memory and connections that a keyless client can occupy with incomplete requests."""

import contextlib
import json
import select
import socket
import sys
import urllib.error
import urllib.request

import h11
import numpy as np
import pytest

from app.server.request_filter import RequestFilter
from tests.support.api import DIGITS_ROUTE, assert_problem, parse_metrics
from tests.support.images import encode_image
from tests.support.load import Workload, serialize_request
from tests.support.processes import build_environment, find_free_port, start_fivesight, start_server, wait_until

REQUEST_HEAD = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n"
CHUNKED_REQUEST = (
    b"POST /v1/digits/recognize HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n"
)
# Workers import the main module again, so the short timeout applies to them too.
SHORT_TIMEOUT_SCRIPT = """
import resource
from app.cli import main
from app.server import connections

connections.CLIENT_TIMEOUT_SECONDS = 3
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
if __name__ == "__main__":
    main()
"""


@pytest.fixture(scope="module")
def short_timeout_server(tmp_path_factory):
    home = tmp_path_factory.mktemp("short_timeout_server")
    port = find_free_port()
    (home / "serve.py").write_text(SHORT_TIMEOUT_SCRIPT)
    command = [sys.executable, home / "serve.py", "serve", "--port", port]
    settings = build_environment(home, workers=1, max_request_bytes=8 << 20, max_held_bytes=20 << 20)
    with start_server(command, port, home / "log", settings, "/health/ready") as server:
        yield server


def open_connection(server):
    return socket.create_connection(("127.0.0.1", server.port), 60)


def read_to_end(connection):
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while chunk := connection.recv(1 << 20):
            received += chunk
    return received


def get_held_bytes(client):
    return parse_metrics(client.get("/metrics").text)["fivesight_held_bytes",]


@pytest.mark.parametrize(
    ("prefix", "chunk"),
    [
        (REQUEST_HEAD, b"ab: cd\r\n"),
        (REQUEST_HEAD + b"ab: ", b"c"),
        (b"GET /", b"a"),
        (CHUNKED_REQUEST, b"ab: cd\r\n"),
        (b"", REQUEST_HEAD + b"\r\n"),
    ],
    ids=["headers", "one header", "request target", "trailers", "pipelined requests"],
)
def test_unbounded_head_closes_the_connection(server, client, prefix, chunk):
    with open_connection(server) as connection:
        connection.sendall(prefix)
        with pytest.raises(ConnectionError):
            connection.sendall(chunk * (40_000_000 // len(chunk)))
    assert client.get("/health/live").is_success


def test_oversized_head_gets_431_and_a_large_one_is_served(client, samples):
    assert_problem(client.get("/health/live", headers={"Cookie": "a" * 70_000}), 431, "head_too_large", "64 KiB")
    response = client.post(DIGITS_ROUTE, content=samples["seven"] + bytes(300_000), headers={"Cookie": "a" * 30_000})
    assert response.is_success


def test_pipelined_requests_within_the_limit_are_served(server):
    with open_connection(server) as connection:
        connection.sendall((REQUEST_HEAD + b"\r\n") * 4 + REQUEST_HEAD + b"Connection: close\r\n\r\n")
        assert read_to_end(connection).count(b"200 OK") == 5


def test_idle_and_slow_connections_time_out(short_timeout_server):
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(open_connection(short_timeout_server)) for _ in range(4)]
        idle, partial_head, slow_sender, kept_alive = connections
        partial_head.sendall(REQUEST_HEAD)
        slow_sender.sendall(REQUEST_HEAD + b"ab: ")
        kept_alive.sendall(REQUEST_HEAD + b"\r\n")
        assert kept_alive.recv(1000).startswith(b"HTTP/1.1 200")
        kept_alive.sendall(b"\r\n")
        assert not select.select([idle], [], [], 0)[0]
        wait_until(lambda: select.select([slow_sender], [], [], 0)[0] or not slow_sender.send(b"c"), 30)
        for connection in connections:
            assert b"HTTP" not in read_to_end(connection)


def test_idle_connections_beyond_the_file_limit_do_not_block_a_probe(short_timeout_server):
    with contextlib.ExitStack() as stack:
        for _ in range(600):
            stack.enter_context(open_connection(short_timeout_server)).sendall(
                b"POST /v1/digits/recognize HTTP/1.1\r\nHost: localhost\r\n"
            )
        with short_timeout_server.create_client() as client:
            assert client.get("/health/ready").is_success
        assert short_timeout_server.list_workers()[0].num_fds() < 230


def test_unread_response_is_counted_until_it_times_out(short_timeout_server):
    noise_jpeg = encode_image(np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8), "JPEG", quality=30)

    def build_batch_job(count):
        return Workload("/v1/models/corel-mobilenet/batch?seen=true", [noise_jpeg] * count).as_multipart(
            per_request=count
        )

    with short_timeout_server.create_client() as client, open_connection(short_timeout_server) as unread_connection:
        unread_connection.sendall(serialize_request(build_batch_job(70)))
        wait_until(lambda: select.select([unread_connection], [], [], 0)[0])
        wait_until(lambda: get_held_bytes(client) > 10e6)
        wait_until(lambda: get_held_bytes(client) == 0)
        assert not read_to_end(unread_connection).endswith(b"]}")
        accepted, rejected = (
            client.post(job.path, content=job.bodies[0], headers=job.headers) for job in map(build_batch_job, (5, 150))
        )
    assert len(accepted.json()["results"]) == 5
    assert_problem(rejected, 413, "batch_too_large", "its response")


@pytest.mark.parametrize(
    "route",
    [
        "/v1/models/nope/predict",
        "/v1/models/nope/batch",
        "/v2/models/nope/infer",
        "/v1/digits/read?model=nope",
        f"{DIGITS_ROUTE}?model=nope",
    ],
)
def test_unknown_model_is_rejected_before_the_body_is_sent(server, route):
    with open_connection(server) as connection:
        connection.sendall(b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n\r\n" % route.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 404")


def test_early_rejection_reaches_a_client_that_sends_its_whole_body_first(server):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # urllib sends `Connection: close`
    with pytest.raises(urllib.error.HTTPError) as raised:
        opener.open(f"{server.url}/v1/models/nope/batch", bytes(20_000_000))
    with raised.value as response:
        assert json.load(response)["code"] == "unknown_model"


def test_batch_stops_when_its_client_disconnects(tmp_path):
    large_image = encode_image(np.zeros((3000, 4000, 3), np.uint8), "WEBP", method=0, lossless=True)
    job = Workload("/v1/models/corel-qcnn/batch", [large_image] * 256).as_multipart(per_request=256)
    with start_fivesight(tmp_path, workers=1) as server, server.create_client() as client:

        def get_decoded_count():
            return parse_metrics(client.get("/metrics").text).get(("fivesight_stage_seconds_count", "prepare"), 0)

        with open_connection(server) as connection:
            connection.sendall(serialize_request(job))
            wait_until(get_decoded_count)
        wait_until(lambda: '"status":499' in server.log_path.read_text())
        assert get_decoded_count() < 100


@pytest.mark.parametrize("last_connection_header", ["close", "close, Upgrade"])
def test_http2_upgrade_is_ignored_and_the_body_is_read(short_timeout_server, samples, last_connection_header):
    def build_upgrade_request(connection_header):
        headers = {"Connection": connection_header, "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABkAAQAoAAAAAIAAAAA"}
        return serialize_request(Workload("/v1/digits/recognize", [samples["seven"]], headers))

    with open_connection(short_timeout_server) as connection:
        connection.sendall(
            2 * build_upgrade_request("Upgrade, HTTP2-Settings") + build_upgrade_request(last_connection_header)
        )
        assert read_to_end(connection).count(b'"label":"7","confidence"') == 3


def test_connect_method_is_rejected(short_timeout_server):
    with open_connection(short_timeout_server) as connection:
        connection.sendall(b"CONNECT / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert read_to_end(connection).startswith(b"HTTP/1.1 400")


def test_chunked_body_with_an_upgrade_header_is_read_when_split_at_any_offset():
    head = b"POST / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n"
    head += b"Transfer-Encoding: chunked\r\n\r\n"
    stream = head + b"5\r\nseven\r\n0\r\nTrailer: x\r\n\r\n" + REQUEST_HEAD + b"\r\n"
    for offset in range(1, len(stream)):
        request_filter = RequestFilter()
        server_side = h11.Connection(h11.SERVER)
        server_side.receive_data(request_filter.feed(stream[:offset]) + request_filter.feed(stream[offset:]))
        assert b"upgrade" not in dict(server_side.next_event().headers)
        body = b""
        while isinstance(event := server_side.next_event(), h11.Data):
            body += event.data
        assert body == b"seven"
        assert server_side.trailing_data[0].startswith(b"GET /health/live ")
