"""Requests and assertions for the HTTP API."""

import re
from pathlib import Path
from typing import Any

import httpx
from fastapi import APIRouter
from prometheus_client.parser import text_string_to_metric_families

DIGITS_ROUTE = "/v1/digits/recognize"


def assert_problem(response: httpx.Response, status: int, code: str, *phrases: str) -> None:
    """Assert that `response` is a problem document with `status` and `code`, whose detail contains `phrases`."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["code"] == code, response.text
    assert response.json()["status"] == status
    for phrase in phrases:
        assert phrase in response.json()["detail"]


def enrol(client: httpx.Client, name: str, photo: bytes | Path, **options: Any) -> httpx.Response:
    """Enrol the face in `photo` under `name`. `options` are query parameters."""
    data = photo if isinstance(photo, bytes) else photo.read_bytes()
    return client.post("/v1/people/enroll", data={"name": name}, files={"file": data}, params=options)


def identify(client: httpx.Client, photo: bytes | Path, **options: Any) -> Any:
    """Return the identified faces of `photo`. `options` are query parameters."""
    data = photo if isinstance(photo, bytes) else photo.read_bytes()
    return client.post("/v1/people/identify", content=data, params=options).raise_for_status().json()["faces"]


def list_routes(*modules):
    """Return (method, path) for each route in `modules` except health probes, with "x" for each path parameter."""
    routers = [value for module in modules for value in vars(module).values() if isinstance(value, APIRouter)]
    routes = [route for router in routers for route in router.routes if "/health/" not in route.path]
    return [(method, re.sub(r"\{.*?\}", "x", route.path)) for route in routes for method in route.methods]


def parse_metrics(text):
    """Parse Prometheus `text` into {(sample name, *sorted label values): value}."""
    return {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
