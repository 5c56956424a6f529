"""SigLIP's text encoder. Its graph is in memory only while new texts arrive, and its results are cached."""

import re
import string
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from cachetools import LRUCache

from app.runtime.card import TEXT_GRAPH_FILE, TOKENIZER_FILE, ZeroShotCard
from app.runtime.runner import Array, Runner
from app.runtime.siglip_graphs import TOKEN_COUNT
from app.settings import MIB
from app.vision.memory import reserve

GRAPH_LOAD_BYTES = 400 * MIB
"""The peak memory of loading either of SigLIP's graphs."""

_CACHE_SIZE = 2048  # embeddings, of 3 kB each
_IDLE_TIMEOUT_SECONDS = 60
_END_TOKEN_ID = 1  # it also pads
_WORD_SEPARATORS = re.compile(r"[\s_/-]+")
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


def canonicalize_text(text: str) -> str:
    """Return `text` in the form of SigLIP's training data: lower-case words without punctuation."""
    words = _WORD_SEPARATORS.sub(" ", text.lower()).translate(_WITHOUT_PUNCTUATION)
    return " ".join(words.split())


class TextEncoder:
    """The text graph and the tokenizer of the model in `directory`. It runs on the CPU, since each text runs once."""

    def __init__(self, card: ZeroShotCard, directory: Path) -> None:
        self._card = card
        self._directory = directory
        self._cache = LRUCache[str, Array](_CACHE_SIZE)
        self._cache_lock = threading.Lock()
        self._encode: Callable[[str], Array] | None = None
        self._encode_lock = threading.Lock()
        self._last_use_time = 0.0

    def get_cached_embedding(self, text: str) -> Array | None:
        """Return the embedding of `text`, or None if it must be computed. This does not block."""
        with self._cache_lock:
            return self._cache.get(canonicalize_text(text))

    def embed_text(self, text: str) -> Array:
        """Return the L2-normalized embedding of `text`, and load the graph first if necessary."""
        embedding = self.get_cached_embedding(text)
        if embedding is None:
            canonical_text = canonicalize_text(text)
            self._last_use_time = time.monotonic()
            embedding = (self._encode or self._load_graph())(canonical_text)
            with self._cache_lock:
                self._cache[canonical_text] = embedding
        return embedding

    def unload_if_idle(self) -> None:
        """Release the graph if no text was embedded for `_IDLE_TIMEOUT_SECONDS`."""
        if time.monotonic() > self._last_use_time + _IDLE_TIMEOUT_SECONDS:
            self._encode = None

    def _load_graph(self) -> Callable[[str], Array]:
        from sentencepiece import SentencePieceProcessor  # most processes never embed a text

        reserve(GRAPH_LOAD_BYTES)
        with self._encode_lock:
            if loaded_encode := self._encode:
                return loaded_encode
            tokenizer = SentencePieceProcessor(
                model_proto=self._card.read_verified_graph(self._directory, TOKENIZER_FILE)
            )
            padding = np.full((1, TOKEN_COUNT), _END_TOKEN_ID, np.int32)
            runner = Runner(self._card.read_verified_graph(self._directory, TEXT_GRAPH_FILE), "cpu", [padding])

            def encode_text(text: str) -> Array:
                token_ids = tokenizer.encode(text)[: TOKEN_COUNT - 1]
                batch = padding.copy()
                batch[0, : len(token_ids)] = token_ids
                return np.asarray(runner.run(batch)[0][0])

            self._encode = encode_text
            return encode_text
