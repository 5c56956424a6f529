"""Clusters the faces in a directory as tutorials do, with `face_recognition` and DBSCAN, but on every core."""

import itertools
import multiprocessing
import os
import sys
from pathlib import Path
from typing import Any

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # there is a process for each core

import face_recognition
from sklearn.cluster import DBSCAN


def embed_faces(path: Path) -> Any:
    """Return the embedding of each face in the photo at `path`."""
    return face_recognition.face_encodings(face_recognition.load_image_file(path))


if __name__ == "__main__":
    with multiprocessing.Pool() as pool:
        embeddings = list(itertools.chain.from_iterable(pool.imap(embed_faces, sorted(Path(sys.argv[1]).iterdir()))))
    print(DBSCAN(eps=0.5, min_samples=3).fit_predict(embeddings).tolist())
