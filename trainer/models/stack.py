"""What the layered models share: their settings, the frame of a layer, and the stack of layers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Annotated, Literal, cast

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from graphmill.common.section import Probability, Section
from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.ops import Rows

_EDGE_COST = 6  # moving one value along an edge, in multiply-adds of a matrix product


class Architecture(Section):
    engine: Literal["native"] = "native"
    layers: Annotated[int, Field(ge=1, le=64)] | None = None
    """Hops that a prediction can see."""
    hidden: Annotated[int, Field(ge=1, le=16384)] | None = None
    """The width between layers."""
    dropout: Probability = 0.5
    """Between layers."""
    input_dropout: Probability = 0.0
    """On the features."""
    residual: bool = False
    """Add each layer's input to its output, through a projection where their widths differ."""
    layer_norm: bool = False
    """Normalise before each activation."""

    @abstractmethod
    def layer(self, inputs: int, outputs: int, last: bool) -> "Layer": ...

    def build(self, inputs: int, outputs: int) -> "Stack":
        assert self.layers and self.hidden, "the defaults are chosen first"
        widths = pairwise([inputs, *[self.hidden] * (self.layers - 1), outputs])
        layers = [self.layer(a, b, last=i == self.layers) for i, (a, b) in enumerate(widths, start=1)]
        return Stack(layers, self.input_dropout)


class Layer(nn.Module, ABC):
    """One round of messages, then the skip connection, bias, norm and activation.

    A layer is linear in its messages, so it may apply its weights before the edges or after them.
    Subclasses write both orders, and the sizes at hand decide which is cheaper.
    """

    def __init__(self, settings: Architecture, inputs: int, outputs: int, last: bool) -> None:
        super().__init__()
        self.inputs, self.outputs, self.last = inputs, outputs, last
        self.dropout, self.residual = settings.dropout, settings.residual
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.skip = glorot(inputs, outputs) if settings.residual and inputs != outputs else None
        self.norm = nn.LayerNorm(outputs) if settings.layer_norm and not last else None

    @abstractmethod
    def pass_then_project(self, x: Tensor, block: Block) -> Tensor: ...

    @abstractmethod
    def project(self, x: Rows) -> list[Tensor]: ...

    @abstractmethod
    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor: ...

    def projects_first(self, sources: int, destinations: int, edges: int) -> bool:
        products = self.inputs * self.outputs
        before = sources * products + _EDGE_COST * edges * self.outputs
        return before < destinations * products + _EDGE_COST * edges * self.inputs

    def forward(self, x: Rows, block: Block) -> Tensor:
        sources = min(block.num_src, block.num_edges + block.num_dst)
        if isinstance(x, Tensor) and not self.projects_first(sources, block.num_dst, block.num_edges):
            return self.from_inputs(x, block)
        x, block = rows_in_use(x, block) if sources < block.num_src else (x, block)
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
        if self.skip is not None:
            return ops.project(x, self.skip)
        return x if isinstance(x, Tensor) else ops.project(x, torch.eye(self.inputs, device=self.bias.device))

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


class Stack(nn.Module):
    def __init__(self, layers: Sequence[Layer], input_dropout: float) -> None:
        super().__init__()
        self.layers, self.input_dropout = nn.ModuleList(layers), input_dropout

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Layer]:
        return (cast(Layer, layer) for layer in self.layers)

    def forward(self, x: Rows, blocks: Sequence[Block]) -> Tensor:
        """Map the first block's input rows to the last block's output rows."""
        if self.training and self.input_dropout:
            x, first = rows_in_use(x, blocks[0])
            x, blocks = ops.drop_out(x, self.input_dropout), [first, *blocks[1:]]
        for layer, block in zip(self, blocks, strict=True):
            x = layer(x, block)
        assert isinstance(x, Tensor)
        return x


def rows_in_use(x: Rows, block: Block) -> tuple[Rows, Block]:
    rows, block = block.compacted
    return ops.select(x, rows), block


def glorot(*shape: int) -> nn.Parameter:
    """Return a weight whose last two sizes are its inputs and outputs (Glorot and Bengio 2010)."""
    bound = (6 / sum(shape[-2:])) ** 0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
