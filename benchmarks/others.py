"""Times each route, file format and command that `benchmarks.routes` omits, on a small and a large input.

It needs FIVESIGHT_FACE_PACK, and DINOv2 from `fivesight pull`.
"""

import base64
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import httpx
import numpy as np

from app.people.recognition import extract_enrolment_face
from app.runtime.catalog import Catalog
from app.runtime.sources import open_source
from app.settings import Settings
from app.vision.decode import Pixels
from benchmarks import workloads
from benchmarks.results import ResultsPage
from benchmarks.servers import create_home, serve
from benchmarks.synthetic_data import fill_few_shot_model, fill_gallery
from benchmarks.timing import measure_cli, measure_median_ms
from tests.support.images import SAMPLES, encode_image, upscale_with_noise

_REPEAT_COUNT = 5
_DATABASE_SIZES = (100, 10_000)
_DIRECTORY_SIZES = (20, 500)
_GALLERY_LOAD_SECONDS = 5
_FORMATS: dict[str, tuple[str, dict[str, Any]]] = {
    "JPEG": ("JPEG", {"quality": 92}),
    "progressive JPEG": ("JPEG", {"quality": 92, "progressive": True}),
    "PNG": ("PNG", {"compress_level": 3}),
    "WebP": ("WEBP", {"method": 0}),
    "AVIF": ("AVIF", {"speed": 10}),
    "JPEG XL": ("JXL", {"effort": 1, "quality": 85}),
    "HEIC with no thumbnail": ("HEIF", {"quality": 45, "enc_params": {"preset": "ultrafast"}}),
    "TIFF": ("TIFF", {"compression": "tiff_adobe_deflate"}),
}

_Timings = Iterator[tuple[str, float]]
"""Pairs of a row's title and its milliseconds."""


class _InputImages(NamedTuple):
    scenery: Pixels
    portrait: Pixels
    group: Pixels
    table: Pixels


def _load_small_images() -> _InputImages:
    faces = [open_source(file).opaque(workloads.LFW_SIZE) for file in workloads.load_portraits()[:48]]
    group = cv2.resize(workloads.tile_images(faces, column_count=8), (800, 600), interpolation=cv2.INTER_AREA)
    return _InputImages(
        scenery=open_source(workloads.load_photos()[-150]).opaque(256),
        portrait=faces[0][workloads.LFW_LANDSCAPE_ROWS],
        group=np.asarray(group, np.uint8),
        table=open_source(SAMPLES / "table.jpg").opaque(1000),
    )


def _time_requests(client: httpx.Client, requests: Iterable[httpx.Request]) -> float:
    return measure_median_ms(lambda request: client.send(request).raise_for_status(), requests)


def _time_route(client: httpx.Client, method: str, path: str, count: int = _REPEAT_COUNT, **options: Any) -> float:
    """Return the median milliseconds of `count` identical requests, which are encoded in advance from `options`."""
    request = client.build_request(method, path, **options)
    request.read()
    return _time_requests(client, [request] * count)


def _time_command(home: Path, *arguments: object) -> float:
    return 1e3 * measure_cli(home, *arguments, face_pack=Settings().face_pack).seconds


def _time_image_routes(client: httpx.Client, images: _InputImages) -> _Timings:
    for title, (format_name, options) in _FORMATS.items():
        file = encode_image(images.scenery, format_name, **options)
        yield f"`/v1/photos/classify`, {title}", _time_route(client, "POST", "/v1/photos/classify", content=file)
    scenery, portrait, group, table = (encode_image(image, "JPEG", quality=92) for image in images)
    scenery_base64 = base64.b64encode(scenery).decode()
    tensor = {"name": "image", "shape": [1], "datatype": "BYTES", "data": [scenery_base64]}
    table_pdf = encode_image(images.table, "PDF", resolution=len(images.table) / 8)
    cases: list[tuple[str, str, dict[str, Any]]] = [
        ("/v1/photos/classify", ", base64", {"json": {"image": scenery_base64}}),
        ("/v2/models/corel-mobilenet/infer", ", base64", {"json": {"inputs": [tensor]}}),
        ("/v1/models/compare?model=corel-qcnn&model=corel-mobilenet", "", {"content": scenery}),
        ("/v1/images/preview", "", {"content": scenery}),
        ("/v1/digits/read", ", a table", {"content": table}),
        ("/v1/digits/read?preview=true", "", {"content": table}),
        ("/v1/digits/read", ", the table as a PDF", {"content": table_pdf}),
        ("/v1/digits/read", ", no number", {"content": scenery}),
        ("/v1/digits/read/batch", ", four tables", {"files": [("file", table)] * 4}),
        ("/v1/faces/identify", "", {"content": portrait}),
        ("/v1/people/detect", ", no face", {"content": scenery}),
        ("/v1/people/detect", ", 48 people", {"content": group}),
        ("/v1/people/detect?small_faces=true", ", 48 people", {"content": group}),
        ("/v1/people/identify", ", 48 people", {"content": group}),
        ("/v1/people/identify/batch", ", four people", {"files": [("file", portrait)] * 4}),
        ("/v1/people/verify", "", {"files": {"file": portrait, "other": portrait}}),
        ("/v1/people/enroll?name=Someone", "", {"content": portrait}),
        ("/api/v1/recognition/recognize", "", {"files": {"file": portrait}}),
        ("/api/v1/detection/detect", ", 48 people", {"files": {"file": group}}),
        ("/api/v1/verification/verify", "", {"files": {"source_image": portrait, "target_image": portrait}}),
    ]
    for path, title_suffix, options in cases:
        yield f"`{path}`{title_suffix}", _time_route(client, "POST", path, **options)
    # These routes skip a file that they have already stored, so each request appends a different byte to it.
    for path, parameter, file in (
        ("/v1/library/photos", "reference", portrait),
        ("/v1/models/few/examples", "label", scenery),
    ):
        requests = (
            client.build_request("POST", path, params={parameter: index}, content=file + bytes([index]))
            for index in range(_REPEAT_COUNT)
        )
        yield f"`{path}`", _time_requests(client, requests)
    path = "/v1/photos/classify?model=few"
    yield f"`{path}`", _time_route(client, "POST", path, content=scenery)


def _time_few_shot_operations(client: httpx.Client, home: Path) -> _Timings:
    model_path = "/v1/models/large"
    for method, suffix in (
        ("GET", ""),
        ("GET", "/review"),
        ("GET", "/classes"),
        ("GET", "/examples"),
        ("POST", "/snapshots/a"),
        ("DELETE", "/classes?label=1"),
        ("GET", "/snapshots/a/comparison"),
        ("POST", "/snapshots/a/rollback"),
        ("GET", "/export"),
    ):
        yield f"`{method} {model_path}{suffix}`", _time_route(client, method, model_path + suffix, count=1)
    yield "`fivesight export`", _time_command(home, "export", "large", home / "exported")
    yield f"`DELETE {model_path}`", _time_route(client, "DELETE", model_path, count=1)


def _time_gallery_operations(client: httpx.Client, home: Path) -> _Timings:
    for path in (
        *("/v1/people", "/v1/people?search=99", "/v1/people/1", "/v1/people/1/faces", "/v1/people/1/faces/1"),
        *("/api/v1/recognition/subjects", "/api/v1/recognition/faces"),
        *("/v1/models", "/v1/models/mnist-cnn", "/health/ready", "/metrics", "/openapi.json", "/"),
    ):
        yield f"`GET {path}`", _time_route(client, "GET", path)
    yield "`PATCH /v1/people/1`", _time_route(client, "PATCH", "/v1/people/1", json={"name": "Renamed"})
    deletions = (client.build_request("DELETE", f"/v1/people/{10 + index}") for index in range(_REPEAT_COUNT))
    yield "`DELETE /v1/people/10`", _time_requests(client, deletions)
    for command in (
        *("--help", "models", "keys show", "keys create"),
        *("people list", "people rename 2 B", "people delete B"),
    ):
        yield f"`fivesight {command}`", _time_command(home, *command.split())
    yield "`fivesight people backup`", _time_command(home, "people", "backup", home / "copy")
    yield "`fivesight people restore`", _time_command(home, "people", "restore", "--replace", home / "copy")


def _time_library_operations(client: httpx.Client, home: Path) -> _Timings:
    yield "`fivesight people scan`", _time_command(home, "people", "scan", home / "people")
    yield "`fivesight people groups`", _time_command(home, "people", "groups")
    for path in ("/v1/library", "/v1/library/photos", "/v1/library/groups"):
        yield f"`GET {path}`", _time_route(client, "GET", path)
    first_id, second_id, *_ = (group["group"] for group in client.get("/v1/library/groups").json()["groups"])
    for command, group_id in (
        ("photos GROUP", first_id),
        ("name GROUP Someone --force", first_id),
        ("forget --group GROUP", second_id),
        ("forget --all", ""),
    ):
        arguments = command.replace("GROUP", group_id).split()
        yield f"`fivesight people {command}`", _time_command(home, "people", *arguments)


def _time_directory_commands(client: httpx.Client, home: Path, photo_count: int) -> _Timings:
    """Time the commands that read a directory, on `photo_count` photos of LFW or of Corel."""
    people = home / "people"
    photos = home / "photos"
    for path, *_ in workloads.list_lfw_people()[: photo_count // 10]:
        shutil.copytree(path.parent, people / path.parent.name)
    workloads.copy_by_class(sorted(Settings().datasets.glob("corel1000/*/*.jpg"))[:: 1000 // photo_count], photos)
    yield from _time_library_operations(client, home)
    yield "`fivesight read`, photos with no number", _time_command(home, "read", photos)
    yield "`fivesight teach`", _time_command(home, "teach", "corel", photos)
    yield "`fivesight evaluate corel-mobilenet`", _time_command(home, "evaluate", "corel-mobilenet", photos)
    yield "`fivesight people import`", _time_command(home, "people", "import", people)
    yield "`fivesight people calibrate`", _time_command(home, "people", "calibrate", people, "--named", 0.1)


def _format_rows(columns: list[dict[str, float]]) -> Iterator[list[str]]:
    """Yield a table row for each title in `columns`, which map titles to milliseconds."""
    for title in columns[0]:
        values = [column[title] for column in columns]
        yield [title, *(f"{value:.1f}" if value < 100 else f"{value:,.0f}" for value in values)]


def main() -> None:
    page = ResultsPage("others", "Other routes, formats and commands")
    small_images = _load_small_images()
    large_images = _InputImages(*(upscale_with_noise(image, 0) for image in small_images))
    catalog = Catalog(Settings())
    pack = catalog.get_face_pack()
    crop = extract_enrolment_face(pack, open_source(workloads.list_lfw_people()[0][0])).crop
    image_columns, gallery_columns, few_shot_columns, directory_columns = [], [], [], []
    for images, size, photo_count in zip((small_images, large_images), _DATABASE_SIZES, _DIRECTORY_SIZES, strict=True):
        with create_home(with_dinov2=True) as home:
            fill_gallery(home, size, pack.fingerprint, pack.dimensions, crop)
            with serve(home, face_pack=catalog.pack_directory) as (_, client):
                time.sleep(_GALLERY_LOAD_SECONDS)
                image_columns.append(dict(_time_image_routes(client, images)))
                gallery_columns.append(dict(_time_gallery_operations(client, home)))
                fill_few_shot_model(Settings(home=home), SAMPLES / "beach.jpg", round(size**0.5))
                few_shot_columns.append(dict(_time_few_shot_operations(client, home)))
                directory_columns.append(dict(_time_directory_commands(client, home, photo_count)))
    page.add_text(
        "Milliseconds. A route's figure is the median of five requests from Python, one at a time; a command's is "
        "one run, with its start-up.",
        "## By the picture's size",
        "Small is 384 x 256, or 250 px for one face, 800 x 600 for a group, and `samples/table.jpg` for a table.",
    )
    page.add_table(["Request", "Small", "12 MP"], _format_rows(image_columns))
    title = "Request or command"
    page.add_text("## By the gallery's size", "On SQLite, with one stored face for each person.")
    page.add_table([title, *(f"{size:,} people" for size in _DATABASE_SIZES)], _format_rows(gallery_columns))
    page.add_text("## By a taught model's size", "One request each, in this order. The embeddings are synthetic.")
    page.add_table([title, *(f"{size:,} examples" for size in _DATABASE_SIZES)], _format_rows(few_shot_columns))
    page.add_text("## By the folder's size", "LFW's photos for people, and Corel's for the rest.")
    page.add_table([title, *(f"{size} photos" for size in _DIRECTORY_SIZES)], _format_rows(directory_columns))
    page.write()


if __name__ == "__main__":
    main()
