"""Batching of line samples, and the recognizer's loss."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from app.ocr.alphabet import ALPHABET, DIGITS, FRAME_WIDTH
from app.ocr.line_batches import stack_line_images
from training.data.rng import Rng
from training.ocr.synthetic_lines import LineSample

BATCHES_PER_POOL = 12
_WIDTH_MULTIPLE = 32
_DIGIT_CLASSES = slice(1, 1 + len(DIGITS))
_ALIGNMENT_LOSS_WEIGHT = 0.15
_MASKED_LOG_PROBABILITY = -99


def generate_line_batches(
    sample_line: Callable[[], LineSample], batch_size: int, rng: Rng
) -> Iterator[tuple[LineSample, ...]]:
    """Yield endless batches of `batch_size` samples from `sample_line`, bucketed by width to minimize padding."""
    while True:
        pool = [sample_line() for _ in range(batch_size * BATCHES_PER_POOL)]
        pool.sort(key=lambda line: line.image.size)
        yield from rng.sample(list(itertools.batched(pool, batch_size, strict=True)), BATCHES_PER_POOL)


def compute_recognizer_loss(network: nn.Module, lines: Sequence[LineSample]) -> Tensor:
    """Return the mean loss of `network` on `lines`: CTC, plus an alignment loss where positions are labelled.

    The alignment loss favors the frame at each character's center, from which the service derives its box.
    """
    device = next(network.parameters()).device
    width = _WIDTH_MULTIPLE * math.ceil(max(line.image.shape[1] for line in lines) / _WIDTH_MULTIPLE)
    images = torch.tensor(stack_line_images([line.image for line in lines], width), device=device)
    log_probabilities = network(images).float().log_softmax(-1)
    loss = compute_ctc_losses(log_probabilities, lines).sum()
    targets = [
        (line_index, int(x / FRAME_WIDTH), ALPHABET.index(character))
        for line_index, line in enumerate(lines)
        for character, x in zip(line.text, line.character_x, strict=False)
        if character != " "
    ]
    if targets:
        line_indices, center_frames, classes = torch.tensor(targets, device=device).T[..., None]
        frame_offsets = torch.tensor([-1, 0, 1], device=device)
        frame_indices = (center_frames + frame_offsets).clamp(0, log_probabilities.shape[1] - 1)
        weighted = log_probabilities[line_indices, frame_indices, classes] - frame_offsets.abs()
        loss = loss - _ALIGNMENT_LOSS_WEIGHT * weighted.logsumexp(-1).sum()
    return loss / len(lines)


def compute_ctc_losses(log_probabilities: Tensor, lines: Sequence[LineSample]) -> Tensor:
    """Return the CTC loss of each of the N `lines`, given `log_probabilities` (N, frame count, len(ALPHABET)).

    For a line with `digits_only`, every other class counts as blank. A text too long for its frames has loss 0.
    """
    blank = log_probabilities[..., :1]
    digits = log_probabilities[..., _DIGIT_CLASSES]
    others = log_probabilities[..., _DIGIT_CLASSES.stop :]
    merged_blank = torch.cat([blank, others], -1).logsumexp(-1, keepdim=True)
    merged = torch.cat([merged_blank, digits, torch.full_like(others, _MASKED_LOG_PROBABILITY)], -1)
    is_digits_only = torch.tensor([line.digits_only for line in lines], device=log_probabilities.device)
    return nn.functional.ctc_loss(
        torch.where(is_digits_only[:, None, None], merged, log_probabilities).transpose(0, 1),
        torch.tensor([ALPHABET.index(character) for line in lines for character in line.text], dtype=torch.long),
        torch.full((len(lines),), log_probabilities.shape[1]),
        torch.tensor([len(line.text) for line in lines]),
        reduction="none",
        zero_infinity=True,
    )
