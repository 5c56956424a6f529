"""Small random weights in SigLIP's shape, and a local hub that serves them."""

import contextlib
import hashlib
import http.server
import io
import os
import string
import threading
from pathlib import Path

import numpy as np
import safetensors.numpy
import sentencepiece

from app.main import create_server_app
from app.runtime import siglip
from app.runtime.card import TOKENIZER_FILE
from app.runtime.siglip_graphs import HIDDEN_SIZE, TOKEN_COUNT
from app.settings import Settings

_MLP_SIZE = 32
_VOCABULARY_SIZE = 30
_PATCH_EDGE = 16
_PATCH_COUNT = 196


def make_weights():
    """Return the tensors of a SigLIP with one layer in each encoder, by name."""
    rng = np.random.default_rng(0)
    tensors = {"logit_scale": [np.log(100)], "logit_bias": [0]}

    def add_linear(layer, output_size=HIDDEN_SIZE, *input_shape, separator="."):
        input_shape = input_shape or (HIDDEN_SIZE,)
        tensors[f"{layer}{separator}weight"] = rng.normal(0, np.prod(input_shape) ** -0.5, (output_size, *input_shape))
        tensors[f"{layer}{separator}bias"] = rng.normal(0, 0.02, output_size)

    def add_layer_norm(layer):
        tensors[f"{layer}.weight"] = rng.uniform(0.5, 1.5, HIDDEN_SIZE)
        tensors[f"{layer}.bias"] = rng.normal(0, 0.02, HIDDEN_SIZE)

    def add_mlp(layer):
        add_linear(f"{layer}.mlp.fc1", _MLP_SIZE)
        add_linear(f"{layer}.mlp.fc2", HIDDEN_SIZE, _MLP_SIZE)

    for encoder, position_count in (("vision_model", _PATCH_COUNT), ("text_model", TOKEN_COUNT)):
        tensors[f"{encoder}.embeddings.position_embedding.weight"] = rng.normal(0, 0.02, (position_count, HIDDEN_SIZE))
        layer = f"{encoder}.encoder.layers.0"
        add_layer_norm(f"{layer}.layer_norm1")
        add_layer_norm(f"{layer}.layer_norm2")
        add_mlp(layer)
        for projection in ("q", "k", "v", "out"):
            add_linear(f"{layer}.self_attn.{projection}_proj")
    add_linear("vision_model.embeddings.patch_embedding", HIDDEN_SIZE, 3, _PATCH_EDGE, _PATCH_EDGE)
    add_layer_norm("vision_model.post_layernorm")
    tensors["vision_model.head.probe"] = rng.normal(0, 1, (1, 1, HIDDEN_SIZE))
    add_linear("vision_model.head.attention.in_proj", 3 * HIDDEN_SIZE, separator="_")
    add_linear("vision_model.head.attention.out_proj")
    add_layer_norm("vision_model.head.layernorm")
    add_mlp("vision_model.head")
    tensors["text_model.embeddings.token_embedding.weight"] = rng.normal(0, 1, (_VOCABULARY_SIZE, HIDDEN_SIZE))
    add_layer_norm("text_model.final_layer_norm")
    add_linear("text_model.head")
    return {name: np.asarray(values, np.float32) for name, values in tensors.items()}


def write_hub_files(directory):
    """Write the weights and a tokenizer of single letters to `directory`, under the hub's file names."""
    tokenizer = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([string.ascii_lowercase]),
        model_writer=tokenizer,
        model_type="char",
        vocab_size=_VOCABULARY_SIZE,
        minloglevel=2,
    )
    directory.mkdir(parents=True, exist_ok=True)
    (directory / TOKENIZER_FILE).write_bytes(tokenizer.getvalue())
    safetensors.numpy.save_file(make_weights(), directory / siglip.WEIGHTS_FILE)


@contextlib.contextmanager
def serve_hub(directory, may_finish):
    """Serve the files in `directory` as the hub does, and yield its URL. The second half of the weights is sent only
    once the event `may_finish` is set."""

    class HubHandler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = directory / Path(self.path).name
            if not path.exists():  # the server also asks for the face pack
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("ETag", f'"{hashlib.sha256(path.name.encode()).hexdigest()}"')
            self.send_header("X-Repo-Commit", siglip.REVISION)
            self.send_header("Content-Length", str(path.stat().st_size))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            data = (directory / Path(self.path).name).read_bytes()
            self.wfile.write(data[: len(data) // 2])
            if self.path.endswith(siglip.WEIGHTS_FILE):
                may_finish.wait()
            self.wfile.write(data[len(data) // 2 :])

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{hub.server_port}"
        finally:
            may_finish.set()
            hub.shutdown()


def create_app_with_test_checksums():
    """Return the service, with SigLIP pinned to the files in the directory that HUB_FILES names."""
    for name, download in siglip.DOWNLOADS.items():
        checksum = hashlib.sha256(Path(os.environ["HUB_FILES"], name).read_bytes()).hexdigest()
        siglip.DOWNLOADS[name] = download._replace(sha256=checksum)
    return create_server_app(Settings())
