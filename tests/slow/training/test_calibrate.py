import pytest
import torch

from training import calibrate

TEMPERATURE = 2


def measure_labelled_fraction(logits):
    """Return the fraction of the rows of `logits` (N, 4) in which one of the three classes reaches 0.5."""
    confidences = (logits / TEMPERATURE).softmax(1)[:, :3].amax(1)
    return (confidences >= 0.5).float().mean().item()


def test_rejection_logit_is_lowered_until_the_requested_fraction_of_negatives_is_labelled():
    torch.manual_seed(0)
    logits = 2 * torch.randn(500, 4) + torch.tensor([0, 0, 0, 9])
    outputs = calibrate.HoldoutOutputs(logits, torch.full((500,), 3), None, None)
    shifts = calibrate.fit_logit_shifts(outputs, TEMPERATURE, labelled_fraction=0.2)
    assert measure_labelled_fraction(logits) < 0.05
    assert measure_labelled_fraction(logits - shifts) == pytest.approx(0.2, abs=0.005)


def test_rejection_logit_is_raised_until_few_portraits_are_labelled():
    torch.manual_seed(0)
    portrait_logits = 2 * torch.randn(1000, 4)
    shifts = calibrate.limit_shifts_for_portraits(torch.tensor([0, 0, 0, 1.0]), portrait_logits, TEMPERATURE)
    assert measure_labelled_fraction(portrait_logits - shifts) == pytest.approx(0.015, abs=0.002)


def test_shifts_are_unchanged_when_portraits_are_already_rejected():
    shifts = torch.tensor([0, 0, 0, 1.0])
    portrait_logits = torch.tensor([[2.0, 0, 0, 9]]).repeat(10, 1)
    assert torch.equal(calibrate.limit_shifts_for_portraits(shifts, portrait_logits, TEMPERATURE), shifts)
