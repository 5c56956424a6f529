"""Validation of a person's name."""

from typing import NewType

from app.storage.collation import clean_text

Name = NewType("Name", str)
"""A name that `clean_name` has validated."""


def clean_name(name: str) -> Name:
    """Return `name` in Unicode NFC, stripped. Raise if it is empty, too long or has control characters."""
    return Name(clean_text(name, "name"))
