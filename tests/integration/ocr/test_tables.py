import re

import numpy as np
import pytest

from tests.support import page_images, tables
from tests.support.environment import require_directory
from tests.support.table_images import TablePage, extract_cell_texts, generate_amounts, mask_words, simulate_photo

LABELS = ("Rent", "Office paper", "Wages", "Fuel", "Repairs")
LEDGER = [
    ["Item", "North", "South", "West"],
    *([label, *row] for label, row in zip(LABELS, generate_amounts(5, 3), strict=True)),
]
LEDGER_EDGES = (30, 250, 400, 550, 700)


def render_ledger(rows=LEDGER, rules="hv"):
    page = TablePage(730, 100 + 46 * len(rows))
    page.draw_table(rows, LEDGER_EDGES, 50, rules=rules, alignments="l")
    return page


def replace_cell(rows, row_index, column_index, text):
    rows = [list(row) for row in rows]
    rows[row_index][column_index] = text
    return rows


@pytest.fixture
def read_tables(read):
    """Return a function that reads an image, and returns the cell texts of each table."""
    return lambda image, **options: [extract_cell_texts(table) for table in read(image, **options)["tables"]]


@pytest.fixture
def load_fault():
    directory = require_directory("FIVESIGHT_TEST_FAULTS") / "33facc3"
    return lambda name: (directory / name).read_bytes()


@pytest.mark.parametrize("rules", ["hv", "h", "v", ""])
def test_table_in_curved_oblique_photo_is_read(read_tables, rules):
    photo = simulate_photo(render_ledger(rules=rules).pixels, degrees=-9, taper=0.16, curvature=0.03)
    assert read_tables(photo) == [mask_words(LEDGER)]


def test_sideways_table_is_read(read_tables):
    assert read_tables(np.ascontiguousarray(np.rot90(render_ledger().pixels))) == [mask_words(LEDGER)]


def test_gutters_divide_partly_ruled_table(read_tables):
    page = render_ledger(rules="h")
    for x in (30, 250, 700):
        page.draw_line(x, 50, x, 326)
    assert read_tables(page.pixels) == [mask_words(LEDGER)]


def test_double_rules_add_no_rows_or_columns(read_tables):
    page = render_ledger()
    for line in [(23, 43, 707, 43), (23, 333, 707, 333), (23, 43, 23, 333), (707, 43, 707, 333), (257, 50, 257, 326)]:
        page.draw_line(*line)
    assert read_tables(page.pixels) == [mask_words(LEDGER)]


def test_empty_rows_and_columns_and_dashes_are_empty(read_tables):
    rows = [LEDGER[0], ["Rent", "7", "", ""], ["", "", "", ""], ["Fuel", "-", "", "8.25"], ["Wages", "1", "", "16.50"]]
    assert read_tables(render_ledger(rows).pixels) == [mask_words(rows)]


@pytest.mark.parametrize("rules", ["hv", ""])
def test_title_page_number_and_second_table_add_no_columns(read, rules):
    summary = [["Year", "Share"], ["2021", "9.3"], ["2022", "16.6"], ["2023", "23.9"]]
    page = TablePage(730, 760)
    page.draw_text("Annual report 2024", 365, 30, "m")
    bottom = page.draw_table(LEDGER, LEDGER_EDGES, 90, rules=rules, alignments="l")
    page.draw_table(summary, (150, 330, 620), bottom + 90, rules=rules, alignments="mm")
    page.draw_text("12", 365, 735, "m")
    reading = read(page.pixels)
    assert list(map(extract_cell_texts, reading["tables"])) == [mask_words(LEDGER), mask_words(summary)]
    assert [line["in_table"] for line in reading["lines"]] == [False, *[True] * 8, False]


def test_bank_statement_keeps_sparse_columns(read_tables):
    rows = [
        ["Date", "Details", "Debit", "Credit"],
        ["10/03/2024", "Travel to the depot", "85.20", ""],
        ["11/03/2024", "Rent", "640.00", ""],
        ["14/03/2024", "Bank interest", "", "3.75"],
        ["20/03/2024", "Fuel", "52.18", ""],
    ]
    page = TablePage(900, 330)
    page.draw_table(rows, (20, 220, 560, 720, 880), 50, alignments="ll")
    assert read_tables(page.pixels) == [mask_words(rows)]


def test_drifting_handwriting_stays_in_its_row(read_tables):
    rows = [["48", "305", "27"], ["260", "52", "84"], ["36", "908", "65"], ["243", "90", "38"]]
    page = page_images.create_blank_page(640, 470)
    for row_index, row in enumerate(rows):
        for column_index, (text, drift) in enumerate(zip(row, (0, -14, 20), strict=True)):
            page_images.draw_handwriting(page, text, 40 + 210 * column_index, 60 + 90 * row_index + drift)
    assert read_tables(page) == [rows]


def test_lines_and_digits_are_built_from_cells(read):
    reading = read(render_ledger(replace_cell(LEDGER, 2, 2, "")).pixels)
    cells = [cell for cell in reading["tables"][0]["cells"] if cell["text"]]
    numbers = [number for line in reading["lines"] for number in line["numbers"]]
    assert [(item["column"], item["text"], item["confidence"]) for item in numbers] == [
        (item["column"], item["text"], item["confidence"]) for item in cells
    ]
    assert "".join(digit["label"] for digit in reading["digits"]) == "".join(filter(str.isdigit, reading["text"]))


def test_cell_box_is_its_grid_cell(read):
    cell = read(render_ledger().pixels)["tables"][0]["cells"][5]
    assert cell["box"] == pytest.approx({"x": 250, "y": 96, "width": 150, "height": 46}, abs=4)


def test_two_numbers_in_cell_are_joined_by_space(read_tables):
    rows = replace_cell(LEDGER, 2, 1, "48    27")
    assert read_tables(render_ledger(rows).pixels)[0][2][1] == "48 27"


def test_second_number_in_column_of_single_numbers_is_uncertain(read_tables):
    rows = replace_cell(generate_amounts(9, 4), 2, 1, "48    27")
    cells = read_tables(render_ledger(rows).pixels)[0]
    assert [text for row in cells for text in row if "?" in text] == [cells[2][1]]


def test_integer_in_decimal_column_stays_as_written(read_tables):
    assert read_tables(render_ledger(replace_cell(LEDGER, 3, 2, "245")).pixels)[0][3][2] == "245"


def test_printed_parentheses_are_a_sign(read_tables):
    assert read_tables(render_ledger(replace_cell(LEDGER, 3, 2, "(24.50)")).pixels)[0][3][2] == "(24.50)"


def test_handwritten_estimates_in_parentheses_are_uncertain(read):
    require_directory("FIVESIGHT_DATASETS")
    sheet = tables.load_table_set("rainfall-ten-year", "tuning")[5]
    texts = [cell["text"] for table in read(sheet.file.read_bytes())["tables"] for cell in table["cells"]]
    assert "?4.90?" in texts
    assert not [text for text in texts if re.fullmatch(r"\([\d.]+\)", text)]


def test_blot_is_not_empty(read):
    page = render_ledger(replace_cell(LEDGER, 2, 2, ""))
    for x in range(470, 510, 8):
        page.draw_line(x, 155, x + 16, 176, gray_level=20)
        page.draw_line(x + 16, 155, x, 176, gray_level=20)
    assert read(page.pixels)["tables"][0]["cells"][10]["status"] in ("unreadable", "uncertain", "words")


@pytest.mark.parametrize(("threshold", "expected"), [(0.75, "uncertain"), (0, "ok")])
def test_pattern_and_threshold_apply_to_cells(read, threshold, expected):
    page = render_ledger(replace_cell(LEDGER, 1, 1, "2027")).pixels
    cells = read(page, pattern="d{1,3}.dd", threshold=threshold)["tables"][0]["cells"]
    assert [cell["status"] for cell in cells[5:8]] == [expected, "ok", "ok"]


def test_digit_classifier_labels_cells(read_tables):
    rows = [["20", "305"], ["48", "90"], ["260", "33"]]
    assert read_tables(page_images.render_table(rows), model="mnist-cnn") == [rows]


def test_sudoku_is_table(read_tables):
    rows = [
        [str((3 * row + column) % 9 + 1) * ((row + 2 * column) % 3 != 1) for column in range(9)] for row in range(9)
    ]
    page = TablePage(510, 510, font_size=34)
    page.draw_table(rows, range(30, 481, 50), 30, pitch=50, rules="hv", alignments="m" * 9)
    assert read_tables(page.pixels) == [rows]


def test_stacked_comb_fields_are_numbers_without_padding(read):
    page = TablePage(350, 330, font_size=36)
    page.draw_table(["407", "-38", "X92", "615"], range(100, 251, 50), 50, pitch=56, rules="hv", alignments="mmm")
    reading = read(page.pixels)
    assert reading["text"] == "407\n38\n92\n615"
    assert reading["tables"] == []


@pytest.mark.parametrize(
    ("row_pitch", "column_pitch"), [(28, 28), (70, 70), (85, 880)], ids=["fine", "coarse", "lined"]
)
def test_notebook_paper_is_no_table(read, row_pitch, column_pitch):
    texts = ("2027 481", "90635", "7 52.4", "3318")
    page = page_images.render_lines(*texts)
    page[22::row_pitch] //= 2
    page[:, 15::column_pitch] //= 2
    assert read(page)["tables"] == []


def test_aligned_sums_are_no_table(read_tables):
    page = TablePage(570, 260)
    rows = [text.split() for text in ("12 + 7 = 19", "340 + 25 = 365", "81 + 14 = 95")]
    page.draw_table(rows, (40, 150, 230, 330, 410, 530), alignments="mmmmm")
    assert read_tables(page.pixels) == []


def test_column_missing_on_first_page_is_inserted(read_tables):
    first_rows = [[label, north, "", west] for label, north, _, west in LEDGER[1:]]
    pages = [render_ledger(rows, rules="").pixels for rows in (first_rows, LEDGER[1:])]
    assert read_tables(page_images.encode_document(pages, "TIFF")) == [mask_words(first_rows), mask_words(LEDGER[1:])]


def test_empty_column_on_second_page_is_kept(read_tables, load_fault):
    assert read_tables(load_fault("empty-column-on-page-2.pdf"))[1][1] == ["7641", "", "931.79"]


def test_single_digit_cells_are_read(read_tables, load_fault):
    assert [row[1] for row in read_tables(load_fault("single-digit-cells.pdf"))[0]] == list("123456789" * 3)


def test_values_do_not_fuse_across_rules(read_tables, load_fault):
    assert read_tables(load_fault("rain-cells-merge.jpg"))[0][1][4:7] == ["28.45", "27.48", "32.03"]


def test_crop_with_raised_points_has_one_value_per_cell(read_tables, load_fault):
    first_row = read_tables(load_fault("raised-point.jpg"))[0][-8]
    assert first_row[0] in ("1", "?")
    assert first_row[1:4] == ["29.95", "30.42", "42.0"]


def test_dash_in_comb_field_is_padding(read, load_fault):
    assert read(load_fault("boxed-dash-68.jpg"))["text"] == "68"


def test_form_with_watermark_is_read_upright(read, datasets):
    reading = read((datasets / "forms/tally-scans/test19.jpg").read_bytes())
    assert reading["pages"][0]["angle"] == 0
    assert "228" in reading["text"].split()


def test_rainfall_sheet_keeps_empty_columns_and_rows(read, datasets):
    sheet = tables.load_table_set("rainfall-ten-year", "tuning")[0]
    reading = read(sheet.file.read_bytes())
    assert [(table["row_count"], table["column_count"]) for table in reading["tables"]] == [(17, 12)]
    assert tables.score_table(sheet, reading).compute_percentages()["right"] > 85
