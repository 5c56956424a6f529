"""A loaded face pack, which runs the detector and the embedder."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from app.errors import NoFacePackError, StartupError
from app.runtime.card import GraphCard, compute_checksum
from app.runtime.face_graphs import adapt_detector, adapt_embedder
from app.runtime.face_manifest import (
    DETECTOR_FILE_NAME,
    EMBEDDER_FILE_NAME,
    MANIFEST_FILE_NAME,
    FacePackManifest,
    is_pack_installed,
)
from app.runtime.model import Model
from app.runtime.runner import Array
from app.settings import Device
from app.vision.abstention import AbstentionError
from app.vision.decode import Picture, Pixels
from app.vision.faces import FACE_CROP_SIZE, MIN_FACE_SIZE
from app.vision.faces.alignment import REFINEMENT_SIZE
from app.vision.faces.detection import COARSE_EDGE, FINE_EDGE, SMALL_FACES_EDGE
from app.vision.faces.image_faces import ImageFaces

_EMBEDDING_VERSION = 1  # increment this when a stored crop would get a different embedding, so that all are re-embedded
_GPU_INPUT_EDGES = (REFINEMENT_SIZE, COARSE_EDGE, 2 * COARSE_EDGE, FINE_EDGE, SMALL_FACES_EDGE)
_GPU_INPUT_SHAPES = [(1, edge, edge, 3) for edge in _GPU_INPUT_EDGES]
_CROP_SHAPE = (FACE_CROP_SIZE, FACE_CROP_SIZE, 3)

_make_card = functools.partial(GraphCard, task="faces", description="Part of the face pack", checksums={})
_DETECTOR_CARD = _make_card(kind="detector", name="face-detector", input_shapes=_GPU_INPUT_SHAPES)
_EMBEDDER_CARD = _make_card(kind="embedder", name="face-embedder", input_shapes=[(1, *_CROP_SHAPE)])


class FacePack:
    """Loads the pack in `directory` onto `device`. Raises `NoFacePackError` if it is missing or invalid."""

    def __init__(self, directory: Path, device: Device) -> None:
        if not is_pack_installed(directory):
            raise NoFacePackError(
                f"No face pack is installed. Run `fivesight pull`, or set FIVESIGHT_FACE_PACK to a directory with "
                f"{DETECTOR_FILE_NAME}, {EMBEDDER_FILE_NAME} and {MANIFEST_FILE_NAME}."
            )
        try:
            self.manifest = FacePackManifest.model_validate_json(
                (directory / MANIFEST_FILE_NAME).read_text("utf-8-sig")
            )
            normalization = self.manifest.pixel_mean, self.manifest.pixel_std
            embedder_file = _GraphFile(directory / EMBEDDER_FILE_NAME)
            detector_file = _GraphFile(directory / DETECTOR_FILE_NAME)
            self.embedder = Model(
                _EMBEDDER_CARD, lambda: adapt_embedder(embedder_file.read_bytes(), *normalization), device
            )
            self.detector = Model(_DETECTOR_CARD, lambda: adapt_detector(detector_file.read_bytes()), device)
        except StartupError:
            raise
        except Exception as error:  # the errors of onnx and protobuf share no base class
            cause = error.__cause__ or error
            raise NoFacePackError(
                f"The face pack cannot be loaded ({cause}). Run `fivesight pull`, or fix it."
            ) from error
        embedder_identity = f"{embedder_file.checksum} {normalization} {_EMBEDDING_VERSION}"
        self.fingerprint = compute_checksum(embedder_identity.encode())[:16]
        """Stored with each embedding. Embeddings are comparable only if their fingerprints are equal."""
        self.dimensions = self.embedder.run(np.zeros((1, *_CROP_SHAPE), np.uint8))[0].shape[1]

    def find_faces(self, image: Picture, *, small_faces: bool = False, pixels: Pixels | None = None) -> ImageFaces:
        """Detect the faces in `image`. `ImageFaces` describes the options."""
        return ImageFaces(image, self._run_detector, small_faces=small_faces, pixels=pixels)

    def embed_crop(self, crop: Pixels) -> Array:
        """Return the L2-normalized embedding, of length `dimensions`, of an aligned 112 x 112 RGB `crop`."""
        return self.embed_crops([crop])[0]

    def embed_crops(self, crops: Sequence[Pixels]) -> list[Array]:
        """Return the result of `embed_crop` for each of `crops`. A GPU computes them in one call."""
        embeddings = self.embedder.runner.run_unbatched(crops)
        return [embedding / np.linalg.norm(embedding) for embedding in embeddings]

    def crop_main_face(self, image: Picture) -> Picture:
        """Return the aligned crop of the most prominent face in `image`, for a classifier trained on such crops."""
        image_faces = self.find_faces(image)
        if not image_faces.faces:
            raise AbstentionError("unfamiliar")
        if image_faces.faces[0].size < MIN_FACE_SIZE:
            raise AbstentionError("too_small")
        return Picture.from_pixels(image_faces.crop_face(image_faces.faces[0]))

    def _run_detector(self, images: Sequence[Pixels]) -> list[Sequence[Array]]:
        """Return the detector's outputs for each of `images`, which have one shape. This is a `Detector`."""
        padded_images = [self.detector.pad(image[None])[0] for image in images]
        results = zip(self.detector.runner.run_each(padded_images), images, padded_images, strict=True)
        return [_remove_padding(outputs, image.shape, padded.shape) for outputs, image, padded in results]


def _remove_padding(outputs: Sequence[Array], shape: Sequence[int], padded_shape: Sequence[int]) -> Sequence[Array]:
    """Return the detector's `outputs` for a square of `padded_shape`, without the cells outside an image of `shape`."""
    if padded_shape == shape:
        return outputs
    height, width = shape[:2]
    padded_edge = padded_shape[0]
    # Each output is a flattened square grid, of shape (cell count, channels).
    grids = [output.reshape(math.isqrt(len(output)), -1, output.shape[1]) for output in outputs]
    cropped = [grid[: height * len(grid) // padded_edge, : width * len(grid) // padded_edge] for grid in grids]
    return [grid.reshape(-1, grid.shape[2]) for grid in cropped]


class _GraphFile:
    """A file that is read more than once, and must not change in between."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.checksum = ""
        """Of the first read."""

    def read_bytes(self) -> bytes:
        data = self._path.read_bytes()
        checksum = compute_checksum(data)
        self.checksum = self.checksum or checksum
        if checksum != self.checksum:
            raise NoFacePackError(f"The face pack's {self._path.name} has changed since it was loaded.")
        return data
