"""Downloads from a mock hub on loopback that fails as the real one and its mirrors do."""

import collections
import errno
import hashlib
import http.server
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.few_shot.dinov2 import create_dinov2_installer
from app.runtime import hub as hub_module
from app.runtime.default_face_pack import create_face_pack_installer
from app.runtime.downloads import Download, DownloadError, Installer
from app.runtime.siglip import create_siglip_installer
from app.settings import Settings
from tests.support.processes import find_free_port

CONTENT = b"weights"
REVISION = "a" * 40


class MockHub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.failures = {"HEAD": collections.deque(), "GET": collections.deque()}
        """By method, what the next requests get: an HTTP status, "disconnect" or "stall"."""
        self.required_token = None
        self.requests = []
        self.stop_event = threading.Event()


class HubHandler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append((self.command, self.path))
        failure = hub.failures[self.command].popleft() if hub.failures[self.command] else None
        if hub.required_token and self.headers["Authorization"] != f"Bearer {hub.required_token}":
            failure = 401
        if failure == "stall":
            hub.stop_event.wait()
        elif failure != "disconnect":
            self.send_response(failure or 200)
            if not failure:
                self.send_header("ETag", '"1"')
                self.send_header("X-Repo-Commit", REVISION)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(CONTENT)

    do_GET = do_HEAD

    def log_message(self, *arguments):
        pass


def set_endpoint(monkeypatch, url):
    """The hub's client reads HF_ENDPOINT on import, so this sets the constants that it derives from it."""
    monkeypatch.setattr(hub_module.constants, "ENDPOINT", url)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(hub_module.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # the client's back-off takes 23 s
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setattr(hub_module.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hub_module.constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
    monkeypatch.setattr(hub_module.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    with MockHub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        set_endpoint(monkeypatch, f"http://127.0.0.1:{hub.server_port}")
        yield hub
        hub.stop_event.set()
        hub.shutdown()


def create_installer(home, models_directory, finalize=lambda directory: None):
    directory = models_directory / "model"
    download = Download("owner/model", "weights", hashlib.sha256(CONTENT).hexdigest(), REVISION)
    return Installer(Settings(home=home), directory, {"weights": download}, finalize, directory.exists, "the model", "")


@pytest.fixture
def installer(tmp_path):
    return create_installer(tmp_path, tmp_path / "models")


@pytest.mark.parametrize("method", ["HEAD", "GET"])
@pytest.mark.parametrize("failure", [429, 503, "disconnect"])
def test_transient_failure_is_retried(hub, installer, method, failure):
    hub.failures[method].append(failure)
    installer.install()
    assert not hub.failures[method]
    assert (installer.directory / "weights").read_bytes() == CONTENT


def test_timeout_is_retried(hub, installer, monkeypatch):
    monkeypatch.setattr(hub_module.constants, "HF_HUB_ETAG_TIMEOUT", 0.2)
    hub.failures["HEAD"].append("stall")
    installer.install()
    assert installer.is_installed()


def test_hf_token_is_sent(hub, installer, monkeypatch):
    hub.required_token = "mirror-token"
    monkeypatch.setenv("HF_TOKEN", "mirror-token")
    installer.install()
    assert installer.is_installed()


@pytest.mark.parametrize(
    ("failure", "expected_message"),
    [
        (401, "HTTP 401.*HF_TOKEN"),
        (403, "HTTP 403.*HF_TOKEN"),
        (404, "not found.*HF_ENDPOINT"),
        (429, "rate limit"),
        (503, "HTTP 503.*later"),
        (200, "not a hub's"),
        ("disconnect", "connection failed"),
    ],
)
def test_persistent_failure_names_its_cause(hub, installer, failure, expected_message):
    hub.failures["HEAD"].extend([failure] * 20)
    with pytest.raises(DownloadError, match=expected_message):
        installer.install()
    assert not list(installer.directory.parent.iterdir())


def test_refused_connection_is_reported_without_endpoint_password(hub, installer, monkeypatch):
    set_endpoint(monkeypatch, f"http://user:secret@127.0.0.1:{find_free_port()}")
    with pytest.raises(DownloadError, match=r"127\.0\.0\.1/owner/model\. The connection failed") as raised:
        installer.install()
    assert "secret" not in str(raised.value)


def test_offline_mode_is_named(hub, installer, monkeypatch):
    monkeypatch.setattr(hub_module.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(DownloadError, match="HF_HUB_OFFLINE is set"):
        installer.install()
    assert hub.requests == []


def test_full_disk_is_named(hub, tmp_path):
    def fail_to_write(directory):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(DownloadError, match=r"Could not write the model to .*No space left"):
        create_installer(tmp_path, tmp_path / "models", fail_to_write).install()


def test_background_install_is_retried_after_its_interval(hub, installer):
    def run_attempt():
        installer.start_install()
        while installer.is_installing:
            hub.stop_event.wait(0.01)

    hub.failures["HEAD"].append(404)
    run_attempt()
    run_attempt()
    assert "not found" in installer.failure
    installer.start_time -= 601
    run_attempt()
    assert installer.is_installed()
    assert installer.failure is None


def test_replicas_that_share_only_the_models_directory_download_once(hub, tmp_path):
    def install_in_replica(name):
        create_installer(tmp_path / name, tmp_path / "models", lambda directory: hub.stop_event.wait(0.2)).install()

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(install_in_replica, "abc"))
    assert [path for method, path in hub.requests if method == "GET"] == [f"/owner/model/resolve/{REVISION}/weights"]


@pytest.mark.parametrize("create", [create_face_pack_installer, create_dinov2_installer, create_siglip_installer])
def test_every_download_is_pinned_to_a_commit(create, tmp_path):
    for download in create(Settings(home=tmp_path)).downloads.values():
        assert re.fullmatch("[0-9a-f]{40}", download.revision or "")
