import re

import pytest

from tests.support.api import assert_problem
from tests.support.environment import PROJECT_ROOT

DOCUMENTED_URL = re.compile(r"(/v1/[\w/{}$.-]+)\?([\w=&%.,+{}$-]+)")


@pytest.fixture(scope="module")
def keyed_client(server):
    with server.create_client((server.log_path.parent / "api-key").read_text().strip()) as client:
        yield client


@pytest.fixture(scope="module")
def operations(client):
    """(method, path, names of the query parameters) for each operation under /v1."""
    return [
        (method, path, {item["name"] for item in operation.get("parameters", []) if item["in"] == "query"})
        for path, methods in client.get("/openapi.json").json()["paths"].items()
        if path.startswith("/v1/")
        for method, operation in methods.items()
    ]


@pytest.mark.parametrize(
    ("url", "expected_name"),
    [
        ("/v1/digits/read?patern=dddd", "pattern"),
        ("/v1/digits/recognize?top_k=1&topK=2", "top_k"),
        ("/v1/photos/classify?label=cat", "labels"),
        ("/v1/people/enroll?overide=poor_face", "override"),
    ],
)
def test_error_names_nearest_parameter(keyed_client, samples, url, expected_name):
    response = keyed_client.post(url, content=samples["number"])
    assert_problem(response, 422, "bad_option", f"Did you mean `{expected_name}`?")


def test_every_operation_rejects_unknown_parameter_and_lists_those_of_its_schema(keyed_client, operations):
    for method, path, expected_names in operations:
        response = keyed_client.request(method, re.sub(r"\{.*?\}", "x", path) + "?zzz=1")
        assert_problem(response, 422, "bad_option", "`zzz` is unknown. This route takes")
        assert set(re.findall(r"`(\w+)`", response.json()["detail"])) - {"zzz"} == expected_names, path


def test_missing_key_is_reported_before_unknown_parameter(client):
    assert_problem(client.get("/v1/people?zzz=1"), 401, "unauthorized")


@pytest.mark.parametrize(
    "path", ["/", "/docs", "/health/ready", "/v2/models/mnist-cnn", "/api/v1/recognition/subjects"]
)
def test_page_probes_and_other_protocols_ignore_unknown_parameters(keyed_client, path):
    assert keyed_client.get(path + "?zzz=1").status_code == 200


def test_urls_in_docs_have_only_declared_parameters(operations):
    pages = [PROJECT_ROOT / "README.md", *PROJECT_ROOT.glob("docs/**/*.md")]
    urls = [url for page in pages for url in DOCUMENTED_URL.findall(page.read_text())]
    assert urls
    for url_path, query in urls:
        declared_names = {
            name
            for _, path, names in operations
            if re.fullmatch(re.sub(r"\{.*?\}", "[^/]+", path), url_path)
            for name in names
        }
        assert {pair.partition("=")[0] for pair in query.split("&")} <= declared_names, (url_path, query)
