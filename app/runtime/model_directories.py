"""Where model directories are: the bundled ones, and the user's."""

from pathlib import Path

from app.runtime.card import CARD_FILE, MODEL_NAME_PATTERN
from app.settings import Settings

_ROOT = Path(__file__).parents[2]
# A wheel gives the directory a name that cannot collide with another package's.
BUNDLED_MODELS_DIRECTORY = _ROOT / ("models" if (_ROOT / "pyproject.toml").exists() else "fivesight_models")


def list_model_directories(settings: Settings) -> dict[str, Path]:
    """Return each model's directory by name. A user's directory overrides a bundled one of the same name."""
    cards = [*sorted(BUNDLED_MODELS_DIRECTORY.glob(f"*/{CARD_FILE}")), *sorted(settings.models.glob(f"*/{CARD_FILE}"))]
    return {card.parent.name: card.parent for card in cards if MODEL_NAME_PATTERN.fullmatch(card.parent.name)}


def is_model_installed(settings: Settings, name: str) -> bool:
    """Return whether there is a model directory `name`, bundled or the user's."""
    return any((parent / name / CARD_FILE).exists() for parent in (settings.models, BUNDLED_MODELS_DIRECTORY))
