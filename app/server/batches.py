"""Runs the items of a batch request, so that an invalid item fails alone."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from app.errors import FivesightError
from app.server.admission import QueueName
from app.server.problems import build_problem
from app.server.uploads import Part


async def map_batch[Item, Result](
    process_item: Callable[[Item, QueueName], Awaitable[Result]], items: Sequence[Item], *, parallel: bool = False
) -> list[Result | FivesightError]:
    """Return the result or the 4xx error of `process_item(item, queue)` for each of `items`, in order.

    Any other error ends the batch and is raised. Items are processed one at a time, so that other requests run in
    between, and `queue` is "small". With `parallel`, the "large" queue takes items too, so the batch uses two threads.
    """
    outcomes: dict[int, Result | FivesightError] = {}
    pending = deque(enumerate(items))

    async def consume_items(queue: QueueName) -> None:
        try:
            while pending:
                index, item = pending.popleft()
                try:
                    outcomes[index] = await process_item(item, queue)
                except FivesightError as error:
                    outcomes[index] = error.to_item_error()
        finally:
            pending.clear()  # stops the other consumer after an error

    if parallel:
        errors = await asyncio.gather(consume_items("small"), consume_items("large"), return_exceptions=True)
        for error in filter(None, errors):
            raise error
    else:
        await consume_items("small")
    return [outcomes[index] for index in range(len(items))]


def merge_results[Result](outcomes: Sequence[object], results: Iterable[Result]) -> list[Result | FivesightError]:
    """Return `outcomes` with each one that is not an error replaced by the next of `results`, from a later step."""
    remaining_results = iter(results)
    return [outcome if isinstance(outcome, FivesightError) else next(remaining_results) for outcome in outcomes]


def format_results(files: Sequence[Part], outcomes: Sequence[Any], result_key: str | None = None) -> list[Any]:
    """Return the `results` of a batch response: each file's `filename`, with its `error` or its result.

    A result goes under `result_key`. With none, it must be a mapping, whose fields go beside `filename`.
    """
    results = []
    for file, outcome in zip(files, outcomes, strict=True):
        if isinstance(outcome, FivesightError):
            fields = {"error": build_problem(outcome)}
        else:
            fields = {result_key: outcome} if result_key else outcome
        results.append({"filename": file.filename, **fields})
    return results
