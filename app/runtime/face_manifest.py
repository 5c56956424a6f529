"""A face pack on disk: its directory, its file names and its manifest, which replaces the two model cards."""

import sys
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, PositiveFloat, model_validator

from app.settings import Settings

DETECTOR_FILE_NAME = "detector.onnx"
EMBEDDER_FILE_NAME = "embedder.onnx"
MANIFEST_FILE_NAME = "pack.json"

_CONTAINER_DIRECTORY = Path(sys.prefix, "share", "face-pack")  # where the Dockerfile installs the pack


class FacePackManifest(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    name: str
    pixel_mean: float
    pixel_std: PositiveFloat
    verify_threshold: float
    """The cosine similarity above which two faces are the same person's."""
    identify_threshold: float
    """The cosine similarity to a person's template that identifies them, among 100 people with five faces each."""

    @model_validator(mode="after")
    def _validate_threshold_order(self) -> Self:
        if not -1 < self.verify_threshold < self.identify_threshold < 1:
            raise ValueError("the thresholds must satisfy -1 < verify_threshold < identify_threshold < 1")
        return self


def get_pack_directory(settings: Settings) -> Path:
    """Return `settings.face_pack` if it is set, else the container's pack if it has one, else `face-pack` in home."""
    if settings.face_pack:
        return settings.face_pack
    return _CONTAINER_DIRECTORY if is_pack_installed(_CONTAINER_DIRECTORY) else settings.home / "face-pack"


def is_pack_installed(directory: Path) -> bool:
    """Return whether `directory` has a manifest, which a download writes last."""
    return (directory / MANIFEST_FILE_NAME).exists()
