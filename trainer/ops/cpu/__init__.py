"""The operations' kernels for the CPU, in Numba."""

from graphmill.trainer.ops.cpu.activation import activate, activate_backward, normalise, normalise_backward
from graphmill.trainer.ops.cpu.aggregation import aggregate, aggregate_backward
from graphmill.trainer.ops.cpu.attention import attend, attend_backward
from graphmill.trainer.ops.cpu.buffers import empty
from graphmill.trainer.ops.cpu.maximum import maximum, maximum_backward

__all__ = [
    "activate",
    "activate_backward",
    "aggregate",
    "aggregate_backward",
    "attend",
    "attend_backward",
    "empty",
    "maximum",
    "maximum_backward",
    "normalise",
    "normalise_backward",
]
