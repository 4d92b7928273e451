"""Large tensors from recycled memory.

malloc hands big blocks back to the system, so each step would fault in the same gigabyte again: over half
of a step in other libraries. Recycling here leaves the host program's allocator alone.
"""

import math
import threading
import weakref

import numpy as np
import torch
from torch import Tensor

_SMALLEST = 2**16  # values; malloc recycles smaller blocks itself
_HEADROOM = 1.1  # the next batch may be a little larger
_ALIGNMENT = 64

_free: dict[int, np.ndarray] = {}
_lock = threading.Lock()


def empty(like: Tensor, *shape: int) -> Tensor:
    """Return an uninitialised float32 tensor, whose memory is recycled once nothing refers to it."""
    size = math.prod(shape)
    if size < _SMALLEST:
        return like.new_empty(shape)
    block = _take(size + _ALIGNMENT)
    skip = -block.ctypes.data % _ALIGNMENT // block.itemsize
    view = block[skip : skip + size].reshape(shape)
    weakref.finalize(view, _free.__setitem__, id(block), block)  # torch holds `view` while the storage lives
    return torch.from_numpy(view)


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
    return np.empty(int(size * _HEADROOM), np.float32)


def arrays(*tensors: Tensor) -> list[np.ndarray]:
    """Return views that kernels can take."""
    return [tensor.detach().numpy() for tensor in tensors]
