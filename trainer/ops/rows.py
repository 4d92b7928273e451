"""A model's input rows, which are dense or mostly zeros, and what can be done to either kind."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from graphmill.samplers import Block
from graphmill.samplers.kernels import fetch, pick
from graphmill.trainer.ops.dense import activate, linear
from graphmill.trainer.ops.graph import aggregate, take

_RUN = 256  # sparse values are masked as rows of this length, which vectorise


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


def dense_rows(x: Rows) -> Tensor:
    if isinstance(x, Tensor):
        return x
    rows = x.values.new_zeros(len(x), x.pattern.num_src)
    return rows.index_put_((x.pattern.destinations, x.pattern.sources), x.values)


def select(x: Rows, rows: Tensor) -> Rows:
    """Return a copy of some rows."""
    if isinstance(x, Tensor):
        return take(x, rows)
    # The result's size depends on the data, so the host finds it. Training on a GPU uses dense rows.
    offsets, positions = pick(x.pattern.offsets.cpu().numpy(), rows.cpu().numpy())
    columns, values = (fetch(part.cpu().numpy(), positions) for part in (x.pattern.sources, x.values))
    parts = [torch.from_numpy(part).to(rows.device) for part in (offsets, columns, values)]
    return SparseRows.from_csr(parts[0], parts[1], parts[2], x.pattern.num_src)


def drop_out[SomeRows: (Tensor, SparseRows, Rows)](x: SomeRows, rate: float) -> SomeRows:
    """Like torch's dropout, but with the mask of `activate`, which is the same on every device."""
    if isinstance(x, Tensor):
        return x * activate(x.new_ones(x.shape), x.new_zeros(x.shape[1]), rate)
    scales = activate(x.values.new_ones(len(x.values) // _RUN + 1, _RUN), x.values.new_zeros(_RUN), rate)
    return replace(x, values=x.values * scales.flatten()[: len(x.values)])
