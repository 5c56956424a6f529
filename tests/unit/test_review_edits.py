"""Edits of a reading under review, and the training crops that they give."""

import orjson
import pytest

from app.errors import InvalidOptionError
from app.ocr.review.request import parse_review
from app.ocr.review.sheet import describe_sheet, review_file
from tests.support.readings import build_box, build_line, build_reading, build_table

FIRST = 2  # the index of the first value in the header
DEFINITION = {
    "fields": [{"name": name, "box": build_box(0, 0, 50, 50), "pattern": "integer"} for name in ("a", "b", "total")],
    "checks": ["total = a + b"],
}


def apply_edits(reading, *edits, totals=None, definition=None):
    """Return the response after `edits`, each sent with the state that the previous response gave."""
    file = {"file": "a.png", "reading": reading}
    for edit in edits or [None]:
        body = orjson.dumps({"files": [file | ({"edit": edit} if edit else {})], "definition": definition})
        files, parsed_definition = parse_review(body, None)
        field_names = parsed_definition and parsed_definition.list_value_names()
        result = describe_sheet([review_file(files[0], parsed_definition, totals)], field_names)
        file = result["files"][0]
    return result


def build_edit(action, row, column, text=""):
    return {"action": action, "row": row, "column": FIRST + column, "text": text}


def build_addition(text, x, y, width=0, height=0):
    return {"action": "add", "page": 1, "box": build_box(x, y, width, height), "text": text}


def list_texts(result):
    return [[cell["text"] for cell in row["cells"][slice(*result["value_columns"])]] for row in result["rows"]]


def list_crops(result):
    """Return the label, and the left and right edge, of each crop."""
    cells = [cell for row in result["rows"] for cell in row["cells"] if "crop" in cell]
    return [
        (cell["text"], *(cell["crop"]["center_x"] + side * cell["crop"]["width"] / 2 for side in (-1, 1)))
        for cell in cells
    ]


def build_split_number():
    return build_reading(lines=[build_line(("1371", 100, 60, 0), ("45", 270, 60, 1)), build_line(("8", 100, 160, 0))])


def build_form(*texts):
    fields = [
        {
            "name": field["name"],
            "text": text,
            "status": "ok",
            "confidence": 0.9,
            "box": build_box(100, 100 * index, 200, 60),
            "candidates": [text, text[:-1] + "9"],
            "needs_review": False,
        }
        for index, (field, text) in enumerate(zip(DEFINITION["fields"], texts, strict=False))
    ]
    return build_reading() | {"forms": [{"page": 1, "aligned": bool(fields), "fields": fields, "checks": []}]}


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (build_edit("set", 1, 1, "9"), [["1371", "45"], ["8", "9"]]),
        (build_edit("set", 1, 3, "２x3"), [["1371", "45", "", ""], ["8", "", "", "2×3"]]),
        (build_edit("set", 0, 0, "13 71"), [["13", "71", "45"], ["8", "", ""]]),
        (build_edit("set", 0, 1, ""), [["1371"], ["8"]]),
        (build_edit("set", 1, 0, ""), [["1371", "45"]]),
        (build_edit("join", 0, 0), [["137145"], ["8"]]),
        (build_edit("insert_row", 0, 0), [["1371", "45"], ["", ""], ["8", ""]]),
        (build_edit("delete_row", 0, 0), [["8"]]),
        (build_addition("5", 130, 132), [["1371", "45"], ["5", ""], ["8", ""]]),
        (build_addition("5", 300, 180), [["1371", "45"], ["8", "5"]]),
        (build_addition("5", 30, 180), [["", "1371", "45"], ["5", "8", ""]]),
        (build_addition("5", 130, 20), [["5", ""], ["1371", "45"], ["8", ""]]),
    ],
)
def test_edit_of_lines(edit, expected):
    assert list_texts(apply_edits(build_split_number(), edit)) == expected


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (build_edit("split", 0, 0, "1 2"), [["1", "2", "34"], ["", "56", "7"]]),
        (build_edit("split", 1, 1, "5 6"), [["12", "34", ""], ["5", "6", "7"]]),
        (build_edit("split", 1, 2, "7 0"), [["12", "34", "", ""], ["", "56", "7", "0"]]),
        (build_edit("join", 0, 0), [["1234", "", ""], ["", "56", "7"]]),
        (build_edit("set", 0, 3, "8"), [["12", "34", "", "8"], ["", "56", "7", ""]]),
        (build_edit("insert_row", 0, 0), [["12", "34", ""], ["", "", ""], ["", "56", "7"]]),
        (build_edit("delete_row", 0, 0), [["", "56", "7"]]),
        (build_addition("8", 350, 260), [["12", "34", ""], ["", "56", "7"], ["", "8", ""]]),
        (build_addition("8", 500, 30), [["", "", "8"], ["12", "34", ""], ["", "56", "7"]]),
    ],
)
def test_edit_of_table(edit, expected):
    reading = build_reading(tables=[build_table([["12", "34", ""], ["", "56", "7"]])])
    assert list_texts(apply_edits(reading, edit)) == expected


def test_page_with_no_number_can_be_filled():
    assert list_texts(apply_edits(build_reading(), build_edit("set", 0, 0, "4"))) == [["4"]]


def test_correction_follows_its_value_when_rows_move():
    result = apply_edits(build_split_number(), build_edit("set", 1, 0, "3"), build_addition("5", 130, 20))
    assert [row["cells"][FIRST].get("is_checked", False) for row in result["rows"]] == [True, False, True]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (build_edit("set", 0, 0, "l8o"), "not a number"),
        (build_edit("set", 0, 0, "1.5"), "pattern"),
        (build_edit("set", 1, 0, "1"), "not those of a value"),
        (build_edit("set", 0, 3, "1"), "only 3 columns"),
        (build_edit("split", 0, 0, "1 2"), "empty field"),
        (build_edit("join", 0, 2), "no number to the right"),
        (build_edit("delete_row", 0, 0), "exactly one row"),
        (build_addition("1", 10**10, 0), "exceeds"),
    ],
)
def test_invalid_edit_of_form_is_rejected(edit, message):
    with pytest.raises(InvalidOptionError, match=message):
        apply_edits(build_form("12", "30", "42"), edit, definition=DEFINITION)


def test_unaligned_form_is_unreadable_until_typed():
    result = apply_edits(build_form(), build_edit("set", 0, 1, "7"), definition=DEFINITION)
    assert list_texts(result) == [["?", "7", "?"]]


@pytest.mark.parametrize(("checks", "expected_value"), [(DEFINITION["checks"], 12), ([], None)])
def test_field_with_leading_zero_is_number_only_in_check(checks, expected_value):
    file = {"file": "a.png", "reading": build_form("012", "30", "42")}
    files, definition = parse_review(
        orjson.dumps({"files": [file], "definition": DEFINITION | {"checks": checks}}), None
    )
    cell = review_file(files[0], definition, None).rows[0].cells[0]
    assert (cell.text, cell.value) == ("012", expected_value)


def test_checked_cell_of_failed_check_is_no_longer_flagged():
    result = apply_edits(build_form("12", "30", "45"), build_edit("set", 0, 0, "12"), definition=DEFINITION)
    assert [cell.get("is_flagged", False) for cell in result["rows"][0]["cells"][FIRST:-2]] == [False, True, True]
    assert result["checks"][0]["difference"] == "3"


@pytest.mark.parametrize(
    "edits",
    [
        [build_edit("set", 0, 0, "137145"), build_edit("set", 0, 1, "")],
        [build_edit("set", 0, 1, ""), build_edit("set", 0, 0, "137145")],
        [build_edit("set", 0, 0, ""), build_edit("set", 0, 1, "137145")],
        [build_edit("join", 0, 0), build_edit("set", 0, 0, "137145")],
    ],
)
def test_crop_of_reunited_number_covers_both_parts(edits):
    [(label, left, right)] = list_crops(apply_edits(build_split_number(), *edits))
    assert (label, left < 100, right > 342) == ("137145", True, True)


@pytest.mark.parametrize(
    "edit",
    [
        build_edit("set", 0, 0, "137145"),
        build_edit("set", 0, 0, "-1371"),
        build_edit("set", 0, 0, "9999"),
        build_edit("set", 0, 0, "13?1"),
        build_edit("set", 1, 1, "9"),
        build_edit("split", 0, 0, "137 1"),
        build_addition("5", 130, 132),
    ],
)
def test_text_that_its_box_may_not_show_gives_no_crop(edit):
    assert list_crops(apply_edits(build_split_number(), edit)) == []


def test_digit_moved_to_neighbor_gives_no_crop():
    edits = [build_edit("set", 0, 0, "137"), build_edit("set", 0, 1, "145")]
    assert list_crops(apply_edits(build_split_number(), *edits)) == []


def test_drawn_box_gives_crop():
    [(label, left, right)] = list_crops(apply_edits(build_split_number(), build_addition("59", 500, 300, 80, 50)))
    assert (label, left, right) == ("59", 496, 584)


@pytest.mark.parametrize(("text", "labels"), [("42", []), ("49", ["49"]), ("45", ["45"])])
def test_repair_of_sum_gives_crop_only_if_reader_saw_that_text(text, labels):
    result = apply_edits(build_form("12", "30", "45"), build_edit("set", 0, 2, text), definition=DEFINITION)
    assert [label for label, *_ in list_crops(result)] == labels


def test_crop_has_angle_of_field():
    reading = build_form("12", "30", "42")
    reading["forms"][0]["fields"][0]["corners"] = [(100, 0), (200, 100), (170, 130), (70, 30)]
    result = apply_edits(reading, {"action": "confirm_page", "page": 1}, definition=DEFINITION)
    assert result["rows"][0]["cells"][FIRST]["crop"]["angle"] == 45
