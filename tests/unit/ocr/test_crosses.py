"""Telling the crosses that pad a field from digits."""

import cv2
import numpy as np
import pytest

from app.ocr.forms.crosses import is_cross
from tests.support.digit_images import render_digit_coverage


@pytest.mark.parametrize("strokes", [[(5, 5, 40, 45), (40, 5, 5, 45)], [(12, 6, 36, 40), (42, 10, 4, 46)]])
def test_two_crossing_diagonals_are_cross(strokes):
    mask = np.zeros((50, 50), np.uint8)
    cv2.polylines(mask, list(np.array(strokes, np.int32).reshape(-1, 2, 2)), False, 1, 3)
    assert is_cross(mask > 0)


def test_no_digit_is_cross():
    masks = {
        (digit, seed): render_digit_coverage(digit, seed=seed) > 0.5 for digit in "0123456789" for seed in range(3)
    }
    assert [key for key, mask in masks.items() if is_cross(mask)] == []
