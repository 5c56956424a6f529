import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from app.errors import FivesightError
from tests.support.environment import PROJECT_ROOT

GENERATOR_DIRECTORY = Path(sys.prefix, "openapi-client")
CLIENT_SCRIPT = """
import base64, io, json, sys
from fivesight_client import Client
from fivesight_client.api.models import batch
from fivesight_client.api.recognition import recognize_digit
from fivesight_client.models import BatchFilesBody, RecognizeDigitFilesBody, RecognizeDigitJsonBody
from fivesight_client.types import File

def wrap_file(data):
    return File(io.BytesIO(data), "image")

client = Client(sys.argv[1], httpx_args={"trust_env": False})
image = open(sys.argv[2], "rb").read()
bodies = [
    wrap_file(image),
    RecognizeDigitFilesBody(wrap_file(image)),
    RecognizeDigitJsonBody(base64.b64encode(image).decode()),
]
predictions = [recognize_digit.sync(client=client, body=body, top_k=2) for body in bodies]
(result,) = batch.sync("mnist-cnn", client=client, body=BatchFilesBody([wrap_file(image)]), top_k=2).results
predictions.append(result.prediction)
problem = recognize_digit.sync(client=client, body=wrap_file(b"notes"))
print(json.dumps([[type(item).__name__, item.label, len(item.candidates)] for item in predictions]))
print(type(problem).__name__, problem.code)
"""


@pytest.mark.skipif(
    not GENERATOR_DIRECTORY.exists(), reason="openapi-python-client is missing; `make test` installs it"
)
def test_generated_client_uploads_image_and_parses_typed_response(server, client, tmp_path):
    def run_python(*arguments):
        env = os.environ | {"PYTHONPATH": str(GENERATOR_DIRECTORY)}
        result = subprocess.run([sys.executable, *arguments], env=env, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    (tmp_path / "openapi.json").write_bytes(client.get("/openapi.json").content)
    overrides = dict.fromkeys(("image/jpeg", "image/png"), "application/octet-stream")
    (tmp_path / "config.json").write_text(json.dumps({"post_hooks": [], "content_type_overrides": overrides}))
    flags = "--path openapi.json --config config.json --meta none --fail-on-warning"
    run_python("-m", "openapi_python_client", "generate", *flags.split())
    output = run_python("-c", CLIENT_SCRIPT, server.url, PROJECT_ROOT / "samples/seven.png")
    predictions_json, problem_line = output.splitlines()
    assert json.loads(predictions_json) == [["Prediction", "7", 2]] * 4
    assert problem_line == "Problem not_an_image"


def test_operation_ids_are_short_and_only_health_probes_omit_security(client):
    document = client.get("/openapi.json").json()
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    operation_ids = [operation["operationId"] for operation in operations]
    assert len(set(operation_ids)) == len(operation_ids)
    for operation_id in operation_ids:
        assert re.fullmatch("[a-z]+(_[a-z]+)?", operation_id)
    assert [operation["operationId"] for operation in operations if not operation["security"]] == ["live", "ready"]
    assert "HTTPValidationError" not in document["components"]["schemas"]


def test_openapi_document_lists_every_route_error_code(client):
    document = client.get("/openapi.json").text
    undocumented = {
        error_class.code for error_class in FivesightError.__subclasses__() if f"`{error_class.code}`" not in document
    }
    generic_codes = {"not_found", "method_not_allowed", "internal_error"}
    cli_only_codes = {"unreadable_file", "database_not_empty"}
    assert undocumented == generic_codes | cli_only_codes
