"""CTC decoding and text post-processing, on synthetic probabilities."""

import itertools
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.ocr import ctc
from app.ocr.alphabet import ALPHABET
from app.ocr.columns import assign_columns
from app.ocr.hypotheses import decode_word, get_best_hypothesis
from app.ocr.pattern import Pattern
from app.ocr.words import extract_numbers, mark_uncertain_characters, strip_outer_signs


def encode_one_hot(path):
    """Return one frame per character of `path`, in which that class has probability 1."""
    return np.eye(len(ALPHABET))[[ALPHABET.index(character) for character in path]]


@given(st.integers(0, 1000))
def test_unpruned_beam_search_equals_exhaustive_path_sum(seed):
    classes = "_17."
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(4), 5)
    frames = np.zeros((5, len(ALPHABET)))
    frames[:, [ALPHABET.index(character) for character in classes]] = probabilities
    expected = Counter()
    for path in itertools.product(range(4), repeat=5):
        text = "".join(classes[index] for index, _ in itertools.groupby(path)).replace("_", "")
        expected[text] += probabilities[range(5), path].prod()
    assert ctc.decode_beam_search(frames, beam_width=1000, min_probability=1e-12) == pytest.approx(dict(expected))


def test_beam_search_collapses_repeats_unless_separated_by_blank():
    assert ctc.decode_beam_search(encode_one_hot("__11___1_77_")) == {"117": 1}


def test_alignment_assigns_repeated_digits_to_separate_frames():
    assert ctc.align_text("117", encode_one_hot("_1___1_7_")) == [1, 5, 7]


def test_word_split_accumulates_space_probability_over_frames():
    frames = encode_one_hot("_1____2____3_")
    frames[[3, 4, 8]] = 0.4 * encode_one_hot("_") + 0.6 * encode_one_hot(" ")
    assert ctc.split_words(frames)[0] == [slice(0, 3), slice(3, 13)]


@pytest.mark.parametrize(
    ("word", "expected"),
    {
        "66.04": ("66.04",),
        ".5": (".5",),
        "33.": ("33",),
        "aaa:2914": ("2914",),
        "aa.44": ("44",),
        "a.50": (".50",),
        "12aa": ("12",),
        "508a-1000": ("508", "-1000"),
        "-a25.00": ("-25.00",),
        "-$25.00": ("-25.00",),
        "-$$$873.91": ("-873.91",),
        "-aaa873.91": ("-873.91",),
        "($674.46)": ("(674.46)",),
        "(674.46$)": ("(674.46)",),
        "(a674.46)": ("(674.46)",),
        "622,14$-": ("622,14-",),
        "$$.12.50": ("12.50",),
        "$.50": (".50",),
        "12$50": ("12", "50"),
        "???": ("???",),
        "aaa:5": ("5",),
        "aa11a": (),
        "aaa1": (),
        "-=": (),
    }.items(),
)
def test_number_extraction_drops_labels_units_and_misread_letters(word, expected):
    assert extract_numbers(word) == expected


@pytest.mark.parametrize(
    ("text", "runner_up", "expected"),
    [("6604", "66.04", "66?04"), ("1234", "1284", "12?4"), ("100", "10", "10?"), ("57", None, "5?")],
)
def test_question_mark_replaces_difference_from_runner_up(text, runner_up, expected):
    assert mark_uncertain_characters(text, runner_up, fallback_index=1) == expected


@given(st.text("01/-", max_size=8))
def test_pattern_agrees_with_regular_expression(text):
    expression = r"\d{1,2}/\d\d|-{0,1}\d{3}"
    assert Pattern(expression).match(text) == bool(re.fullmatch(expression, text))


@given(st.text("01+-.", max_size=5))
def test_optional_sign_agrees_with_regular_expression(text):
    assert Pattern("s?integer|-?d.d").match(text) == bool(re.fullmatch(r"[+-]?\d+|-?\d\.\d", text))


def decode_with_uncertain_frame(alternatives, pattern):
    """Decode a 3, a frame with the class probabilities `alternatives`, and a 5."""
    frames = encode_one_hot("_3___5_")
    frames[3] = list(alternatives.values()) @ encode_one_hot(alternatives)
    return decode_word(frames, slice(0, len(frames)), Pattern(pattern))


def test_pattern_selects_match_without_raising_its_probability():
    hypotheses = decode_with_uncertain_frame({"1": 0.3, "7": 0.02, "+": 0.68}, "ddd")
    assert get_best_hypothesis(hypotheses) == ("315",)
    assert hypotheses["315",] == pytest.approx(0.3)


def test_pattern_settles_faint_decimal_point():
    assert decode_with_uncertain_frame({".": 0.3, "_": 0.7}, "d.d")["3.5",] > 0.99


def test_pattern_does_not_turn_blank_frames_into_digit():
    frames = 0.97 * encode_one_hot("___") + 0.03 * encode_one_hot("_1_")
    assert get_best_hypothesis(decode_word(frames, slice(0, 3), Pattern("d"))) == ()


@pytest.mark.parametrize(("number", "expected"), {"12.-": "12", "12/-": "12", "12-": "12-", "-12=": "-12"}.items())
def test_stripping_outer_signs_keeps_minus(number, expected):
    assert strip_outer_signs(number) == expected


def test_spacing_probability_covers_inner_and_adjacent_gaps():
    frames = encode_one_hot("_1__2__3_")
    frames[2] = [0.6, 0.4] @ encode_one_hot("_ ")
    frames[5] = [0.1, 0.9] @ encode_one_hot("_ ")
    assert ctc.split_words(frames)[1] == pytest.approx([0.54, 0.9])


def test_wide_span_does_not_merge_sparse_columns():
    assert assign_columns([[(0, 250)], [(0, 40)], [(200, 240)]])[1:] == [[0], [1]]


def test_columns_accept_varying_widths_and_ignore_heading_width():
    rows = [[(0, 250)], [(0, 40), (100, 140), (200, 240)], [(120, 140), (170, 240)], [(0, 15), (300, 320)]]
    assert assign_columns(rows) == [[0], [0, 1, 2], [1, 2], [0, 3]]
