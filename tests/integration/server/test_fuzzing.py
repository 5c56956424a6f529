"""The fuzz tests of `benchmarks.trials`, with fewer examples."""

import shutil

from tests.support import fuzzing
from tests.support.environment import STARTUP_KEY
from tests.support.processes import start_fivesight


def test_mutated_requests_cause_no_server_error(client):
    statuses = fuzzing.post_mutated_images(client, 400) + fuzzing.post_mutated_bodies(client, 400)
    assert set(statuses) >= {200, 400, 415, 422}
    assert set(statuses) <= {200, 400, 404, 413, 415, 422}


def test_responses_conform_to_openapi_schema(tmp_path, face_pack, siglip_directory):
    shutil.copytree(siglip_directory, tmp_path / "models/siglip-base")  # Without it, `labels` gets a 503.
    with start_fivesight(tmp_path, workers=1, api_key=STARTUP_KEY, face_pack=face_pack) as server:
        result = fuzzing.run_schemathesis(server, STARTUP_KEY, examples=8)
    assert result.returncode == 0, result.stdout
