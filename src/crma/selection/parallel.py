"""Fitting several small models at once, which is quicker than giving each all the threads."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch


def in_parallel[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    n_threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(n_threads, initializer=partial(torch.set_num_threads, 1))
    try:
        with warnings.catch_warnings():  # The threads' own filters may be restored in any order.
            return list(pool.map(work, jobs))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(n_threads)
