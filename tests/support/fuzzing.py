"""Sends seeded, corrupt requests to a server under test."""

import collections
import json
import random
import subprocess
from collections.abc import Iterator

import httpx
from PIL import Image

from tests.support.images import encode_image
from tests.support.load import Workload
from tests.support.processes import BIN, ServerProcess
from training.data.pen import render_digit
from training.data.rng import Rng

ROUTES = ("/v1/digits/recognize", "/v1/digits/read", "/v1/photos/classify?model=corel-qcnn", "/v1/faces/identify")

_RGB_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP", "PPM", "JXL")
_MODES_AND_FORMATS = (
    *(("RGB", format_name) for format_name in _RGB_FORMATS),
    ("P", "PNG"),
    ("RGBA", "PNG"),
    ("I;16", "PNG"),
    ("CMYK", "JPEG"),
    ("1", "TIFF"),
    ("F", "TIFF"),
    ("RGBA", "WEBP"),
)
_HEADER_SIZES = (64, 400)  # Most mutations go into the first bytes, where parsers are most fragile.
_MUTATION_SIZES = (1, 1, 1, 1, 0, 4)
_SCHEMATHESIS_OPTIONS = (
    "--checks=not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
    "--seed=0",
    "--phases=examples,coverage,fuzzing",
    "--generation-database=none",
)


def _make_seed_images() -> list[bytes]:
    image = Image.fromarray(render_digit("5", Rng(0), size=48))
    return [encode_image(image.convert(mode), format_name) for mode, format_name in _MODES_AND_FORMATS]


def _generate_mutations(seeds: list[bytes], count: int) -> Iterator[tuple[int, bytes]]:
    """Yield `count` pairs of an index into `seeds` and that seed with bytes replaced, inserted or deleted."""
    rng = random.Random(0)
    for _ in range(count):
        seed_index = rng.randrange(len(seeds))
        data = bytearray(seeds[seed_index])
        for _ in range(rng.randint(1, 4)):
            offset_limit = min(len(data), rng.choice([*_HEADER_SIZES, len(data)]))
            offset = rng.randrange(offset_limit or 1)
            replacement = rng.randbytes(rng.choice(_MUTATION_SIZES))
            data[offset : offset + rng.choice([*_MUTATION_SIZES, len(data)])] = replacement
        yield seed_index, bytes(data)


def post_mutated_images(client: httpx.Client, count: int, routes: tuple[str, ...] = ROUTES) -> collections.Counter[int]:
    """Post `count` mutated image files to `routes` in rotation, and return the response counts by status."""
    return collections.Counter(
        client.post(routes[index % len(routes)], content=data).status_code
        for index, (_, data) in enumerate(_generate_mutations(_make_seed_images(), count))
    )


def post_mutated_bodies(client: httpx.Client, count: int) -> collections.Counter[int]:
    """Post `count` mutated multipart and Open Inference bodies, and return the response counts by status."""
    image = _make_seed_images()[0]
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": 4 + len(image)}}
    header = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True, "top_k": 2}}).encode()
    workloads = [
        Workload("/v1/digits/recognize", [image]).as_multipart(),
        Workload("/v1/models/mnist-cnn/batch", [image] * 2).as_multipart(per_request=2),
        Workload(
            "/v2/models/mnist-cnn/infer",
            [header + len(image).to_bytes(4, "little") + image],
            {"Inference-Header-Content-Length": str(len(header))},
        ),
    ]
    return collections.Counter(
        client.post(workloads[index].path, content=data, headers=workloads[index].headers).status_code
        for index, data in _generate_mutations([workload.bodies[0] for workload in workloads], count)
    )


def run_schemathesis(server: ServerProcess, key: str, examples: int) -> subprocess.CompletedProcess[str]:
    """Run Schemathesis against the OpenAPI schema of `server`, with the API key `key` and `examples` cases a route."""
    command = [str(BIN / "schemathesis"), "run", f"{server.url}/openapi.json", *_SCHEMATHESIS_OPTIONS]
    command += [f"--header=X-API-Key: {key}", f"--max-examples={examples}"]
    return subprocess.run(command, capture_output=True, text=True, cwd=server.log_path.parent, timeout=900)
