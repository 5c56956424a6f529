"""DINOv2-small in torch at 224 pixels, pre-processed as its model card says, with a linear head, behind FastAPI."""

import io
import re

import timm
import torch
from fastapi import FastAPI, Request
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from timm.data.transforms_factory import create_transform
from timm.models.vision_transformer import checkpoint_filter_fn

from app.few_shot.dinov2 import WEIGHTS

_TIMM_NAMES = {
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.": "",
    r"encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    "^layernorm": "norm",
}


def _load_network() -> torch.nn.Module:
    """Load the Hugging Face checkpoint into timm's model, whose parameter names and attention layout differ."""
    weights = {}
    for name, values in load_file(hf_hub_download(WEIGHTS.repository, WEIGHTS.file, revision=WEIGHTS.revision)).items():
        for pattern, replacement in _TIMM_NAMES.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = values
    for query in [name for name in weights if "attention.query" in name]:
        parts = [weights.pop(query.replace("query", projection)) for projection in ("query", "key", "value")]
        weights[query.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    network = timm.create_model("vit_small_patch14_dinov2", img_size=224)
    network.load_state_dict(checkpoint_filter_fn(weights, network))  # type: ignore[arg-type]
    return network.eval()


app = FastAPI()
network = _load_network()
head = torch.nn.Linear(384, 5)
transform = create_transform(224, interpolation="bicubic", crop_pct=224 / 256)


@torch.inference_mode()
def embed_image(file: bytes) -> torch.Tensor:
    """Return the L2-normalized embedding of the encoded image `file`, of shape (384,)."""
    pixels = transform(Image.open(io.BytesIO(file)).convert("RGB"))
    return torch.nn.functional.normalize(network(pixels[None]))[0]


@app.post("/predict")
async def predict(request: Request) -> dict[str, int]:
    """Classify the request body. The head is untrained, which does not affect its speed."""
    file = await request.body()
    with torch.inference_mode():
        return {"label": int(head(embed_image(file)).argmax())}
