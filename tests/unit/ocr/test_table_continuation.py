import copy

import pytest

from app.ocr.tables.continuation import align_continued_tables
from tests.support.table_images import extract_cell_texts

PAGE_WIDTH = 1000


def build_response(page_number, right_edges, shift=0, has_table=True):
    """Return a one-page response with three rows of numbers that end at `right_edges` + `shift` and spell them."""
    cells = []
    lines = []
    for row in range(3):
        numbers = [
            {
                "text": str(right),
                "column": column,
                "confidence": 1,
                "box": {"x": right + shift - 60, "y": 40 * row, "width": 60, "height": 20},
            }
            for column, right in enumerate(right_edges)
        ]
        cells += [{**number, "row": row, "status": "ok"} for number in numbers]
        lines.append({"page": page_number, "numbers": numbers, "in_table": has_table})
    table = {"page": page_number, "row_count": 3, "column_count": len(right_edges), "cells": cells}
    page = {"page": page_number, "width": PAGE_WIDTH, "height": 1400, "angle": 0}
    return {"lines": lines, "tables": [table] * has_table, "pages": [page]}


def align_first_rows(*responses):
    return [extract_cell_texts(table)[0] for table in align_continued_tables(responses)[1]]


@pytest.mark.parametrize("shift", [0, 30])
def test_column_missing_on_second_page_is_inserted(shift):
    rows = align_first_rows(build_response(1, [200, 400, 600]), build_response(2, [200, 600], shift))
    assert rows == [["200", "400", "600"], ["200", "", "600"]]


def test_pages_that_lack_different_columns_get_all():
    edges = ([200, 600, 800], [200, 800], [200, 400, 800])
    rows = align_first_rows(*(build_response(page, page_edges) for page, page_edges in enumerate(edges, 1)))
    assert rows == [["200", "", "600", "800"], ["200", "", "", "800"], ["200", "400", "", "800"]]


def test_different_table_keeps_its_columns():
    rows = align_first_rows(build_response(1, [200, 400, 600]), build_response(2, [300, 750]))
    assert rows == [["200", "400", "600"], ["300", "750"]]


@pytest.mark.parametrize("has_table", [True, False])
def test_numbers_have_columns_of_merged_table(has_table):
    responses = [build_response(1, [200, 400, 600]), build_response(2, [200, 600], has_table=has_table)]
    lines, _ = align_continued_tables(responses)
    assert [number["column"] for number in lines[-1]["numbers"]] == [0, 2]


def test_page_responses_are_not_modified():
    responses = [build_response(1, [200, 600]), build_response(2, [200, 400, 600])]
    original = copy.deepcopy(responses)
    align_continued_tables(responses)
    assert responses == original
