"""Installation into a new virtual environment outside the checkout, without torch."""

import shutil
import subprocess
import sys

import pytest

from tests.support.commands import run_uv
from tests.support.environment import PROJECT_ROOT
from tests.support.processes import build_environment, find_free_port, start_server


@pytest.fixture(scope="module")
def venv_directory(tmp_path_factory):
    """A virtual environment that the tests share, so that a dependency's bytecode is compiled once for each version."""
    directory = tmp_path_factory.mktemp("venv")
    run_uv("venv", "--python", sys.executable, directory)
    return directory


@pytest.mark.parametrize("source", ["wheel", "git", "lowest-direct"])
def test_installed_package_serves_from_directory_with_conflicting_app_package(
    tmp_path, venv_directory, samples, source
):
    if source != "git":
        run_uv("build", "--wheel", "--out-dir", tmp_path, PROJECT_ROOT)
    elif not ((PROJECT_ROOT / ".git").exists() and shutil.which("git")):
        pytest.skip("this is not a git checkout")
    package = next(tmp_path.glob("*.whl")) if source != "git" else f"fivesight @ git+{PROJECT_ROOT.as_uri()}"
    constraints_path = tmp_path / "lowest-direct.txt" if source == "lowest-direct" else PROJECT_ROOT / "constraints.txt"
    if source == "lowest-direct":
        flags = ["--resolution", "lowest-direct", "--no-build"]
        run_uv("pip", "compile", PROJECT_ROOT / "pyproject.toml", *flags, "-o", constraints_path)
    install_flags = ["--exact", "--reinstall-package", "fivesight", "--constraint", constraints_path]
    run_uv("pip", "install", "--python", venv_directory, *install_flags, package)
    assert not list(venv_directory.glob("lib/*/site-packages/torch"))
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__init__.py").write_text("raise SystemExit('the wrong app')")

    port = find_free_port()
    command = [venv_directory / "bin/fivesight", "serve", "--port", port, "--workers", 1]
    with (
        start_server(
            command, port, tmp_path / "log", build_environment(tmp_path), "/health/ready", cwd=tmp_path
        ) as server,
        server.create_client() as client,
    ):
        sample_by_route = {"digits/recognize": "seven", "photos/classify": "beach", "faces/identify": "face"}
        responses = [client.post(f"/v1/{route}", content=samples[name]) for route, name in sample_by_route.items()]
        assert [response.json()["label"] for response in responses] == ["7", "beach", "s12"]
        assert client.post("/v1/digits/read", content=samples["number"]).json()["text"] == "2027"
        listing = client.get("/v1/models").json()
        bundled_names = {path.parent.name for path in PROJECT_ROOT.glob("models/*/*.onnx")}
        assert {model["name"] for model in listing["models"]} == bundled_names
        assert listing["refused"] == []
        assert client.get("/").status_code == 200
        assert client.get("/static/main.js").status_code == 200
        api_key = (tmp_path / "api-key").read_text().strip()
        assert client.get("/v1/people", headers={"X-API-Key": api_key}).status_code == 200
    train_result = subprocess.run(
        [venv_directory / "bin/fivesight-train"], capture_output=True, text=True, cwd=tmp_path
    )
    assert train_result.returncode == 1
    assert 'pip install ".[train]"' in train_result.stderr
