"""The operations' kernels for a GPU, in Triton. Rows are float32 or bfloat16, and every sum is float32.

A negative source is padding, and reads as a row of zeros. No float is added atomically, so results repeat.
"""

from torch import Tensor

from graphmill.trainer.ops.cuda.activation import activate, activate_backward
from graphmill.trainer.ops.cuda.aggregation import aggregate, aggregate_backward
from graphmill.trainer.ops.cuda.attention import attend, attend_backward

__all__ = [
    "activate",
    "activate_backward",
    "aggregate",
    "aggregate_backward",
    "attend",
    "attend_backward",
    "empty",
]


def empty(like: Tensor, *shape: int) -> Tensor:
    """Return an uninitialised tensor. On a GPU, torch recycles memory itself."""
    return like.new_empty(shape)
