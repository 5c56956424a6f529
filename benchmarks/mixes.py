"""Traffic mixes for the trials: the most expensive requests that the limits allow, and typical ones."""

import base64
import json

import cv2
import numpy as np
from PIL import Image

from app.runtime.sources import open_source
from benchmarks import workloads
from benchmarks.workloads import make_workload
from tests.support import costly_files
from tests.support.images import encode_image, upscale_with_noise
from tests.support.load import Workload

DIGITS_PATH = "/v1/digits/recognize"
PHOTOS_PATH = "/v1/photos/classify"
EXAMPLES_PATH = "/v1/models/trial/examples?label="
_LIBRARY_PATH = "/v1/library/photos?replace=true"
_GROUP_GRIDS = [(1, 1), (1, 2), (2, 2), (2, 3), (1, 5), (3, 4), (4, 6), (5, 10)]
_GROUP_SCALES = (0.7, 1.1, 1.6, 2.3)


def make_large_response_workload() -> Workload:
    """Return a batch request whose response is 48 MB."""
    noise = encode_image(np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8), "JPEG", quality=30)
    return make_workload("/v1/models/corel-mobilenet/batch?seen=true", [noise] * 256, per_request=256)


def make_worst_case_mix() -> list[Workload]:
    """Return a workload for each kind of route, with the inputs that are most expensive for it."""
    max_size_files = list(costly_files.make_files_at_memory_limit().values())
    large_files = list(costly_files.make_large_job_files().values())
    photo = workloads.make_large_photos()[0]
    group_photo = encode_image(
        upscale_with_noise(open_source(_make_group_photos()[-1]).opaque(2000), 0, (2800, 2800)), "JPEG"
    )
    json_body = json.dumps({"image": base64.b64encode(photo.ljust(24_000_000, b"\0")).decode()}).encode()
    return [
        make_workload(DIGITS_PATH, max_size_files),
        make_workload(PHOTOS_PATH, [*large_files, json_body]),
        make_workload("/v1/images/preview?side=2048", max_size_files[::-1]),
        make_workload("/v1/digits/read?preview=true", list(costly_files.make_costly_documents().values())),
        make_workload("/v1/digits/read/batch?preview=true", [photo] * 8, per_request=8),
        make_workload("/v1/people/identify?small_faces=true", [group_photo, photo]),
        make_workload("/v1/people/identify/batch", [*large_files, group_photo, photo], per_request=4),
        make_workload(_LIBRARY_PATH, [group_photo, *large_files, photo], per_request=4),
        make_workload(f"{EXAMPLES_PATH}large", [*large_files, photo, max_size_files[0]], per_request=4),
        make_large_response_workload(),
    ]


def make_concurrent_mix() -> list[Workload]:
    """Return the worst-case mix without the workloads that block the others, so that more work runs concurrently."""
    blocking_paths = (DIGITS_PATH, "/v1/images", "/v1/digits/read?")
    return [workload for workload in make_worst_case_mix() if not workload.path.startswith(blocking_paths)]


def make_storage_and_ocr_mix() -> list[Workload]:
    """Return the worst-case workloads for few-shot examples, the photo library and batches of pages."""
    paths = (EXAMPLES_PATH, _LIBRARY_PATH, "/v1/digits/read/batch")
    return [workload for workload in make_worst_case_mix() if workload.path.startswith(paths)]


def make_typical_mix() -> list[Workload]:
    """Return workloads with ordinary inputs for each kind of route, including a few invalid files."""
    photos = workloads.load_photos()
    invalid_files = [b"notes", photos[0][:2000]]
    pages = workloads.load_pages()[::4]
    first_page, second_page = (open_source(page).opaque(1200) for page in pages[:2])
    documents = [
        encode_image(first_page, format_name, save_all=True, append_images=[Image.fromarray(second_page)])
        for format_name in ("PDF", "TIFF")
    ]
    group_photos = _make_group_photos()
    portraits = [path.read_bytes() for path in workloads.list_lfw_people()[0]]
    return [
        make_workload(DIGITS_PATH, [*workloads.load_digits()[:200], *invalid_files]),
        make_workload(PHOTOS_PATH, [*photos[::50], *workloads.make_large_photos(), *invalid_files], per_request=1),
        make_workload("/v1/models/corel-dbm-svm/batch", photos[::25], per_request=4),
        make_workload("/v1/digits/read", [*pages, *documents]),
        make_workload(
            "/v1/images/preview", [*documents, encode_image(first_page, "WEBP"), encode_image(first_page, "JXL")]
        ),
        make_workload(f"{EXAMPLES_PATH}beach", photos[100:140], per_request=2),
        make_workload(f"{EXAMPLES_PATH}bus", photos[300:340], per_request=2),
        make_workload("/v1/models/trial/predict", photos[::20]),
        make_workload("/v1/people/identify/batch", group_photos, per_request=2),
        make_workload(_LIBRARY_PATH, group_photos[:16], per_request=2),
        make_workload("/v1/people/enroll?name=A&face=0&force=true", portraits),
    ]


def _make_group_photos() -> list[bytes]:
    """Return JPEG files with 1 to 50 faces, all of different sizes."""
    faces = [open_source(file).opaque(workloads.LFW_SIZE)[40:210, 50:200] for file in workloads.load_portraits()]
    photos = [workloads.tile_images(faces[: rows * columns], columns) for rows, columns in _GROUP_GRIDS]
    return [
        encode_image(np.asarray(cv2.resize(photo, None, fx=scale, fy=scale), np.uint8), "JPEG")
        for photo in photos
        for scale in _GROUP_SCALES
    ]
