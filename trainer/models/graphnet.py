"""A graph network (Battaglia et al. 2018): edges, nodes and the whole graph each have a state."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.layer import glorot
from graphmill.trainer.models.network import NO_SIDES, Architecture, Network, Sides, rows_in_use


class GraphNet(Architecture):
    type: Literal["graphnet"] = "graphnet"
    nodes_to_edges: bool = True
    """An edge's update reads its two ends."""
    global_to_edges: bool = True
    edges_to_nodes: bool = True
    """A node's update reads the sum of the edges into it."""
    global_to_nodes: bool = True
    nodes_to_global: bool = True
    """The global update reads the mean of the graph's nodes."""
    edges_to_global: bool = True

    @property
    def reads_edge_features(self) -> bool:
        return True

    @property
    def needs_whole_graphs(self) -> bool:
        return True

    def build(self, inputs: int, outputs: int | None, sides: Sides = NO_SIDES) -> Network:
        return _GraphNetwork(self, inputs, outputs, sides)


class _GraphNetwork(Network):
    """A node's hidden row is its last state beside its graph's."""

    def __init__(self, settings: GraphNet, inputs: int, outputs: int | None, sides: Sides) -> None:
        width = settings.hidden
        assert settings.layers and width
        super().__init__(settings, 2 * width, outputs)
        self.nodes = glorot(inputs, width)
        self.edges, self.graphs = glorot(sides.edges + 1, width), glorot(sides.graphs + 1, width)
        self.rounds = nn.ModuleList(_Round(settings, width) for _ in range(settings.layers))

    def propagate(self, x: ops.Rows, blocks: Sequence[Block]) -> Tensor:
        x, (block,) = rows_in_use(x, blocks[:1], exactly=True)
        assert block.graphs
        edges = _start(block.edge_features, self.edges, block.num_edges)
        graphs = _start(block.graph_features, self.graphs, block.graphs.num_dst)
        nodes = ops.project(x, self.nodes)
        for update in self.rounds:
            edges, nodes, graphs = update(edges, nodes, graphs, block, block.graphs)
        return torch.cat([nodes, ops.at_destinations(graphs, block.graphs)], dim=1)


def _start(features: Tensor | None, weight: Tensor, rows: int) -> Tensor:
    """The weight's last row is a bias."""
    if features is None:
        return weight[-1].expand(rows, -1)
    return ops.linear(features, weight[:-1]).add_(weight[-1])


class _Round(nn.Module):
    """Edges, then nodes, then graphs: each adds an MLP of its own state and of the flows that are on."""

    def __init__(self, settings: GraphNet, width: int) -> None:
        super().__init__()
        self.settings = settings
        counts = (
            1 + 2 * settings.nodes_to_edges + settings.global_to_edges,
            1 + settings.edges_to_nodes + settings.global_to_nodes,
            1 + settings.nodes_to_global + settings.edges_to_global,
        )
        self.edge, self.node, self.graph = (_Update(count, width, settings.dropout) for count in counts)

    def forward(
        self, edges: Tensor, nodes: Tensor, graphs: Tensor, block: Block, pooling: Block
    ) -> tuple[Tensor, ...]:
        on, maps = self.settings, self.edge.maps()
        heard = ops.linear(edges, next(maps))
        if on.nodes_to_edges:
            heard += ops.at_sources(ops.linear(nodes, next(maps)), block)
        received = [ops.linear(nodes, next(maps))] if on.nodes_to_edges else []
        received += (
            [ops.at_destinations(ops.linear(graphs, next(maps)), pooling)] if on.global_to_edges else []
        )
        if received:
            heard += ops.at_destinations(reduce(Tensor.add_, received), block)
        edges = self.edge.added_to(edges, heard)

        incoming, maps = ops.sum_edges(edges, block), self.node.maps()
        heard = ops.linear(nodes, next(maps))
        if on.edges_to_nodes:
            heard += ops.linear(incoming, next(maps))
        if on.global_to_nodes:
            heard += ops.at_destinations(ops.linear(graphs, next(maps)), pooling)
        nodes = self.node.added_to(nodes, heard)

        maps = self.graph.maps()
        heard = ops.linear(graphs, next(maps))
        for rows in [nodes] * on.nodes_to_global + [incoming] * on.edges_to_global:
            heard += ops.linear(ops.aggregate(rows, pooling), next(maps))
        return edges, nodes, self.graph.added_to(graphs, heard)


class _Update(nn.Sequential):
    """Adds to a state an MLP of several rows side by side.

    Its first layer is a sum of a map of each, so that a node's or a graph's row is mapped only once.
    """

    def __init__(self, parts: int, width: int, dropout: float) -> None:
        super().__init__(
            nn.Linear(parts * width, width), nn.ReLU(), nn.Linear(width, width), nn.LayerNorm(width)
        )
        self.dropout = dropout

    def maps(self) -> Iterator[Tensor]:
        """Yield the first layer's weight for the state, and then for each row beside it."""
        first = cast(nn.Linear, self[0])
        return iter(first.weight.T.split(first.out_features))

    def added_to(self, state: Tensor, heard: Tensor) -> Tensor:
        """`heard` is the sum of the maps, and is used as scratch."""
        first, _, second, norm = cast(Any, self)
        change = ops.linear(ops.activate(heard, first.bias), second.weight.T)
        return ops.add_normalised(state, change, second.bias, norm, self.dropout * self.training)
