"""A worker's side of the GPU process."""

import contextlib
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Client, Connection

from app.errors import OverloadedError
from app.runtime.gpu.protocol import GraphSpec, Message, receive_message, send_message
from app.runtime.gpu.runner import GpuRunner
from app.runtime.runner import Array

CONNECT_TIMEOUT_SECONDS = 30
"""How long a call waits for a GPU process that is being replaced."""

_CONNECT_RETRY_SECONDS = 0.1

_client: GpuClient | None = None


def use_gpu_process(address: str) -> None:
    """Make this process run its graphs in the GPU process that listens at `address`."""
    global _client
    _client = GpuClient(address)


def get_gpu_client() -> GpuClient | None:
    """Return the client that `use_gpu_process` made, if it was called."""
    return _client


class GpuClient:
    """A pool of connections to `address`. Each concurrent call takes its own."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._idle_connections: list[Connection] = []

    def open_runner(
        self, spec: GraphSpec, graph: bytes, reread_graph: Callable[[], bytes], *, may_stay_on_cpu: bool
    ) -> GpuRunner | None:
        """Return a runner of `graph`, or None if it stays on the CPU. A new GPU process needs `reread_graph`."""
        connection, response = self.open_graph(spec, lambda: graph, may_stay_on_cpu=may_stay_on_cpu)
        if response.fields["status"] == "on_cpu":
            connection.close()
            return None
        return _RemoteRunner(self, spec, reread_graph, connection, response)

    def open_graph(
        self, spec: GraphSpec, read_graph: Callable[[], bytes], *, may_stay_on_cpu: bool
    ) -> tuple[Connection, Message]:
        """Load the graph of `spec`. Return the connection that keeps it loaded, and the response."""
        with _close_on_error(self._connect()) as connection:
            fields = {"action": "open", "spec": spec._asdict(), "may_stay_on_cpu": may_stay_on_cpu}
            send_message(connection, Message(fields))
            response = _receive_response(connection)
            if response.fields["status"] == "needs_graph":
                connection.send_bytes(read_graph())
                response = _receive_response(connection)
        return connection, response

    def run_graph(self, spec: GraphSpec, batch: Array) -> list[Array] | None:
        """Return the outputs of the graph of `spec` for `batch`, or None if it is not loaded."""
        with _close_on_error(self._take_connection()) as connection:
            send_message(connection, Message({"action": "run", "spec": spec._asdict()}, [batch]))
            response = _receive_response(connection)
        self._idle_connections.append(connection)
        return list(response.arrays) if response.fields["status"] == "done" else None

    def _take_connection(self) -> Connection:
        with contextlib.suppress(IndexError):
            while _is_closed(connection := self._idle_connections.pop()):
                connection.close()
            return connection
        return self._connect()

    def _connect(self) -> Connection:
        deadline = time.monotonic() + CONNECT_TIMEOUT_SECONDS
        while True:
            with contextlib.suppress(OSError):
                return Client(self._address)
            if time.monotonic() > deadline:
                raise _build_unavailable_error()
            time.sleep(_CONNECT_RETRY_SECONDS)


class _RemoteRunner(GpuRunner):
    """Holds the `connection` that opened its graph, so the graph is unloaded when all such runners are collected."""

    def __init__(
        self,
        client: GpuClient,
        spec: GraphSpec,
        reread_graph: Callable[[], bytes],
        connection: Connection,
        response: Message,
    ) -> None:
        super().__init__(response.fields["device"], response.fields["takes_batches"])
        self._client = client
        self._spec = spec
        self._reread_graph = reread_graph
        self._connection = connection

    def run(self, batch: Array) -> list[Array]:
        while (outputs := self._client.run_graph(self._spec, batch)) is None:  # the GPU process has been replaced
            self._connection, _ = self._client.open_graph(self._spec, self._reread_graph, may_stay_on_cpu=False)
        return outputs


def _is_closed(idle_connection: Connection) -> bool:
    """Return whether the GPU process has closed `idle_connection`, which is otherwise never readable."""
    try:
        return idle_connection.poll()
    except OSError:  # a named pipe
        return True


def _receive_response(connection: Connection) -> Message:
    response = receive_message(connection)
    if response.fields["status"] == "failed":
        raise RuntimeError(response.fields["error"])
    return response


@contextlib.contextmanager
def _close_on_error(connection: Connection) -> Iterator[Connection]:
    """Close `connection` if the block raises. If the GPU process has exited, raise `OverloadedError` instead."""
    try:
        yield connection
    except Exception as error:
        connection.close()
        if isinstance(error, EOFError | OSError):
            raise _build_unavailable_error() from error
        raise


def _build_unavailable_error() -> OverloadedError:
    return OverloadedError("The GPU process has exited, and is being replaced. Retry after 1 s.")
