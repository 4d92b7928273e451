"""The operations' kernels for the CPU, in Numba."""

from graphmill.trainer.ops.cpu.activation import activate, activate_backward, normalise, normalise_backward
from graphmill.trainer.ops.cpu.aggregation import aggregate, aggregate_backward
from graphmill.trainer.ops.cpu.attention import attend, attend_backward
from graphmill.trainer.ops.cpu.buffers import empty
from graphmill.trainer.ops.cpu.maximum import maximum, maximum_backward
from graphmill.trainer.ops.cpu.pair_attention import attend_pairs, attend_pairs_backward
from graphmill.trainer.ops.cpu.pair_summary import summarise_pairs, summarise_pairs_backward
from graphmill.trainer.ops.cpu.pair_sums import sum_pairs, sum_pairs_backward

__all__ = [
    "activate",
    "activate_backward",
    "aggregate",
    "aggregate_backward",
    "attend",
    "attend_backward",
    "attend_pairs",
    "attend_pairs_backward",
    "empty",
    "maximum",
    "maximum_backward",
    "normalise",
    "normalise_backward",
    "sum_pairs",
    "sum_pairs_backward",
    "summarise_pairs",
    "summarise_pairs_backward",
]
