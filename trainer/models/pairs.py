"""Layers whose messages read both ends of an edge, and the edge itself."""

from abc import abstractmethod
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.layer import Layer, Shape, edge_weight
from graphmill.trainer.models.network import rows_in_use


class PairLayer(Layer):
    """A linear map of `[x[u], x[v], edge]` is a sum of maps of each, so nodes are mapped and not edges."""

    makes_edge_rows = True  # with edge features, or on a GPU

    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__(shape)
        self.edge_weight = edge_weight(shape, width)

    @abstractmethod
    def maps(self) -> list[Tensor]:
        """Return the weight for sources, and then those for destinations."""

    @abstractmethod
    def gather(self, sent: Tensor, block: Block, own: list[Tensor]) -> Tensor:
        """Take the sources' rows under the first map, and the destinations' under each of the others."""

    def project(self, x: ops.Rows) -> list[Tensor]:
        return [ops.project(x, weight) for weight in self.maps()]

    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor:
        sent, *own = projected[: len(self.maps())]
        own = [ops.take(rows, block.selves) for rows in own]
        return self.gather(*with_edge_features(sent, block, self.edge_weight), own)

    def forward(self, x: ops.Rows, block: Block) -> Tensor:
        """Unlike `prepare`, this knows the destinations, which in a sample are few of the rows."""
        if block.num_edges + block.num_dst < block.num_src:
            x, (block,) = rows_in_use(x, [block])
        selves = x if block.num_src == block.num_dst and block.is_compact else ops.select(x, block.selves)
        of_sources, *others = self.maps()
        sent, own = ops.project(x, of_sources), [ops.project(selves, weight) for weight in others]
        out = self.gather(*with_edge_features(sent, block, self.edge_weight), own)
        return self._finish(out, self._skip(selves) if self.shape.residual else None)


def with_edge_features(x: Tensor, block: Block, weight: Tensor | None) -> tuple[Tensor, Block]:
    """Give each edge a source of its own, `x[u] + edge @ weight`. Return the rows, and a block on them."""
    if weight is None or block.edge_features is None:
        return x, block
    rows = ops.linear(functional.pad(block.edge_features, (0, 0, block.num_dst, 0)), weight)
    rows = rows.add_(ops.take(x, torch.cat([block.selves, block.sources])))
    places = torch.arange(len(rows), dtype=torch.int32, device=x.device)
    selves, sources = places.split([block.num_dst, block.num_edges])
    return rows, replace(block, selves=selves, sources=sources, num_src=len(rows))
