"""Static int8 quantization of convolutions. On a CPU it halves their time, and their weights stay in the cache."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from app.vision.decode import Pixels


class _BatchReader(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, input_name: str, batches: Sequence[Pixels]) -> None:
        self._feeds = [{input_name: batch} for batch in batches]

    def get_next(self) -> dict[str, Pixels] | None:
        return self._feeds.pop() if self._feeds else None


def quantize_graph(
    model: onnx.ModelProto,
    batches: Sequence[Pixels],
    operators: Sequence[str] = ("Conv", "Relu"),
    excluded_nodes: Sequence[str] = (),
) -> onnx.ModelProto:
    """Return `model` with its nodes of the types in `operators` quantized, except those named in `excluded_nodes`.

    The input `batches` calibrate each activation's range. The result has only standard operators, so it runs on a GPU.
    """
    logging.disable(logging.WARNING)  # onnxruntime recommends an optimization that the exporter has already done
    try:
        with tempfile.TemporaryDirectory() as directory:
            float_path = Path(directory, "float.onnx")
            int8_path = Path(directory, "int8.onnx")
            onnx.save(model, float_path)
            quantize_static(
                float_path,
                int8_path,
                _BatchReader(model.graph.input[0].name, batches),
                op_types_to_quantize=list(operators),
                nodes_to_exclude=list(excluded_nodes),
                per_channel=True,
                reduce_range=True,  # 7-bit weights: sums of 8-bit ones overflow on x86 CPUs that lack VNNI
                activation_type=QuantType.QUInt8,
            )
            return onnx.load(int8_path)
    finally:
        logging.disable(logging.NOTSET)
