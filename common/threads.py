"""Threads for kernels and pipelines. Kernels are serial and release the GIL, so plain threads scale."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any

_WORK_PER_SLICE = 500_000  # in values touched: less than this is done before a thread wakes
_MAX_SLICES = 64

_limit = 0


def thread_count() -> int:
    """Return the cores that this process may use. Ray states a worker's share in OMP_NUM_THREADS."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    if _limit or (stated.isdigit() and int(stated) > 0):
        return _limit or int(stated)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    global _limit
    before, _limit = _limit, count
    try:
        yield
    finally:
        _limit = before


def on_pool(work: Callable[[], None], count: int) -> None:
    """Call `work` on up to `count` threads at once, this one among them."""
    helpers = [_kernel_pool(os.getpid()).submit(work) for _ in range(min(thread_count(), count) - 1)]
    try:
        work()
    finally:
        started = wait([helper for helper in helpers if not helper.cancel()]).done
    for helper in started:
        helper.result()


def in_slices[Result](
    kernel: Callable[..., Result], rows: int, work: int, *arguments: Any, run: Callable[..., None] = on_pool
) -> list[Result]:
    """Call `kernel(start, stop, *arguments)` on slices of `rows`, in parallel; return the results in order.

    The slices depend on `rows` and `work` alone, so a sum of the results is the same for any thread count.
    """
    count = max(1, min(work // _WORK_PER_SLICE, rows, _MAX_SLICES))
    if count == 1:
        return [kernel(0, rows, *arguments)]
    pending = iter(list(enumerate(pairwise(rows * i // count for i in range(count + 1)))))
    results: list[Any] = [None] * count

    def drain() -> None:
        for i, (start, stop) in pending:
            results[i] = kernel(start, stop, *arguments)

    run(drain, count)
    drain()  # Ctrl-C as a callback from C begins is dropped, and so is that callback's work
    return results


@cache
def _kernel_pool(process: int) -> ThreadPoolExecutor:
    """One pool a process, since a forked child inherits no threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="graphmill-kernel")


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """Like `map`, with up to `ahead` results being made on other threads. Errors surface in the caller."""
    if ahead == 0:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(ahead, thread_name_prefix="graphmill-ahead") as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
