"""Runs an iterator ahead of its consumer."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice


def prefetch[Item](items: Iterator[Item], item_count: int) -> Generator[Item]:
    """Yields `items`, of which a thread computes up to `item_count` in advance. None of them may be None."""
    executor = ThreadPoolExecutor(1)
    try:
        futures = deque(executor.submit(next, items, None) for _ in range(item_count))
        while (item := futures.popleft().result()) is not None:
            futures.append(executor.submit(next, items, None))
            yield item
    finally:
        executor.shutdown(cancel_futures=True)


def pair_with_upcoming[Item](items: Iterator[Item], item_count: int) -> Iterator[tuple[Item, list[Item]]]:
    """Yields each of `items` with the `item_count` items that follow it, or fewer near the end."""
    window = deque(islice(items, item_count + 1))
    while window:
        yield window.popleft(), list(window)
        window.extend(islice(items, 1))
