"""The differentiable operations that models are written in. Each picks its kernels by its input's device."""

from graphmill.trainer.ops.dense import Dense, activate, linear, normalise_and_activate, perceptron
from graphmill.trainer.ops.edges import (
    at_destinations,
    at_sources,
    attend_edges,
    max_edges,
    mean_edges,
    min_edges,
    sum_edges,
)
from graphmill.trainer.ops.graph import aggregate, attend, take
from graphmill.trainer.ops.parts import add_at, join, split, zeros
from graphmill.trainer.ops.rows import Rows, SparseRows, dense_rows, drop_out, project, select

__all__ = [
    "Dense",
    "Rows",
    "SparseRows",
    "activate",
    "add_at",
    "aggregate",
    "at_destinations",
    "at_sources",
    "attend",
    "attend_edges",
    "dense_rows",
    "drop_out",
    "join",
    "linear",
    "max_edges",
    "mean_edges",
    "min_edges",
    "normalise_and_activate",
    "perceptron",
    "project",
    "select",
    "split",
    "sum_edges",
    "take",
    "zeros",
]
