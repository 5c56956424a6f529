"""The operations that differ between `Client` and `AsyncClient`.

All other code is written once, as coroutines that await only these operations. Those of `BlockingIo` block instead of
suspending, so `run_without_loop` can run such a coroutine to its end with no event loop.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextvars import ContextVar
from typing import Any, Protocol, cast

import httpx

type CoroutineFunction[Result] = Callable[[], Coroutine[Any, Any, Result]]

_cancel_event: ContextVar[threading.Event | None] = ContextVar("cancel_event", default=None)


class Task[Result](Protocol):
    """A coroutine that runs concurrently with its caller."""

    async def get_result(self) -> Result: ...
    def cancel(self) -> None: ...


class Io(Protocol):
    async def send(self, request: httpx.Request) -> httpx.Response: ...
    async def sleep(self, seconds: float) -> None: ...
    async def call_blocking[Result](self, function: Callable[[], Result]) -> Result: ...
    def start_task[Result](self, function: CoroutineFunction[Result]) -> Task[Result]: ...
    def build_request(self, method: str, url: str, **options: Any) -> httpx.Request: ...


class AsyncIo:
    """Runs on an asyncio event loop, and accesses files in threads."""

    def __init__(self, http_client: httpx.AsyncClient) -> None:
        self._http_client = http_client

    async def send(self, request: httpx.Request) -> httpx.Response:
        return await self._http_client.send(request)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def call_blocking[Result](self, function: Callable[[], Result]) -> Result:
        return await asyncio.to_thread(function)

    def start_task[Result](self, function: CoroutineFunction[Result]) -> Task[Result]:
        return _AsyncioTask(function)

    def build_request(self, method: str, url: str, **options: Any) -> httpx.Request:
        return self._http_client.build_request(method, url, **options)


class BlockingIo:
    """Blocks the calling thread, and runs each task in a thread of its own."""

    def __init__(self, http_client: httpx.Client) -> None:
        self._http_client = http_client

    async def send(self, request: httpx.Request) -> httpx.Response:
        await self.sleep(0)  # a cancelled task sends no further request
        return self._http_client.send(request)

    async def sleep(self, seconds: float) -> None:
        cancel_event = _cancel_event.get()
        if cancel_event is None:
            time.sleep(seconds)
        elif cancel_event.wait(seconds):
            raise CancelledError

    async def call_blocking[Result](self, function: Callable[[], Result]) -> Result:
        return function()

    def start_task[Result](self, function: CoroutineFunction[Result]) -> Task[Result]:
        return _ThreadTask(function)

    def build_request(self, method: str, url: str, **options: Any) -> httpx.Request:
        return self._http_client.build_request(method, url, **options)


def run_without_loop[Result](awaitable: Awaitable[Result]) -> Result:
    """Return the result of `awaitable`, which must await only the operations of `BlockingIo`."""
    try:
        next(awaitable.__await__())
    except StopIteration as stop:
        return cast(Result, stop.value)
    raise TypeError("An argument needs an event loop. Pass it to AsyncClient instead of Client.")


class _AsyncioTask[Result]:
    def __init__(self, function: CoroutineFunction[Result]) -> None:
        self._task = asyncio.create_task(function())

    async def get_result(self) -> Result:
        return await self._task

    def cancel(self) -> None:
        if not self._task.cancel() and not self._task.cancelled():
            self._task.exception()  # marks it as retrieved, or asyncio would log it


class _ThreadTask[Result]:
    def __init__(self, function: CoroutineFunction[Result]) -> None:
        self._future = Future[Result]()
        self._cancel_event = threading.Event()
        # After Ctrl-C, the interpreter would wait for an executor's threads, and so for the server's response.
        threading.Thread(target=self._run, args=(function,), name="fivesight", daemon=True).start()

    async def get_result(self) -> Result:
        return self._future.result()

    def cancel(self) -> None:
        self._cancel_event.set()

    def _run(self, function: CoroutineFunction[Result]) -> None:
        _cancel_event.set(self._cancel_event)
        try:
            self._future.set_result(run_without_loop(function()))
        except BaseException as error:
            self._future.set_exception(error)
