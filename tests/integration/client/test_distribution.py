"""The distribution `fivesight-client`, installed into an empty virtual environment."""

import subprocess
import sys
import tomllib

from tests.support.commands import run_uv
from tests.support.environment import PROJECT_ROOT

USER_PROGRAM = """
import importlib.metadata, importlib.resources
import app
from fivesight import Client

assert app.NAME == "mine"
assert importlib.resources.files("fivesight").joinpath("py.typed").is_file()
assert [name.partition(">")[0] for name in importlib.metadata.requires("fivesight-client")] == ["httpx"]
Client().close()
"""


def test_client_installs_beside_a_package_named_app(tmp_path):
    run_uv("venv", "--python", sys.executable, tmp_path / "env")
    run_uv("pip", "install", "--python", tmp_path / "env", PROJECT_ROOT / "clients/python")
    assert not list(tmp_path.glob("env/lib/*/site-packages/app"))
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__init__.py").write_text("NAME = 'mine'")
    subprocess.run([tmp_path / "env/bin/python", "-E", "-c", USER_PROGRAM], cwd=tmp_path, check=True)


def test_server_wheel_has_no_package_named_fivesight():
    wheel = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert "fivesight" not in [*wheel["packages"], *wheel["force-include"].values()]
