"""Loads files into batches of an adaptive size, and sends them."""

import dataclasses
import time
from collections.abc import Iterable
from http import HTTPStatus

from fivesight._checkpoint import Checkpoint
from fivesight._parsing import JsonObject, get_list
from fivesight._session import Request, Session
from fivesight._sources import Source, get_file_name, read_source
from fivesight.errors import ApiError, FivesightError, InvalidResponseError, RequestTimeoutError, UnreadableFileError

_TARGET_BATCH_SECONDS = 2
_MAX_GROWTH_FACTOR = 4
_INITIAL_FILE_COUNT = 4
_MAX_FILE_COUNT = 256  # the server's default limit
_MIN_BATCH_BYTES = 256 * 1024
_MAX_BATCH_BYTES = 8 * 1024 * 1024
_BATCH_TOO_LARGE_CODE = "batch_too_large"
# One file can cause these. Any other error, such as an unknown model or a wrong key, would repeat for every file.
_FILE_ERROR_STATUSES = (
    HTTPStatus.CONTENT_TOO_LARGE,
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
    HTTPStatus.INTERNAL_SERVER_ERROR,
    HTTPStatus.GATEWAY_TIMEOUT,
)
_FILE_ERROR_CODES = ("empty_request", "damaged_image", "unusable_picture")


@dataclasses.dataclass
class BatchItem:
    """One file. `outcome` is its element of a batch response's `results`, its error, or None until it is sent."""

    file: str | None
    data: bytes = b""
    checkpoint_key: bytes = b""
    outcome: JsonObject | FivesightError | None = None
    is_resumed: bool = False


class BatchSizer:
    """Sets the limits of the next batch, so that a request takes about `_TARGET_BATCH_SECONDS`.

    The limit on bytes follows the previous batch too, so that many small files do not admit as many large ones.
    """

    def __init__(self) -> None:
        self.max_count = _INITIAL_FILE_COUNT
        self.max_bytes = _MAX_BATCH_BYTES
        self._count_ceiling = _MAX_FILE_COUNT
        self._bytes_ceiling = _MAX_BATCH_BYTES

    def record_success(self, file_count: int, byte_count: int, seconds: float) -> None:
        """Scale the limits from a batch of `file_count` files and `byte_count` bytes that took `seconds`."""
        factor = _TARGET_BATCH_SECONDS / max(seconds, _TARGET_BATCH_SECONDS / _MAX_GROWTH_FACTOR)
        self.max_count = min(max(1, round(factor * file_count)), self._count_ceiling)
        self.max_bytes = min(max(_MIN_BATCH_BYTES, round(factor * byte_count)), self._bytes_ceiling)

    def record_rejection(self, file_count: int, byte_count: int, error: ApiError) -> None:
        """Lower a limit permanently, if `error` says that a batch of that size exceeds the server's or a proxy's."""
        if error.code == _BATCH_TOO_LARGE_CODE:
            self._count_ceiling = min(self._count_ceiling, file_count // 2)
        elif error.status == HTTPStatus.CONTENT_TOO_LARGE:
            self._bytes_ceiling = min(self._bytes_ceiling, byte_count // 2)
        self.max_count = min(self.max_count, self._count_ceiling)
        self.max_bytes = min(self.max_bytes, self._bytes_ceiling)


class BatchLoader:
    """Reads `sources` lazily. A file that is unreadable, or whose result is in `checkpoint`, has its outcome."""

    def __init__(self, sources: Iterable[Source], sizer: BatchSizer, checkpoint: Checkpoint | None) -> None:
        self._items = map(self._load_item, sources)
        self._sizer = sizer
        self._checkpoint = checkpoint
        self._deferred_item: BatchItem | None = None

    def load_batch(self) -> list[BatchItem]:
        """Return the next files within the sizer's limits, or an empty list at the end. This blocks."""
        batch = [self._deferred_item] if self._deferred_item else []
        self._deferred_item = None
        byte_count = _count_bytes(batch)
        while not batch or len(batch) < self._sizer.max_count:
            item = next(self._items, None)
            if item is None:
                break
            byte_count += len(item.data)
            if batch and byte_count > self._sizer.max_bytes:
                self._deferred_item = item
                break
            batch.append(item)
        return batch

    def _load_item(self, source: Source) -> BatchItem:
        item = BatchItem(get_file_name(source))
        try:
            item.data = read_source(source)
        except OSError as error:
            item.outcome = convert_read_error(error)
            return item
        if self._checkpoint:
            item.checkpoint_key = self._checkpoint.compute_key(item.data)
            item.outcome = self._checkpoint.load_result(item.checkpoint_key)
            item.is_resumed = item.outcome is not None
        return item


@dataclasses.dataclass
class BatchSender:
    """Sends batches as the files of `request`, and saves their results in `checkpoint`."""

    session: Session
    request: Request
    sizer: BatchSizer
    checkpoint: Checkpoint | None

    async def complete_batch(self, batch: list[BatchItem]) -> list[BatchItem]:
        """Set the outcome of each item of `batch` that has none, and return `batch`."""
        await self._send_items([item for item in batch if item.outcome is None])
        return batch

    async def _send_items(self, items: list[BatchItem]) -> None:
        """Send `items`. If one of them may have failed the whole request, bisect them to isolate it."""
        if not items:
            return
        try:
            results = await self._fetch_results(items)
        except (ApiError, RequestTimeoutError) as error:
            if isinstance(error, ApiError) and not _is_file_error(error):
                raise
            if len(items) == 1:
                items[0].outcome = error
                return
            if isinstance(error, ApiError):
                self.sizer.record_rejection(len(items), _count_bytes(items), error)
        else:
            await self._store_results(items, results)
        remaining_items = [item for item in items if item.outcome is None]
        middle_index = len(remaining_items) // 2
        await self._send_items(remaining_items[:middle_index])
        await self._send_items(remaining_items[middle_index:])

    async def _fetch_results(self, items: list[BatchItem]) -> list[JsonObject]:
        request = dataclasses.replace(self.request, files=[("file", item.data) for item in items])
        start_time = time.monotonic()
        results = get_list(await self.session.fetch_json(request), "results")
        self.sizer.record_success(len(items), _count_bytes(items), time.monotonic() - start_time)
        if len(results) != len(items):
            raise InvalidResponseError(f"The response has {len(results)} results for {len(items)} files.")
        return results

    async def _store_results(self, items: list[BatchItem], results: list[JsonObject]) -> None:
        """Set the outcomes of `items`, except for those that only exceeded the batch's limit on pages."""
        successes = {}
        for item, result in zip(items, results, strict=True):
            if "error" not in result:
                item.outcome = successes[item.checkpoint_key] = result
            elif result["error"]["code"] != _BATCH_TOO_LARGE_CODE or len(items) == 1:
                item.outcome = ApiError(result["error"])
        if checkpoint := self.checkpoint:
            await self.session.io.call_blocking(lambda: checkpoint.save_results(successes))


def convert_read_error(cause: OSError) -> UnreadableFileError:
    """Return the outcome of a local file for which reading raised `cause`."""
    error = UnreadableFileError(f"The file cannot be read ({cause.strerror or cause}).")
    error.__cause__ = cause
    return error


def _is_file_error(error: ApiError) -> bool:
    return error.status in _FILE_ERROR_STATUSES or error.code in _FILE_ERROR_CODES


def _count_bytes(items: list[BatchItem]) -> int:
    return sum(len(item.data) for item in items)
