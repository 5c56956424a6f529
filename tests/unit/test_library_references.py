import os

import pytest

from app.people.library.references import make_reference, resolve_reference

UNUSUAL_NAMES = [
    "no\N{NO-BREAK SPACE}break\N{ZERO WIDTH JOINER}.jpg",
    "trailing.jpg\N{NO-BREAK SPACE}",
    os.fsdecode(b"caf\xe9 [1]/.\xff\xfe.jpg"),
    "line\nbreak\x85.jpg",
    "literal\\xe9\\n\t.jpg",
]


@pytest.mark.parametrize("name", UNUSUAL_NAMES, ids=ascii)
def test_reference_resolves_to_original_path(tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.touch()
    assert resolve_reference(make_reference(path)) == str(path)


def test_reference_of_missing_file_is_returned_unchanged(tmp_path):
    (tmp_path / "cafe.jpg").touch()
    reference = make_reference(tmp_path / os.fsdecode(b"caf\xe9.jpg"))
    assert resolve_reference(reference) == reference
