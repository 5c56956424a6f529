import base64
import io

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from app.vision.decode import open_picture
from tests.integration.ocr.conftest import READ_ROUTE
from tests.support import digit_images, page_images
from tests.support.api import assert_problem
from tests.support.digit_lines import render_digit_line
from tests.support.images import encode_image

THREE_LINES = ("2027 481", "90635", "7 52.4")


def build_box_mask(box, page):
    """Return a boolean mask with the height and width of `page` that is true inside `box`."""
    mask = np.zeros(page.shape[:2], bool)
    mask[box["y"] : box["y"] + box["height"], box["x"] : box["x"] + box["width"]] = True
    return mask


@pytest.mark.parametrize(("seed", "text"), list(enumerate(["2027", "90815", "3", "1141", "6473829105"])))
def test_line_is_read_with_box_per_digit(read, seed, text):
    page = cv2.resize(render_digit_line(text, seed, gaps=(8, 24)), None, fx=6, fy=6)  # triggers downscaled decoding
    reading = read(page)
    assert reading["model"] == "number-reader"
    assert reading["text"] == text
    assert reading["reason"] is None
    assert "".join(digit["candidates"][0]["label"] for digit in reading["digits"]) == text
    digit_mask = np.any([build_box_mask(digit["box"], page) for digit in reading["digits"]], axis=0)
    assert digit_mask[page.min(axis=2) < 128].mean() > 0.85
    assert digit_mask.mean() < 0.25


@pytest.mark.parametrize(
    "text", ["32.50", "32,50", "12:45", "-3250", ".3250", "24/12/2017", "555-0142", "6+7×2=20", "29 14 380"]
)
def test_punctuation_and_spaces_are_preserved(read, text):
    assert read(page_images.render_lines(text))["text"] == text


def test_decimal_point_before_gap_is_preserved(read):
    page = page_images.create_blank_page(400, 160)
    page_images.draw_handwriting(page, "50", page_images.draw_handwriting(page, "12.", 60, 60) + 40, 60)
    assert read(page)["text"] in ("12. 50", "12.50")


def test_printed_numbers_are_read_and_words_are_ignored(read):
    page = page_images.add_printed_text(
        page_images.create_blank_page(), "Sold in all: (48) or 12% of Bob's lot\n\nTotal:", 50, 50
    )
    page_images.draw_handwriting(page, "2914", 200, 118)
    assert read(page)["text"] == "(48) 12%\n2914"


@pytest.mark.parametrize(
    ("text", "number"),
    [("250g", "250"), ("87s", "87"), ("$43", "43"), ("8kg", "8"), ("70 kg", "70"), ("40ml", "40"), ("Total 9", "9")],
)
def test_adjacent_unit_or_word_is_excluded_from_number(read, text, number):
    assert read(page_images.add_printed_text(page_images.create_blank_page(300, 120), text, 40, 40))["text"] == number


def test_lines_contain_their_numbers_and_confidence_is_product_of_lines(read):
    page = page_images.render_lines(*THREE_LINES)
    reading = read(page)
    assert reading["text"] == "\n".join(THREE_LINES)
    assert reading["pages"] == [{"page": 1, "width": 900, "height": len(page), "angle": 0}]
    assert reading["confidence"] == pytest.approx(np.prod([line["confidence"] for line in reading["lines"]]), abs=1e-4)
    for row, line in enumerate(reading["lines"]):
        assert line["page"] == 1
        assert [number["text"] for number in line["numbers"]] == THREE_LINES[row].split()
        assert line["box"]["y"] == pytest.approx(60 + 85 * row, abs=8)
        assert all(
            build_box_mask(line["box"], page)[build_box_mask(number["box"], page)].all() for number in line["numbers"]
        )


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_page_rotated_by_quarter_turns_is_read(read, quarter_turns):
    page = np.ascontiguousarray(np.rot90(page_images.render_lines(*THREE_LINES), quarter_turns))
    reading = read(page)
    assert reading["text"] == "\n".join(THREE_LINES)
    assert reading["pages"][0]["angle"] == 360 - 90 * quarter_turns
    assert np.any([build_box_mask(line["box"], page) for line in reading["lines"]], axis=0)[page < 128].mean() > 0.9


@pytest.mark.parametrize("degrees", [-22, 9])
def test_skewed_and_shadowed_page_on_dark_background_is_read(read, degrees):
    background = np.random.default_rng(0).normal(70, 12, (900, 1200)).clip(0, 255).astype(np.uint8)
    background[280:625, 300:900] = page_images.render_lines(*THREE_LINES, width=600)
    photo = digit_images.apply_illumination(
        digit_images.rotate_image(background, degrees)[..., None].repeat(3, 2),
        lambda x, y: np.where(x + y > 0.9, 0.55, 1),
    )
    assert read(encode_image(photo, "JPEG"))["text"] == "\n".join(THREE_LINES)


def test_small_text_in_large_scan_is_read(read):
    scan = page_images.create_blank_page(2480, 3508)
    scan[2900:3245, 1500:2400] = page_images.render_lines(*THREE_LINES)
    assert read(scan)["text"] == "\n".join(THREE_LINES)


@pytest.mark.parametrize(
    "scene",
    [
        "light on dark",
        "pencil",
        "white on a transparent canvas",
        "small in a corner",
        "fading light",
        "squared paper",
        "a form's box",
    ],
)
def test_single_digit_is_read_in_scene(read, scene):
    assert [
        read(digit_images.DIGIT_RENDERERS[scene](digit_images.render_digit_coverage(digit)))["text"] for digit in "2458"
    ] == list("2458")


def test_fragmented_strokes_do_not_split_digits(read):
    page = render_digit_line("2085", gaps=(25, 30))
    ink_coordinates = np.argwhere(page.min(axis=2) < 128)
    for y, x in ink_coordinates[:: len(ink_coordinates) // 12].tolist():
        cv2.circle(page, (x, y), 3, (255, 255, 255), -1)
    assert cv2.connectedComponents((page.min(axis=2) < 200).astype(np.uint8))[0] > 10
    assert read(page)["text"] == "2085"


@pytest.mark.parametrize("pitch", [90, 104], ids=["adjacent", "separated"])
def test_digits_in_form_boxes_are_read(read, pitch):
    page = np.full((170, 700, 3), 255, np.uint8)
    for index, digit in enumerate("71408 "):
        left = 30 + pitch * index
        if digit != " ":
            page[45:125, left + 5 : left + 85] = digit_images.blend_ink(
                digit_images.render_digit_coverage(digit, size=80), digit_images.BLUE
            )
        cv2.rectangle(page, (left, 30), (left + 90, 140), (30, 30, 30), 2)
    assert read(digit_images.rotate_image(page, 2))["text"] == "71408"


def test_empty_table_cells_preserve_column_indices(read):
    lines = read(page_images.render_table([["12", "305", "7.5"], ["", "48", "9"], ["260", "", "33"]]))["lines"]
    cells = [{number["column"]: number["text"] for number in line["numbers"]} for line in lines]
    assert cells == [{0: "12", 1: "305", 2: "7.5"}, {1: "48", 2: "9"}, {0: "260", 2: "33"}]


@pytest.mark.parametrize("degrees", [3, -6, 12])
def test_skewed_table_preserves_rows(read, degrees):
    rows = [[f"{row}{column}" for column in "058"] for row in "2346"]
    page = np.pad(page_images.render_table(rows), 60, constant_values=245)
    assert read(digit_images.rotate_image(page, degrees))["text"] == "\n".join(map(" ".join, rows))


def test_rotated_scan_with_transparent_corners_is_read(read):
    scan = Image.fromarray(page_images.render_lines("2027 48")).convert("RGBA")
    assert read(encode_image(scan.rotate(20, Image.Resampling.BICUBIC, expand=True)))["text"] == "2027 48"


def test_overlapping_digits_are_marked_uncertain_unless_threshold_is_zero(read):
    digit_offsets = [(2, 10), (8, 90), (3, 100), (6, 110), (4, 118), (5, 200)]
    page = digit_images.blend_ink(
        sum(
            digit_images.pad_coverage(digit_images.render_digit_coverage(digit, size=100), (320, 140), (x, 20))
            for digit, x in digit_offsets
        ).clip(max=1)
    )
    default_reading = read(page)
    unthresholded_reading = read(page, threshold=0)
    assert "?" in default_reading["text"]
    assert "?" not in unthresholded_reading["text"]
    assert default_reading["confidence"] == unthresholded_reading["confidence"]
    assert unthresholded_reading["confidence"] < 0.75


@pytest.mark.parametrize("blank", digit_images.BLANK_RENDERERS)
def test_page_without_text_returns_empty_reading(read, blank):
    reading = read(digit_images.BLANK_RENDERERS[blank]())
    assert reading["text"] == ""
    assert reading["lines"] == []
    assert reading["digits"] == []
    assert reading["confidence"] == 0
    assert reading["reason"]
    if blank in ("an empty canvas", "white", "black"):
        assert reading["reason"] == "blank"


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (9, 9), (20, 60_000), (40_000, 12)])
def test_noise_of_any_shape_returns_empty_text(read, shape):
    assert read(np.random.default_rng(0).integers(0, 256, shape, np.uint8))["text"] == ""


def test_line_of_200_numbers_is_read(read):
    assert read(np.tile(page_images.render_lines("2580", width=260)[30:-30], 200))["text"].split() == ["2580"] * 200


def test_pattern_disambiguates_one_and_slash(read):
    page = page_images.create_blank_page(400, 160)
    right_edge = page_images.draw_handwriting(page, "24", 60, 60)
    cv2.line(page, (right_edge + 22, 58), (right_edge + 12, 106), 40, 2, cv2.LINE_AA)
    page_images.draw_handwriting(page, "12", right_edge + 34, 60)
    assert read(page, pattern="d{5}", threshold=0)["text"] == "24112"
    assert read(page, pattern="dd/dd", threshold=0)["text"] == "24/12"


def test_pattern_joins_separated_digits(read):
    page = page_images.render_lines("908 52 243 65")
    assert read(page)["text"] == "908 52 243 65"
    assert read(page, pattern="d{5}")["text"] == "90852 24365"


def test_pattern_accepts_leading_sign(read):
    assert read(page_images.render_lines("+45236"), pattern="+d{5}")["text"] == "+45236"


def test_number_not_matching_pattern_is_marked_uncertain(read):
    matching_line, mismatching_line = read(page_images.render_lines("24/12/2017", "908"), pattern="date")[
        "text"
    ].splitlines()
    assert matching_line == "24/12/2017"
    assert "?" in mismatching_line


@pytest.mark.parametrize("pattern", ["(a+)+$", "d{9,2}", "-", "d{0,9}.d{0,9}.d{0,9}"])
def test_invalid_pattern_is_rejected(client, samples, pattern):
    assert_problem(
        client.post(READ_ROUTE, content=samples["number"], params={"pattern": pattern}), 422, "bad_option", "pattern"
    )


@pytest.mark.parametrize("model", ["mnist-cnn", "mnist-pso-cnn"])
def test_digit_classifier_labels_detected_digits(read, model):
    reading = read(page_images.render_lines(*THREE_LINES), model=model, top_k=2, seen=True)
    assert reading["model"] == model
    assert reading["text"] == "\n".join(THREE_LINES)
    assert {(digit["model"], len(digit["candidates"])) for digit in reading["digits"]} == {(model, 2)}
    assert open_picture(base64.b64decode(reading["digits"][0]["seen"].partition(",")[2])).size == (28, 28)


@pytest.mark.parametrize("model", ["corel-qcnn", "number-finder"])
def test_model_of_wrong_task_is_rejected(client, samples, model):
    assert_problem(
        client.post(READ_ROUTE, content=samples["number"], params={"model": model}), 422, "wrong_task", model
    )


def test_exif_orientation_is_applied(read):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright = page_images.render_lines("96")  # rotated by 180 degrees, it is still a valid number
    reading = read(encode_image(np.ascontiguousarray(np.rot90(upright)), "JPEG", exif=exif))
    assert reading["text"] == "96"
    assert reading["lines"][0]["box"]["x"] == pytest.approx(60, abs=6)


def test_batch_preserves_order_and_isolates_invalid_file(client, samples):
    files = {
        "a.png": samples["number"],
        "b.txt": b"text",
        "c.pdf": page_images.encode_document([page_images.render_lines("48")] * 2, "PDF"),
    }
    response = client.post(
        f"{READ_ROUTE}/batch", files=[("file", (name, io.BytesIO(data))) for name, data in files.items()]
    )
    image_result, invalid_result, pdf_result = response.json()["results"]
    assert image_result["filename"] == "a.png"
    assert image_result["reading"]["text"] == "2027"
    assert invalid_result["error"]["code"] == "not_an_image"
    assert pdf_result["reading"]["text"] == "48\n48"
