"""Opens a collection for the `fivesight people` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.terminal import track_progress
from app.settings import Settings

if TYPE_CHECKING:
    from app.people.gallery import Gallery
    from app.people.store import PeopleStore

DirectoryArgument = Annotated[Path, typer.Argument(exists=True, file_okay=False)]


def open_store(collection: str) -> PeopleStore:
    """Return the store of `collection` in the configured database."""
    from app.people.store import PeopleStore
    from app.storage.database import Database

    return PeopleStore(Database.from_settings(Settings()), collection)


def open_gallery(collection: str) -> Gallery:
    """Load the face pack, re-embed the faces that lack its embeddings, and return the gallery of `collection`."""
    from app.people.gallery import Gallery
    from app.people.reembedding import FaceReembedding
    from app.runtime.catalog import Catalog
    from app.runtime.process import configure_process

    configure_process()
    store = open_store(collection)
    pack = Catalog(Settings()).get_face_pack()
    FaceReembedding(store, pack).run(track_progress)
    return Gallery(store, pack)
