"""Compares a model's outputs on a device with its outputs on the CPU."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from app.people.recognition import embed_main_face
from app.runtime.card import AnyCard, Card, read_card
from app.runtime.dequantization import dequantize_graph
from app.runtime.face_pack import FacePack
from app.runtime.gpu.runner import LocalGpuRunner
from app.runtime.placement import open_runner
from app.runtime.runner import Runner
from app.runtime.shared_backbone import read_complete_graph
from app.settings import Device
from app.vision.decode import Picture, Pixels, open_picture
from tests.support.images import SAMPLES

_SAMPLE_BY_TASK = {"digits": "seven.png", "photos": "beach.jpg", "faces": "face.png"}


class DeviceComparison(NamedTuple):
    difference: float
    """The maximum absolute difference from the CPU's output."""
    uses_float16: bool


def make_sample_inputs(card: AnyCard) -> list[Pixels]:
    """Return three inputs for the graph of `card`: a sample image, and its vertical and horizontal flips."""
    pixels = open_picture((SAMPLES / _SAMPLE_BY_TASK[card.task]).read_bytes()).opaque(1000)
    views = [view.copy() for view in (pixels, pixels[::-1], pixels[:, ::-1])]
    if isinstance(card, Card):
        return [card.preprocessing(Picture.from_pixels(view)) for view in views]
    _, height, width, *channels = card.input_shapes[0]
    resized_views = (np.asarray(cv2.resize(view, (width, height)), np.uint8) for view in views)
    return [view if channels else view[..., 0].copy() for view in resized_views]


def read_graph_file(graph_path: Path) -> bytes:
    """Return the graph at `graph_path`, with its shared backbone if it is only a head."""
    card = read_card(graph_path.parent)
    if isinstance(card, Card) and card.backbone:
        return read_complete_graph(card, graph_path.parent)
    return graph_path.read_bytes()


def open_graph_file(graph_path: Path, device: Device) -> Runner:
    """Return the runner of the graph at `graph_path` on `device`, warmed on the first input shape of its card."""
    card = read_card(graph_path.parent)
    graph = read_graph_file(graph_path)
    return open_runner(card.name, graph, lambda: graph, device, [make_sample_inputs(card)[0][None]])


def compare_with_cpu(graph_path: Path, runner: Runner) -> DeviceComparison:
    """Compare `runner` on a batch with the graph at `graph_path` on the CPU, which for a GPU runs in float32."""
    graph = read_graph_file(graph_path)
    inputs = make_sample_inputs(read_card(graph_path.parent))[:2]
    cpu_runner = Runner(graph if runner.device == "cpu" else dequantize_graph(graph), "cpu", [inputs[0][None]])
    difference = np.abs(np.subtract(runner.run_unbatched(inputs), cpu_runner.run_unbatched(inputs))).max()
    return DeviceComparison(float(difference), _uses_float16(runner))


def compare_graph_file(graph_path: Path, device: Device) -> DeviceComparison:
    """Return the result of `compare_with_cpu` for a new runner on `device`."""
    return compare_with_cpu(graph_path, open_graph_file(graph_path, device))


def compare_face_embeddings(pack: FacePack, pack_directory: Path) -> DeviceComparison:
    """Compare a face's embedding from `pack` with that on the CPU. Detection and alignment also run on each device."""
    image = open_picture((SAMPLES / "face.png").read_bytes())
    actual = embed_main_face(pack, image).embedding
    expected = embed_main_face(FacePack(pack_directory, "cpu"), image).embedding
    assert actual is not None
    return DeviceComparison(float(np.abs(actual - expected).max()), _uses_float16(pack.embedder.runner))


def _uses_float16(runner: Runner) -> bool:
    return isinstance(runner, LocalGpuRunner) and runner.uses_float16
