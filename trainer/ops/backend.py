"""Which kernels serve a tensor, and the random keys that they take."""

from types import ModuleType

import torch
from torch import Tensor

from graphmill.trainer.ops import cpu


def kernels_for(tensor: Tensor) -> ModuleType:
    if tensor.dtype != torch.float32 or not tensor.is_cpu:
        raise TypeError(
            f"graphmill's operations take float32 on the CPU, not {tensor.dtype} on {tensor.device}"
        )
    return cpu


def dropout_key(like: Tensor, rate: float) -> Tensor:
    """Draw from torch's generator, so that `torch.manual_seed` governs our dropout as it does torch's."""
    return torch.randint(2**62, (), device=like.device) if rate else like.new_zeros((), dtype=torch.int64)
