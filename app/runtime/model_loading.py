"""Loading a model directory as the class that its card's kind needs."""

import functools
from pathlib import Path

from app.runtime.card import AnyCard, Card, GraphCard, ReaderCard, ZeroShotCard, read_card
from app.runtime.graph_classifier import FindFace, GraphClassifier
from app.runtime.model import Model
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from app.runtime.visibility import get_visibility
from app.runtime.zero_shot import ZeroShotModel
from app.settings import Device


def load_model(directory: Path, device: Device, find_face: FindFace) -> Model[AnyCard]:
    """Load the model in `directory` on `device`. A classifier whose card has `finds_face` calls `find_face`.

    A kind with a class of its own has a card class in `AnyCard`, and a case here.
    """
    card = read_card(directory)
    model: Model[AnyCard]
    match card:
        case Card():
            model = GraphClassifier(card, directory, device, find_face)
        case ZeroShotCard():
            model = ZeroShotModel(card, directory, device)
        case GraphCard() | ReaderCard():
            model = Model(card, functools.partial(card.read_verified_graph, directory), device)
    model.origin = "shipped" if directory.parent == BUNDLED_MODELS_DIRECTORY else "folder"
    model.visibility = get_visibility(directory, card)
    return model
