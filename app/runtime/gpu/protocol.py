"""The messages between a server's workers and its GPU process. They hold JSON and arrays, and are never pickled.

A request has an `action` and a `spec`. Its response has a `status`, which is `failed`, with an `error`, or else:

- For `open`, with `may_stay_on_cpu`: `opened`, with `device` and `takes_batches`, or `on_cpu`. A new graph first gives
  `needs_graph`, and the worker sends its bytes. It stays loaded while a connection that opened it stays open.
- For `run`, with one array: `done`, with the outputs, or `not_open`.
"""

from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Self

import numpy as np
import orjson
import safetensors.numpy

from app.runtime.gpu.batch_sizes import Shape
from app.runtime.runner import Array

_FIELDS_KEY = "fields"


class GraphSpec(NamedTuple):
    """Identifies a loaded graph."""

    name: str
    """For messages."""
    checksum: str
    input_shapes: tuple[Shape, ...]
    input_type: str

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Return the spec whose `_asdict()` was sent as `fields`."""
        return cls(**fields)._replace(input_shapes=tuple(map(tuple, fields["input_shapes"])))


class Message(NamedTuple):
    fields: dict[str, Any]
    arrays: Sequence[Array] = ()


def send_message(connection: Connection, message: Message) -> None:
    """Send `message` as the bytes of a safetensors file."""
    tensors = {str(index): np.asarray(array, order="C") for index, array in enumerate(message.arrays)}
    tensors[_FIELDS_KEY] = np.frombuffer(orjson.dumps(message.fields), np.uint8)
    connection.send_bytes(safetensors.numpy.save(tensors))


def receive_message(connection: Connection) -> Message:
    """Return the next message. Raise `EOFError` or `OSError` if the other process has closed `connection`."""
    tensors = safetensors.numpy.load(connection.recv_bytes())
    fields = orjson.loads(tensors.pop(_FIELDS_KEY).tobytes())
    return Message(fields, [tensors[str(index)] for index in range(len(tensors))])
