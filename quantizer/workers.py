"""Runs torch work in threads of one core each, so that results do not depend on the number of cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import torch

Progress = Callable[[str, int, int], None]


_MAX_WORKERS = 8  # each holds a batch or a layer's matrices


def in_parallel[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map(function, items)`, which works only a little ahead of its reader."""
    threads = torch.get_num_threads()
    workers = min(threads, _MAX_WORKERS)
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
