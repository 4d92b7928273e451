"""Subgraphs grown around the seeds. Only the seeds' loss counts, and an epoch takes each once."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from graphmill.common.keys import derive
from graphmill.common.section import Probability
from graphmill.samplers.base import ByWeight
from graphmill.samplers.kernels import ALL, relabel
from graphmill.samplers.layered import MAX_FANOUT, neighbour_block
from graphmill.samplers.subgraph import SubgraphSampler
from graphmill.samplers.walks import breadth_first, walk
from graphmill.storage.graph import Graph

Distance = Annotated[int, Field(ge=1, le=1024)]
Fanout = Annotated[
    int | None, Field(ge=1, le=MAX_FANOUT, description="The most neighbours of each node. Default: all.")
]


class Neighborhood(SubgraphSampler):
    """The seeds, and their neighbours within some hops."""

    type: Literal["neighborhood"] = "neighborhood"
    hops: Distance = 1
    """Levels beyond the seeds."""
    fanout: Fanout = None

    def nodes(self, graph: Graph, seeds: np.ndarray, key: int) -> np.ndarray:
        nodes = newest = relabel(seeds, graph.num_nodes)[0]
        for hop in range(self.hops):
            if len(newest) and len(nodes) < self.budget:
                found = neighbour_block(graph, newest, self.fanout or ALL, derive(key, hop)).sources.numpy()
                grown = self._joined(graph, nodes, found, key)
                nodes, newest = grown, grown[len(nodes) :]
        return nodes


class _Walks(ByWeight, SubgraphSampler):
    length: Distance = 2
    """Steps in a walk."""
    walks: Distance
    restart: Probability = 0.0
    """The chance that a step goes back to the seed."""

    def nodes(self, graph: Graph, seeds: np.ndarray, key: int) -> np.ndarray:
        seeds, _ = relabel(seeds, graph.num_nodes)
        # Walkers are numbered by their place, so workers, whose first seeds differ, need keys that do too.
        key = derive(key, *seeds[:1])
        visited = walk(graph, seeds.repeat(self.walks), self.length, key, self.restart, self.weighted)
        return self._joined(graph, seeds, visited[1:].ravel(), key)


class RandomWalk(_Walks):
    """The nodes that walks from the seeds visit."""

    type: Literal["random_walk"] = "random_walk"
    walks: Distance = 8
    """From each seed."""


class Hybrid(_Walks):
    """A short walk from each seed, and then the neighbours of every node on it."""

    type: Literal["hybrid"] = "hybrid"
    walks: Distance = 1
    """From each seed."""
    fanout: Fanout = None

    def nodes(self, graph: Graph, seeds: np.ndarray, key: int) -> np.ndarray:
        walked = super().nodes(graph, seeds, key)
        found = neighbour_block(graph, walked, self.fanout or ALL, derive(key, "neighbours")).sources.numpy()
        return self._joined(graph, walked, found, key)


class Bfs(SubgraphSampler):
    """A ball around each seed, with an even share of `max_nodes`. Its last level is cut at random."""

    type: Literal["bfs"] = "bfs"
    depth: Distance = 2
    """Levels beyond the seed."""

    def nodes(self, graph: Graph, seeds: np.ndarray, key: int) -> np.ndarray:
        seeds, _ = relabel(seeds, graph.num_nodes)
        size = max(1, self.budget // max(1, len(seeds)))
        return self._joined(graph, seeds, breadth_first(graph, seeds, self.depth, size, key), key)
