"""Exports a few-shot model as an ordinary model directory: one graph and a card, with no images."""

import numpy as np

from app.errors import InvalidOptionError
from app.evaluation.calibration import MIN_IN_DISTRIBUTION_PROBABILITY
from app.few_shot.classifier import FewShotClassifier
from app.few_shot.embedders import PREPROCESSING
from app.few_shot.head import NEIGHBOR_COUNT, OVERRIDE_WEIGHT, Head
from app.few_shot.name_head import DISTANCE_PER_LOGIT, DescribedClasses, NameHead, NameLogits
from app.runtime.card import CARD_FILE, GRAPH_FILE, compute_checksum
from app.runtime.graph_writer import GraphWriter
from app.settings import MIB
from app.vision.memory import reserve

_PEAK_MEMORY_BYTES = 250 * MIB
_PEAK_MEMORY_BYTES_WITH_SIGLIP = 480 * MIB
_LAST_INDEX = 2**31  # as the end of a slice


def build_export_files(model: FewShotClassifier, collection: str | None) -> dict[str, bytes]:
    """Return the directory's files by name. The card restricts the model to `collection`, unless that is None."""
    if not model.card.labels:
        raise InvalidOptionError(f"The model '{model.name}' has no classes, so there is nothing to export.")
    reserve(_PEAK_MEMORY_BYTES_WITH_SIGLIP if model.uses_names else _PEAK_MEMORY_BYTES)
    graph = _build_graph(model)
    card = model.card.model_copy(update={"checksums": {GRAPH_FILE: compute_checksum(graph)}, "collection": collection})
    return {GRAPH_FILE: graph, CARD_FILE: card.to_json().encode()}


def _build_graph(model: FewShotClassifier) -> bytes:
    op = GraphWriter()
    siglip_embedding = op.add_subgraph(model.embedders.read_graph("siglip")) if model.uses_names else ""
    if model.head:
        embeddings = [
            op("Mul", op.add_subgraph(model.embedders.read_graph(name)), weight**0.5)
            for name, weight in model.backbone.weights.items()
        ]
        output = _add_head(op, op("Concat", *embeddings, axis=1), siglip_embedding, model.head)
    else:
        assert model.described
        output = _add_described_classes(op, op("Identity", [[1.0]]), siglip_embedding, model.described)
    return op.serialize_model([1, *PREPROCESSING.shape], output, [1, len(model.card.labels) + 1])


def _add_logits(op: GraphWriter, siglip_embedding: str, logits: NameLogits) -> str:
    return op("Add", op("MatMul", siglip_embedding, logits.weights), logits.biases)


def _add_names(op: GraphWriter, scores: str, siglip_embedding: str, names: NameHead, limit: float) -> tuple[str, str]:
    """Add the nodes of `names.correct_scores` and `names.compute_distances`, and return the names of their outputs."""
    class_count = len(names.min_logits)
    logits = _add_logits(op, siglip_embedding, names.logits)
    deficits = op("Sub", logits, op("ReduceMax", logits, [1]))
    padded_deficits = op("Pad", deficits, [0, 0, 0, names.ridge_weights.shape[1] - class_count])
    scores = op("Add", scores, op("MatMul", siglip_embedding, names.ridge_weights))
    scores = op("Add", scores, op("Mul", padded_deficits, names.logit_weight))
    top_class = op("ArgMax", op("Slice", scores, [0], [class_count], [1]), axis=1)
    shortfall = op("GatherElements", op("Sub", names.min_logits, logits), top_class, axis=1)
    return scores, op("Add", op("Mul", shortfall, DISTANCE_PER_LOGIT), limit)


def _add_described_classes(
    op: GraphWriter, probabilities: str, siglip_embedding: str, described: DescribedClasses
) -> str:
    """Add the nodes of `described.insert_probabilities`, and return the name of their output."""
    competitor = op("ReduceMax", _add_logits(op, siglip_embedding, described.competitors), [1])
    fractions = op("Softmax", op("Concat", competitor, _add_logits(op, siglip_embedding, described.logits), axis=1))
    scaled = op("Mul", probabilities, op("Slice", fractions, [0], [1], [1]))
    described_probabilities = op("Slice", fractions, [1], [_LAST_INDEX], [1])
    in_class = op("Slice", scaled, [0], [-1], [1])
    no_class = op("Slice", scaled, [-1], [_LAST_INDEX], [1])
    return op("Concat", in_class, described_probabilities, no_class, axis=1)


def _add_head(op: GraphWriter, embedding: str, siglip_embedding: str, head: Head) -> str:
    """Add the nodes that compute `head(embedding, siglip_embedding)`, and return the name of their output."""
    calibrator = head.calibrator
    assert calibrator.limit is not None
    scores = op("MatMul", embedding, head.weights)
    cosines = op("MatMul", embedding, head.references.T)
    nearest_cosines, _ = op.add_node("TopK", cosines, [min(NEIGHBOR_COUNT, len(head.references))], output_count=2)
    class_scores = op("Slice", scores, [0], [head.class_count], [1])
    top_score = op("Min", op("ReduceMax", class_scores, [1]), 1.0)
    distance = op("Sub", 1.0, op("Div", op("Add", op("ReduceMean", nearest_cosines, [1]), top_score), 2.0))
    distance = op("Add", distance, op("Gather", head.margins, op("ArgMax", class_scores, axis=1)))
    if head.names:
        scores, name_distance = _add_names(op, scores, siglip_embedding, head.names, calibrator.limit)
        distance = op("Min", distance, name_distance)
    in_distribution = op(
        "Max",
        op("Sigmoid", op("Div", op("Sub", calibrator.limit, distance), calibrator.softness)),
        MIN_IN_DISTRIBUTION_PROBABILITY,
    )
    calibrated = op("Mul", op("Softmax", op("Div", scores, calibrator.temperature)), in_distribution)
    in_class = op("Slice", calibrated, [0], [head.class_count], [1])
    probabilities = op("Concat", in_class, op("Relu", op("Sub", 1.0, op("ReduceSum", in_class, [1]))), axis=1)
    if head.described:
        probabilities = _add_described_classes(op, probabilities, siglip_embedding, head.described)
    if head.overrides is None:
        return probabilities
    exemplar_cosines = op("MatMul", embedding, head.overrides.embeddings.T)
    is_match = op("Cast", op("Greater", exemplar_cosines, head.overrides.min_cosines), to=op.FLOAT)
    mixed = op(
        "Add",
        op("Mul", probabilities, 1 - OVERRIDE_WEIGHT),
        op("MatMul", is_match, np.float32(OVERRIDE_WEIGHT) * head.overrides.targets),
    )
    return op("Div", mixed, op("ReduceSum", mixed, [1]))
