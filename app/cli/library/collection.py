"""Opens a collection's library, and declares the option that overrides its checks."""

from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.collection import open_gallery, open_store
from app.people.checks import Check

if TYPE_CHECKING:
    from app.people.library.store import Library

OverrideOption = Annotated[list[Check] | None, typer.Option(help="A check to skip, by its error code. Repeatable.")]


def open_labelled_library(collection: str) -> Library:
    """Update the labels and groups in the library of `collection`, and return it. This loads the face pack."""
    from app.people.library.labelling import update_labels
    from app.people.library.store import Library

    gallery = open_gallery(collection)
    update_labels(gallery)
    return Library(gallery.store)


def open_library(collection: str) -> Library:
    from app.people.library.store import Library

    return Library(open_store(collection))
