"""One round of messages, in the forms that training and layer-wise inference need."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.network import rows_in_use
from graphmill.trainer.ops import Rows

_EDGE_COST = 6  # moving one value along an edge, in multiply-adds of a matrix product


class Shape(NamedTuple):
    inputs: int
    outputs: int
    last: bool = False  # it gives the network's outputs, and so has no activation
    edges: int = 0  # the width of the edges' features
    dropout: float = 0.0
    residual: bool = False
    layer_norm: bool = False
    flows: int = 1  # the relations that it tells apart, each way counted
    is_timed: bool = False  # whether its nodes are seen at different points of their history
    is_part: bool = False  # of a layer that adds up several, and activates the sum

    @property
    def is_relational(self) -> bool:
        return self.flows > 1 or self.is_timed


class Hop(nn.Module, ABC):
    """Row-wise work first, and then the edges. Inference stores what lies between the two."""

    makes_edge_rows = False  # so that a chunk's edges must be few

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs

    @abstractmethod
    def prepare(self, x: Rows) -> list[Tensor]:
        """Do all the work that needs no edges, row by row."""

    @abstractmethod
    def from_prepared(self, prepared: list[Tensor], block: Block) -> Tensor: ...

    def projects_first(self, sources: int, destinations: int, edges: int) -> bool:
        return True

    def from_inputs(self, x: Tensor, block: Block) -> Tensor:
        return self.from_prepared(self.prepare(x), block)

    def forward(self, x: Rows, block: Block) -> Tensor:
        sources = min(block.num_src, block.num_edges + block.num_dst)
        if isinstance(x, Tensor) and not self.projects_first(sources, block.num_dst, block.num_edges):
            return self.from_inputs(x, block)
        if sources < block.num_src:
            x, (block,) = rows_in_use(x, [block])
        return self.from_prepared(self.prepare(x), block)


class Layer(Hop):
    """Messages, and then the skip connection, bias, norm and activation."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(inputs := shape.inputs, outputs := shape.outputs)
        self.shape = shape
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.skip = glorot(inputs, outputs) if shape.residual and inputs != outputs else None
        self.norm = nn.LayerNorm(outputs) if shape.layer_norm and not shape.last else None

    @abstractmethod
    def project(self, x: Rows) -> list[Tensor]: ...

    @abstractmethod
    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor: ...

    def prepare(self, x: Rows) -> list[Tensor]:
        return self.project(x) + ([self._skip(x)] if self.shape.residual else [])

    def from_prepared(self, prepared: list[Tensor], block: Block) -> Tensor:
        skipped = ops.take(prepared[-1], block.selves) if self.shape.residual else None
        return self._finish(self.pass_projected(prepared, block), skipped)

    def _skip(self, x: Rows) -> Tensor:
        return ops.dense_rows(x) if self.skip is None else ops.project(x, self.skip)

    def _finish(self, out: Tensor, skipped: Tensor | None) -> Tensor:
        if skipped is not None:
            out = out.add_(skipped)
        if self.shape.last or self.shape.is_part:
            return out.add_(self.bias)
        dropout = self.shape.dropout if self.training else 0.0
        if self.norm:
            return ops.normalise_and_activate(out, self.bias, self.norm.weight, self.norm.bias, dropout)
        return ops.activate(out, self.bias, dropout)


class LinearLayer(Layer):
    """A layer that is linear in its messages may apply its weights before the edges or after them.

    Subclasses write both orders, and the sizes at hand decide which is cheaper.
    """

    @abstractmethod
    def pass_then_project(self, x: Tensor, block: Block) -> Tensor: ...

    def projects_first(self, sources: int, destinations: int, edges: int) -> bool:
        products = self.inputs * self.outputs
        before = sources * products + _EDGE_COST * edges * self.outputs
        return before < destinations * products + _EDGE_COST * edges * self.inputs

    def from_inputs(self, x: Tensor, block: Block) -> Tensor:
        skipped = self._skip(ops.take(x, block.selves)) if self.shape.residual else None
        return self._finish(self.pass_then_project(x, block), skipped)


class ProductLast(LinearLayer):
    """Where the edges come first, one product follows them, and so runs in one pass with the activation."""

    @abstractmethod
    def passed(self, x: Tensor, block: Block) -> tuple[Tensor, Tensor]:
        """Return the two operands of that product."""

    def pass_then_project(self, x: Tensor, block: Block) -> Tensor:
        return ops.linear(*self.passed(x, block))

    def from_inputs(self, x: Tensor, block: Block) -> Tensor:
        if self.shape.residual or self.shape.last or self.shape.is_part:
            return super().from_inputs(x, block)
        rows, weight = self.passed(x, block)
        return ops.perceptron(
            rows, ops.Dense(weight, self.bias, self.norm, self.shape.dropout * self.training)
        )


def glorot(*shape: int) -> nn.Parameter:
    """Return a weight whose last two sizes are its inputs and outputs (Glorot and Bengio 2010)."""
    bound = (6 / sum(shape[-2:])) ** 0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def add_edge_features(messages: Tensor, features: Tensor | None, weight: Tensor | None) -> Tensor:
    return messages if weight is None or features is None else messages.addmm(features, weight)


def edge_weight(shape: Shape, outputs: int) -> nn.Parameter | None:
    return glorot(shape.edges, outputs) if shape.edges else None
