"""The two clients. `AsyncClient` has the coroutines of `Methods`, and `Client` a blocking wrapper of each."""

import functools
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Concatenate, Self

import httpx

from fivesight._io import AsyncIo, BlockingIo, run_without_loop
from fivesight._methods import Methods
from fivesight._session import Session

DEFAULT_BASE_URL = "http://localhost:8000"
DEFAULT_TIMEOUT_SECONDS = 300.0  # a document's response starts after its last page
DEFAULT_RETRY_TIMEOUT_SECONDS = 120.0
DEFAULT_CONCURRENCY = 2


class AsyncClient(Methods):
    """A client for asyncio, with the parameters and methods of `Client`. Use it with `async with`, or call `aclose`."""

    def __init__(
        self,
        base_url: str = DEFAULT_BASE_URL,
        api_key: str | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        retry_timeout: float = DEFAULT_RETRY_TIMEOUT_SECONDS,
        concurrency: int = DEFAULT_CONCURRENCY,
        http_client: httpx.AsyncClient | None = None,
    ) -> None:
        self._http_client = http_client or httpx.AsyncClient()
        io = AsyncIo(self._http_client)
        super().__init__(
            Session(io, base_url, api_key, timeout=timeout, retry_timeout=retry_timeout, concurrency=concurrency)
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the connections."""
        await self._http_client.aclose()


def _wrap_coroutine[**Parameters, Result](
    method: Callable[Concatenate[Methods, Parameters], Awaitable[Result]],
) -> Callable[Concatenate[Client, Parameters], Result]:
    """Return a method of `Client` that runs the coroutine `method`, and returns its result."""

    @functools.wraps(method)
    def call_method(client: Client, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return run_without_loop(method(client._methods, *args, **kwargs))

    return call_method


def _wrap_generator[**Parameters, Item](
    method: Callable[Concatenate[Methods, Parameters], AsyncGenerator[Item]],
) -> Callable[Concatenate[Client, Parameters], Generator[Item]]:
    """Return a method of `Client` that returns a generator of the items of the asynchronous generator `method`."""

    @functools.wraps(method)
    def call_method(client: Client, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Generator[Item]:
        return _iterate_without_loop(method(client._methods, *args, **kwargs))

    return call_method


def _iterate_without_loop[Item](generator: AsyncGenerator[Item]) -> Generator[Item]:
    try:
        while True:
            yield run_without_loop(anext(generator))
    except StopAsyncIteration:
        return
    finally:
        run_without_loop(generator.aclose())


class Client:
    """A thread-safe, blocking client for a Fivesight server. Use it in a `with` statement, or call `close`.

    Args:
        base_url: The server's URL, with any path prefix.
        api_key: The key that `fivesight keys show` prints. A local server needs none for its bundled models.
        timeout: The seconds to wait for a response.
        retry_timeout: The seconds for which a request is retried after its first transient failure. 0 disables retries.
        concurrency: The number of requests that one bulk call has in progress.
        http_client: An httpx client with settings such as a proxy or TLS certificates. It is closed with this client.
    """

    def __init__(
        self,
        base_url: str = DEFAULT_BASE_URL,
        api_key: str | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        retry_timeout: float = DEFAULT_RETRY_TIMEOUT_SECONDS,
        concurrency: int = DEFAULT_CONCURRENCY,
        http_client: httpx.Client | None = None,
    ) -> None:
        self._http_client = http_client or httpx.Client()
        io = BlockingIo(self._http_client)
        self._methods = Methods(
            Session(io, base_url, api_key, timeout=timeout, retry_timeout=retry_timeout, concurrency=concurrency)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections."""
        self._http_client.close()

    wait_until_ready = _wrap_coroutine(Methods.wait_until_ready)

    read_numbers = _wrap_coroutine(Methods.read_numbers)
    read_many = _wrap_generator(Methods.read_many)
    write_spreadsheet = _wrap_coroutine(Methods.write_spreadsheet)

    propose_definition = _wrap_coroutine(Methods.propose_definition)
    save_template = _wrap_coroutine(Methods.save_template)
    list_templates = _wrap_coroutine(Methods.list_templates)
    get_template = _wrap_coroutine(Methods.get_template)
    get_template_image = _wrap_coroutine(Methods.get_template_image)
    delete_template = _wrap_coroutine(Methods.delete_template)

    classify = _wrap_coroutine(Methods.classify)
    classify_many = _wrap_generator(Methods.classify_many)
    list_models = _wrap_coroutine(Methods.list_models)

    add_examples = _wrap_coroutine(Methods.add_examples)
    list_examples = _wrap_coroutine(Methods.list_examples)
    get_example_image = _wrap_coroutine(Methods.get_example_image)
    relabel_example = _wrap_coroutine(Methods.relabel_example)
    delete_example = _wrap_coroutine(Methods.delete_example)
    list_classes = _wrap_coroutine(Methods.list_classes)
    declare_class = _wrap_coroutine(Methods.declare_class)
    rename_class = _wrap_coroutine(Methods.rename_class)
    delete_class = _wrap_coroutine(Methods.delete_class)
    review_model = _wrap_coroutine(Methods.review_model)
    rename_model = _wrap_coroutine(Methods.rename_model)
    export_model = _wrap_coroutine(Methods.export_model)
    delete_model = _wrap_coroutine(Methods.delete_model)
    list_snapshots = _wrap_coroutine(Methods.list_snapshots)
    take_snapshot = _wrap_coroutine(Methods.take_snapshot)
    restore_snapshot = _wrap_coroutine(Methods.restore_snapshot)
    delete_snapshot = _wrap_coroutine(Methods.delete_snapshot)

    enroll = _wrap_coroutine(Methods.enroll)
    enroll_many = _wrap_coroutine(Methods.enroll_many)
    identify = _wrap_coroutine(Methods.identify)
    identify_many = _wrap_generator(Methods.identify_many)
    verify = _wrap_coroutine(Methods.verify)
    detect_faces = _wrap_coroutine(Methods.detect_faces)
    list_people = _wrap_coroutine(Methods.list_people)
    get_person = _wrap_coroutine(Methods.get_person)
    rename_person = _wrap_coroutine(Methods.rename_person)
    delete_person = _wrap_coroutine(Methods.delete_person)
    list_faces = _wrap_coroutine(Methods.list_faces)
    get_face_image = _wrap_coroutine(Methods.get_face_image)
    delete_face = _wrap_coroutine(Methods.delete_face)
