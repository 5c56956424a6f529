"""Groups characters into words, and words into phrases: the text that no column boundary divides."""

import itertools
import math

import cv2
import numpy as np

from app.ocr.tables.boxes import TextBoxes, find_runs
from app.ocr.tables.canvas import RESOLUTION, Canvas
from app.runtime.runner import Array

# Lengths in the characters' own digit heights.
_MAX_WORD_GAP = 0.55
_MAX_NUMBER_GAP = 0.65
_MAX_SPACE_WIDTH = 1.3  # A space in a monospaced font leaves a gap of about 1.1.
_MAX_BRIDGED_GAP = 3.5  # between words that undetected ink, such as a decimal point, may connect
_MIN_COMPLETE_NUMBER_WIDTH = 2.7  # A narrower number may be a group of thousands.
_CORE_HEIGHT = 0.45
_INK_HALF_HEIGHT = 0.65


def label_words(characters: TextBoxes, canvas: Canvas, max_gap: float = _MAX_WORD_GAP) -> Array:
    """Return a word index for each of `characters`. Neighbors in a text line share one if within `max_gap`."""
    x_margins = max_gap / 2 * characters.digit_heights
    y_margins = np.maximum(_CORE_HEIGHT / 2 * characters.digit_heights, 1 / RESOLUTION)
    cores = canvas.convert_boxes(
        characters.lefts - x_margins, characters.y - y_margins, characters.rights + x_margins, characters.y + y_margins
    )
    components = cv2.connectedComponents(canvas.fill_boxes(cores), connectivity=4)[1]
    height, width = canvas.shape
    labels = components[cores[:, 1].clip(max=height - 1), cores[:, 0].clip(max=width - 1)]
    return np.asarray(np.unique(labels, return_inverse=True)[1])


def label_phrases(characters: TextBoxes, canvas: Canvas, ink: Array) -> Array:
    """Return a phrase index for each of `characters`. `ink` is the mask of the writing on `canvas`."""
    word_labels = label_words(characters, canvas)
    words = characters.merge(word_labels)
    line_labels = label_words(words, canvas, _MAX_BRIDGED_GAP)
    order = np.lexsort([words.lefts, line_labels])
    words = words[order]
    line_labels = line_labels[order]

    y_margins = _INK_HALF_HEIGHT * words.digit_heights
    boxes = canvas.convert_boxes(words.lefts, words.y - y_margins, words.rights, words.y + y_margins).tolist()
    heights = words.digit_heights.tolist()
    is_numeric = words.is_numeric.tolist()
    starts_phrase = np.ones(len(words), int)
    token_left = boxes[0][0]  # the start of the text since the last space
    for index, (left_box, right_box) in enumerate(itertools.pairwise(boxes)):
        _, top, left, bottom = left_box
        gap = math.inf
        if line_labels[index] == line_labels[index + 1]:
            blank_runs = find_runs(~ink[top:bottom, left : right_box[0]].any(axis=0))
            pixels_per_height = RESOLUTION * max(heights[index : index + 2])
            gap = max((stop - start for start, stop in blank_runs), default=0) / pixels_per_height
            is_complete = left - token_left > _MIN_COMPLETE_NUMBER_WIDTH * pixels_per_height
            are_two_numbers = is_complete and is_numeric[index] and is_numeric[index + 1]
            starts_phrase[index + 1] = gap > (_MAX_NUMBER_GAP if are_two_numbers else _MAX_SPACE_WIDTH)
        if gap > _MAX_WORD_GAP:
            token_left = right_box[0]
    phrase_labels = np.empty(len(words), int)
    phrase_labels[order] = starts_phrase.cumsum() - 1
    return np.asarray(phrase_labels[word_labels])
