"""SigLIP, the zero-shot model, as a model directory that is built from the hub's weights."""

import math
from pathlib import Path

from app.runtime.card import GRAPH_FILE, TEXT_GRAPH_FILE, TOKENIZER_FILE, ZeroShotCard
from app.runtime.downloads import Download, Installer
from app.runtime.graph_fingerprint import compute_graph_fingerprint
from app.runtime.model_directories import is_model_installed
from app.runtime.siglip_graphs import IMAGE_SHAPE, ImageEncoderBuilder, TextEncoderBuilder
from app.runtime.staging import write_files
from app.settings import ZERO_SHOT_MODEL_NAME, Settings

REPOSITORY = "google/siglip-base-patch16-224"
REVISION = "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
WEIGHTS_FILE = "model.safetensors"
DOWNLOADS = {
    TOKENIZER_FILE: Download(
        REPOSITORY, TOKENIZER_FILE, "1e5036bed065526c3c212dfbe288752391797c4bb1a284aa18c9a0b23fcaf8ec", REVISION
    ),
    WEIGHTS_FILE: Download(
        REPOSITORY, WEIGHTS_FILE, "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8", REVISION
    ),
}
DOWNLOAD_BYTES = 813_470_650


def create_siglip_installer(settings: Settings) -> Installer:
    """Return the installer of SigLIP in the user's models directory. A bundled copy also counts as installed."""
    return Installer(
        settings,
        settings.models / ZERO_SHOT_MODEL_NAME,
        DOWNLOADS,
        finalize=convert_weights,
        is_installed=lambda: is_model_installed(settings, ZERO_SHOT_MODEL_NAME),
        title="SigLIP (813 MB)",
        failure_hint="Labels in words need it.",
        pull_command="fivesight pull labels",
    )


def convert_weights(directory: Path) -> None:
    """Replace the downloaded weights in `directory` with two graphs and a card. One tensor is read at a time."""
    from safetensors import safe_open

    checksums = write_files(directory, {TOKENIZER_FILE: (directory / TOKENIZER_FILE).read_bytes()})
    with safe_open(directory / WEIGHTS_FILE, "numpy") as weights:
        tensor_names = weights.keys()
        layer_count = sum(name.startswith("vision") and name.endswith("q_proj.bias") for name in tensor_names)
        for file_name, builder_class in ((TEXT_GRAPH_FILE, TextEncoderBuilder), (GRAPH_FILE, ImageEncoderBuilder)):
            checksums |= write_files(
                directory, {file_name: builder_class(weights.get_tensor, layer_count).build_graph()}
            )
        logit_scale = math.exp(weights.get_tensor("logit_scale").item())
        logit_bias = weights.get_tensor("logit_bias").item()
    (directory / WEIGHTS_FILE).unlink()
    ZeroShotCard(
        name=ZERO_SHOT_MODEL_NAME,
        task="photos",
        description="SigLIP base (Apache-2.0), for labels given in words",
        preload=False,
        input_shapes=[(1, *IMAGE_SHAPE)],
        logit_scale=logit_scale,
        logit_bias=logit_bias,
        fingerprint=compute_graph_fingerprint((directory / GRAPH_FILE).read_bytes()),
        checksums=checksums,
    ).write(directory)
