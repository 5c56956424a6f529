"""Particle swarm optimization of real and of binary vectors. Section and equation numbers refer to Tang et al."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

CostFunction = Callable[[Tensor], Tensor]
"""Maps the positions of all particles, (particles, dimensions), to their costs, (particles,)."""

_MAX_BINARY_SPEED = 4.0  # keeps σ(velocity) between 0.018 and 0.982
_BIT_FLIP_THRESHOLD = 0.6  # on noise in [-1, 1), so each initial bit is flipped with probability 0.2


@dataclass(frozen=True)
class Swarm:
    """A particle swarm optimizer. It draws from torch's global random number generator."""

    particles: int = 20
    iterations: int = 20
    acceleration: float = 1.494
    """c₁ and c₂, the cognitive and social coefficients."""
    initial_inertia: float = 0.9
    final_inertia: float = 0.2

    def compute_inertia(self, iteration: int) -> float:
        """Return w = w_max − (w_max − w_min)(t / T)² for t = `iteration`."""
        return self.initial_inertia - (self.initial_inertia - self.final_inertia) * (iteration / self.iterations) ** 2

    def minimize_continuous(self, cost: CostFunction, start: Tensor, radius: Tensor | float) -> Tensor:
        """Section 2.1: return the position with the lowest `cost` that the swarm visits.

        The particles start within `radius` of `start` (dimensions,) on each axis. `radius` also limits their speed.
        """
        offsets = self._sample_noise(start) * torch.rand(self.particles, 1, device=start.device)
        max_speed = torch.as_tensor(radius, device=start.device)
        return self._run_iterations(cost, start, start + max_speed * offsets, max_speed, move=torch.add)

    def minimize_binary(self, cost: CostFunction, start: Tensor) -> Tensor:
        """Section 2.2: return the bit vector with the lowest `cost`. A bit is 1 with probability σ(velocity)."""
        positions = torch.where(self._sample_noise(start) > _BIT_FLIP_THRESHOLD, 1 - start, start)
        max_speed = torch.tensor(_MAX_BINARY_SPEED, device=start.device)
        return self._run_iterations(
            cost, start, positions, max_speed, move=lambda _, velocities: velocities.sigmoid().bernoulli()
        )

    def _run_iterations(
        self,
        cost: CostFunction,
        start: Tensor,
        positions: Tensor,
        max_speed: Tensor,
        move: Callable[[Tensor, Tensor], Tensor],
    ) -> Tensor:
        """Return the best position. `move(positions, velocities)` returns the next positions (eq. 6 or 8)."""
        positions[0] = start  # the result is then never worse than `start`
        velocities = max_speed * self._sample_noise(start)  # eq. 3
        best_positions = positions.clone()
        best_costs = cost(positions)
        for iteration in range(self.iterations):
            cognitive = torch.rand_like(positions) * (best_positions - positions)
            social = torch.rand_like(positions) * (best_positions[best_costs.argmin()] - positions)
            velocities = self.compute_inertia(iteration) * velocities + self.acceleration * (
                cognitive + social
            )  # eq. 5
            velocities = velocities.clamp(-max_speed, max_speed)
            positions = move(positions, velocities)
            costs = cost(positions)
            is_improved = costs < best_costs
            best_positions[is_improved] = positions[is_improved]
            best_costs[is_improved] = costs[is_improved]
        return best_positions[best_costs.argmin()]

    def _sample_noise(self, position: Tensor) -> Tensor:
        """Return uniform noise in [-1, 1), shape (particles, len(position))."""
        return 2 * torch.rand(self.particles, len(position), device=position.device) - 1
