"""Runs one warmed ONNX graph."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.runtime.devices import open_session
from app.settings import Device

type Array = NDArray[Any]

_CPU_BATCH_BYTES = 16_384  # beyond this a batch falls out of the cache and is slower than single images


class Runner:
    """Runs a graph that has one input, in one session on the calling thread. The first of `samples` warms it."""

    needs_padding = False
    """Whether inputs must be padded to a few warmed shapes, because cuDNN is slow on each new one."""

    def __init__(self, graph: bytes, device: Device, samples: Sequence[Array], thread_count: int = 1) -> None:
        self.device = device
        self._session = open_session(graph, device, varied_shapes=len(samples) > 1, thread_count=thread_count)
        graph_input = self._session.get_inputs()[0]
        self._input_name = graph_input.name
        self.takes_batches: bool = graph_input.shape[:1] != [1]
        self._output_names = [output.name for output in self._session.get_outputs()]
        self.run(samples[0])

    def run(self, batch: Array) -> list[Array]:
        """Return all of the graph's outputs for `batch`."""
        outputs: list[Array] = self._session.run(self._output_names, {self._input_name: batch})
        return outputs

    def run_each(self, inputs: Sequence[Array]) -> list[Sequence[Array]]:
        """Return the row of every output for each of `inputs`, which have one shape and no batch axis."""
        return [rows for outputs in self._run_batches(inputs) for rows in zip(*outputs, strict=True)]

    def run_unbatched(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """As `run_each`, for the first output only."""
        return [row for outputs in self._run_batches(inputs) for row in outputs[0]]

    def release_idle_memory(self) -> None:
        """Free what has not been used lately and can be loaded again."""

    def _run_batches(self, inputs: Sequence[Array]) -> list[list[Array]]:
        batch_size = self._choose_batch_size(inputs) if inputs and self.takes_batches else 1
        return [self.run(np.array(batch)) for batch in itertools.batched(inputs, batch_size, strict=False)]

    def _choose_batch_size(self, inputs: Sequence[Array]) -> int:
        return max(1, _CPU_BATCH_BYTES // inputs[0].nbytes)
