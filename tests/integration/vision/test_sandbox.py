"""The sandbox process: reuse, limits, recovery and lifetime."""

import contextvars
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from app.vision.decode import open_picture
from app.vision.formats.sandboxed import make_sandboxed_header
from app.vision.memory import LARGE_JOB_BYTES, get_decode_memory_limit, on_reserve
from app.vision.sandbox import client
from app.vision.sandbox.client import SandboxLimitError, run_in_sandbox
from app.vision.sandbox.images import decode_jpeg_xl
from tests.support import sandbox_functions
from tests.support.costly_files import make_striped_image
from tests.support.images import encode_image
from tests.support.processes import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory limits, SIGIO and fork need Linux")

MEMORY_LIMITS = LARGE_JOB_BYTES, LARGE_JOB_BYTES
SCRIPT_PREAMBLE = f"""
import functools, os, sys
from app.vision.sandbox.client import run_in_sandbox
from tests.support.sandbox_functions import wait_holding_gil, get_pid
run = functools.partial(run_in_sandbox, data=b"", memory_limits={MEMORY_LIMITS})
"""


def run_function(function=sandbox_functions.get_pid, **arguments):
    """Return the pid of the sandbox that ran `function`."""
    return run_in_sandbox(function, b"", MEMORY_LIMITS, **arguments).fields["pid"]


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(autouse=True)
def no_idle_sandbox():
    client.stop_idle_sandbox()


def test_small_images_reuse_one_process():
    pid = run_function()
    for format_name in ("AVIF", "JXL"):
        open_picture(encode_image(make_striped_image(384, 256), format_name)).decode(224)
    assert run_function() == pid


def test_process_that_retains_memory_is_stopped():
    assert has_exited(run_function(sandbox_functions.allocate_memory, size=client.MAX_IDLE_RSS_BYTES))


def test_memory_limit_is_enforced():
    with pytest.raises(SandboxLimitError):
        run_function(sandbox_functions.allocate_memory, size=LARGE_JOB_BYTES)


def test_frame_larger_than_declared_is_retried_with_larger_reservation():
    data = encode_image(make_striped_image(6000, 5000), "JXL", effort=1)
    header = make_sandboxed_header(data, decode_jpeg_xl, (64, 64), 10**6)
    reservations = []
    context = contextvars.copy_context()
    context.run(on_reserve.set, reservations.append)
    context.run(header.decode, 8, None)
    assert reservations == [LARGE_JOB_BYTES, get_decode_memory_limit()]


def test_call_after_crash_succeeds():
    with pytest.raises(SandboxLimitError):
        run_function(sandbox_functions.abort)
    assert not has_exited(run_function())


def test_killed_idle_process_is_replaced():
    pid = run_function()
    psutil.Process(pid).kill()
    assert run_function() != pid


def test_timeout_stops_native_code_and_is_not_retried(monkeypatch, tmp_path):
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 1)
    started_path = tmp_path / "started"
    with pytest.raises(SandboxLimitError):
        run_function(sandbox_functions.wait_holding_gil, started_path=str(started_path))
    (pid,) = started_path.read_text().split()
    assert has_exited(int(pid))


def test_slow_call_does_not_block_other_calls(tmp_path):
    started_path = tmp_path / "started"
    release_path = tmp_path / "release"
    paths = {"started_path": str(started_path), "release_path": str(release_path)}
    with ThreadPoolExecutor(1) as executor:
        slow_call = executor.submit(run_function, sandbox_functions.wait_for_file, **paths)
        wait_until(started_path.exists)
        run_function()
        release_path.touch()
        slow_pid = slow_call.result()
    assert has_exited(slow_pid)  # only one process is kept


def test_busy_process_exits_when_parent_is_killed(tmp_path):
    started_path = tmp_path / "started"
    started_path.touch()
    disable_timeout = "sys.modules[run_in_sandbox.__module__].TIMEOUT_SECONDS = 600\n"
    script = SCRIPT_PREAMBLE + disable_timeout + "run(wait_holding_gil, started_path=sys.argv[1])"
    with subprocess.Popen([sys.executable, "-c", script, started_path]) as parent:
        wait_until(started_path.read_text)
        parent.kill()
    wait_until(lambda: has_exited(int(started_path.read_text())))


def test_forked_child_starts_its_own_process():
    script = """
print(run(get_pid).fields["pid"], flush=True)
if os.fork():
    os.wait()
print(run(get_pid).fields["pid"], flush=True)
"""
    output = subprocess.check_output([sys.executable, "-W", "error", "-c", SCRIPT_PREAMBLE + script])
    pid_before_fork, pid_in_child, pid_after_fork = output.split()
    assert pid_in_child != pid_before_fork
    assert pid_after_fork == pid_before_fork
