"""Builds the int8 graphs of SigLIP's image and text encoders (Zhai et al., 2023) from their weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from app.runtime.graph_writer import INPUT_NAME
from app.runtime.runner import Array
from app.runtime.transformer_graph import QUERY_SCALE, Linear, TransformerBuilder

HIDDEN_SIZE = 768
IMAGE_SHAPE = (224, 224, 3)
TOKEN_COUNT = 64

_RESIZED_EDGE = 176  # in pixels; the graph downscales its input to this, which saves 40% of its cost
_MAX_INT8 = 127
_SIGNED_ZERO_POINT = 128
# GELU's outputs are above -0.17, so nearly all levels go to positive values.
_GELU_ZERO_POINT = 26
_MIN_GELU_RANGE = 1.5  # with it, the 26 negative levels reach -0.17


class _QuantizedTokens(NamedTuple):
    """The names of uint8 tokens and of each token's scale, with their zero point."""

    levels: str
    scales: str
    zero_point: int


class _SiglipBuilder(TransformerBuilder):
    """Activations are quantized token by token. A few tokens have values far above the rest, and a token's result
    then does not depend on the other inputs of its batch."""

    def __init__(self, read_tensor: Callable[[str], Array], layer_count: int) -> None:
        super().__init__(read_tensor, HIDDEN_SIZE, batch_size=0)
        self._layer_count = layer_count

    def _add_block(self, tokens: str, layer: str, *, only_last_token: bool = False) -> str:
        op = self._op
        normalized = self._add_layer_norm(tokens, f"{layer}.layer_norm1")
        key_tokens = query_tokens = self._quantize_tokens(normalized)
        if only_last_token:
            tokens, normalized = (op("Slice", tensor, [-1], [TOKEN_COUNT], [1]) for tensor in (tokens, normalized))
            query_tokens = self._quantize_tokens(normalized)
        attended = self._add_attention(
            self._add_linear(query_tokens, self._read_linear(f"{layer}.self_attn.q_proj"), QUERY_SCALE),
            self._add_linear(key_tokens, self._read_linear(f"{layer}.self_attn.k_proj")),
            self._add_linear(key_tokens, self._read_linear(f"{layer}.self_attn.v_proj")),
        )
        tokens = op("Add", tokens, self._add_projection(attended, f"{layer}.self_attn.out_proj"))
        return self._add_residual_mlp(tokens, f"{layer}.layer_norm2", f"{layer}.mlp")

    def _add_residual_mlp(self, tokens: str, norm_layer: str, layer: str) -> str:
        op = self._op
        hidden = self._add_projection(self._add_layer_norm(tokens, norm_layer), f"{layer}.fc1")
        activations = op("Gelu", hidden, approximate="tanh")
        ranges = op("Max", op("ReduceMax", activations, [-1]), _MIN_GELU_RANGE)
        quantized = self._quantize_to_range(activations, ranges, _GELU_ZERO_POINT)
        return op("Add", tokens, self._add_linear(quantized, self._read_linear(f"{layer}.fc2")))

    def _add_projection(self, tokens: str, layer: str) -> str:
        return self._add_linear(self._quantize_tokens(tokens), self._read_linear(layer))

    def _add_linear(self, tokens: _QuantizedTokens, linear: Linear, output_scale: float = 1) -> str:
        op = self._op
        weight, weight_scales = linear.quantize_weight()
        sums = op("Cast", op("MatMulInteger", tokens.levels, weight, np.uint8(tokens.zero_point)), to=op.FLOAT)
        products = op("Mul", op("Mul", sums, weight_scales * output_scale), tokens.scales)
        return op("Add", products, linear.bias * output_scale)

    def _quantize_tokens(self, tokens: str) -> _QuantizedTokens:
        ranges = self._op("ReduceMax", self._op("Abs", tokens), [-1])
        return self._quantize_to_range(tokens, ranges, _SIGNED_ZERO_POINT)

    def _quantize_to_range(self, tokens: str, ranges: str, zero_point: int) -> _QuantizedTokens:
        """Quantize each of `tokens` so that its value in `ranges` becomes the level 255."""
        op = self._op
        scales = op("Div", ranges, 255.0 - zero_point)
        levels = op("QuantizeLinear", op("Div", tokens, scales), 1.0, np.uint8(zero_point))
        return _QuantizedTokens(levels, scales, zero_point)

    def _add_output(self, token: str) -> str:
        return self._add_l2_normalization(self._op("Reshape", token, [-1, HIDDEN_SIZE]))


class ImageEncoderBuilder(_SiglipBuilder):
    """From uint8 RGB images, (N, 224, 224, 3), to their embeddings, (N, 768)."""

    def build_graph(self) -> bytes:
        op = self._op
        planes = op("Transpose", op("Cast", INPUT_NAME, to=op.FLOAT), perm=[0, 3, 1, 2])
        batch_and_channels = op("Shape", planes, end=2)
        resized_shape = op("Concat", batch_and_channels, [_RESIZED_EDGE, _RESIZED_EDGE], axis=0)
        planes = op("Sub", op("Div", op("Resize", planes, "", "", resized_shape, mode="linear"), 127.5), 1.0)
        positions = self._read_tensor("vision_model.embeddings.position_embedding.weight")
        tokens = self._add_patch_tokens(planes, "vision_model.embeddings.patch_embedding", positions, _RESIZED_EDGE)
        for index in range(self._layer_count):
            tokens = self._add_block(tokens, f"vision_model.encoder.layers.{index}")
        pooled = self._add_attention_pooling(self._add_layer_norm(tokens, "vision_model.post_layernorm"))
        return op.serialize_model([None, *IMAGE_SHAPE], self._add_output(pooled), [None, HIDDEN_SIZE])

    def _add_attention_pooling(self, tokens: str) -> str:
        """Reduce `tokens` to one, with a learned query."""
        layer = "vision_model.head"
        weights = np.split(self._read_tensor(f"{layer}.attention.in_proj_weight"), 3)
        biases = np.split(self._read_tensor(f"{layer}.attention.in_proj_bias"), 3)
        query_linear, key_linear, value_linear = map(Linear, weights, biases, strict=True)
        query = (self._read_tensor(f"{layer}.probe") @ query_linear.weight.T + query_linear.bias) * QUERY_SCALE
        key_tokens = self._quantize_tokens(tokens)
        attended = self._add_attention(
            self._op("Identity", query),
            self._add_linear(key_tokens, key_linear),
            self._add_linear(key_tokens, value_linear),
        )
        pooled = self._add_projection(attended, f"{layer}.attention.out_proj")
        return self._add_residual_mlp(pooled, f"{layer}.layernorm", f"{layer}.mlp")


class TextEncoderBuilder(_SiglipBuilder):
    """From int32 token ids, (N, 64), to their embeddings, (N, 768)."""

    def build_graph(self) -> bytes:
        op = self._op
        tokens = op(
            "Add", self._add_token_lookup(), self._read_tensor("text_model.embeddings.position_embedding.weight")
        )
        for index in range(self._layer_count):
            is_last = index == self._layer_count - 1
            tokens = self._add_block(tokens, f"text_model.encoder.layers.{index}", only_last_token=is_last)
        head = self._read_linear("text_model.head")
        pooled = op("MatMul", self._add_layer_norm(tokens, "text_model.final_layer_norm"), head.weight.T)
        output = self._add_output(op("Add", pooled, head.bias))
        return op.serialize_model([None, TOKEN_COUNT], output, [None, HIDDEN_SIZE], input_type=np.int32)

    def _add_token_lookup(self) -> str:
        op = self._op
        table = self._read_tensor("text_model.embeddings.token_embedding.weight")
        scales = np.abs(table).max(axis=1, keepdims=True) / _MAX_INT8
        table /= scales
        levels = op("Gather", table.round(out=table).astype(np.int8), INPUT_NAME)
        return op("Mul", op("Cast", levels, to=op.FLOAT), op("Gather", scales, INPUT_NAME))
