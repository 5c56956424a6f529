"""The messages on a sandbox's pipes. They are not pickled, since the sandbox handles untrusted files."""

import json
from typing import IO, Any, NamedTuple


class Message(NamedTuple):
    """A line of JSON, followed by binary buffers."""

    fields: dict[str, Any]
    buffers: tuple[bytes, ...] = ()


def write_message(stream: IO[bytes], message: Message) -> None:
    """Write `message` to `stream`, and flush it."""
    lengths = [len(buffer) for buffer in message.buffers]
    stream.write(json.dumps([message.fields, lengths]).encode() + b"\n")
    stream.writelines(message.buffers)
    stream.flush()


def read_message(stream: IO[bytes]) -> Message:
    """Return the next message from `stream`. Raise `EOFError` if the writer exits before it is complete."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    fields, lengths = json.loads(line)
    buffers = tuple(stream.read(length) for length in lengths)
    if sum(map(len, buffers)) < sum(lengths):
        raise EOFError
    return Message(fields, buffers)
