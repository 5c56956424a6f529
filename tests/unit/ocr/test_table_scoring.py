from pathlib import Path

import pytest

from tests.support.tables import LabelledTable, compare_cells


def compare_rows(labels, rows, has_value_labels=True):
    """Return the outcomes for the rows `labels`, given a response with one table of `rows`."""
    values = {(row, column): text for row, texts in enumerate(labels) for column, text in enumerate(texts)}
    cells = [
        {
            "row": row,
            "column": column,
            "text": text,
            "status": "uncertain" if "?" in text else "ok" if text else "empty",
        }
        for row, texts in enumerate(rows)
        for column, text in enumerate(texts)
    ]
    results = compare_cells(LabelledTable(Path(), values, has_value_labels), {"tables": [{"cells": cells}]})
    return [result.outcome for result in results]


@pytest.mark.parametrize(
    ("label", "text", "expected"),
    [
        *[("0.04", text, "right") for text in ("0.04", ".04", "04")],
        *[("2.45", text, "wrong") for text in ("24.5", "-2.45", "2,45")],
        ("2.45", "2.4?", "flagged"),
        ("2.45", "", "missed"),
        ("", "1", "invented"),
    ],
)
def test_value_is_scored(label, text, expected):
    assert compare_rows([["7.77", "8.88", label]], [["1871", "1872", "1873"], ["7.77", "8.88", text]])[-1] == expected


def test_printed_label_needs_its_point():
    assert compare_rows([["7.77", "2.45"]], [["7.77", "245"]], has_value_labels=False) == ["right", "wrong"]


def test_value_in_another_row_is_not_right():
    assert compare_rows([["1.11"], ["2.22"], ["3.33"]], [["1.11"], ["2.22"], [""], ["3.33"]])[-1] == "missed"
