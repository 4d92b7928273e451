"""GraphSAGE (Hamilton et al. 2017), with each of its aggregators."""

from typing import ClassVar, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.gcn import GcnLayer
from graphmill.trainer.models.layer import Hop, Layer, ProductLast, Shape, glorot
from graphmill.trainer.models.relational import PerRelation, RelationalMean
from graphmill.trainer.models.stack import Framed


class Sage(Framed):
    type: Literal["sage"] = "sage"
    aggregator: Literal["mean", "sum", "max", "pool", "lstm", "gcn"] = "mean"
    l2_norm: bool = False
    """Scale each hidden row to length 1."""

    in_dgl: ClassVar[bool] = True

    @model_validator(mode="after")
    def _check_engine(self) -> Self:
        if self.engine == "dgl" and (self.aggregator != "mean" or self.l2_norm):
            raise ValueError("engine dgl has only the mean aggregator, with no l2_norm. Use engine native.")
        return self

    @property
    def reads_degrees(self) -> bool:
        return self.aggregator in ("sum", "gcn")

    @property
    def is_fused(self) -> bool:
        return self.engine == "native" and self.aggregator == "mean" and not self.ends_in_projection

    @property
    def reads_relations(self) -> bool:
        return self.engine == "native"

    def layer(self, shape: Shape) -> Hop:
        if not shape.is_relational:
            layer = self._aggregating(shape)
        elif self.aggregator == "mean":
            layer = RelationalMean(shape)
        else:
            layer = PerRelation(shape, self._aggregating)
        return _UnitLength(layer) if self.l2_norm and not shape.last else layer

    def _aggregating(self, shape: Shape) -> Hop:
        kinds = {
            "mean": SageLayer,
            "sum": _SumLayer,
            "max": _MaxLayer,
            "pool": _PoolLayer,
            "lstm": _LstmLayer,
        }
        return GcnLayer(shape, "random_walk") if self.aggregator == "gcn" else kinds[self.aggregator](shape)


class SageLayer(ProductLast):
    """`x[v] @ weight[0] + mean(x[u] for each neighbour u) @ weight[1]`"""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.weight = glorot(2, shape.inputs, shape.outputs)

    def passed(self, x: Tensor, block: Block) -> tuple[Tensor, Tensor]:
        own_and_others = ops.aggregate(x, block.beside_selves, self._weights(block, looped=True))
        return own_and_others.view(block.num_dst, 2 * self.inputs), self.weight.flatten(0, 1)

    def project(self, x: ops.Rows) -> list[Tensor]:
        return [ops.project(x, weight) for weight in self.weight]

    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor:
        others = ops.aggregate(projected[1], block, self._weights(block, looped=False))
        return others.add_(ops.take(projected[0], block.selves))

    def _weights(self, block: Block, looped: bool) -> Tensor | None:
        return None


class _SumLayer(SageLayer):
    def _weights(self, block: Block, looped: bool) -> Tensor:
        return block.looped_sum_weights if looped else block.sum_weights


class _MaxLayer(Layer):
    """`x[v] @ own + max(x[u] for each neighbour u) @ others`"""

    makes_edge_rows = True

    def __init__(self, shape: Shape, width: int | None = None) -> None:
        super().__init__(shape)
        self.own = glorot(shape.inputs, shape.outputs)
        self.others = glorot(width or shape.inputs, shape.outputs)

    def project(self, x: ops.Rows) -> list[Tensor]:
        return [ops.project(x, self.own), self._message(x)]

    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor:
        reduced = self._reduce(ops.at_sources(projected[1], block), block)
        return ops.take(projected[0], block.selves).addmm(reduced, self.others)

    def _message(self, x: ops.Rows) -> Tensor:
        return ops.dense_rows(x)

    def _reduce(self, messages: Tensor, block: Block) -> Tensor:
        return ops.max_edges(messages, block)


class _PoolLayer(_MaxLayer):
    """The maximum is over `relu(x[u] @ inner + inner_bias)`."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, width := min(shape.inputs, 4 * shape.outputs))
        self.inner, self.inner_bias = glorot(shape.inputs, width), nn.Parameter(torch.zeros(width))

    def _message(self, x: ops.Rows) -> Tensor:
        return ops.activate(ops.project(x, self.inner), self.inner_bias)


class _LstmLayer(_PoolLayer):
    """An LSTM reads the same messages: shuffled in training, and otherwise in the order of their sums."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.lstm = nn.LSTM(len(self.others), len(self.others))

    def _reduce(self, messages: Tensor, block: Block) -> Tensor:
        out = messages.new_zeros(block.num_dst, messages.shape[1])
        if not block.num_edges:
            return out
        rows = block.destinations
        order = torch.randperm(len(rows)).to(rows.device) if self.training else messages.sum(1).argsort()
        order = order[rows[order].argsort(stable=True)]
        # A packed sequence holds every row's first message, then the second ones, with long rows first.
        turns = torch.arange(len(rows), device=rows.device) - block.offsets[rows]
        longest_first = block.counts.argsort(descending=True)
        packing = (turns * block.num_dst + longest_first.argsort()[rows]).argsort()
        _, (last, _) = self.lstm(PackedSequence(messages[order[packing]], turns.bincount().cpu()))
        return out.index_copy(0, longest_first[: last.shape[1]], last[0])


class _UnitLength(Hop):
    def __init__(self, inner: Hop) -> None:
        super().__init__(inner.inputs, inner.outputs)
        self.inner, self.makes_edge_rows = inner, inner.makes_edge_rows

    def projects_first(self, sources: int, destinations: int, edges: int) -> bool:
        return self.inner.projects_first(sources, destinations, edges)

    def prepare(self, x: ops.Rows) -> list[Tensor]:
        return self.inner.prepare(x)

    def from_prepared(self, prepared: list[Tensor], block: Block) -> Tensor:
        return functional.normalize(self.inner.from_prepared(prepared, block), eps=1e-6)

    def from_inputs(self, x: Tensor, block: Block) -> Tensor:
        return functional.normalize(self.inner.from_inputs(x, block), eps=1e-6)
