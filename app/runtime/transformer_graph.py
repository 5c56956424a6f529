"""The layers that the ONNX graphs of pretrained transformers share. The hub has only their weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from app.runtime.graph_writer import GraphWriter
from app.runtime.runner import Array

HEAD_SIZE = 64
QUERY_SCALE = HEAD_SIZE**-0.5

_LAYER_NORM_EPSILON = 1e-6
_MAX_QUANTIZED_WEIGHT = 63  # 7 bits, because sums of 8-bit weights overflow on x86 CPUs without VNNI


class Linear(NamedTuple):
    """A linear layer, with `weight` of shape (outputs, inputs) and `bias` of shape (outputs,)."""

    weight: Array
    bias: Array

    def quantize_weight(self) -> tuple[Array, Array]:
        """Return the weight as int8 of shape (inputs, outputs), and the scale of each output."""
        scales = np.abs(self.weight).max(axis=1) / _MAX_QUANTIZED_WEIGHT
        return np.round(self.weight.T / scales).astype(np.int8), scales


class TransformerBuilder(ABC):
    """Each `_add_*` method adds nodes and returns its output's name. `layer` is a prefix of the tensors' names.

    `read_tensor` returns a pretrained tensor by name. `batch_size` is 0 if the graph takes batches of any size.
    """

    def __init__(self, read_tensor: Callable[[str], Array], hidden_size: int, batch_size: int) -> None:
        self._read_tensor = read_tensor
        self._hidden_size = hidden_size
        self._batch_size = batch_size
        self._op = GraphWriter()

    @abstractmethod
    def build_graph(self) -> bytes:
        """Return the serialized graph, whose output is an L2-normalized embedding for each input."""

    def _add_patch_tokens(self, planes: str, layer: str, positions: Array, input_edge: int) -> str:
        """Project `planes`, (N, 3, `input_edge`, `input_edge`), to one token for each patch.

        `positions` has the position embeddings of a square grid, (patches, hidden size), and is resized to fit.
        """
        op = self._op
        projection = self._read_linear(layer)
        patch_edge = projection.weight.shape[-1]
        patches = op("Conv", planes, *projection, strides=[patch_edge, patch_edge])
        patches = op("Transpose", op("Reshape", patches, [self._batch_size, self._hidden_size, -1]), perm=[0, 2, 1])
        pretrained_edge = round(len(positions) ** 0.5)
        resized_positions = [
            cv2.resize(channel, [input_edge // patch_edge] * 2, interpolation=cv2.INTER_CUBIC)
            for channel in positions.T.reshape(-1, pretrained_edge, pretrained_edge)
        ]
        return op("Add", patches, np.reshape(resized_positions, (self._hidden_size, -1)).T)

    def _add_attention(self, queries: str, keys: str, values: str) -> str:
        """Add multi-head attention over projected tokens. `queries` must already be multiplied by `QUERY_SCALE`."""
        op = self._op

        def split_heads(tokens: str, axis_order: list[int]) -> str:
            shape = [self._batch_size, -1, self._hidden_size // HEAD_SIZE, HEAD_SIZE]
            return op("Transpose", op("Reshape", tokens, shape), perm=axis_order)

        weights = op("Softmax", op("MatMul", split_heads(queries, [0, 2, 1, 3]), split_heads(keys, [0, 2, 3, 1])))
        attended = op("MatMul", weights, split_heads(values, [0, 2, 1, 3]))
        return op("Reshape", op("Transpose", attended, perm=[0, 2, 1, 3]), [self._batch_size, -1, self._hidden_size])

    def _add_layer_norm(self, tokens: str, layer: str) -> str:
        return self._op("LayerNormalization", tokens, *self._read_linear(layer), epsilon=_LAYER_NORM_EPSILON)

    def _add_l2_normalization(self, rows: str) -> str:
        return self._op("Div", rows, self._op("ReduceL2", rows, [1]))  # CUDA has no LpNormalization

    def _read_linear(self, layer: str) -> Linear:
        return Linear(self._read_tensor(f"{layer}.weight"), self._read_tensor(f"{layer}.bias"))
