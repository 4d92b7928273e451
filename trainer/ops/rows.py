"""A model's input rows, which are dense or mostly zeros, and what can be done to either kind."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from graphmill.samplers import Block
from graphmill.samplers.kernels import fetch, pick
from graphmill.trainer.ops.dense import linear
from graphmill.trainer.ops.graph import aggregate, take


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Rows such as bags of words, held as a block from columns to rows.

    Their product with a weight is then an aggregation of the weight's rows, which skips the zeros.
    """

    pattern: Block
    values: Tensor

    @classmethod
    def from_csr(cls, offsets: Tensor, columns: Tensor, values: Tensor, width: int) -> "SparseRows":
        return cls(Block(offsets, columns, columns[:0], width), values)

    def __len__(self) -> int:
        return self.pattern.num_dst


Rows = Tensor | SparseRows


def project(x: Rows, weight: Tensor) -> Tensor:
    """Return `x @ weight`."""
    return linear(x, weight) if isinstance(x, Tensor) else aggregate(weight, x.pattern, x.values)


def select(x: Rows, rows: Tensor) -> Rows:
    """Return a copy of some rows."""
    if isinstance(x, Tensor):
        return take(x, rows)
    offsets, positions = pick(x.pattern.offsets.numpy(), rows.numpy())
    columns, values = (
        torch.from_numpy(fetch(part.numpy(), positions)) for part in (x.pattern.sources, x.values)
    )
    return SparseRows.from_csr(torch.from_numpy(offsets), columns, values, x.pattern.num_src)


def drop_out(x: Rows, rate: float) -> Rows:
    if isinstance(x, Tensor):
        return functional.dropout(x, rate)
    return replace(x, values=functional.dropout(x.values, rate))
