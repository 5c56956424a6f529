"""Synthetic photo classes, and requests that teach them to a few-shot model."""

import cv2
import numpy as np

from tests.support.images import encode_image

MODEL_URL = "/v1/models/mine"
COLORS = {"rings": (200, 30, 30), "bars": (20, 20, 120), "dots": (20, 140, 20)}


def draw_pattern(kind, seed):
    """Return an RGB image of eight randomly placed shapes of `kind`, a key of `COLORS`."""
    generator = np.random.default_rng([seed, len(kind), ord(kind[0])])
    image = np.full((120, 140, 3), 200, np.uint8)
    for x, y in generator.integers(10, 110, (8, 2)).tolist():
        if kind == "bars":
            cv2.line(image, (x, y), (x + 30, y), COLORS[kind], thickness=14)
        elif kind == "rings":
            cv2.circle(image, (x, y), 12, COLORS[kind], thickness=3)
        else:
            cv2.circle(image, (x, y), 5, COLORS[kind], thickness=cv2.FILLED)
    return image


def encode_pattern(kind, seed):
    return encode_image(draw_pattern(kind, seed))


def make_near_duplicates(pixels):
    """Return `pixels` and four near-duplicates, by the name of their transformation."""
    height, width = pixels.shape[:2]
    return {
        "original": pixels,
        "mirrored": pixels[:, ::-1].copy(),
        "brighter": cv2.convertScaleAbs(pixels, alpha=1.3),
        "cropped": pixels[height // 8 :, width // 8 :].copy(),
        "grey": cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY),
    }


def add_examples(client, label, files, name="mine"):
    """Add `files` to the model `name`, as negative examples if `label` is None. Return their ids."""
    params = {"negative": True} if label is None else {"label": label}
    response = client.post(f"/v1/models/{name}/examples", params=params, files=[("file", file) for file in files])
    assert response.status_code == 201, response.text
    return [result["id"] for result in response.json()["results"]]


def add_pattern_examples(client, *kinds, count=4, name="mine"):
    """Add `count` patterns of each of `kinds` to the model `name`. Return their ids by kind."""
    return {
        kind: add_examples(client, kind, [encode_pattern(kind, seed) for seed in range(count)], name) for kind in kinds
    }


def classify_image(client, file, name="mine"):
    return client.post(f"/v1/photos/classify?model={name}", content=file).raise_for_status().json()


def count_examples(client, name="mine"):
    """Return the number of examples of each class of the model `name`."""
    return {row["label"]: row["examples"] for row in client.get(f"/v1/models/{name}/classes").json()["classes"]}


def list_snapshot_names(client):
    return [snapshot["name"] for snapshot in client.get(f"{MODEL_URL}/snapshots").json()["snapshots"]]
