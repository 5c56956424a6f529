import pytest

from app.errors import InvalidOptionError
from tests.support.environment import require_directory
from training.ocr.label_files import LineCounts, read_labels, score_lines

EXPECTED_LABELS = {"a.png": ("012,5",), "b é.png": ("7 8", "6×9")}


def parse_labels(directory, file_name, content, encoding="utf-8"):
    """Write a label file and empty image files to `directory`, and return the parsed lines by image name."""
    for image_name in EXPECTED_LABELS:
        (directory / image_name).touch()
    (directory / file_name).write_bytes(content.encode(encoding))
    return {image.file.name: image.lines for image in read_labels(directory)}


@pytest.mark.parametrize(
    ("file_name", "content", "encoding"),
    [
        ("labels.tsv", "file\ttext\na.png\t012,5\nb é.png\t7 8|6x9\n", "utf-8"),
        ("labels.tsv", "a.png\t012,5 kg\r\n\r\nb é.png\t7  8|6×9", "utf-16"),
        ("labels.csv", 'Scan,Reading\r\na.png, "012,5"\r\nb é.png,"7 8\n6*9"\r\n,\r\n', "utf-8-sig"),
        ("labels.csv", "Text;Note;Filename\n'012,5;ok;a.png\n7 8|6x9;;b é.png\n", "utf-8"),
        ("labels.csv", "sep=;\r\nfile;text\r\na.png;012,5\r\nb é.png;7 8|6x9\r\n", "utf-8-sig"),
        ("labels.csv", "Scans, March 2026\n\nfile;text\na.png;012,5\nb é.png;7 8|6x9\n", "utf-8"),
        ("labels.csv", "Scans of 2026;\na.png;012,5\nb é.png;7 8|6x9\n", "utf-8"),
        ("labels.csv", "number;file;amount\n1;a.png;012,5\n2;b é.png;7 8|6x9\n", "utf-8"),
        ("labels.csv", 'file,text,page\na.png,"012,5",3\nb é.png,7 8|6x9,4\n', "utf-8"),
    ],
)
def test_delimiter_encoding_and_header_are_detected(tmp_path, file_name, content, encoding):
    assert parse_labels(tmp_path, file_name, content, encoding) == EXPECTED_LABELS


@pytest.mark.parametrize(
    ("content", "expected_message"),
    {
        "a.png,12,5": "Line 1 .* double quotes",
        "a.png,1\nc.png,2": "Line 2 .* 'c.png'",
        "a.png,1\na.png,2": "Line 2 .* conflicts with an earlier label",
        "a.png,1.23E+11": "Line 1 .* rounded",
        "c.png\na.png,1": "Line 1 .* 'c.png'",
        "sep=;\nfile;text\nc.png;1": "Line 3 .* 'c.png'",
        "file,text,notes\na.png,12,50": "Line 2 .* '12,50'.* double quotes",
        "file,text,writer\na.png,12,50\nb é.png,7": "Line 2 .* '12,50'.* double quotes",
        "file,number,amount\na.png,417,12.50": "header .* Name it 'text'",
        "number,file,reading\n1,a.png,12.50": "header .* Name it 'text'",
        "a.png,03-Dec": "Line 1 .* converted to a date",
        "a.png,Jan-50": "Line 1 .* converted to a date",
        "a.png;03. Dez": "Line 1 .* converted to a date",
        "a.png,1?3": "Line 1 .* '\\?'",
    }.items(),
)
def test_invalid_row_is_rejected_with_its_line_number(tmp_path, content, expected_message):
    with pytest.raises(InvalidOptionError, match=expected_message):
        parse_labels(tmp_path, "labels.csv", content)


def test_label_is_normalized_to_the_recognizer_output_format(tmp_path):
    assert parse_labels(tmp_path, "labels.tsv", "a.png\tRs.500 Tax12 3X4 -$12.") == {"a.png": ("500 12 3×4 -12",)}


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "-€ 12.50": "-12.50",
        "-₩500": "-500",
        "-R$ 7,50": "-7,50",
        "-EUR 12.50": "-12.50",
        "($8.20)": "(8.20)",
        "(8,20 €)": "(8,20)",
        "8,20 €-": "8,20-",
        "5 € 7 €": "5 7",
        "$5-$7": "5-7",
    }.items(),
)
def test_sign_is_kept_around_a_currency(tmp_path, text, expected):
    assert parse_labels(tmp_path, "labels.tsv", f"a.png\t{text}") == {"a.png": (expected,)}


@pytest.mark.parametrize(
    ("name", "expected"),
    {"row-number": ["12.50", "99"], "minus-currency": ["-12.50", "(8.20)"], "sep-or-title": ["12,5", "40"]}.items(),
)
def test_regression_label_file_is_parsed(name, expected):
    images = read_labels(require_directory("FIVESIGHT_TEST_FAULTS") / "33facc3" / f"labels-{name}")
    assert [line for image in images for line in image.lines] == expected


@pytest.mark.parametrize(("name", "cause"), {"comma-and-notes": "double quotes", "excel-dates": "a date"}.items())
def test_regression_label_file_is_rejected_with_its_cause(name, cause):
    with pytest.raises(InvalidOptionError, match=cause):
        read_labels(require_directory("FIVESIGHT_TEST_FAULTS") / "33facc3" / f"labels-{name}")


@pytest.mark.parametrize(("digits_only", "expected"), [(True, LineCounts(4, 2, 1)), (False, LineCounts(4, 1, 2))])
def test_uncertain_line_counts_as_neither_correct_nor_wrong(digits_only, expected):
    labels = [["12.5", "7", "7"], ["30"]]
    assert score_lines(labels, ["125\n7\n9", "30?"], digits_only=digits_only) == expected
