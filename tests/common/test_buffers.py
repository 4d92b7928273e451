import numpy as np
import torch

from graphmill.common.buffers import recycled, release_buffers


def test_memory_is_used_again_only_when_no_view_or_tensor_holds_it():
    release_buffers()
    array = recycled(10**6, np.int32)
    address, holder = array.ctypes.data, torch.from_numpy(array[:10].reshape(2, 5))
    del array
    other = recycled(10**6, np.float32)
    assert other.ctypes.data != address
    del holder
    assert recycled(10**6, np.float32).ctypes.data == address
