"""Loads models and images in the test's own process."""

from pathlib import Path

from app.runtime.catalog import Catalog
from app.runtime.classifier import Classifier
from app.settings import Settings
from app.vision.decode import Pixels, open_picture


def open_classifier(directory: Path | str) -> Classifier:
    """Return the classifier in `directory`, on the CPU."""
    return Catalog(Settings(device="cpu")).open(directory, Classifier)


def load_pixels(path: Path) -> Pixels:
    """Return the image file at `path` as full-size RGB."""
    return open_picture(path.read_bytes()).opaque(10_000)
