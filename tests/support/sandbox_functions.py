"""Functions that `test_sandbox.py` runs in the sandbox."""

import ctypes
import os
import time
from pathlib import Path

from app.vision.sandbox.protocol import Message

_retained_buffers = []


def get_pid(data):
    return Message({"pid": os.getpid()})


def allocate_memory(data, size):
    _retained_buffers.append(b"x" * size)
    return get_pid(data)


def abort(data):
    os.kill(os.getpid(), 9)


def wait_for_file(data, started_path, release_path):
    Path(started_path).touch()
    while not Path(release_path).exists():
        time.sleep(0.01)
    return get_pid(data)


def wait_holding_gil(data, started_path):
    with Path(started_path).open("a") as file:
        file.write(f"{os.getpid()}\n")
    ctypes.PyDLL(None).sleep(120)
