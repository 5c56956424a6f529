"""The base of every kind of model: it reads a graph, loads it on a device, warms it up and validates it."""

import threading
from collections.abc import Callable
from typing import Final, Literal

import numpy as np

from app.errors import StartupError
from app.runtime.card import AnyCard, build_load_error
from app.runtime.placement import open_runner
from app.runtime.runner import Array, Runner
from app.runtime.visibility import Visibility
from app.settings import Device

Origin = Literal["shipped", "folder", "taught"]


class Model[CardT: AnyCard]:
    """A card and its graph. A kind that needs more than `run` is a subclass.

    `read_graph` may be called again later. It must then return the same bytes, or raise.
    """

    origin: Origin = "folder"
    visibility = Visibility()

    def __init__(self, card: CardT, read_graph: Callable[[], bytes], device: Device) -> None:
        self._card: Final = card
        self.name = card.name
        self._read_graph = read_graph
        self._requested_device = device
        self._runner: Runner | None = None
        self._load_lock = threading.Lock()
        if card.preload:
            self._load_runner()

    @property
    def card(self) -> CardT:
        return self._card

    @property
    def runner(self) -> Runner:
        """The graph's runner. If the card's `preload` is false, the first access blocks while the graph loads."""
        return self._runner or self._load_runner()

    @property
    def device(self) -> Device | None:
        """None until the graph is loaded."""
        return self._runner.device if self._runner else None

    def run(self, batch: Array, fill: int = 0) -> list[Array]:
        """Return the graph's outputs for `batch`. On CUDA they also cover the padding, whose value is `fill`."""
        return self.runner.run(self.pad(batch, fill))

    def pad(self, batch: Array, fill: int = 0) -> Array:
        """Return `batch` with its rows padded with `fill` to the first of the card's input shapes that fits, if the
        runner pads. The row count is kept, so that the rows of other calls can fill the batch."""
        if not self.runner.needs_padding:
            return batch
        shapes = [shape for shape in self.card.input_shapes if np.greater_equal(shape, batch.shape)[1:].all()]
        shape = next((shape for shape in shapes if shape[0] >= len(batch)), shapes[0] if shapes else batch.shape)
        widths = [(0, margin) for margin in np.subtract(shape, batch.shape)[1:]]
        return np.pad(batch, [(0, 0), *widths], constant_values=fill) if np.any(widths) else batch

    def check(self, outputs: list[Array]) -> None:
        """Raise if `outputs`, computed for the first input shape, do not match the card."""

    def release_idle_memory(self) -> None:
        """Free what has not been used lately and can be loaded again. A server calls this periodically."""
        if self._runner:
            self._runner.release_idle_memory()

    def _load_runner(self) -> Runner:
        with self._load_lock:
            if self._runner is None:
                graph = self._read_graph()
                try:
                    samples = [np.zeros(shape, self.card.input_type) for shape in self.card.input_shapes]
                    runner = open_runner(self.name, graph, self._read_graph, self._requested_device, samples)
                except StartupError:
                    raise
                except Exception as error:  # onnxruntime's errors share no base class
                    raise build_load_error(self.name, f"its graph does not run ({error})") from error
                self.check(runner.run(samples[0]))
                self._runner = runner
            return self._runner
