"""The differentiable operations that models are written in. Each picks its kernels by its input's device."""

from graphmill.trainer.ops.dense import Dense, activate, linear, normalise_and_activate, perceptron
from graphmill.trainer.ops.edges import (
    at_destinations,
    at_sources,
    attend_edges,
    max_edges,
    sum_edges,
)
from graphmill.trainer.ops.graph import aggregate, attend, take
from graphmill.trainer.ops.pairs import attend_pairs, sum_pairs, summarise_pairs
from graphmill.trainer.ops.parts import add_at, join, split, zeros
from graphmill.trainer.ops.residual import add_normalised
from graphmill.trainer.ops.rows import Rows, SparseRows, dense_rows, drop_out, project, select

__all__ = [
    "Dense",
    "Rows",
    "SparseRows",
    "activate",
    "add_at",
    "add_normalised",
    "aggregate",
    "at_destinations",
    "at_sources",
    "attend",
    "attend_edges",
    "attend_pairs",
    "dense_rows",
    "drop_out",
    "join",
    "linear",
    "max_edges",
    "normalise_and_activate",
    "perceptron",
    "project",
    "select",
    "split",
    "sum_edges",
    "sum_pairs",
    "summarise_pairs",
    "take",
    "zeros",
]
