"""The callback through which long-running work reports progress."""

from collections.abc import Callable, Iterable
from typing import Any

Progress = Callable[[Iterable[Any], int, str], Iterable[Any]]
"""Called with (items, item_count, title). It yields the items unchanged, and reports how many were consumed."""
