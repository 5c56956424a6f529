"""Mini-batch gradient descent, for the methods that are differentiable networks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from training.methods.contract import Examples, Run, to_float_nchw

LossFunction = Callable[[Tensor, Tensor], Tensor]
_WeightedLabels = list[tuple[float, Tensor]]

_LABEL_SMOOTHING = 0.05
_WARMUP_FRACTION = 0.15
_MIN_SCHEDULE_STEPS = 10


def has_bfloat16(device: str) -> bool:
    """Return whether `device`, "cuda" or "cpu", supports bfloat16 in hardware."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def compute_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the mean label-smoothed cross-entropy of `logits` (N, K) for `labels` (N,)."""
    return nn.functional.cross_entropy(logits, labels, label_smoothing=_LABEL_SMOOTHING)


def compute_squared_error(outputs: Tensor, labels: Tensor) -> Tensor:
    """Return the batch mean of ½ Σ (y − t)², for `outputs` y (..., N, K) and the one-hot targets t of `labels` (N,)."""
    return (outputs - nn.functional.one_hot(labels, outputs.shape[-1])).square().sum(-1).mean(-1) / 2


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters of `backpropagate`."""

    epochs: int
    batch_size: int
    learning_rate: float
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """AdamW follows a one-cycle schedule. SGD has a constant learning rate, as in the papers."""
    momentum: float = 0.0
    """γ in SGD's update Δw ← γ Δw − (1 − γ) η ∇w."""
    weight_decay: float = 0.0
    loss: LossFunction = compute_cross_entropy
    augment: Callable[[Tensor], Tensor] = lambda images: images
    cut_mix: bool = False
    """Join the left part of each image to the right part of another, and weight the two labels by their widths."""
    min_steps: int = 0
    """The minimum number of updates. A small data set gets extra epochs to reach it."""
    bfloat16: bool = False
    """Use bfloat16 where the hardware supports it, which nearly halves the time of wide convolutions."""


def backpropagate(
    network: nn.Module,
    examples: Examples,
    config: TrainingConfig,
    run: Run,
    on_epoch_end: Callable[[], None] = lambda: None,
) -> None:
    """Train `network` in place on `examples`, whose inputs are uint8 images, and leave it on `run.device`.

    The network is in evaluation mode when `on_epoch_end` is called, and when this function returns.
    """
    images = torch.tensor(examples.inputs)
    labels = torch.tensor(examples.labels)
    batch_count = math.ceil(len(labels) / config.batch_size)
    epochs = max(config.epochs, math.ceil(config.min_steps / batch_count))
    network.to(run.device)
    optimizer, scheduler = _create_optimizer(network, config, step_count=epochs * batch_count)
    use_bfloat16 = config.bfloat16 and has_bfloat16(run.device)
    for _ in run.track_steps(epochs, "Back-propagation"):
        network.train()
        for indices in torch.randperm(len(labels)).tensor_split(batch_count):
            inputs = config.augment(to_float_nchw(images[indices].to(run.device)))
            batch_labels = labels[indices].to(run.device)
            targets: _WeightedLabels = [(1, batch_labels)]
            if config.cut_mix:
                inputs, targets = _apply_cut_mix(inputs, batch_labels)
            with torch.autocast(run.device, torch.bfloat16, enabled=use_bfloat16):
                outputs = network(inputs)
            optimizer.zero_grad()
            torch.autograd.backward([weight * config.loss(outputs.float(), target) for weight, target in targets])
            optimizer.step()
            scheduler.step()
        network.eval()
        on_epoch_end()


def _apply_cut_mix(images: Tensor, labels: Tensor) -> tuple[Tensor, _WeightedLabels]:
    """Right of a random column, replace each image with the previous one. Return the images and both sets of labels."""
    width = images.shape[-1]
    column = int(torch.randint(width, ()))
    mixed = torch.cat([images[..., :column], images[..., column:].roll(1, 0)], -1)
    return mixed, [(column / width, labels), (1 - column / width, labels.roll(1))]


def _create_optimizer(
    network: nn.Module, config: TrainingConfig, step_count: int
) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler]:
    if config.optimizer == "sgd":
        sgd = torch.optim.SGD(network.parameters(), (1 - config.momentum) * config.learning_rate, config.momentum)
        return sgd, torch.optim.lr_scheduler.ConstantLR(sgd, factor=1)
    adamw = torch.optim.AdamW(network.parameters(), weight_decay=config.weight_decay, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        adamw, config.learning_rate, total_steps=max(step_count, _MIN_SCHEDULE_STEPS), pct_start=_WARMUP_FRACTION
    )
    return adamw, scheduler
