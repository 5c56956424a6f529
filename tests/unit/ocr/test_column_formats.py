import pytest

from app.ocr.hypotheses import get_best_hypothesis
from app.ocr.tables.formats import INTEGER_FORMAT, ColumnFormat, ColumnPrior, apply_prior, infer_priors, parse_format

TWO_DECIMALS = ColumnFormat(".", 2)
AMOUNTS = "1.20 13.45 .07 -8.00 120.99 4.50"


def infer_formats(*columns):
    """Return the format of each of `columns`, which are strings of certain numbers."""
    priors = infer_priors([[{(text,): 1.0} for text in column.split()] for column in columns])
    return [prior and prior.format for prior in priors]


def resolve_text(probabilities, column_format=TWO_DECIMALS, has_signs=False):
    """Return the best text of `probabilities` in a column of `column_format`, and its probability."""
    hypotheses = {(text,): probability for text, probability in probabilities.items()}
    result = apply_prior(hypotheses, ColumnPrior(column_format, has_signs))
    best_texts = get_best_hypothesis(result)
    return best_texts[0], result[best_texts]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[(text, TWO_DECIMALS) for text in ("2.45", ".04", "-1,204.50", "(674.46)", "+.31", "12.50%")],
        *[(text, ColumnFormat(",", 2)) for text in ("622,14-", "1.204,50")],
        *[(text, INTEGER_FORMAT) for text in ("1871", "-23", "007")],
        *[(text, None) for text in ("24.12.2017", "9:30", "1/2", "12-03")],
    ],
)
def test_format_is_parsed(text, expected):
    assert parse_format((text,)) == expected


def test_format_is_inferred_per_column():
    formats = infer_formats(AMOUNTS, "1,5 2,0 13,7 0,1 8,8", "1 2 3 40 500")
    assert formats == [TWO_DECIMALS, ColumnFormat(",", 1), INTEGER_FORMAT]


def test_quantities_do_not_take_points_of_prices():
    quantities = [{("305",): 0.9, ("3.05",): 0.1}, {("48",): 1.0}]
    prices = [{(text,): 1.0} for text in ("7.50", "9.25", "33.00")]
    assert infer_priors([quantities, prices])[0] is None


def test_heading_does_not_change_format():
    assert infer_formats(f"1871 {AMOUNTS}") == [TWO_DECIMALS]


def test_mixed_column_has_no_format():
    assert infer_formats("1.5 2.25 3.125 4.75 5.5 6.20") == [None]


def test_short_column_takes_format_of_table():
    assert infer_formats(f"{AMOUNTS} {AMOUNTS}", "3.10 45", "3.1 4.5") == [TWO_DECIMALS, TWO_DECIMALS, None]


def test_format_is_inferred_from_faint_points():
    faint_cells = [{(f"2{digit}5",): 0.9, (f"2.{digit}5",): 0.1} for digit in range(8)]
    assert infer_priors([[{("1.20",): 1.0}, *faint_cells]])[0].format == TWO_DECIMALS


def test_faint_point_is_restored():
    text, probability = resolve_text({"245": 0.7, "2.45": 0.29})
    assert text == "2.45"
    assert probability > 0.9


def test_clear_integer_stays_as_written():
    text, probability = resolve_text({"1871": 0.999, "18.71": 0.0001})
    assert text == "1871"
    assert probability > 0.95


def test_clear_value_with_other_decimals_is_improbable():
    text, probability = resolve_text({"24.5": 0.999})
    assert text == "24.5"
    assert probability < 0.25


def test_digit_uncertainty_is_preserved():
    assert resolve_text({"2.45": 0.5, "2.95": 0.45}) == ("2.45", pytest.approx(0.5))


def test_unassigned_probability_remains():
    assert resolve_text({"2.45": 0.2, "245": 0.1})[1] <= 0.3


def test_improbable_digits_in_format_do_not_become_probable():
    assert resolve_text({"2.451": 0.8, "2.45": 0.2})[1] <= 0.5


def test_minus_sign_is_not_discounted():
    assert resolve_text({"-12.50": 0.6, "12.50": 0.4}) == ("-12.50", pytest.approx(0.6))


@pytest.mark.parametrize(("has_signs", "expected"), [(False, ".02"), (True, "-.02")])
def test_dash_before_leading_point_depends_on_column(has_signs, expected):
    assert resolve_text({"-.02": 0.55, ".02": 0.45}, has_signs=has_signs)[0] == expected


def test_clear_decimal_in_integer_column_stays_as_written():
    text, probability = resolve_text({"1.5": 0.999, "15": 0.001}, INTEGER_FORMAT)
    assert text == "1.5"
    assert probability > 0.95
