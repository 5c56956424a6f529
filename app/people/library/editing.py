"""A user's changes to a library: correcting its groups and labels, and deleting photos and faces."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from app.people.checks import Check, Overrides
from app.people.errors import UnknownPhotoError
from app.people.library import assignments, collages, tombstones
from app.people.library.assignments import FaceState
from app.people.library.ids import derive_enrolled_face_id
from app.people.library.store import Library
from app.people.store import delete_face_rows
from app.storage.schema.people import library_collages, library_faces, library_files, library_photos, library_rejections

_QUERY_BATCH_SIZE = 500


def set_group_ignored(library: Library, group_id: str, is_ignored: bool) -> None:
    """Hide the group `group_id` from the default listing if `is_ignored`, or else show it again."""
    with _begin_edit(library) as connection:
        library.read_group_state(connection, group_id)
        state = FaceState.IGNORED if is_ignored else FaceState.GROUPED
        connection.execute(library_faces.update().where(library_faces.c.group_id == group_id).values(state=state))


def merge_groups(library: Library, source_id: str, target_id: str, overrides: Overrides) -> None:
    """Move the faces of the group `source_id` into the group `target_id`. `overrides` can skip `same_photo`."""
    with _begin_edit(library) as connection:
        library.read_group_state(connection, source_id)
        new_values = {"group_id": target_id, "state": library.read_group_state(connection, target_id)}
        is_in_target = library_faces.c.group_id == target_id
        collages.check_shared_photos(connection, source_id, is_in_target, is_overridden=Check.SAME_PHOTO in overrides)
        connection.execute(library_faces.update().where(library_faces.c.group_id == source_id).values(new_values))
        assignments.move_rejections(connection, source_id, target_id)
        assignments.delete_rejections(connection, is_in_target, target_id)


def reject_face(library: Library, face_id: str) -> None:
    """Remove `face_id` from its person or group, and record that it must not be assigned there again.

    If naming its group enrolled the face, that enrolment is deleted too.
    """
    with library.store.begin_revision() as (connection, revision):
        face = library.read_face(connection, face_id)
        if target_id := face["person_id"] or face["group"]:
            connection.execute(library_rejections.insert().values(face_id=face_id, target_id=target_id))
            update = library_faces.update().where(library_faces.c.id == face_id)
            connection.execute(update.values(state=FaceState.NEW, person_id=None, group_id=None))
            delete_face_rows(connection, [derive_enrolled_face_id(face_id)], revision)
            assignments.mark_changed(connection, library.store.collection)


def set_collage(library: Library, photo_id: str, is_collage: bool) -> None:
    """Set whether `photo_id` may show one person several times, and have its faces matched and clustered again.

    Faces that a user has named or ignored keep their assignments.
    """
    with _begin_edit(library) as connection:
        if library.read_photo_row(connection, photo_id)["collage"] == is_collage:
            return
        if is_collage:
            collages.mark_collages(connection, [photo_id])
        else:
            connection.execute(library_collages.delete().where(library_collages.c.photo_id == photo_id))
        is_automatic = library_faces.c.state.in_([FaceState.MATCHED, FaceState.GROUPED])
        update = library_faces.update().where(library_faces.c.photo_id == photo_id, is_automatic)
        connection.execute(update.values(state=FaceState.NEW, person_id=None, group_id=None))


def delete_files(library: Library, references: Iterable[str]) -> int:
    """Delete the records of the files `references`, and the photos that have no other file. Return the photo count."""
    has_files = sa.exists().where(library_files.c.photo_id == library_photos.c.id)
    photo_count = 0
    with _begin_edit(library) as connection:
        for batch in itertools.batched(references, _QUERY_BATCH_SIZE, strict=False):
            in_batch = library.filter_collection(library_files) & library_files.c.reference.in_(batch)
            photo_ids = connection.scalars(library_files.delete().where(in_batch).returning(library_files.c.photo_id))
            deletion = library_photos.delete().where(library_photos.c.id.in_(photo_ids.all()), ~has_files)
            photo_count += connection.execute(deletion).rowcount
    return photo_count


def delete_photo(library: Library, photo_id: str, reference: str | None) -> None:
    """Delete the photo `photo_id` with its files and faces. With `reference`, delete only that one of its files."""
    references = library.get_photo(photo_id)["references"]
    if reference is not None and reference not in references:
        raise UnknownPhotoError(f"The photo {photo_id!r} has no reference {reference!r}.")
    delete_files(library, references if reference is None else [reference])


def delete_all_photos(library: Library) -> None:
    """Delete every photo of `library` with its faces. Tombstones and enrolled people remain."""
    with _begin_edit(library) as connection:
        connection.execute(library_photos.delete().where(library.filter_collection(library_photos)))


def erase_group(library: Library, group_id: str) -> None:
    """Delete the faces of the group `group_id`, and leave tombstones for their files."""
    with _begin_edit(library) as connection:
        library.read_group_state(connection, group_id)
        connection.execute(library_rejections.delete().where(library_rejections.c.target_id == group_id))
        tombstones.erase_faces(library.store.database, connection, library_faces.c.group_id == group_id)


def erase_person_faces(library: Library, person_id: str) -> None:
    """Delete the faces labelled `person_id`, and leave tombstones for their files. The person stays enrolled."""
    library.store.get_person(person_id)  # raises for a person of another collection
    with _begin_edit(library) as connection:
        tombstones.erase_faces(library.store.database, connection, library_faces.c.person_id == person_id)


@contextlib.contextmanager
def _begin_edit(library: Library) -> Iterator[sa.Connection]:
    """Yield a transaction that holds the collection's lock, and increments the library's revision."""
    with library.store.lock_collection() as (connection, _):
        yield connection
        assignments.mark_changed(connection, library.store.collection)
