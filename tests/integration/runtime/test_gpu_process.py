"""A server with two workers and a simulated GPU. The tests share the server, and the last one stops it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support import digit_images
from tests.support.api import DIGITS_ROUTE
from tests.support.images import encode_image
from tests.support.processes import start_fivesight, wait_until
from tests.support.simulated_gpu import SimulatedGpu

REQUEST_COUNT = 40


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    return SimulatedGpu(tmp_path_factory.mktemp("gpu"), call_seconds=0.05)


@pytest.fixture(scope="module")
def server(gpu, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        gpu.install_in_subprocesses(patch)
        with start_fivesight(tmp_path_factory.mktemp("home"), device="cuda", workers=2) as server:
            patch.undo()
            wait_until(lambda: len(server.list_listening_workers()) == 2)
            yield server


def get_gpu_process(server):
    (process,) = (process for process in server.list_processes() if "app.server.gpu_process" in process.cmdline())
    return process


def recognize_digits(server):
    """Send `REQUEST_COUNT` digits at once, each on its own connection. Return each label, or else its status."""
    images = [encode_image(digit_images.blend_ink(digit_images.render_digit_coverage(digit))) for digit in range(10)]

    def recognize_digit(index):
        response = client.post(DIGITS_ROUTE, content=images[index % 10], headers={"Connection": "close"})
        return response.json().get("label", response.status_code)

    with server.create_client() as client, ThreadPoolExecutor(REQUEST_COUNT) as pool:
        return list(pool.map(recognize_digit, range(REQUEST_COUNT)))


def test_only_the_gpu_process_uses_the_device(server, gpu):
    assert {call["pid"] for call in gpu.list_calls()} == {get_gpu_process(server).pid}


def test_workers_share_the_sessions_of_a_graph(server, gpu):
    warm_up_shapes = [call["shape"] for call in gpu.list_calls() if call["is_warm_up"]]
    assert [shape[0] for shape in warm_up_shapes if shape[1:] == [192, 192, 3]] == [1, 8, 32]  # corel-qcnn


def test_concurrent_requests_share_batches(server, gpu):
    gpu.clear_calls()
    assert recognize_digits(server) == [str(index % 10) for index in range(REQUEST_COUNT)]
    assert len(gpu.list_calls()) < REQUEST_COUNT


def test_dead_gpu_process_is_replaced_and_workers_reload_their_graphs(server):
    workers = server.list_listening_workers()
    killed_process = get_gpu_process(server)
    killed_process.kill()
    wait_until(lambda: f"The GPU process {killed_process.pid} exited" in server.log_path.read_text())
    assert recognize_digits(server) == [str(index % 10) for index in range(REQUEST_COUNT)]
    assert server.list_listening_workers() == workers


def test_gpu_process_is_replaced_when_its_socket_is_deleted(server):
    process = get_gpu_process(server)
    Path(process.cmdline()[-1]).unlink()
    wait_until(lambda: f"The GPU process {process.pid} exited" in server.log_path.read_text())
    assert recognize_digits(server) == [str(index % 10) for index in range(REQUEST_COUNT)]


def test_server_exits_when_the_device_is_lost(server, gpu, samples):
    processes = server.list_processes()
    gpu.disconnect()
    response = httpx.post(server.url + DIGITS_ROUTE, content=samples["seven"], trust_env=False, timeout=60)
    assert response.status_code >= 500
    assert server.process.wait(60) == 1
    assert "The GPU process could not be replaced" in server.log_path.read_text()
    wait_until(
        lambda: not any(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in processes)
    )
