"""Serves a `GpuHost` to other processes, with a thread for each connection."""

import contextlib
import threading
from multiprocessing.connection import Connection, Listener

from app.runtime.gpu.host import GpuHost
from app.runtime.gpu.protocol import GraphSpec, Message, receive_message, send_message
from app.runtime.process import return_free_memory
from app.runtime.runner import Array, Runner

MAX_TASK_SECONDS = 120
"""A device that takes longer for one batch, or to open one session, has hung."""


class GpuServer:
    def __init__(self, host: GpuHost) -> None:
        self._host = host
        self._is_device_lost = False

    @property
    def has_failed(self) -> bool:
        """Whether the device has hung or stopped working, so that only a new process can use it."""
        return self._is_device_lost or self._host.scheduler.busy_seconds > MAX_TASK_SECONDS

    def accept_connections(self, listener: Listener) -> None:
        """Serve each connection to `listener`. This never returns."""
        while True:
            threading.Thread(target=self.serve_connection, args=(listener.accept(),), daemon=True).start()

    def serve_connection(self, connection: Connection) -> None:
        """Respond to the requests on `connection` until it is closed."""
        opened_runners: list[Runner] = []
        with connection, contextlib.suppress(EOFError, OSError):
            while True:
                request = receive_message(connection)
                spec = GraphSpec.from_json(request.fields["spec"])
                try:
                    if request.fields["action"] == "open":
                        response = self._open_graph(spec, request.fields["may_stay_on_cpu"], connection, opened_runners)
                    else:
                        response = self._run_graph(spec, request.arrays[0])
                except Exception as error:  # providers raise their own types
                    self._is_device_lost |= not self._host.is_working()
                    response = Message({"status": "failed", "error": str(error)})
                send_message(connection, response)

    def _open_graph(
        self, spec: GraphSpec, may_stay_on_cpu: bool, connection: Connection, opened_runners: list[Runner]
    ) -> Message:
        """Load the graph of `spec` if necessary, and add its runner to `opened_runners` to keep it loaded."""

        def request_graph() -> bytes:
            send_message(connection, Message({"status": "needs_graph"}))
            return connection.recv_bytes()

        runner = self._host.open_runner(spec, request_graph, may_stay_on_cpu=may_stay_on_cpu)
        return_free_memory()
        if runner is None:
            return Message({"status": "on_cpu"})
        opened_runners.append(runner)
        return Message({"status": "opened", "device": runner.device, "takes_batches": runner.takes_batches})

    def _run_graph(self, spec: GraphSpec, batch: Array) -> Message:
        runner = self._host.get_runner(spec)
        return Message({"status": "done"}, runner.run(batch)) if runner else Message({"status": "not_open"})
