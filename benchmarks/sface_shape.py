"""A face pack whose embedder has SFace's layers and random weights. It costs as much as the default pack, but its
embeddings mean nothing."""

import shutil
from pathlib import Path

import numpy as np

from app.runtime.face_manifest import DETECTOR_FILE_NAME, EMBEDDER_FILE_NAME, MANIFEST_FILE_NAME, FacePackManifest
from app.runtime.graph_writer import INPUT_NAME, GraphWriter
from app.vision.faces import FACE_CROP_SIZE

SFACE_SHAPE_NAME = "yunet-sface-shape"

_STEM_CHANNELS = 32
# The output channels and the stride of each depthwise-separable block.
_BLOCKS = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1))
_FEATURE_COUNT = 1024 * 7 * 7
_EMBEDDING_SIZE = 128
_MANIFEST = FacePackManifest(
    name=SFACE_SHAPE_NAME, pixel_mean=127.5, pixel_std=128, verify_threshold=0.363, identify_threshold=0.5
)


def write_sface_shaped_pack(directory: Path, detector_pack: Path) -> Path:
    """Write the pack to `directory`, with the detector of the pack in `detector_pack`, and return `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(detector_pack / DETECTOR_FILE_NAME, directory / DETECTOR_FILE_NAME)
    (directory / EMBEDDER_FILE_NAME).write_bytes(_build_embedder())
    (directory / MANIFEST_FILE_NAME).write_text(_MANIFEST.model_dump_json())
    return directory


def _build_embedder() -> bytes:
    """Return a MobileNetV1 with batch normalization and PReLU after every convolution, and one dense layer."""
    op = GraphWriter()
    rng = np.random.default_rng(0)

    def add_convolution(planes: str, shape: tuple[int, int, int, int], stride: int = 1, group: int = 1) -> str:
        channel_count, _, kernel_size, _ = shape
        weights = rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        planes = op("Conv", planes, weights, strides=[stride] * 2, pads=[kernel_size // 2] * 4, group=group)
        ones = np.ones(channel_count)
        planes = op("BatchNormalization", planes, ones, rng.normal(0, 0.1, channel_count), 0 * ones, ones)
        return op("PRelu", planes, rng.uniform(0, 0.5, (channel_count, 1, 1)))

    planes = add_convolution(INPUT_NAME, (_STEM_CHANNELS, 3, 3, 3))
    in_channels = _STEM_CHANNELS
    for out_channels, stride in _BLOCKS:
        planes = add_convolution(planes, (in_channels, 1, 3, 3), stride, group=in_channels)
        planes = add_convolution(planes, (out_channels, in_channels, 1, 1))
        in_channels = out_channels
    weights = rng.normal(0, _FEATURE_COUNT**-0.5, (_EMBEDDING_SIZE, _FEATURE_COUNT))
    embedding = op("Gemm", op("Flatten", planes), weights, np.zeros(_EMBEDDING_SIZE), transB=1)
    return op.serialize_model([1, 3, FACE_CROP_SIZE, FACE_CROP_SIZE], embedding, [1, _EMBEDDING_SIZE], np.float32)
