"""Writes `imagenet-mobilenet`. Nothing is trained: the graph of `corel-mobilenet` already holds the pretrained
backbone and the weights of its ImageNet classifier, so this model adds only the bias and the labels."""

from pathlib import Path

import onnx
import timm
from timm.data.imagenet_info import ImageNetInfo

from app.runtime.card import GRAPH_FILE, Calibration, Card
from app.runtime.shared_backbone import FEATURES_NAME, WEIGHTS_NAME
from app.runtime.staging import stage_directory, write_files
from app.vision.preprocessors import Photo
from training.export import create_provenance
from training.methods.mobilenet import LARGE_WEIGHTS

_THRESHOLD = 0.5
# Label smoothing left the network underconfident. This minimizes the log loss of 465 ImageNet and Caltech-101 photos.
_TEMPERATURE = 0.75
_CALIBRATION_IMAGE_COUNT = 465
# ImageNet's first name for each of these classes is also another class's.
_LABEL_OVERRIDES = {134: "crane (bird)", 264: "Cardigan Welsh corgi", 517: "crane (machine)", 639: "tank suit"}
# The ImageNet weights are the last 1,000 columns. The padding is the probability of "none of these".
_HEAD_SOURCE = f"""
<ir_version: 10, opset_import: ["" : 20]>
head (float[batch, dimensions] {FEATURES_NAME}, float[dimensions, columns] {WEIGHTS_NAME})
    => (float[batch, 1001] probabilities)
<int64[1] start = {{-1000}}, int64[1] end = {{1000000}}, int64[1] axis = {{1}}, int64[4] padding = {{0, 0, 0, 1}}>
{{
    class_weights = Slice({WEIGHTS_NAME}, start, end, axis)
    logits = Gemm<alpha = {1 / _TEMPERATURE}, beta = {1 / _TEMPERATURE}>({FEATURES_NAME}, class_weights, class_bias)
    class_probabilities = Softmax(logits)
    probabilities = Pad(class_probabilities, padding)
}}
"""


def write_imagenet_model(directory: Path) -> None:
    """Write the model's card and its head to `directory`."""
    head = onnx.parser.parse_model(_HEAD_SOURCE)
    bias = timm.create_model(LARGE_WEIGHTS, pretrained=True).state_dict()["classifier.bias"].numpy()
    head.graph.initializer.append(onnx.numpy_helper.from_array(bias, "class_bias"))
    descriptions = ImageNetInfo().label_descriptions()
    labels = [_LABEL_OVERRIDES.get(index, names.split(",")[0]) for index, names in enumerate(descriptions)]
    provenance = create_provenance(
        "pretrained",
        f"ImageNet-1k (Deng and others), on which Ross Wightman trained timm/{LARGE_WEIGHTS}",
        "The weights are under Apache-2.0. ImageNet is published for research.",
        image_count=0,
        seed=0,
        seconds=0,
    )
    with stage_directory(directory) as staging_directory:
        Card(
            name=directory.name,
            task="photos",
            description="MobileNetV3 (Apache-2.0) with ImageNet's 1,000 classes",
            preload=False,
            threshold=_THRESHOLD,
            training=provenance,
            checksums=write_files(staging_directory, {GRAPH_FILE: head.SerializeToString()}),
            labels=labels,
            preprocessing=Photo(side=224),
            backbone="corel-mobilenet",
            calibration=Calibration(
                temperature=_TEMPERATURE, unfamiliar_distance=None, images=_CALIBRATION_IMAGE_COUNT
            ),
        ).write(staging_directory)
