import json

import pytest

from app.ocr.forms.checks import apply_checks
from app.ocr.forms.definition import parse_definition
from app.ocr.forms.errors import InvalidTemplateError
from app.ocr.forms.expressions import parse_check
from app.ocr.forms.totals import check_totals

BOX = {"x": 0, "y": 0, "width": 500, "height": 500}
SHAPES = {"a": None, "b": None, "net pay": None, "grid": (3, 2), "sums": (1, 2)}


def build_value(name, text, candidates=()):
    """Return a value with `text`, which is unreadable if that is None."""
    status = {None: "unreadable", "": "empty"}.get(text) or ("uncertain" if "?" in text else "ok")
    return {"name": name, "text": text or "", "status": status, "confidence": 0.5, "candidates": list(candidates)}


def run_checks(checks, **texts):
    """Return the results of `checks` and the values. Each of `texts` is a text, or a tuple of it and its candidates."""
    values = {
        name: build_value(name, text[0], text[1:]) if isinstance(text, tuple) else build_value(name, text)
        for name, text in texts.items()
    }
    equations = [equation for check in checks for equation in parse_check(check, dict.fromkeys(texts))]
    return apply_checks(equations, values), values


def check_table(rows, totals):
    cells = [
        {**build_value("", "" if text == "words" else text), "row": row, "column": column, "box": BOX}
        | ({"status": "words"} if text == "words" else {})
        for row, texts in enumerate(rows)
        for column, text in enumerate(texts)
    ]
    table = {"page": 1, "row_count": len(rows), "column_count": len(rows[0]), "cells": cells}
    (result,) = check_totals({"tables": [table], "lines": [], "digits": []}, totals)["totals"]
    return {check["expression"]: check["passed"] for check in result["checks"]}


@pytest.mark.parametrize(
    ("check", "coefficients", "constant"),
    [
        ("a = b + 2.5", {"a": 1, "b": -1}, -2.5),
        ('-a + b + b = "net pay"', {"a": -1, "b": 2, "net pay": -1}, 0),
        ("a = sum(grid[2:3, 1]) - grid[1,2]", {"a": 1, "grid[2,1]": -1, "grid[3,1]": -1, "grid[1,2]": 1}, 0),
        ("sum(sums) = 100", {"sums[1,1]": 1, "sums[1,2]": 1}, -100),
    ],
)
def test_check_is_parsed_into_coefficients(check, coefficients, constant):
    (equation,) = parse_check(check, SHAPES)
    assert (equation.coefficients, equation.constant) == (coefficients, constant)


@pytest.mark.parametrize(
    ("check", "last_expression"),
    [
        ("column_totals(grid)", "grid[3,2] = sum(grid[1:2,2])"),
        ("row_totals(grid)", "grid[3,2] = sum(grid[3,1])"),
        ("sums = column_totals(grid)", "sums[1,2] = sum(grid[1:3,2])"),
    ],
)
def test_totals_expand_to_equations_that_parse_alike(check, last_expression):
    assert parse_check(check, SHAPES)[-1:] == parse_check(last_expression, SHAPES)


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ("a = c", "no field is named 'c'"),
        ("a = b * 2", r"found '\*'"),
        ("a + b", "found the end"),
        ("a = b = 1", "found '='"),
        ("a = __import__('os')", "no field is named '__import__'"),
        ("a = a", "depends on no field"),
        ("a = grid", "needs sum"),
        ("a = grid[4,1]", "not within 1:3"),
        ("a = b[1,1]", "not a table"),
        ("column_totals(sums)", "only one cell"),
        ("sums = row_totals(grid)", "each of the 3 rows"),
    ],
)
def test_invalid_check_is_rejected(check, message):
    with pytest.raises(ValueError, match=message):
        parse_check(check, SHAPES)


@pytest.mark.parametrize(
    ("a", "b", "total", "has_passed"),
    [
        ("0.1", "0.2", "0.3", True),
        ("012", "", "12", True),
        (".50", "1,25", "1.75", True),
        ("1,200", "300", "1500", True),
        ("1.200,50", "(0,50)", "1200", True),
        ("6+1/2", "1/2", "7", True),
        ("9007199254740992", "1", "9007199254740992", False),
        ("0.1", "0.2", "0.31", False),
        ("5", None, "5", False),
        ("5", "12:30", "5", False),
    ],
)
def test_sum_is_exact(a, b, total, has_passed):
    (result,), _ = run_checks(["total = a + b"], a=a, b=b, total=total)
    assert result["passed"] is has_passed


def test_passed_check_confirms_uncertain_value():
    _, values = run_checks(["total = a + b"], a=("1?", "12", "17"), b="3", total="15")
    assert (values["a"]["text"], values["a"]["status"], values["a"]["needs_review"]) == ("12", "ok", False)


def test_values_whose_errors_could_cancel_stay_uncertain():
    _, values = run_checks(["total = a + b"], a=("1?", "11", "17"), b="", total=("1?", "11", "17"))
    assert values["a"]["status"] == values["total"]["status"] == "uncertain"


def test_failed_check_suggests_candidate_and_keeps_text():
    (result,), values = run_checks(["total = a + b"], a=("1?", "17", "12"), b="3", total="15")
    assert result["suggestions"] == [{"cell": "a", "text": "12"}]
    assert values["a"]["text"] == "1?"


def test_failed_check_marks_only_its_own_values_for_review():
    _, values = run_checks(["total = a"], a="1", total="2", other="3")
    assert [name for name, value in values.items() if value["needs_review"]] == ["a", "total"]


def test_arithmetic_error_gets_no_suggestion():
    (result,), _ = run_checks(["total = a + b"], a="12", b="3", total="16")
    assert result["suggestions"] == []


def test_only_unreadable_value_gets_suggestion_with_same_decimals():
    (result,), _ = run_checks(["total = a + b"], a=None, b="1,25", total="3,75")
    assert result["suggestions"] == [{"cell": "a", "text": "2,50"}]


def test_suggestion_does_not_break_passed_check():
    results, _ = run_checks(["a = b", "total = a"], a=("17", "17", "12"), b="17", total="12")
    assert results[1]["suggestions"] == []


def test_column_totals_skip_numeric_heading_and_label_column():
    rows = [["words", "1901", "1902"], ["1", "2.5", "4"], ["2", "1.5", "4"], ["words", "4.0", "9"]]
    expected = {"table[4,2] = sum(table[2:3,2])": True, "table[4,3] = sum(table[2:3,3])": False}
    assert check_table(rows, "columns") == expected


def test_row_totals_skip_row_numbers():
    expected = {"table[1,4] = sum(table[1,2:3])": True, "table[2,4] = sum(table[2,2:3])": True}
    assert check_table([["1", "20", "30", "50"], ["2", "", "7", "7"]], "rows") == expected


def build_field(name="a", **members):
    return {"name": name, "box": BOX, **members}


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"fields": []}, "at fields: List should have at least 1"),
        ({"fields": [{"name": "a"}]}, "at fields.0.box: Field required"),
        ({"fields": [build_field(patern="d")]}, "at fields.0.patern"),
        ({"fields": [build_field(pattern="x")]}, "at fields.0.pattern: pattern has an invalid alternative"),
        ({"fields": [build_field("page")]}, "reserved"),
        ({"fields": [build_field("a[1]")]}, "at fields.0.name"),
        ({"fields": [build_field(), build_field()]}, "2 fields are named 'a'"),
        ({"fields": [build_field(row_count=2)]}, "both row_count and column_count"),
        ({"fields": [build_field(box={**BOX, "width": 1})]}, "at least 4 pixels"),
        ({"fields": [build_field(row_count=50, column_count=50)]}, "2500 fields and table cells"),
        ({"fields": [build_field()], "checks": ["a = b"]}, "in the check 'a = b', no field is named 'b'"),
        ({"fields": [build_field(row_count=40, column_count=40)], "checks": ["sum(a) = 1"] * 13}, "20000 terms"),
    ],
)
def test_invalid_definition_is_rejected(definition, message):
    with pytest.raises(InvalidTemplateError, match=message):
        parse_definition(json.dumps(definition))
