"""Large arrays from recycled memory.

malloc hands big blocks back to the system, so each step would fault in the same gigabyte again: over half
of a step in other libraries. Recycling here leaves the host program's allocator alone.
"""

import threading
import weakref

import numpy as np
from numpy.typing import DTypeLike

_SMALLEST = 2**18  # bytes; malloc recycles smaller blocks itself
_HEADROOM = 1.1  # the next batch may be a little larger
_ALIGNMENT = 64

_free: dict[int, np.ndarray] = {}
_lock = threading.Lock()


def recycled(count: int, dtype: DTypeLike) -> np.ndarray:
    """Return an uninitialised flat array, whose memory is used again once nothing refers to it."""
    size = int(count) * np.dtype(dtype).itemsize
    if size < _SMALLEST:
        return np.empty(count, dtype)
    block = _take(size)
    # Through a memoryview, so that views of this array keep it alive, and not just the block.
    array = np.frombuffer(block.data, dtype, count)
    weakref.finalize(array, _free.__setitem__, id(block), block)
    return array


def aligned(size: int) -> np.ndarray:
    """Return fresh bytes that start on a cache line, so that a row of them spans as few as it can."""
    block = np.empty(size + _ALIGNMENT, np.uint8)  # NumPy, unlike torch, asks for huge pages
    return block[-block.ctypes.data % _ALIGNMENT :][:size]


def release_buffers() -> None:
    """Give the idle memory back to the system."""
    with _lock:
        _free.clear()


def _take(size: int) -> np.ndarray:
    with _lock:
        blocks = sorted(_free.copy().values(), key=len)
        for block in blocks:
            if size <= len(block) <= 2 * size:
                return _free.pop(id(block))
        for block in blocks:
            if size / 2 < len(block) < size:  # outgrown: dropping these keeps the pool bounded
                del _free[id(block)]
    return aligned(int(size * _HEADROOM))
