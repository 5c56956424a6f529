"""Enrols a face or renames a person, after checking that the person is not enrolled under another name."""

from collections.abc import Sequence

import numpy as np

from app.people.checks import NO_OVERRIDES, Check, Overrides
from app.people.errors import DuplicatePersonError, SimilarNameError
from app.people.gallery import Gallery
from app.people.matching import get_issue_severity
from app.people.names import Name
from app.people.quality import normalize_embedding
from app.people.store import Enrolled, NewFace, PeopleStore, Person


def enrol_face(gallery: Gallery, name: Name, face: NewFace, overrides: Overrides = NO_OVERRIDES) -> Enrolled:
    """Add `face` to the person called `name`, who is created if needed. The checks in `overrides` are skipped."""
    check_not_duplicate_person(gallery, name, [face], overrides)
    return gallery.store.add_face(name, face)


def check_not_duplicate_person(gallery: Gallery, name: Name, faces: Sequence[NewFace], overrides: Overrides) -> None:
    """Raise if `name` or `faces` match another enrolled person, unless that check is in `overrides`.

    A person who is enrolled under two names matches both, and so is identified as neither.
    """
    if Check.SIMILAR_NAME not in overrides:
        _check_similar_name(gallery.store, name)
    if Check.LOOKS_LIKE_ANOTHER not in overrides:
        _check_similar_face(gallery, name, faces)


def rename_person(store: PeopleStore, person_id: str, name: Name, merge: bool, overrides: Overrides) -> Person:
    """Call `store.rename_person`, unless `name` is similar to another person's and `overrides` lacks that check."""
    if Check.SIMILAR_NAME not in overrides and store.get_person(person_id)["name"] != name:
        _check_similar_name(store, name, person_id)
    return store.rename_person(person_id, name, merge)


def _check_similar_name(store: PeopleStore, name: Name, own_id: str | None = None) -> None:
    person = store.find_person_by_similar_name(name)
    if person and person["name"] != name and person["person_id"] != own_id:
        raise SimilarNameError(
            f"'{person['name']}' is enrolled already, and differs from '{name}' only in case, spaces or punctuation.",
            person={"person_id": person["person_id"], "name": person["name"]},
        )


def _check_similar_face(gallery: Gallery, name: Name, faces: Sequence[NewFace]) -> None:
    template = normalize_embedding(np.mean([face.embedding for face in faces], axis=0))
    (matches,) = gallery.search([template], [max(get_issue_severity(face.quality_issue) for face in faces)], 2)
    own_margin = next((match.margin for match in matches if match.name == name), -1.0)
    if matches and matches[0].margin >= max(0, own_margin + gallery.thresholds.tie_tolerance):
        best = matches[0]
        raise DuplicatePersonError(
            f"This looks like '{best.name}', who is enrolled already.",
            person={"person_id": best.person_id, "name": best.name},
            confidence=gallery.thresholds.compute_confidence(best.margin),
        )
