"""SigLIP in transformers behind FastAPI: its pipeline, and the same model with cached text embeddings."""

import functools
import io
from typing import Annotated, Any

import torch
from fastapi import FastAPI, Query, Request
from PIL import Image
from transformers import pipeline

_REPOSITORY = "google/siglip-base-patch16-224"
_REVISION = "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
_PROMPT = "a photo of {}"

app = FastAPI()
classifier = pipeline("zero-shot-image-classification", _REPOSITORY, revision=_REVISION, device="cpu")


@functools.cache
def embed_labels(labels: tuple[str, ...]) -> Any:
    """Return the L2-normalized embedding of each of `labels`."""
    texts = [_PROMPT.format(label.replace("_", " ")) for label in labels]
    tokens = classifier.tokenizer(texts, padding="max_length", return_tensors="pt")
    return torch.nn.functional.normalize(classifier.model.get_text_features(**tokens).pooler_output)


@app.post("/pipeline")
async def predict_with_pipeline(request: Request, labels: Annotated[list[str], Query()]) -> dict[str, str]:
    """Classify the request body, and embed `labels` again for each request, as the pipeline does."""
    image = Image.open(io.BytesIO(await request.body()))
    return {"label": classifier(image, candidate_labels=labels, hypothesis_template=_PROMPT)[0]["label"]}


@app.post("/cached")
async def predict_with_cache(request: Request, labels: Annotated[list[str], Query()]) -> dict[str, str]:
    """Classify the request body with the cached embeddings of `labels`."""
    image = Image.open(io.BytesIO(await request.body())).convert("RGB")
    with torch.inference_mode():
        features = classifier.model.get_image_features(**classifier.image_processor(image, return_tensors="pt"))
        return {"label": labels[int((features.pooler_output @ embed_labels(tuple(labels)).T).argmax())]}
