"""A graph network (Battaglia et al. 2018): edges, nodes and the whole graph each have a state."""

from collections.abc import Sequence
from typing import Literal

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
    return weight[-1].expand(rows, -1) if features is None else weight[-1].addmm(features, weight[:-1])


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
        self.edge, self.node, self.graph = (
            nn.Sequential(
                nn.Linear(n * width, width), nn.ReLU(), nn.Linear(width, width), nn.LayerNorm(width)
            )
            for n in counts
        )

    def forward(
        self, edges: Tensor, nodes: Tensor, graphs: Tensor, block: Block, pooling: Block
    ) -> tuple[Tensor, ...]:
        on, shared = self.settings, ops.at_destinations(graphs, pooling)
        heard = [ops.at_sources(nodes, block), ops.at_destinations(nodes, block)] if on.nodes_to_edges else []
        heard += [ops.at_destinations(shared, block)] if on.global_to_edges else []
        edges = self._update(self.edge, edges, heard)
        incoming = ops.sum_edges(edges, block)
        nodes = self._update(self.node, nodes, [incoming] * on.edges_to_nodes + [shared] * on.global_to_nodes)
        pooled = [nodes] * on.nodes_to_global + [incoming] * on.edges_to_global
        return edges, nodes, self._update(self.graph, graphs, [ops.aggregate(x, pooling) for x in pooled])

    def _update(self, mlp: nn.Module, state: Tensor, heard: list[Tensor]) -> Tensor:
        change = mlp(torch.cat([state, *heard], dim=1))
        dropout = self.settings.dropout
        return state + (ops.drop_out(change, dropout) if self.training and dropout else change)
