"""Which kernels serve a tensor, and the random keys that they take."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType

import torch
from torch import Tensor

from graphmill.trainer.ops import cpu

_KEY_BOUND = 2**62
_KEYS_PER_STEP = 256  # the deepest model that can be recorded, of 64 layers, uses 128

_given_keys: ContextVar[Iterator[Tensor] | None] = ContextVar("given_keys", default=None)


def is_on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def kernels_for(tensor: Tensor) -> ModuleType:
    if is_on_gpu(tensor) and tensor.dtype in (torch.float32, torch.bfloat16):
        from graphmill.trainer.ops import cuda  # imports Triton

        return cuda
    if tensor.dtype != torch.float32 or not tensor.is_cpu:
        raise TypeError(
            "graphmill's operations take float32 on the CPU, and float32 or bfloat16 on a GPU, "
            f"not {tensor.dtype} on {tensor.device}"
        )
    return cpu


def dropout_key(like: Tensor, rate: float) -> Tensor:
    """Draw from torch's CPU generator, so that `torch.manual_seed` gives the same masks on any device."""
    if not rate:
        return like.new_zeros((), dtype=torch.int64)
    given = _given_keys.get()
    # Filling, unlike copying to a GPU, does not make the host wait.
    return next(given) if given else like.new_full((), int(torch.randint(_KEY_BOUND, ())), dtype=torch.int64)


def draw_keys() -> Tensor:
    """Return the keys that the next calls of `dropout_key` would have drawn."""
    return torch.randint(_KEY_BOUND, (_KEYS_PER_STEP,))


@contextmanager
def dropout_keys_from(keys: Tensor) -> Iterator[None]:
    """Take keys from a tensor that is already on the device, where a recorded step can find new ones."""
    token = _given_keys.set(keys[i] for i in range(len(keys)))
    try:
        yield
    finally:
        _given_keys.reset(token)
