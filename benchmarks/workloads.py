"""The input files that the benchmarks share, and the requests that carry them."""

import base64
import functools
import itertools
import json
import random
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np

from app.runtime.sources import open_source
from app.settings import Settings
from app.vision.decode import Pixels
from tests.support.images import compose_digit_line, encode_image, read_files, upscale_with_noise
from tests.support.load import API_KEY, Workload
from training.data import public

PHONE_JPEG_QUALITY = 92
LFW_SIZE = 250
LFW_LANDSCAPE_ROWS = slice(31, 219)
"""Crops an LFW photo to a camera's 4:3."""


def make_workload(path: str, files: Sequence[bytes], per_request: int = 0, expected: Sequence[str] = ()) -> Workload:
    """Return requests with `API_KEY` that post `files` to `path`: as raw bodies, or `per_request` in each form.

    Each response must contain one of the substrings in `expected`, if there are any.
    """
    workload = Workload(path, files, {"X-API-Key": API_KEY}, expected)
    return workload.as_multipart(per_request) if per_request else workload


def to_open_inference(workload: Workload) -> Workload:
    """Return a copy of `workload` with each body as a base64 tensor in an Open Inference Protocol request."""
    tensors = (
        {"name": "image", "shape": [1], "datatype": "BYTES", "data": [base64.b64encode(body).decode()]}
        for body in workload.bodies
    )
    bodies = [json.dumps({"inputs": [tensor]}).encode() for tensor in tensors]
    return replace(workload, bodies=bodies, headers={**workload.headers, "Content-Type": "application/json"})


def send_request(client: httpx.Client, workload: Workload, body: bytes) -> httpx.Response:
    """Send one request of `workload` with `body`. Raise HTTPStatusError unless it succeeds."""
    return client.request(workload.method, workload.path, content=body, headers=workload.headers).raise_for_status()


def write_files(directory: Path, files: Iterable[bytes], suffix: str = "") -> Path:
    """Write `files` into `directory`, named by their index and `suffix`, and return `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for index, data in enumerate(files):
        (directory / f"{index}{suffix}").write_bytes(data)
    return directory


def copy_by_class(paths: Iterable[Path], directory: Path) -> Path:
    """Copy `paths` into subdirectories of `directory` that are named as their parents are, and return `directory`."""
    for path in paths:
        (directory / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, directory / path.parent.name)
    return directory


def tile_images(images: Sequence[Pixels], column_count: int) -> Pixels:
    """Return one image with the equally sized `images` in rows of `column_count`."""
    return np.vstack([np.hstack(row) for row in itertools.batched(images, column_count, strict=True)])


def shuffle(files: Sequence[bytes]) -> list[bytes]:
    """Return `files` in a fixed random order. A short run sends only the first files, which must mix the classes."""
    return random.Random(0).sample(files, len(files))


def encode_large_jpeg(pixels: Pixels, seed: int = 0) -> bytes:
    """Return `pixels` as a 12 MP JPEG file of about 3 MB, with noise from `seed`."""
    return encode_image(upscale_with_noise(pixels, seed), "JPEG", quality=PHONE_JPEG_QUALITY)


@functools.cache
def load_digits() -> list[bytes]:
    """Return MNIST's test split as PNG files."""
    return read_files(public.load_mnist(test=True))


def load_pen_scans() -> list[bytes]:
    """Return the test split of the scanned handwritten digits."""
    return read_files(public.load_digit_scans(test=True))


def make_number_crops() -> list[bytes]:
    """Return 50 PNG files, each with a five-digit number composed of pen scans."""
    scans = [open_source(source).opaque(200) for source in public.load_digit_scans(test=True).sources]
    rng = np.random.default_rng(0)
    return [
        encode_image(compose_digit_line([scans[index] for index in rng.integers(len(scans), size=5)], rng))
        for _ in range(50)
    ]


def load_pages() -> list[bytes]:
    """Return the phone photos and tally forms with handwritten numbers, as JPEG files."""
    return [path.read_bytes() for path in sorted(public.get_handwriting_path("pages").glob("*.jp*g"))]


@functools.cache
def load_photos() -> list[bytes]:
    """Return all of Corel's 384 x 256 JPEG files."""
    return read_files(public.load_corel())


def load_test_photos() -> list[bytes]:
    """Return Corel's test split. The cascade's first stage accepts more training photos, which would inflate speed."""
    return read_files(public.load_corel(test=True))


@functools.cache
def make_large_photos() -> list[bytes]:
    """Return five of Corel's test photos as 12 MP JPEG files."""
    sources = public.load_corel(test=True).sources[::60]
    return [encode_large_jpeg(open_source(source).opaque(256), seed) for seed, source in enumerate(sources)]


def list_files_by_directory(dataset: str) -> dict[str, list[Path]]:
    """Return the sorted files of each subdirectory of `dataset`, a path under FIVESIGHT_DATASETS."""
    directories = sorted((Settings().datasets / dataset).iterdir())
    return {directory.name: sorted(directory.iterdir()) for directory in directories}


def list_lfw_people() -> list[list[Path]]:
    """Return the ten photos of each of 100 people in LFW."""
    return list(list_files_by_directory("lfw/known").values())


def list_lfw_impostors() -> list[Path]:
    """Return one photo of each of 500 other people in LFW."""
    return sorted(Settings().datasets.glob("lfw/strangers/*/*"))


def load_portraits(photo_index: int = 0) -> list[bytes]:
    """Return the photo at `photo_index` of each person in `list_lfw_people`."""
    return [photos[photo_index].read_bytes() for photos in list_lfw_people()]


def enrol_lfw_people(client: httpx.Client) -> None:
    """Enrol the main face in the first photo of each person in `list_lfw_people`."""
    for photo, *_ in list_lfw_people():
        options = {"name": photo.parent.name, "face": "0", "force": "true"}
        client.post("/v1/people/enroll", params=options, content=photo.read_bytes())
