import os
import subprocess

import pytest

from app.errors import StartupError
from app.settings import Settings
from app.storage.startup_key import load_startup_key
from tests.support.api import assert_problem
from tests.support.commands import run_command
from tests.support.environment import STARTUP_KEY
from tests.support.processes import BIN, build_environment, find_free_port, start_server

# Root ignores file permissions unless it drops this capability.
UNPRIVILEGED_PREFIX = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_key_file_is_decoded(tmp_path, encoding):
    byte_order_mark = "\N{BYTE ORDER MARK}" if encoding == "utf-16-be" else ""
    (tmp_path / "api-key").write_bytes(f"{byte_order_mark}{STARTUP_KEY}\r\n".encode(encoding))
    assert load_startup_key(Settings(home=tmp_path)) == STARTUP_KEY


def test_byte_order_mark_and_newline_are_stripped_from_variable(tmp_path):
    assert load_startup_key(Settings(home=tmp_path, api_key=f"\N{BYTE ORDER MARK}{STARTUP_KEY}\r\n")) == STARTUP_KEY


@pytest.mark.parametrize("content", [b"two\nlines", b"caf\xe9"])
def test_key_that_is_invalid_in_header_is_rejected(tmp_path, content):
    (tmp_path / "api-key").write_bytes(content)
    with pytest.raises(StartupError, match="one line of plain text"):
        load_startup_key(Settings(home=tmp_path))


def test_keys_show_reports_key_source(tmp_path):
    from_file = run_command(tmp_path, "fivesight", "keys", "show", api_key=None)
    from_variable = run_command(tmp_path, "fivesight", "keys", "show", api_key=STARTUP_KEY)
    assert from_file.stdout == (tmp_path / "api-key").read_text()
    assert from_variable.stdout == f"{STARTUP_KEY}\n"
    assert str(tmp_path / "api-key") in from_file.stderr
    assert from_variable.stderr == "From FIVESIGHT_API_KEY.\n"


def test_server_starts_with_read_only_home_that_has_key_file(tmp_path, samples):
    home = tmp_path / "home"
    home.mkdir(0o500)
    port = find_free_port()
    command = [*UNPRIVILEGED_PREFIX, BIN / "fivesight", "serve", "--workers", "1", "--port", str(port)]
    process = subprocess.run(command, env=build_environment(home), capture_output=True, text=True, timeout=60)
    assert process.returncode == 1
    assert "Set FIVESIGHT_API_KEY" in process.stderr
    home.chmod(0o700)
    (home / "api-key").write_text(STARTUP_KEY)
    home.chmod(0o500)
    with (
        start_server(command, port, tmp_path / "log", build_environment(home), "/health/ready") as server,
        server.create_client(STARTUP_KEY) as client,
    ):
        assert client.post("/v1/digits/recognize", content=samples["seven"]).json()["label"] == "7"
        assert_problem(client.get("/v1/people"), 503, "database_unavailable")
    assert [path.name for path in home.iterdir()] == ["api-key"]
    assert "Traceback" not in server.log_path.read_text()
