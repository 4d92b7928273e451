"""Layers in a stack, with what any stack may add: jumping knowledge, and a virtual node."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from graphmill.common.dgl_import import import_dgl
from graphmill.common.errors import InputError
from graphmill.samplers import Block
from graphmill.storage.graph import Graph
from graphmill.trainer import ops
from graphmill.trainer.models.layer import Hop, Shape
from graphmill.trainer.models.network import NO_SIDES, Architecture, Network, Sides
from graphmill.trainer.ops import Rows


class Stacked(Architecture):
    jumping_knowledge: bool = False
    """Read the outputs of all the layers side by side, and not just the last (Xu et al. 2018)."""
    virtual_node: bool = False
    """Between layers, let every node hear from the mean of its graph. A batch then holds whole graphs."""

    @abstractmethod
    def hops(self, inputs: int, outputs: int | None, sides: Sides) -> list[Hop]:
        """Return the layers. With no `outputs`, the last is hidden too."""

    def fitted(self, graph: Graph, nodes: np.ndarray) -> Self:
        for name in ("jumping_knowledge", "virtual_node"):
            if getattr(self, name) and self.layers == 1:
                raise InputError(f"model.{name} works between layers, so model.layers must be 2 or more.")
        if self.engine == "dgl":
            import_dgl()
        return self

    @property
    def needs_whole_graphs(self) -> bool:
        return self.virtual_node

    @property
    def is_layered(self) -> bool:
        return not self.virtual_node

    def build(self, inputs: int, outputs: int | None, sides: Sides = NO_SIDES) -> "Stack":
        projects = self.ends_in_projection
        read = sides if self.reads_relations else NO_SIDES
        read = read._replace(edges=sides.edges * self.reads_edge_features)
        layers = self.hops(inputs, None if projects else outputs, read)
        for i in range(1, len(layers)) if self.jumping_knowledge else ():
            layers[i] = _Jumping(layers[i], layers[i - 1].outputs)
        return Stack(self, layers, outputs if projects else None)


class Framed(Stacked):
    """A stack whose layers each have their own weights, and an activation."""

    residual: bool = False
    """Add each layer's input to its output, through a projection where their widths differ."""
    layer_norm: bool = False
    """Normalise before each activation."""

    @abstractmethod
    def layer(self, shape: Shape) -> Hop: ...

    @property
    def ends_in_projection(self) -> bool:
        return self.jumping_knowledge or self.virtual_node

    def hops(self, inputs: int, outputs: int | None, sides: Sides) -> list[Hop]:
        assert self.layers and self.hidden, "the defaults are chosen first"
        widths = pairwise([inputs, *[self.hidden] * (self.layers - 1), outputs or self.hidden])
        shapes = [
            Shape(
                *ends,
                last=bool(outputs) and number == self.layers,
                edges=sides.edges,
                dropout=self.dropout,
                residual=self.residual,
                layer_norm=self.layer_norm,
                flows=sides.flows,
                is_timed=sides.is_timed,
            )
            for number, ends in enumerate(widths, 1)
        ]
        if self.engine == "dgl":
            from graphmill.trainer.models.dgl_layers import DglLayer  # which builds on this module

            return [DglLayer(self.layer(shape)) for shape in shapes]
        return [self.layer(shape) for shape in shapes]


class Stack(Network):
    def __init__(self, settings: Stacked, layers: Sequence[Hop], outputs: int | None) -> None:
        super().__init__(settings, layers[-1].outputs, outputs)
        self.layers = nn.ModuleList(layers)
        self.virtual = nn.ModuleList(
            _VirtualNode(layer.inputs) for layer in layers[1:] if settings.virtual_node
        )

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Hop]:
        return (cast(Hop, layer) for layer in self.layers)

    def propagate(self, x: Rows, blocks: Sequence[Block]) -> Tensor:
        """With fewer blocks than layers, stop early."""
        for i, (layer, block) in enumerate(zip(self, blocks, strict=False)):
            x = layer(self.virtual[i - 1](x, block.graphs) if i and self.virtual else x, block)
        assert isinstance(x, Tensor)
        return x


class _Jumping(Hop):
    """Carries the earlier layers' outputs behind its own, so that inference needs no other route."""

    def __init__(self, inner: Hop, carried: int) -> None:
        super().__init__(carried, inner.outputs + carried)
        self.inner, self.makes_edge_rows = inner, inner.makes_edge_rows

    def prepare(self, x: Rows) -> list[Tensor]:
        assert isinstance(x, Tensor)
        return [x[:, : self.inner.inputs].contiguous(), x]

    def from_prepared(self, prepared: list[Tensor], block: Block) -> Tensor:
        return torch.cat([self.inner(prepared[0], block), ops.take(prepared[1], block.selves)], dim=1)


class _VirtualNode(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.update = nn.Sequential(
            nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width)
        )

    def forward(self, x: Tensor, graphs: Block) -> Tensor:
        return x + ops.at_destinations(self.update(ops.aggregate(x, graphs)), graphs)
