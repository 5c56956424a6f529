"""Portability: wheel availability, Python versions, line endings and Kubernetes manifests."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.support.commands import run_uv
from tests.support.environment import PROJECT_ROOT

PYTHON_VERSION = (PROJECT_ROOT / ".python-version").read_text().strip()
VERSION = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]["version"]
PLATFORMS = {  # name in docs/deployment.md -> (uv target, MACOSX_DEPLOYMENT_TARGET)
    "Linux x86-64": ("x86_64-manylinux_2_28", ""),
    "Linux ARM64": ("aarch64-manylinux_2_28", ""),
    "Windows x86-64": ("x86_64-pc-windows-msvc", ""),
    "macOS 14 on Apple silicon": ("aarch64-apple-darwin", "14.0"),
}


def require_programs(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not on the PATH")


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize(
    "constraint_flags", [[], ["--constraint", PROJECT_ROOT / "constraints.txt"]], ids=["newest", "pinned"]
)
def test_all_resolved_dependencies_have_wheels(platform, constraint_flags, monkeypatch):
    """pip selects the newest release even if it has no wheel. uv does the same and can resolve for any platform."""
    target, macos_version = PLATFORMS[platform]
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", macos_version)
    command = ["pip", "compile", PROJECT_ROOT / "pyproject.toml", "--no-annotate", "--no-header", *constraint_flags]
    command += ["--python-platform", target, "--python-version", PYTHON_VERSION]
    requirements = run_uv(*command).stdout.split()
    assert requirements == run_uv(*command, "--only-binary", ":all:").stdout.split()
    assert any(requirement.startswith(b"onnxruntime==") for requirement in requirements)


def test_pyproject_makefile_and_dockerfile_require_same_python():
    project = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"].startswith(f">={PYTHON_VERSION},")
    assert f"sys.version_info[:2] == ({PYTHON_VERSION.replace('.', ', ')})" in (PROJECT_ROOT / "Makefile").read_text()
    assert f"BASE_IMAGE=python:{PYTHON_VERSION}-slim" in (PROJECT_ROOT / "Dockerfile").read_text()


def test_make_recreates_venv_only_when_python_version_differs(tmp_path, monkeypatch):
    def run_make(*variables):
        command = ["make", "--file", PROJECT_ROOT / "Makefile", ".venv/pyvenv.cfg", *variables]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    require_programs("make")
    monkeypatch.delenv("PYTHON", raising=False)
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    venv_python = tmp_path / ".venv/bin/python"
    stamp_path = tmp_path / ".venv/serve.done"
    venv_python.parent.mkdir(parents=True)
    venv_python.write_text('#!/bin/sh\n[ "$1" = -VV ] && echo Python 3.9.6\n')
    venv_python.chmod(0o755)
    (tmp_path / ".venv/pyvenv.cfg").touch()
    stamp_path.touch()
    assert f"needs Python {PYTHON_VERSION}" in run_make(f"PYTHON={venv_python}").stderr
    assert run_make(f"PYTHON={sys.executable}").returncode == 0
    assert venv_python.resolve() == Path(sys.executable).resolve()
    assert not stamp_path.exists()
    stamp_path.touch()
    assert run_make().returncode == 0
    assert stamp_path.exists()


def test_autocrlf_checkout_keeps_lf_line_endings(tmp_path):
    require_programs("git")
    if not (PROJECT_ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    subprocess.run(["git", "clone", "--quiet", "--config", "core.autocrlf=true", PROJECT_ROOT, tmp_path], check=True)
    listing = subprocess.run(["git", "ls-files", "--eol"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "w/lf" in listing.stdout
    assert "w/crlf" not in listing.stdout


@pytest.mark.parametrize("image_name", ["fivesight", "registry.example:5000/team/vision"])
def test_gpu_overlay_uses_cuda_image_and_one_gpu(tmp_path, image_name):
    require_programs("kubectl")
    directory = shutil.copytree(PROJECT_ROOT / "deploy/kubernetes", tmp_path / "kubernetes")
    kustomization_path = directory / "base/kustomization.yaml"
    kustomization = yaml.safe_load(kustomization_path.read_text())
    kustomization["images"][0]["newName"] = image_name
    kustomization_path.write_text(yaml.dump(kustomization))
    rendered = subprocess.run(["kubectl", "kustomize", directory / "gpu"], capture_output=True, check=True).stdout
    specs = {manifest["kind"]: manifest["spec"] for manifest in yaml.safe_load_all(rendered)}
    (container,) = specs["Deployment"]["template"]["spec"]["containers"]
    assert container["image"] == f"{image_name}:{VERSION}-cuda"
    assert specs["Deployment"]["replicas"] * container["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert "HorizontalPodAutoscaler" not in specs
