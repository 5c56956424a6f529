"""DINOv2-small (Oquab et al., 2023) as a model directory. The hub has only its weights, so the graph is built here."""

from pathlib import Path

import numpy as np

from app.runtime.card import GRAPH_FILE, GraphCard
from app.runtime.downloads import Download, Installer
from app.runtime.graph_writer import INPUT_NAME
from app.runtime.model_directories import is_model_installed
from app.runtime.runner import Array
from app.runtime.staging import write_files
from app.runtime.transformer_graph import QUERY_SCALE, TransformerBuilder
from app.settings import Settings

NAME = "dinov2-small"
WEIGHTS = Download(
    "facebook/dinov2-small",
    "model.safetensors",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
)
INPUT_SHAPE = (1, 224, 224, 3)

_RESIZED_EDGE = 168  # in pixels; the graph downscales its input to this
_HIDDEN_SIZE = 384
_LAYER_COUNT = 12
_PIXEL_MEAN, _PIXEL_STD = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def create_dinov2_installer(settings: Settings) -> Installer:
    """Return the installer of DINOv2 in the user's models directory. A bundled copy also counts as installed."""
    return Installer(
        settings,
        settings.models / NAME,
        {WEIGHTS.file: WEIGHTS},
        finalize=_convert_weights,
        is_installed=lambda: is_model_installed(settings, NAME),
        title="DINOv2-small (88 MB)",
        failure_hint="Until then, taught models use MobileNet, which is less accurate.",
    )


def _convert_weights(directory: Path) -> None:
    """Replace the downloaded weights in `directory` with a graph and a card."""
    from safetensors.numpy import load_file

    weights = load_file(directory / WEIGHTS.file)
    graph = _Dinov2Builder(weights.__getitem__, _HIDDEN_SIZE, batch_size=1).build_graph()
    (directory / WEIGHTS.file).unlink()
    GraphCard(
        kind="embedder",
        name=NAME,
        task="photos",
        description="DINOv2-small (Apache-2.0), the embedder of taught models",
        preload=False,
        input_shapes=[INPUT_SHAPE],
        checksums=write_files(directory, {GRAPH_FILE: graph}),
    ).write(directory)


class _Dinov2Builder(TransformerBuilder):
    """From one uint8 RGB image to its L2-normalized class token, (1, 384).

    It quantizes by the range of its whole input, so a batch would change results. A GPU runs it in floats, in batches.
    """

    def build_graph(self) -> bytes:
        tokens = self._add_token_embedding()
        for index in range(_LAYER_COUNT):
            tokens = self._add_block(tokens, f"encoder.layer.{index}", is_last=index == _LAYER_COUNT - 1)
        class_token = self._op("Reshape", self._add_layer_norm(tokens, "layernorm"), [1, _HIDDEN_SIZE])
        return self._op.serialize_model(INPUT_SHAPE, self._add_l2_normalization(class_token), [1, _HIDDEN_SIZE])

    def _add_token_embedding(self) -> str:
        """Convert the input image to the class token followed by the patch tokens, with position embeddings."""
        op = self._op
        planes = op("Transpose", op("Cast", INPUT_NAME, to=op.FLOAT), perm=[0, 3, 1, 2])
        planes = op("Resize", planes, "", "", [1, 3, _RESIZED_EDGE, _RESIZED_EDGE], mode="linear")
        planes = op("Div", op("Sub", planes, _PIXEL_MEAN[:, None, None]), _PIXEL_STD[:, None, None])
        class_position, patch_positions = np.split(self._read_tensor("embeddings.position_embeddings")[0], [1])
        projection_layer = "embeddings.patch_embeddings.projection"
        patches = self._add_patch_tokens(planes, projection_layer, patch_positions, _RESIZED_EDGE)
        return op("Concat", self._read_tensor("embeddings.cls_token") + class_position, patches, axis=1)

    def _add_block(self, tokens: str, layer: str, *, is_last: bool) -> str:
        """Add an encoder block. The last one computes only the class token, because no other is used."""
        op = self._op
        key_tokens = query_tokens = self._add_layer_norm(tokens, f"{layer}.norm1")
        if is_last:
            tokens, query_tokens = (op("Slice", tensor, [0], [1], [1]) for tensor in (tokens, key_tokens))
        attended = self._add_attention(
            self._add_linear(query_tokens, f"{layer}.attention.attention.query", QUERY_SCALE),
            self._add_linear(key_tokens, f"{layer}.attention.attention.key"),
            self._add_linear(key_tokens, f"{layer}.attention.attention.value"),
        )
        attention_scale, mlp_scale = (self._read_tensor(f"{layer}.layer_scale{index}.lambda1") for index in (1, 2))
        tokens = op("Add", tokens, self._add_linear(attended, f"{layer}.attention.output.dense", attention_scale))
        hidden = op("Gelu", self._add_linear(self._add_layer_norm(tokens, f"{layer}.norm2"), f"{layer}.mlp.fc1"))
        return op("Add", tokens, self._add_linear(hidden, f"{layer}.mlp.fc2", mlp_scale))

    def _add_linear(self, inputs: str, layer: str, output_scale: Array | float = 1) -> str:
        """Add a dynamically quantized linear layer, times `output_scale`. onnxruntime fuses its nodes into one."""
        op = self._op
        linear = self._read_linear(layer)
        weight, weight_scales = linear.quantize_weight()
        quantized_inputs, input_scale, zero_point = op.add_node("DynamicQuantizeLinear", inputs, output_count=3)
        sums = op("Cast", op("MatMulInteger", quantized_inputs, weight, zero_point), to=op.FLOAT)
        products = op("Mul", sums, op("Mul", input_scale, weight_scales * output_scale))
        return op("Add", products, linear.bias * output_scale)
