"""The Compose file and the Kubernetes manifests, as their own tools render them."""

import json
import os
import shutil
import subprocess
import tomllib

import pytest
import yaml

from app.settings import Settings
from app.storage.postgresql import MAX_IDLE_CONNECTIONS
from tests.support.environment import PROJECT_ROOT

SETTINGS_FIXED_BY_IMAGE = {"home", "host", "port", "datasets"}
POSTGRESQL_DEFAULT_MAX_CONNECTIONS = 100


def run_tool(program, *arguments, **variables):
    """Return the output of `program`, run with `variables` and none of the user's settings."""
    if not shutil.which(program):
        pytest.skip(f"{program} is not on the PATH")
    env = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run([program, *arguments], cwd=PROJECT_ROOT, env=env, capture_output=True, check=True).stdout


def render_compose_services(**variables):
    arguments = ["--env-file", os.devnull, "--profile", "*", "config", "--format", "json"]
    return json.loads(run_tool("docker-compose", *arguments, **variables))["services"]


@pytest.fixture(scope="module")
def manifests():
    rendered = run_tool("kubectl", "kustomize", "deploy/kubernetes/base")
    return {manifest["kind"]: manifest for manifest in yaml.safe_load_all(rendered)}


@pytest.mark.parametrize("service", ["fivesight", "gpu", "replica"])
def test_compose_forwards_every_setting(service):
    names = {f"FIVESIGHT_{name.upper()}" for name in Settings.model_fields.keys() - SETTINGS_FIXED_BY_IMAGE}
    names |= {"HF_HUB_OFFLINE", "HF_ENDPOINT", "HF_TOKEN"}
    environment = render_compose_services(**dict.fromkeys(names, "value"))[service]["environment"]
    dropped_names = {name for name in names if environment.get(name) != "value"}
    assert dropped_names == ({"FIVESIGHT_DATABASE_URL"} if service == "replica" else set())


def test_compose_leaves_missing_settings_unset():
    environment = render_compose_services()["gpu"]["environment"]
    assert {name: value for name, value in environment.items() if value is not None} == {"FIVESIGHT_DEVICE": "cuda"}


def test_idle_pods_use_under_half_of_postgresql_default_connections(manifests):
    deployment = manifests["Deployment"]["spec"]
    (container,) = deployment["template"]["spec"]["containers"]
    max_replicas = manifests["HorizontalPodAutoscaler"]["spec"]["maxReplicas"]
    pod_count = max_replicas + deployment["strategy"]["rollingUpdate"]["maxSurge"]
    worker_count = pod_count * int(container["resources"]["limits"]["cpu"])
    assert worker_count * MAX_IDLE_CONNECTIONS < POSTGRESQL_DEFAULT_MAX_CONNECTIONS / 2


def test_image_tag_changes_with_each_release(manifests):
    version = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]["version"]
    (container,) = manifests["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == f"fivesight:{version}-cpu"


def test_pods_can_download_into_models_volume(manifests):
    (container,) = manifests["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert {"name": "models", "mountPath": "/data/models"} in container["volumeMounts"]
