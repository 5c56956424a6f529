import pytest

from app.ocr.recognizer import RecognizedCharacter, RecognizedNumber
from app.ocr.tables.cell_content import RecognizedCell
from app.ocr.tables.outliers import discount_column_outliers

PROBABILITY = 0.95


def compute_probabilities(texts):
    """Return the probability of each cell after discounting, for a column of `texts` that have `PROBABILITY`."""

    def make_cell(text):
        characters = [RecognizedCharacter(character, 1, None, 0, 1, 1, 1) for character in text]
        return RecognizedCell([], "numbers", [RecognizedNumber(characters, None, PROBABILITY, PROBABILITY, 1, None)])

    rows = discount_column_outliers([[make_cell(text)] for text in texts.split()])
    return [cell.numbers[0].probability for (cell,) in rows]


def test_only_cell_of_rare_shape_is_discounted():
    probabilities = compute_probabilities(".12 .40 .07 1.36 .55 .21 .09 .18")
    assert probabilities.pop(3) < PROBABILITY
    assert probabilities == [PROBABILITY] * 7


@pytest.mark.parametrize("texts", [".12 .40 1.36 .55", "1 22 333 4444 5.5 66.6 7.77 88.88"], ids=["short", "mixed"])
def test_column_without_majority_shape_is_unchanged(texts):
    assert set(compute_probabilities(texts)) == {PROBABILITY}
