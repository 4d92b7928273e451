"""The differentiable operations that models are written in. Each picks its kernels by its input's device."""

from graphmill.trainer.ops.dense import activate, linear
from graphmill.trainer.ops.graph import aggregate, attend, take
from graphmill.trainer.ops.rows import Rows, SparseRows, dense_rows, drop_out, project, select

__all__ = [
    "Rows",
    "SparseRows",
    "activate",
    "aggregate",
    "attend",
    "dense_rows",
    "drop_out",
    "linear",
    "project",
    "select",
    "take",
]
