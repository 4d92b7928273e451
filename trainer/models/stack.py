"""What the layered models share: their settings, the frame of a layer, and the stack of layers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import ClassVar, NamedTuple, Self, cast

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional

from graphmill.common.dgl_import import import_dgl
from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.network import Architecture, Network, rows_in_use
from graphmill.trainer.ops import Rows

_EDGE_COST = 6  # moving one value along an edge, in multiply-adds of a matrix product


class Shape(NamedTuple):
    inputs: int
    outputs: int
    last: bool  # it gives the network's outputs, and so has no activation


class Stacked(Architecture):
    residual: bool = False
    """Add each layer's input to its output, through a projection where their widths differ."""
    layer_norm: bool = False
    """Normalise before each activation."""

    in_dgl: ClassVar[bool] = False

    @model_validator(mode="after")
    def _check_engine(self) -> Self:
        if self.engine == "dgl" and not self.in_dgl:
            raise ValueError("engine dgl has sage, gat, gcn and gin. Use one of those, or engine native.")
        return self

    @abstractmethod
    def layer(self, shape: Shape) -> "Layer": ...

    def checked(self) -> Self:
        if self.engine == "dgl":
            import_dgl()
        return self

    @property
    def is_layered(self) -> bool:
        return True

    def build(self, inputs: int, outputs: int) -> "Stack":
        assert self.layers and self.hidden, "the defaults are chosen first"
        widths = pairwise([inputs, *[self.hidden] * (self.layers - 1), outputs])
        layers = [self.layer(Shape(a, b, last=i == self.layers)) for i, (a, b) in enumerate(widths, start=1)]
        if self.engine == "dgl":
            from graphmill.trainer.models.dgl_layers import DglLayer  # which builds on this module

            layers = [DglLayer(self, layer) for layer in layers]
        return Stack(self, layers)


class Layer(nn.Module, ABC):
    """One round of messages, then the skip connection, bias, norm and activation.

    A layer that is linear in its messages may apply its weights before the edges or after them.
    Subclasses write both orders, and the sizes at hand decide which is cheaper.
    """

    def __init__(self, settings: Stacked, shape: Shape) -> None:
        super().__init__()
        self.inputs, self.outputs, self.last = inputs, outputs, last = shape
        self.dropout, self.residual = settings.dropout, settings.residual
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.skip = glorot(inputs, outputs) if settings.residual and inputs != outputs else None
        self.norm = nn.LayerNorm(outputs) if settings.layer_norm and not last else None

    @abstractmethod
    def project(self, x: Rows) -> list[Tensor]: ...

    @abstractmethod
    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor: ...

    @abstractmethod
    def pass_then_project(self, x: Tensor, block: Block) -> Tensor: ...

    def projects_first(self, sources: int, destinations: int, edges: int) -> bool:
        products = self.inputs * self.outputs
        before = sources * products + _EDGE_COST * edges * self.outputs
        return before < destinations * products + _EDGE_COST * edges * self.inputs

    def forward(self, x: Rows, block: Block) -> Tensor:
        sources = min(block.num_src, block.num_edges + block.num_dst)
        if isinstance(x, Tensor) and not self.projects_first(sources, block.num_dst, block.num_edges):
            return self.from_inputs(x, block)
        if sources < block.num_src:
            x, (block,) = rows_in_use(x, [block])
        return self.from_prepared(self.prepare(x), block)

    def from_inputs(self, x: Tensor, block: Block) -> Tensor:
        skipped = self._skip(ops.take(x, block.selves)) if self.residual else None
        return self._finish(self.pass_then_project(x, block), skipped)

    def prepare(self, x: Rows) -> list[Tensor]:
        """Do all the work that needs no edges, row by row."""
        return self.project(x) + ([self._skip(x)] if self.residual else [])

    def from_prepared(self, prepared: list[Tensor], block: Block) -> Tensor:
        skipped = ops.take(prepared[-1], block.selves) if self.residual else None
        return self._finish(self.pass_projected(prepared, block), skipped)

    def _skip(self, x: Rows) -> Tensor:
        return ops.dense_rows(x) if self.skip is None else ops.project(x, self.skip)

    def _finish(self, out: Tensor, skipped: Tensor | None) -> Tensor:
        if skipped is not None:
            out = out.add_(skipped)
        if self.last:
            return out.add_(self.bias)
        bias = self.bias
        if self.norm:  # the norm's own shift takes the bias's place in the fused activation
            scale = self.norm.weight.to(out.dtype)
            out, bias = functional.layer_norm(out.add_(bias), bias.shape, scale), self.norm.bias
        return ops.activate(out, bias, self.dropout if self.training else 0.0)


class Stack(Network):
    def __init__(self, settings: Stacked, layers: Sequence[Layer]) -> None:
        super().__init__(settings)
        self.layers = nn.ModuleList(layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Layer]:
        return (cast(Layer, layer) for layer in self.layers)

    def propagate(self, x: Rows, blocks: Sequence[Block]) -> Tensor:
        for layer, block in zip(self, blocks, strict=True):
            x = layer(x, block)
        assert isinstance(x, Tensor)
        return x


def glorot(*shape: int) -> nn.Parameter:
    """Return a weight whose last two sizes are its inputs and outputs (Glorot and Bengio 2010)."""
    bound = (6 / sum(shape[-2:])) ** 0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
