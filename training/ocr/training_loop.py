"""A training loop over an endless stream of batches, with Muon, a moving average of the weights, and checkpoints."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from training.methods.backprop import has_bfloat16
from training.ocr.muon import Muon

_WARMUP_STEPS = 30
_CHECKPOINT_INTERVAL_STEPS = 100
_LOG_INTERVAL_SECONDS = 30
_EMA_HORIZON = 0.012  # fraction of the steps
_WEIGHT_DECAY = 0.05
_MAX_GRADIENT_NORM = 5


@dataclass(frozen=True)
class Schedule:
    """A warmup-stable-decay schedule: the learning rate falls linearly to 0 over the last `decay_fraction`."""

    step_count: int
    learning_rate: float
    decay_fraction: float
    max_seconds: float = math.inf
    """If the steps would take longer than this, the schedule follows the elapsed time instead."""

    def compute_progress(self, step: int, elapsed_seconds: float) -> float:
        """Return the completed fraction of the schedule."""
        return max(step / self.step_count, elapsed_seconds / self.max_seconds)

    def compute_learning_rate(self, step: int, elapsed_seconds: float) -> float:
        warmup_factor = (step + 1) / _WARMUP_STEPS
        decay_factor = (1 - self.compute_progress(step, elapsed_seconds)) / self.decay_fraction
        return self.learning_rate * min(1, warmup_factor, decay_factor)


def train_network[Batch](
    network: nn.Module,
    batches: Iterator[Batch],
    compute_loss: Callable[[nn.Module, Batch], Tensor],
    schedule: Schedule,
    checkpoint_file: Path | None = None,
    max_progress: float = 1,
    log: Callable[[str], None] = lambda message: None,
) -> float:
    """Minimize `compute_loss` on `batches` until the fraction `max_progress` of `schedule` is complete.

    Resumes from `checkpoint_file` if it exists, and updates it. Leaves `network` in evaluation mode with the averaged
    weights. Periodically passes the progress and the loss to `log`. Returns the total training time in seconds,
    including that before the checkpoint.
    """
    network.train().to(memory_format=torch.channels_last)
    device = next(network.parameters()).device.type
    # Muon updates the kernels of the hidden layers, and AdamW all other parameters.
    hidden_kernels = [parameter for parameter in network.parameters() if parameter.ndim == 4][1:-1]
    hidden_ids = set(map(id, hidden_kernels))
    other_parameters = [parameter for parameter in network.parameters() if id(parameter) not in hidden_ids]
    matrices = [_flatten_kernel(kernel.data) for kernel in hidden_kernels]
    muon = Muon(matrices, weight_decay=_WEIGHT_DECAY)
    adamw = torch.optim.AdamW(other_parameters, weight_decay=0, fused=True)
    ema_decay = max(0, 1 - 1 / (_EMA_HORIZON * schedule.step_count))
    ema = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(ema_decay), use_buffers=True)
    components: dict[str, nn.Module | torch.optim.Optimizer] = {
        "network": network,
        "average": ema,
        "muon": muon,
        "adamw": adamw,
    }
    step = 0
    elapsed_seconds = 0.0
    if checkpoint_file and checkpoint_file.exists():
        checkpoint = torch.load(checkpoint_file, map_location=device)
        step = checkpoint["step"]
        elapsed_seconds = checkpoint["seconds"]
        for name, component in components.items():
            component.load_state_dict(checkpoint[name])

    use_bfloat16 = has_bfloat16(device)
    recent_losses = []
    last_log_time = time.monotonic()
    start_time = last_log_time - elapsed_seconds
    while schedule.compute_progress(step, elapsed_seconds) < max_progress:
        for group in (*muon.param_groups, *adamw.param_groups):
            group["lr"] = schedule.compute_learning_rate(step, elapsed_seconds)
        with torch.autocast(device, torch.bfloat16, enabled=use_bfloat16):
            loss = compute_loss(network, next(batches))
        network.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
        for matrix, kernel in zip(matrices, hidden_kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = _flatten_kernel(kernel.grad)
        muon.step()
        adamw.step()
        ema.update_parameters(network)
        recent_losses.append(loss.item())
        step += 1
        elapsed_seconds = time.monotonic() - start_time
        progress = schedule.compute_progress(step, elapsed_seconds)
        if time.monotonic() > last_log_time + _LOG_INTERVAL_SECONDS:
            log(f"{type(network).__name__}: {progress:.0%}, loss {statistics.fmean(recent_losses):.3f}")
            last_log_time = time.monotonic()
            recent_losses.clear()
        if checkpoint_file and (step % _CHECKPOINT_INTERVAL_STEPS == 0 or progress >= max_progress):
            states = {name: component.state_dict() for name, component in components.items()}
            temporary_file = checkpoint_file.with_suffix(".part")
            torch.save(states | {"step": step, "seconds": elapsed_seconds}, temporary_file)
            temporary_file.replace(checkpoint_file)
    network.load_state_dict(ema.module.state_dict())
    network.eval()
    return elapsed_seconds


def _flatten_kernel(kernel: Tensor) -> Tensor:
    """Return a 2-D view of a channels-last `kernel`, with one row per output channel."""
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)
