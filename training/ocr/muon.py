"""Muon (Jordan and others, 2024): SGD with Nesterov momentum and an orthogonalized update.

`torch.optim.Muon` always computes in bfloat16. On a CPU that emulates it, that takes most of a training step.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
_ADAMW_UPDATE_RMS = 0.2
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5


class Muon(torch.optim.Optimizer):
    """Optimizes 2-D parameters. Updates are scaled to the RMS of AdamW's, so that both can share a learning rate."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for matrix in group["params"]:
                velocity = self.state[matrix].setdefault("velocity", torch.zeros_like(matrix))
                velocity.lerp_(matrix.grad, 1 - _MOMENTUM)
                direction = _compute_orthogonal_factor(matrix.grad.lerp(velocity, _MOMENTUM))
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(direction, alpha=group["lr"] * _ADAMW_UPDATE_RMS * max(matrix.shape) ** 0.5)


def _compute_orthogonal_factor(matrix: Tensor) -> Tensor:
    """Approximate U V^T of the SVD of `matrix`. Each Newton-Schulz iteration moves the singular values toward 1."""
    if len(matrix) > matrix.shape[1]:
        return _compute_orthogonal_factor(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix
