"""The model card, `card.json`: the metadata that the service needs to run a model's graph."""

import contextlib
import hashlib
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, TypeAdapter, ValidationError

from app.errors import ModelLoadError
from app.settings import Task
from app.vision.preprocessors import Preprocessor, Scan

CARD_FORMAT = 1
CARD_FILE = "card.json"
GRAPH_FILE = "model.onnx"
ESTIMATOR_FILE = "model.pkl"
EXAMPLES_DIRECTORY = "examples"
FIRST_STAGE_FILE = "first-look.onnx"
TEXT_GRAPH_FILE = "text.onnx"
TOKENIZER_FILE = "spiece.model"
MODEL_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")

Kind = Literal["classifier", "embedder", "detector", "reader", "zero-shot"]


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Calibration(_FrozenModel):
    """Parameters fitted on validation data. The graph already applies them."""

    temperature: float
    unfamiliar_distance: float | None
    """The feature distance to the nearest training images at which an input is out-of-distribution with probability
    0.5. Null if the network has a rejection logit."""
    images: int


class Metrics(_FrozenModel):
    measured_on: str
    images: int
    accuracy: float
    """Top-1 accuracy."""
    interval: tuple[float, float]
    """Wilson's 95% interval for the accuracy."""
    labelled_rightly: float
    labelled_wrongly: float
    calibration_error: float
    """Expected calibration error, over ten equal bins of confidence."""


class Provenance(_FrozenModel):
    method: str
    data: str
    terms: str
    images: int
    seed: int
    seconds: float
    versions: dict[str, str]


class BaseCard(_FrozenModel):
    """The fields of every kind of model."""

    format: int = CARD_FORMAT
    kind: Kind
    name: str
    task: Task
    description: str
    collection: str | None = None
    """If set, only keys of this collection and admin keys may use the model. An export has its source's."""
    preload: bool = True
    """False for a model whose graph is loaded only when it is first used."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    metrics: Metrics | None = None
    training: Provenance | None = None
    checksums: dict[str, str]
    """The SHA-256 of each file."""

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Return the card in `directory`. Raise if it is invalid, or is not of this class."""
        card = read_card(directory)
        if not isinstance(card, cls):
            raise build_load_error(directory.name, f"its kind is '{card.kind}'", "Choose another model")
        return card

    def to_json(self) -> str:
        """Return the card as the JSON text of `card.json`."""
        return self.model_dump_json(indent=2) + "\n"

    def write(self, directory: Path) -> None:
        """Write the card to `card.json` in `directory`."""
        (directory / CARD_FILE).write_text(self.to_json(), encoding="utf-8")

    def verify_file(self, directory: Path, file_name: str) -> None:
        """Raise unless `file_name` in `directory` matches the card's checksum. The file is not held in memory."""
        with self._open_file(directory, file_name) as file:
            self._compare_checksum(file_name, hashlib.file_digest(file, "sha256").hexdigest())

    def read_verified_graph(self, directory: Path, file_name: str = GRAPH_FILE) -> bytes:
        """Return the bytes of `file_name` in `directory`, after verifying them against the card's checksum.

        The checksum of a pickled estimator is verified too; it is never unpickled.
        """
        if ESTIMATOR_FILE in self.checksums:
            self.verify_file(directory, ESTIMATOR_FILE)
        with self._open_file(directory, file_name) as file:
            data = file.read()
        self._compare_checksum(file_name, compute_checksum(data))
        return data

    @contextlib.contextmanager
    def _open_file(self, directory: Path, file_name: str) -> Iterator[io.BufferedReader]:
        try:
            with (directory / file_name).open("rb") as file:
                yield file
        except OSError as error:
            raise build_load_error(self.name, f"{file_name} cannot be read ({error.strerror})") from None

    def _compare_checksum(self, file_name: str, checksum: str) -> None:
        if checksum != self.checksums.get(file_name):
            raise build_load_error(self.name, f"{file_name} does not match the checksum in its card")


class Card(BaseCard):
    """A classifier. Its graph takes a uint8 batch of what `preprocessing` returns. It gives a probability for each
    label, and a last one for "none of these"."""

    kind: Literal["classifier"] = "classifier"
    labels: list[str]
    preprocessing: Preprocessor
    embedder: str | None = None
    """For a few-shot model, the embedder in use."""
    backbone: Literal["corel-mobilenet"] | None = None
    """The bundled model whose graph precedes this one's, which is then only a head."""
    finds_face: bool = False
    """Whether the main face is found and aligned before pre-processing."""
    first_look: Annotated[float, Field(ge=0, le=1)] | None = None
    """The min confidence at which the cascade's first stage is accepted, so that the main graph is not run."""
    first_look_rejection: Annotated[float, Field(ge=0, le=1)] | None = None
    """The min probability of "none of these" at which the first stage is accepted too."""
    first_look_preprocessing: Scan | None = None
    """The first stage's own pre-processing. Without one, it takes the main graph's input."""
    threshold: Annotated[float, Field(ge=0, le=1)]
    """The confidence below which the model abstains."""
    calibration: Calibration
    training: Provenance
    input_type: ClassVar[str] = "uint8"

    @property
    def input_shapes(self) -> list[tuple[int, ...]]:
        return [(1, *self.preprocessing.shape)]


class ShapedCard(BaseCard):
    """A graph whose card lists the shapes of its one input."""

    input_shapes: Annotated[list[tuple[PositiveInt, ...]], Field(min_length=1)]
    """Smallest first. CUDA is warmed on each, and its inputs are padded to the first that fits."""
    input_type: Literal["uint8", "float32"] = "uint8"


class GraphCard(ShapedCard):
    """A kind with no model class of its own. The caller prepares its input and interprets its outputs."""

    kind: Literal["embedder", "detector"]


class ReaderCalibration(_FrozenModel):
    """A logistic regression on the features of a recognized number."""

    bias: float
    weights: dict[str, float]
    numbers: int
    """The count of numbers that it was fitted on."""


class ReaderCard(ShapedCard):
    """A number recognizer. Given a text line, its graph outputs a probability for each class at each frame."""

    kind: Literal["reader"] = "reader"
    alphabet: str
    finder: str
    """The name of its character detector."""
    threshold: Annotated[float, Field(ge=0, le=1)]
    """The confidence below which a number holds a `?`."""
    calibration: ReaderCalibration
    writing: ReaderCalibration
    """Gives the probability that a detection is text, and not a similar pattern in a photo."""


class ZeroShotCard(ShapedCard):
    """Image and text encoders. `logit_scale * cosine + logit_bias` is the logit that a text fits an image."""

    kind: Literal["zero-shot"] = "zero-shot"
    logit_scale: float
    logit_bias: float
    fingerprint: str
    """Of the image encoder's graph, which is too large to parse at each start."""


AnyCard = Card | GraphCard | ReaderCard | ZeroShotCard
_CARD_ADAPTER: TypeAdapter[AnyCard] = TypeAdapter(Annotated[AnyCard, Field(discriminator="kind")])


def read_card(directory: Path) -> AnyCard:
    """Return the card in `directory`, whose name becomes the model's name. `kind` defaults to `classifier`."""
    try:
        fields = {"kind": "classifier", **json.loads((directory / CARD_FILE).read_bytes()), "name": directory.name}
    except (OSError, ValueError, TypeError) as error:
        raise build_load_error(
            directory.name, f"{CARD_FILE} cannot be read ({getattr(error, 'strerror', error)})"
        ) from None
    # The version is checked first, because a newer card may differ in any other way.
    version = fields.get("format")
    if isinstance(version, int) and version > CARD_FORMAT:
        cause = f"its format is version {version}, newer than this release's {CARD_FORMAT}"
        raise build_load_error(directory.name, cause, "Upgrade Fivesight")
    try:
        return _CARD_ADAPTER.validate_python(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        field = ".".join(map(str, first_error["loc"][1:])) or "kind"
        raise build_load_error(directory.name, f"{CARD_FILE} is invalid at {field} ({first_error['msg']})") from None


def compute_checksum(data: bytes) -> str:
    """Return the SHA-256 of `data` in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


def build_load_error(name: str, cause: str, hint: str = "Copy or train it again") -> ModelLoadError:
    """Return the error for the model `name`, which cannot be loaded because of `cause`."""
    return ModelLoadError(f"The model '{name}' was refused: {cause}. {hint}.")
