"""Kernels on torch's own threads.

After each of its operations, torch's OpenMP threads spin for some milliseconds. Other threads would
compete with them for the cores, whereas these are awake and start at once.
"""

import ctypes
from collections.abc import Callable
from functools import partial

import torch

from graphmill.common import threads

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_parallel = getattr(ctypes.CDLL(None), "GOMP_parallel", None)  # importing torch has loaded it, on Linux


def _on_openmp(work: Callable[[], None], count: int) -> None:
    if _parallel is None:
        return threads.on_pool(work, count)
    errors: list[BaseException] = []

    def task(_: int) -> None:
        try:
            work()
        except BaseException as error:  # nothing can be raised through C
            errors.append(error)

    # Always the whole team: OpenMP ends the threads that a smaller one leaves out.
    _parallel(_Task(task), None, min(torch.get_num_threads(), threads.thread_count()), 0)
    if errors:
        raise errors[0]


in_slices = partial(threads.in_slices, run=_on_openmp)
