"""The graph attention network (Veličković et al. 2018), and GATv2 (Brody et al. 2022)."""

from abc import abstractmethod
from typing import ClassVar, Literal, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor

from graphmill.common.section import Probability
from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.layer import Layer, ProductLast, Shape, edge_weight, glorot
from graphmill.trainer.models.pairs import PairLayer, with_edge_features
from graphmill.trainer.models.relational import PerRelation
from graphmill.trainer.models.stack import Framed


class _Attentive(Framed):
    heads: PositiveInt = 4
    """They divide `hidden` among them. A layer that gives the outputs has one."""
    attention_dropout: Probability = 0.0
    """On each edge's attention."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.hidden and self.hidden % self.heads:
            raise ValueError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads}).")
        return self

    @property
    def reads_edge_features(self) -> bool:
        return self.engine == "native"

    @property
    def reads_relations(self) -> bool:
        return self.engine == "native"

    def layer(self, shape: Shape) -> Layer:
        return PerRelation(shape, self._attending) if shape.is_relational else self._attending(shape)

    @abstractmethod
    def _attending(self, shape: Shape) -> Layer: ...


class Gat(_Attentive):
    type: Literal["gat"] = "gat"

    in_dgl: ClassVar[bool] = True

    @property
    def is_fused(self) -> bool:
        return self.engine == "native" and not self.ends_in_projection

    def _attending(self, shape: Shape) -> Layer:
        return _EdgeGatLayer(self, shape) if shape.edges else GatLayer(self, shape)


class Gatv2(_Attentive):
    type: Literal["gatv2"] = "gatv2"

    def _attending(self, shape: Shape) -> Layer:
        return _Gatv2Layer(self, shape)


class GatLayer(ProductLast):
    """Each node attends to its neighbours and to itself, so an isolated node keeps its own features."""

    def __init__(self, settings: _Attentive, shape: Shape) -> None:
        super().__init__(shape)
        self.heads, self.attention_dropout = 1 if shape.last else settings.heads, settings.attention_dropout
        self.weight = glorot(self.inputs, self.outputs)
        self.attention = glorot(2, self.heads, self.outputs // self.heads)  # for sources and destinations

    def projects_first(self, sources: int, destinations: int, edges: int) -> bool:
        # Each head sums all of a raw row, but only its own part of a projected one.
        saves_sums = self.heads > 1 and self.inputs >= self.outputs and sources <= 2 * destinations
        return saves_sums or super().projects_first(sources, destinations, edges)

    def passed(self, x: Tensor, block: Block) -> tuple[Tensor, Tensor]:
        # a · (x W) = (W a) · x, so the raw rows give the scores, and only destinations are projected.
        by_head = self.weight.view(self.inputs, self.heads, -1).transpose(0, 1)
        source, destination = torch.einsum("hio,sho->shi", by_head, self.attention)
        return ops.attend(x, block, source, destination, self._rate), by_head

    def project(self, x: ops.Rows) -> list[Tensor]:
        return [ops.project(x, self.weight)]

    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor:
        return ops.attend(projected[0], block, self.attention[0], self.attention[1], self._rate)

    @property
    def _rate(self) -> float:
        return self.attention_dropout if self.training else 0.0


class _EdgeGatLayer(GatLayer):
    """An edge's projected features join its source's row, in the score and in the message."""

    makes_edge_rows = True

    def __init__(self, settings: _Attentive, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.edge_weight = edge_weight(shape, self.outputs)

    def projects_first(self, sources: int, destinations: int, edges: int) -> bool:
        return True

    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor:
        x, block = with_edge_features(projected[0], block, self.edge_weight)
        return super().pass_projected([x], block)


class _Gatv2Layer(PairLayer):
    """The score is `attention · leaky_relu(x[u] @ weight + x[v] @ query)`: each node ranks in its own way."""

    def __init__(self, settings: _Attentive, shape: Shape) -> None:
        super().__init__(shape, shape.outputs)
        heads, self.attention_dropout = 1 if shape.last else settings.heads, settings.attention_dropout
        self.weight, self.query = glorot(self.inputs, self.outputs), glorot(self.inputs, self.outputs)
        self.attention = glorot(heads, self.outputs // heads)

    def maps(self) -> list[Tensor]:
        return [self.weight, self.query]

    def gather(self, sent: Tensor, block: Block, own: list[Tensor]) -> Tensor:
        return ops.attend_pairs(sent, own[0], block, self.attention, self.attention_dropout * self.training)
