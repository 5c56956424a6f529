import asyncio

import pytest

from app.errors import NotAnImageError, OverloadedError
from app.server.batches import map_batch


@pytest.mark.parametrize(("parallel", "expected_queues"), [(False, {"small"}), (True, {"small", "large"})])
def test_client_error_fails_one_item_and_order_is_kept(parallel, expected_queues):
    queues = set()

    async def process_item(item, queue):
        queues.add(queue)
        for _ in range(5 - item):  # earlier items finish later
            await asyncio.sleep(0)
        if item == 2:
            raise NotAnImageError("text")
        return item

    outcomes = asyncio.run(map_batch(process_item, range(5), parallel=parallel))
    assert isinstance(outcomes.pop(2), NotAnImageError)
    assert outcomes == [0, 1, 3, 4]
    assert queues == expected_queues


def test_server_error_stops_both_queues():
    started = []

    async def process_item(item, queue):
        started.append(item)
        await asyncio.sleep(0)
        if item == 0:
            raise OverloadedError("full")

    with pytest.raises(OverloadedError):
        asyncio.run(map_batch(process_item, range(100), parallel=True))
    assert started == [0, 1]
