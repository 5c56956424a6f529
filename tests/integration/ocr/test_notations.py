"""Signs, currencies, superscripts, fractions and displays, scored on their exact text through HTTP."""

import shutil

import cv2
import pytest

from tests.support import exact_text, page_images
from tests.support.commands import run_command
from tests.support.environment import require_directory
from tests.support.images import encode_image
from tests.support.reading import fetch_texts

FAULT_LINES = {
    "tally-filler-is-minus.jpg": ["277", "166", "000", "000"],
    "boxed-dash-68.jpg": ["68"],
    "minus-before-euro.png": ["-433.36", "-106.37", "-545.70", "-833.21"],
    "minus-before-currency-code.png": ["-873.91", "-503.41", "-35.72", "-299.89"],
    "trailing-minus.png": ["622,14-", "899,87", "239,14-", "442,53-"],
    "brackets-with-currency.png": ["(674.46)", "(816.38)", "(492.64)", "(444.58)"],
    "raised-cents.png": ["4.65", "10.95", "15.59", "37.49"],
    "footnote-marks.png": ["427", "283", "792", "440"],
    "mixed-fractions.png": ["6+1/2", "30+3/4", "90+1/4", "73+1/2", "11+3/4", "92+1/4", "58+1/2", "76+3/4", "36+1/4"],
    "six-and-a-half.jpg": ["6+1/2"],
    "one-half.jpg": ["1/2"],
    "space-between-thousands.png": ["53263,15", "54937,36", "128,36", "8224,82"],
    "lcd-148.00.jpg": ["148.00"],
    "wheel-meter.jpg": ["0548"],
}
KNOWN_ERRORS = {
    "six-and-a-half.jpg": "the recognizer is uncertain of the numerator",
    "wheel-meter.jpg": "the recognizer reads the edge of the window as a 1",
}


def read_fault_file(name):
    return (require_directory("FIVESIGHT_TEST_FAULTS") / "33facc3" / name).read_bytes()


@pytest.mark.parametrize("name", FAULT_LINES)
def test_notation_is_read_exactly(read, request, name):
    if name in KNOWN_ERRORS:
        request.applymarker(pytest.mark.xfail(reason=KNOWN_ERRORS[name], strict=True))
    assert read(read_fault_file(name))["text"].splitlines() == FAULT_LINES[name]


def test_foreign_numerals_give_no_confident_number(read):
    assert [text for text in read(read_fault_file("arabic-indic-digits.png"))["text"].split() if "?" not in text] == []


def test_pattern_does_not_make_misread_digit_confident(read):
    first_line = read(read_fault_file("tally-pattern-makes-it-sure.jpg"), pattern="ddd")["lines"][0]["text"]
    assert first_line == "375" or "?" in first_line


def test_crossed_out_number_is_uncertain(read):
    page = page_images.create_blank_page(400, 160)
    right = page_images.draw_handwriting(page, "4815", 60, 60)
    cv2.line(page, (55, 90), (right + 5, 76), 40, 3, cv2.LINE_AA)
    assert "?" in read(page)["text"]


def test_optional_sign_in_pattern_accepts_both_forms(read):
    assert read(page_images.render_lines("-3250", "4815"), pattern="-?dddd")["text"] == "-3250\n4815"


def test_printed_amounts_in_unseen_fonts_are_within_limits(client):
    dataset = exact_text.generate_printed_amounts(2, test=False)
    outcomes = dataset.score(fetch_texts(client, dataset.files))
    assert outcomes.right_count >= 0.85 * outcomes.expected_count
    assert outcomes.wrong_count <= 0.04 * outcomes.expected_count


def test_released_adapted_reader_works_with_bundled_detector(tmp_path):
    release = require_directory("FIVESIGHT_TEST_RELEASED") / "33facc3"
    shutil.copytree(release / "home/models/my-reader", tmp_path / "my-reader")
    (tmp_path / "page.png").write_bytes(encode_image(page_images.render_lines("2027 48")))
    process = run_command(
        tmp_path / "home", "fivesight", "read", tmp_path / "page.png", "--model", tmp_path / "my-reader"
    )
    assert process.stdout == "2027 48\n"
