"""GraphSAINT's normalisers, which make a subgraph's aggregation and loss unbiased (Zeng et al. 2020)."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphmill.common.jit import kernel
from graphmill.common.threads import map_ahead, thread_count
from graphmill.samplers.subgraph import Subgraph
from graphmill.storage.graph import Graph
from graphmill.storage.working_copy import new_arrays


class Normalisers(NamedTuple):
    node: np.ndarray  # 1 / P(v is drawn)
    edge: np.ndarray  # 1 / (P(u is drawn, given that v is) × v's degree), in the order of `neighbours`


def estimate_normalisers(
    graph: Graph, recipe: str, draws: int, draw: Callable[[int], Subgraph]
) -> Normalisers:
    """Count how often each node and edge is in `draw(0)`, `draw(1)` and so on. `recipe` keys the cache."""

    def build(path: Path) -> None:
        layout = {"node": (np.float32, graph.num_nodes), "edge": (np.float32, len(graph.neighbours))}
        with new_arrays(path, **layout) as (node, edge):
            node_counts, edge_counts = node.view(np.int32), edge.view(np.int32)
            for subgraph in map_ahead(draw, range(draws), thread_count()):
                node_counts[subgraph.nodes] += 1
                edge_counts[subgraph.edges] += 1
            _invert(graph.offsets, draws, node_counts, edge_counts, node, edge)

    return Normalisers(*graph.topology.derive("saint", f"{draws} {recipe}", build))


@kernel
def _invert(
    offsets: np.ndarray,
    draws: int,
    node_counts: np.ndarray,
    edge_counts: np.ndarray,
    node: np.ndarray,
    edge: np.ndarray,
) -> None:
    """Turn the counts into weights, in place.

    Every count gains one made-up sighting, which keeps what was never drawn finite, and offsets the bias
    of a reciprocal. For an edge, it comes after as many draws of v as v's edges need on average.
    """
    for v in range(len(node)):
        first, end, seen = offsets[v], offsets[v + 1], np.float64(node_counts[v])
        degree = end - first
        draws_per_sighting = (degree * seen + 1) / (edge_counts[first:end].sum() + 1)
        for e in range(first, end):
            edge[e] = (seen + draws_per_sighting) / ((edge_counts[e] + 1) * degree)
        node[v] = (draws + 1) / (seen + 1)
