import shutil

import numpy as np
import pytest

from app.errors import ModelLoadError
from app.few_shot.embedders import build_mobilenet_graph
from app.runtime.card import FIRST_STAGE_FILE, GRAPH_FILE
from app.runtime.model_directories import BUNDLED_MODELS_DIRECTORY
from app.runtime.runner import Runner
from app.vision.decode import open_picture
from tests.support.loaders import open_classifier

MODEL_DIRECTORY = BUNDLED_MODELS_DIRECTORY / "corel-mobilenet"


def test_only_low_confidence_inputs_reach_the_main_graph(datasets):
    model = open_classifier(MODEL_DIRECTORY)
    files = [datasets / "corel1000/buses/307.jpg", *sorted(datasets.glob("other-photos/outside/*/*"))[::6]]
    inputs = [model.card.preprocessing(open_picture(path.read_bytes())) for path in files]
    first_rows, main_rows = (
        np.array(Runner((MODEL_DIRECTORY / path).read_bytes(), "cpu", [inputs[0][None]]).run_unbatched(inputs))
        for path in (FIRST_STAGE_FILE, GRAPH_FILE)
    )
    is_labelled = first_rows[:, :-1].max(axis=1) >= model.card.first_look
    is_rejected = first_rows[:, -1] >= model.card.first_look_rejection
    is_final = is_labelled | is_rejected
    assert is_labelled.any()
    assert is_rejected.any()
    assert not is_final.all()
    assert np.array_equal(model.predict_probabilities(inputs), np.where(is_final[:, None], first_rows, main_rows))


def test_corrupt_first_stage_fails_to_load(tmp_path):
    shutil.copytree(MODEL_DIRECTORY, tmp_path / "copy")
    (tmp_path / "copy" / FIRST_STAGE_FILE).write_bytes(b"noise")
    with pytest.raises(ModelLoadError, match=f"{FIRST_STAGE_FILE} does not match"):
        open_classifier(tmp_path / "copy")


def test_backbone_cut_from_the_main_graph_gives_the_released_embeddings():
    """Taught models store these embeddings, so retraining the head must not change them."""
    image = (np.arange(224 * 224 * 3) % 251).astype(np.uint8).reshape(1, 224, 224, 3)
    embedding = Runner(build_mobilenet_graph(), "cpu", [image]).run(image)[0]
    expected_block_sums = [2.2903, 2.5892, 2.4461, 2.7055, 2.2813, 2.5888, 2.23, 2.4779]
    assert embedding.reshape(8, 160).sum(axis=1) == pytest.approx(expected_block_sums, abs=0.002)
