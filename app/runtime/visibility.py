"""Which keys may use a model. The rule follows from the model's directory and card."""

from pathlib import Path
from typing import NamedTuple

from app.errors import ModelLoadError
from app.runtime.card import AnyCard, Card, Kind, read_card
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from app.settings import ZERO_SHOT_MODEL_NAME

ADMIN_COLLECTION = "default"

# Pretrained models that are downloaded into the user's models directory, with the kind of each.
_HUB_MODEL_KINDS: dict[str, Kind] = {"dinov2-small": "embedder", ZERO_SHOT_MODEL_NAME: "zero-shot"}


class Visibility(NamedTuple):
    """By default, a model needs a key, which may be of any collection."""

    is_public: bool = False
    """Whether it needs no key on a server that is open to loopback."""
    collection: str | None = None
    """The collection to which it is restricted."""
    has_personal_labels: bool = False
    """Whether its labels name real people, so that only an admin key may list them."""


PUBLIC = Visibility(is_public=True)
_PERSONAL = Visibility(collection=ADMIN_COLLECTION, has_personal_labels=True)


def read_visibility(directory: Path) -> Visibility:
    """Return the visibility of the model in `directory`, whose card may be invalid."""
    try:
        return get_visibility(directory, read_card(directory))
    except ModelLoadError:
        return _PERSONAL  # the strictest, since it may be a face model


def get_visibility(directory: Path, card: AnyCard) -> Visibility:
    """Return the visibility of the model in `directory`, given its `card`."""
    if directory.parent == BUNDLED_MODELS_DIRECTORY or _HUB_MODEL_KINDS.get(card.name) == card.kind:
        return PUBLIC
    if card.task != "faces":
        return Visibility(collection=card.collection)
    # A bundled recipe that was trained again still names only the volunteers of a public data set.
    bundled_model = BUNDLED_MODELS_DIRECTORY / card.name
    bundled_card = read_card(bundled_model) if bundled_model.is_dir() else None
    if isinstance(card, Card) and isinstance(bundled_card, Card) and bundled_card.labels == card.labels:
        return Visibility(collection=card.collection)
    return _PERSONAL
