"""All settings. Each is a `FIVESIGHT_*` environment variable, which a command's flag overrides."""

from pathlib import Path
from typing import Annotated, Literal, get_args

import platformdirs
from pydantic import Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

# Not `type` statements, whose choices Typer would leave out of its help.
Device = Literal["auto", "cpu", "cuda", "webgpu"]
Task = Literal["digits", "photos", "faces"]

TASKS: tuple[Task, ...] = get_args(Task)
MAX_PIXELS = 120_000_000
MIB = 1 << 20
BUNDLED_READER_NAME = "number-reader"
IMAGENET_MODEL_NAME = "imagenet-mobilenet"
ZERO_SHOT_MODEL_NAME = "siglip-base"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FIVESIGHT_", env_ignore_empty=True, use_attribute_docstrings=True, hide_input_in_errors=True
    )

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("fivesight"))
    """The home directory, which holds all state: the key, the SQLite database, the face pack and your own models. By
    default the platform's user data directory."""
    api_key: SecretStr | None = None
    """The start-up key. If it is not set, the first start generates one, in `api-key` in the home directory."""
    database_url: SecretStr | None = None
    """The database: `postgresql://user:password@host/name` or `sqlite:////absolute/path.db`. By default SQLite, in
    `people.db` in the home directory, which must then be on a local disk."""
    face_pack: Path | None = None
    """A directory with another face detector and embedder. By default the one that `fivesight pull` downloads."""
    datasets: Path = Field(default_factory=lambda values: values["home"] / "datasets")
    """Where training looks for the public data sets. By default `datasets` in the home directory."""

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Field(ge=1, le=65535)] = 8000
    """The port to listen on."""
    workers: PositiveInt | None = None
    """Server processes. By default one for each core that the process may use, up to 8 and as many as fit its memory
    limit."""
    device: Device = "auto"
    """Where models run: `auto`, `cpu`, `cuda` or `webgpu`."""

    digits_model: str = "mnist-cnn"
    """The model for one digit when a request names none."""
    reader_model: str = BUNDLED_READER_NAME
    """The model that reads numbers when a request names none."""
    photos_model: str = "corel-mobilenet"
    """The model for photos when a request names none."""
    faces_model: str = "orl-erbf"
    """The model for faces when a request names none."""

    use_class_names: bool = True
    """Whether taught models may use their class names and descriptions. The first teaching then downloads SigLIP
    (813 MB), and a photo takes about three times as long."""

    max_request_bytes: PositiveInt = 32 * MIB
    """The maximum size of a request body, in bytes."""
    max_pixels: PositiveInt = MAX_PIXELS
    """The maximum width times height of an image, read from its header before decoding. Raising it also raises the
    memory limit of one decode."""
    max_batch: PositiveInt = 256
    """The maximum number of images in a batch."""
    max_pages: PositiveInt = 50
    """The maximum number of pages in a PDF or TIFF that is sent for reading."""
    max_held_bytes: PositiveInt = 80 * MIB
    """How many bytes of request bodies and unsent responses each worker buffers. A request beyond that gets a 503."""
    max_queue_seconds: PositiveFloat = 10
    """How long an image may wait in a queue before it gets a 503."""
    upload_stall_seconds: PositiveFloat = 10
    """How long an upload may pause before it gets a 408."""
    log_requests: bool = True
    """Whether each request gets a line in the log."""

    @property
    def models(self) -> Path:
        return self.home / "models"

    def ensure_home(self) -> Path:
        """Create the home directory if necessary, readable only by its owner, and return it."""
        self.home.mkdir(0o700, parents=True, exist_ok=True)
        return self.home

    def get_default_model(self, task: Task) -> str:
        """Return the name of the default classifier for `task`."""
        return {"digits": self.digits_model, "photos": self.photos_model, "faces": self.faces_model}[task]
