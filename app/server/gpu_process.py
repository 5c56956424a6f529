"""The entry point of the one process that opens the GPU: `python -m app.server.gpu_process DEVICE ADDRESS`.

It listens at ADDRESS once DEVICE works, and exits when its standard input is closed. If `auto` finds no GPU, it exits
at once with status 0.
"""

import logging
import os
import signal
import sys
import threading
import time
from multiprocessing.connection import Listener
from typing import cast

from app.errors import StartupError
from app.runtime.devices import choose_device
from app.server.logs import configure_logging
from app.settings import Device

log = logging.getLogger("fivesight")

_HEALTH_CHECK_SECONDS = 0.5
_BACKLOG = 128


def main() -> None:
    requested_device, address = sys.argv[1:]
    configure_logging()
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # sent to the whole group, whose workers must first drain
        signal.signal(signal_number, signal.SIG_IGN)
    try:
        device = choose_device(cast(Device, requested_device))
    except StartupError as error:
        log.error("%s", error)
        sys.exit(1)
    if device != "cpu":
        _serve_device(device, address)


def _serve_device(device: Device, address: str) -> None:
    from app.runtime.gpu.host import GpuHost  # a machine without a GPU does not wait for these imports
    from app.runtime.gpu.server import GpuServer

    server = GpuServer(GpuHost(device))
    acceptor = threading.Thread(target=server.accept_connections, args=(Listener(address, backlog=_BACKLOG),))
    acceptor.start()
    threading.Thread(target=_exit_with_supervisor).start()
    log.info("Process %d runs the models on %s.", os.getpid(), device)
    while acceptor.is_alive() and not server.has_failed:
        time.sleep(_HEALTH_CHECK_SECONDS)
    log.error("The device %s has stopped working.", device)
    os._exit(1)  # the device's thread may never return


def _exit_with_supervisor() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main()
