"""Checks that a face pack works with this pipeline, on a bundled sample. It says nothing of the pack's accuracy."""

import importlib.resources
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from app.errors import NoFacePackError
from app.runtime.face_pack import FacePack
from app.runtime.runner import Array
from app.vision.decode import Picture, Pixels, open_picture
from app.vision.faces import FACE_CROP_SIZE

_SAMPLE = importlib.resources.files("app.runtime") / "sample_face.png"
_MARGIN = 64
_VARIANT_SCALE = 1.5
_VARIANT_ANGLE_DEGREES = 10
_NOISE_GRID_SIZES = (2, 4, 8, 16)


def check_face_pack(directory: Path) -> None:
    """Load the pack in `directory`, and raise `NoFacePackError` unless it recognizes the sample face.

    It must detect the face, match it with a mirrored, rotated and enlarged copy, and not match it with noise. That
    fails for a wrong graph, a wrong pixel scaling, or thresholds outside the embedder's range.
    """
    pack = FacePack(directory, "cpu")
    sample = ImageOps.expand(
        Image.fromarray(open_picture(_SAMPLE.read_bytes()).opaque(FACE_CROP_SIZE)), _MARGIN, "gray"
    )
    variant = ImageOps.scale(ImageOps.mirror(sample).rotate(_VARIANT_ANGLE_DEGREES), _VARIANT_SCALE)
    embedding = _embed_only_face(pack, sample)
    genuine_similarity = embedding @ _embed_only_face(pack, variant)
    noise_similarity = np.mean([embedding @ pack.embed_crop(_draw_noise(size)) for size in _NOISE_GRID_SIZES])
    threshold = pack.manifest.identify_threshold
    if not noise_similarity < threshold < genuine_similarity:
        raise NoFacePackError(
            f"The face pack failed its check: identify_threshold ({threshold}) must lie between the sample face's "
            f"similarity to noise ({noise_similarity:.3f}) and to a copy of itself ({genuine_similarity:.3f})."
        )


def _embed_only_face(pack: FacePack, image: Image.Image) -> Array:
    image_faces = pack.find_faces(Picture.from_pixels(np.asarray(image)))
    faces = image_faces.list_confirmed_faces()
    if len(faces) != 1:
        raise NoFacePackError(f"The face pack failed its check: it detects {len(faces)} faces in a sample of one.")
    ((crop, _),) = image_faces.crop_refined_faces(faces)
    return pack.embed_crop(crop)


def _draw_noise(grid_size: int) -> Pixels:
    """Return a crop that interpolates a grid of `grid_size` x `grid_size` random colors."""
    colors = np.random.default_rng(grid_size).integers(256, size=(grid_size, grid_size, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(colors).resize((FACE_CROP_SIZE, FACE_CROP_SIZE)))
