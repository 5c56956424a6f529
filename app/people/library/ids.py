"""The ids of a library's photos, faces and groups."""

import itertools
import secrets
import time
import uuid
from collections.abc import Iterator

_RANDOM_BITS = 22


def generate_ids() -> Iterator[str]:
    """Return an endless iterator of consecutive ids, each of 16 hexadecimal digits.

    The high bits are the time in milliseconds, so rows that are added together are adjacent in tables and indexes.
    """
    milliseconds = time.time_ns() // 1_000_000
    first_id = (milliseconds << _RANDOM_BITS) + secrets.randbits(_RANDOM_BITS)
    return map("{:016x}".format, itertools.count(first_id))


def derive_enrolled_face_id(face_id: str) -> str:
    """Return the id under which the library face `face_id` is enrolled when its group is named."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, face_id))
