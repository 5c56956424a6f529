"""CTC decoding (Graves and others, "Connectionist Temporal Classification", 2006).

`frames` is always the recognizer's output for one text line: probabilities of shape (frame count, len(ALPHABET)).
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from app.ocr.alphabet import ALPHABET, BLANK, LETTER
from app.runtime.runner import Array

_SPACE_CLASS = ALPHABET.index(" ")
_BLANK_CLASS = ALPHABET.index(BLANK)
_MAX_NO_SPACE_PROBABILITY = 0.2  # of the frames between two words
_SATURATED_LETTERS = 3 * LETTER  # Longer letter sequences are merged into this one: their length is never used.


type _Beam = dict[str, tuple[float, float]]
"""For each prefix, the summed probabilities of its paths that end in a blank, and of those that end in a character."""


def split_words(frames: Array) -> tuple[list[slice], list[float]]:
    """Partition `frames` into one slice per word, splitting between characters that a space probably separates.

    Also returns the probability that each word has no space inside, and one at each end that has a neighbor.
    """
    spaces = frames[:, _SPACE_CLASS]
    character_frames = np.flatnonzero(frames[:, _BLANK_CLASS] + spaces < 0.5).tolist()
    no_space_probabilities = [max(0.001, 1 - probability) for probability in spaces.tolist()]
    boundaries = [0]
    spacing_probabilities = [1.0]
    for before, after in itertools.pairwise(character_frames):
        gap = slice(before + 1, after + 1)
        no_space_probability = math.prod(no_space_probabilities[gap])
        if no_space_probability < _MAX_NO_SPACE_PROBABILITY:
            boundaries.append(gap.start + int(spaces[gap].argmax()))
            spacing_probabilities[-1] *= 1 - no_space_probability
            spacing_probabilities.append(1 - no_space_probability)
        else:
            spacing_probabilities[-1] *= no_space_probability
    return list(itertools.starmap(slice, itertools.pairwise([*boundaries, len(frames)]))), spacing_probabilities


def merge_spaces_into_blanks(frames: Array) -> Array:
    """Return a copy of `frames` with the probability of the space class moved to the blank class."""
    merged = frames.copy()
    merged[:, _BLANK_CLASS] += merged[:, _SPACE_CLASS]
    merged[:, _SPACE_CLASS] = 0
    return merged


def decode_greedy(frames: Array) -> str:
    """Return the text of the most probable path through `frames`."""
    return "".join(ALPHABET[index] for index, _ in itertools.groupby(frames.argmax(axis=1).tolist()) if index)


def decode_beam_search(
    frames: Array,
    beam_width: int = 12,
    min_probability: float = 0.002,
    is_valid_prefix: Callable[[str], bool] | None = None,
) -> dict[str, float]:
    """Return up to `beam_width` texts for `frames` with their probabilities, by prefix beam search.

    Classes below `min_probability` are skipped. A prefix is pruned if its probability relative to the best prefix
    is below `min_probability`, or if `is_valid_prefix` rejects it.
    """
    beam: _Beam = {"": (1, 0)}
    for blank_probability, characters in _list_frame_classes(frames, min_probability):
        if not characters:
            beam = {prefix: (sum(paths) * blank_probability, 0) for prefix, paths in beam.items()}
            continue
        blank_paths, character_paths = _extend_prefixes(beam, blank_probability, characters)
        totals = character_paths.copy()
        for prefix, probability in blank_paths.items():
            totals[prefix] += probability
        ranked = sorted(filter(is_valid_prefix, totals) if is_valid_prefix else totals, key=totals.__getitem__)
        beam = {
            prefix: (blank_paths.get(prefix, 0), character_paths[prefix])
            for prefix in ranked[: -beam_width - 1 : -1]
            if totals[prefix] >= min_probability * totals[ranked[-1]]
        }
    return {text: sum(paths) for text, paths in beam.items() if any(paths)}


def _list_frame_classes(frames: Array, min_probability: float) -> list[tuple[float, list[tuple[str, float]]]]:
    """Return each frame's blank probability, and its other classes of at least `min_probability` with theirs.

    Blank frames are left out, except the first after a character, which separates it from a repetition.
    """
    is_decoded = frames[:, _BLANK_CLASS] < 1 - min_probability
    is_decoded[1:] |= is_decoded[:-1].copy()
    decoded = frames[is_decoded]
    characters: list[list[tuple[str, float]]] = [[] for _ in range(len(decoded))]
    frame_indices, classes = np.nonzero(decoded >= min_probability)
    probabilities = decoded[frame_indices, classes].tolist()
    for frame_index, index, probability in zip(frame_indices.tolist(), classes.tolist(), probabilities, strict=True):
        if index != _BLANK_CLASS:
            characters[frame_index].append((ALPHABET[index], probability))
    return list(zip(decoded[:, _BLANK_CLASS].tolist(), characters, strict=True))


def _extend_prefixes(
    beam: _Beam, blank_probability: float, characters: list[tuple[str, float]]
) -> tuple[dict[str, float], defaultdict[str, float]]:
    """Advance `beam` by one frame. Returns each prefix's probability of ending in a blank, and in a character."""
    blank_paths = {}
    character_paths: defaultdict[str, float] = defaultdict(float)
    for prefix, (ends_in_blank, ends_in_character) in beam.items():
        total = ends_in_blank + ends_in_character
        blank_paths[prefix] = total * blank_probability
        last_character = prefix[-1:]
        for character, probability in characters:
            if character != last_character:
                character_paths[prefix + character] += total * probability
            elif prefix.endswith(_SATURATED_LETTERS):
                character_paths[prefix] += total * probability
            else:
                character_paths[prefix] += ends_in_character * probability
                character_paths[prefix + character] += ends_in_blank * probability
    return blank_paths, character_paths


def align_text(text: str, frames: Array) -> list[int]:
    """Return the index in `frames` of each character of `text`, by Viterbi forced alignment."""
    log_probabilities = np.log(frames[:, [ALPHABET.index(character) for character in text]].T + 1e-9)
    # A repeated character needs a blank frame in between.
    min_steps = [2 if previous == current else 1 for previous, current in itertools.pairwise(text)]
    path_scores = [log_probabilities[0]]
    for character_scores, min_step in zip(log_probabilities[1:], min_steps, strict=True):
        best_earlier_scores = np.concatenate([[-1e9] * min_step, np.maximum.accumulate(path_scores[-1])])
        path_scores.append(character_scores + best_earlier_scores[: len(frames)])
    frame_indices = [int(path_scores[-1].argmax())]
    for scores, min_step in zip(reversed(path_scores[:-1]), reversed(min_steps), strict=True):
        stop = max(1, frame_indices[-1] - min_step + 1)
        frame_indices.append(int(scores[:stop].argmax()))
    return frame_indices[::-1]
