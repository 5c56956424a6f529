"""The models on disk (bundled, the user's, and the face pack), reloaded when their directories change."""

import functools
import logging
import time
from collections.abc import Callable
from pathlib import Path

from app.errors import (
    ModelDownloadingError,
    ModelLoadError,
    ModelNotInstalledError,
    NoFacePackError,
    UnknownModelError,
    WrongTaskError,
)
from app.runtime.card import CARD_FILE, AnyCard
from app.runtime.classifier import Classifier
from app.runtime.downloads import is_hub_offline
from app.runtime.face_manifest import get_pack_directory, is_pack_installed
from app.runtime.face_pack import FacePack
from app.runtime.model import Model
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY, list_model_directories
from app.runtime.model_loading import load_model
from app.runtime.siglip import DOWNLOAD_BYTES, create_siglip_installer
from app.runtime.visibility import Visibility
from app.runtime.watched_directory import WatchedDirectory
from app.settings import ZERO_SHOT_MODEL_NAME, Settings, Task
from app.vision.decode import Picture

log = logging.getLogger("fivesight")

_MAX_LISTED_NAMES = 20


type ModelClass[ModelT] = type[ModelT] | tuple[type[ModelT], ...]
"""What `isinstance` takes. Unlike `type[ModelT]` alone, it lets type checkers accept a protocol."""


class Catalog:
    """A server calls `refresh` and then `get`. A command that needs one model calls `open`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.pack_directory = get_pack_directory(settings)
        self.siglip_installer = create_siglip_installer(settings)
        self._directories: dict[str, WatchedDirectory[Model[AnyCard]]] = {}
        self._previous_paths: dict[str, Path] = {}
        self._pack = WatchedDirectory(functools.partial(FacePack, device=settings.device))

    @property
    def models(self) -> list[Model[AnyCard]]:
        return [watched.loaded for watched in self._directories.values() if watched.loaded]

    @property
    def loaded_pack(self) -> FacePack | None:
        return self._pack.loaded

    def is_default(self, model: Model[AnyCard] | Classifier) -> bool:
        """Return whether `model` is the default for its task."""
        return model.name == self.settings.get_default_model(model.card.task)

    def __contains__(self, name: str) -> bool:
        return name in self._directories

    def get_visibility(self, name: str) -> Visibility | None:
        """Return the visibility of what `get(name)` returns or raises, or None if no directory has that name."""
        watched = self._directories.get(name)
        if watched is None:
            return None
        return watched.loaded.visibility if watched.loaded else watched.error_visibility

    def get_change_time(self, name: str) -> float:
        """Return the `time.monotonic()` at which the directory `name` was last loaded or refused."""
        watched = self._directories.get(name)
        return watched.change_time if watched else time.monotonic()  # another thread may just have evicted it

    def list_load_errors(self, is_visible: Callable[[Visibility], bool]) -> dict[str, str]:
        """Return the error message of each refused directory whose visibility passes `is_visible`, by name."""
        return {
            name: watched.load_error
            for name, watched in self._directories.items()
            if watched.load_error and is_visible(watched.error_visibility)
        }

    def get(self, name: str) -> Model[AnyCard]:
        """Return the loaded model `name`. Raise if there is none, or if its directory failed to load."""
        watched = self._directories.get(name)
        if watched is None:
            raise build_unknown_model_error(name, [model.name for model in self.models if model.visibility.is_public])
        if watched.loaded is None:
            raise ModelLoadError(watched.load_error or "")
        return watched.loaded

    def require[ModelT](
        self, model: Model[AnyCard] | Classifier, kind: ModelClass[ModelT], task: Task | None = None
    ) -> ModelT:
        """Return `model` if it is an instance of `kind` for `task`. Otherwise raise, listing the models that are."""
        if task in (None, model.card.task) and isinstance(model, kind):
            return model
        names = ", ".join(
            candidate.name
            for candidate in self.models
            if isinstance(candidate, kind) and task in (None, candidate.card.task) and candidate.visibility.is_public
        )
        raise WrongTaskError(
            f"The model '{model.name}' is of the kind {model.card.kind}, for {model.card.task}, and cannot do this. "
            + (f"Choose one of {names}." if names else "Choose another.")
        )

    def open[ModelT](self, name_or_path: str | Path, kind: ModelClass[ModelT]) -> ModelT:
        """Load only the model with the name or directory `name_or_path`, which must be an instance of `kind`."""
        paths = list_model_directories(self.settings)
        directory = paths.get(str(name_or_path), Path(name_or_path).resolve())
        if not (directory / CARD_FILE).exists():
            raise build_unknown_model_error(str(name_or_path), list(paths))
        return self.require(self._load_model(directory), kind)

    def open_shared[ModelT](self, name: str, kind: ModelClass[ModelT]) -> ModelT | None:
        """Return the installed model `name`. A server gets the instance that it serves, or None until the next
        `refresh`, so that a large graph is never loaded twice."""
        if not self._directories:
            return self.open(name, kind)
        return self.require(self.get(name), kind) if name in self else None

    def require_zero_shot_model(self) -> None:
        """Raise unless the directory of the zero-shot model is loaded. If it is missing, start to download it."""
        if ZERO_SHOT_MODEL_NAME in self:
            return
        installer = self.siglip_installer
        if not installer.is_installed():
            if is_hub_offline():
                raise ModelNotInstalledError(installer.describe_offline_failure())
            installer.start_install()
            if installer.failure and not installer.is_installing:
                raise ModelNotInstalledError(installer.failure)
        progress = 1 if installer.is_installed() else min(1, installer.measure_downloaded_bytes() / DOWNLOAD_BYTES)
        raise ModelDownloadingError(
            f"{installer.title} is being downloaded, once: {progress:.0%} done. Retry after 5 s.",
            progress=round(progress, 2),
        )

    def get_face_pack(self) -> FacePack:
        """Return the face pack, loading it on first use. Raise if it is missing or invalid."""
        if self._pack.loaded is None and self._pack.load_error is None:  # in a command, which never calls `refresh`
            self._pack.refresh(self.pack_directory)
        if self._pack.loaded is None:
            raise NoFacePackError(self._pack.load_error or "")
        return self._pack.loaded

    def find_face(self, image: Picture) -> Picture:
        """Return the aligned crop of the main face in `image`."""
        return self.get_face_pack().crop_main_face(image)

    def refresh(self) -> None:
        """Load new and changed directories. A model is served until its replacement has loaded, or it is deleted."""
        paths = list_model_directories(self.settings)
        # A directory is briefly absent while it is replaced, so it is evicted only if two refreshes miss it.
        newly_missing = {
            name
            for name, path in self._previous_paths.items()
            if paths.get(name) != path and path.parent != BUNDLED_MODELS_DIRECTORY
        }
        directories = {
            name: watched for name, watched in self._directories.items() if name in paths or name in newly_missing
        }
        for name, path in paths.items():
            watched = directories.setdefault(name, WatchedDirectory(self._load_model))
            if name not in newly_missing and watched.refresh(path):
                log.error("%s", watched.load_error)
        self._directories = directories
        self._previous_paths = paths
        for model in self.models:
            model.release_idle_memory()
        if pack := self.loaded_pack:
            pack.detector.release_idle_memory()
            pack.embedder.release_idle_memory()
        if self._pack.refresh(self.pack_directory) and (
            self.settings.face_pack or is_pack_installed(self.pack_directory)
        ):
            log.error("%s", self._pack.load_error)

    def _load_model(self, directory: Path) -> Model[AnyCard]:
        return load_model(directory, self.settings.device, self.find_face)


def build_unknown_model_error(name: str, known_names: list[str]) -> UnknownModelError:
    """Return the error for the unknown model `name`, which suggests `known_names`."""
    return UnknownModelError(f"There is no model named '{name}'. Choose one of {', '.join(known_names)}.")


def add_few_shot_names(error: UnknownModelError, few_shot_names: list[str]) -> UnknownModelError:
    """Return `error` with the collection's `few_shot_names` added to its suggestions."""
    listed_names = ", ".join(few_shot_names[:_MAX_LISTED_NAMES])
    return UnknownModelError(f"{error} You have taught {listed_names}.") if listed_names else error
