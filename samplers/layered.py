"""Samplers that choose each layer's edges afresh, from the seeds outward."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, field_validator

from graphmill.common.errors import InputError
from graphmill.common.keys import derive
from graphmill.samplers.base import DEFAULT_LAYERS, ByWeight, Layers, Sampler, node_numbers
from graphmill.samplers.batch import Batch, Block
from graphmill.samplers.kernels import ALL, pick, relabel
from graphmill.samplers.priority import pick_shared, pick_weighted
from graphmill.storage.graph import Graph

MAX_FANOUT = 1024  # picking costs its square

Hop = Callable[[np.ndarray], Block]  # gives the edges into some nodes


class Layered(Sampler):
    fanout: Annotated[list[int], Field(min_length=1)] | None = None
    """Neighbours for each node, from the seeds outward; -1 takes them all. One entry a layer."""

    @field_validator("fanout")
    @classmethod
    def _check_range(cls, fanout: list[int] | None) -> list[int] | None:
        if any(count != ALL and not 1 <= count <= MAX_FANOUT for count in fanout or ()):
            raise ValueError(f"is {fanout}, but each entry must be from 1 to {MAX_FANOUT}, or -1 for all.")
        return fanout

    @property
    def fixed_layers(self) -> int | None:
        return len(self.fanout) if self.fanout else None

    def resolved(self, graph: Graph, seeds: np.ndarray, layers: int) -> Self:
        return self.with_defaults(fanout=[25, 10][:layers] if layers <= 2 else [15, 10] + [5] * (layers - 2))

    def sample(self, graph: Graph, seeds: np.ndarray, key: int) -> Batch:
        if not self.fanout:
            raise InputError("The sampler needs a fanout, such as Neighbor(fanout=[15, 10]).")
        hops = [
            partial(self._hop, graph, fanout=count, key=derive(key, i)) for i, count in enumerate(self.fanout)
        ]
        return expand(node_numbers(graph, seeds), graph.num_nodes, hops)

    @abstractmethod
    def _hop(self, graph: Graph, nodes: np.ndarray, fanout: int, key: int) -> Block: ...


class Neighbor(ByWeight, Layered):
    """Each node hears from its own sample of its in-neighbours (Hamilton et al. 2017)."""

    type: Literal["neighbor"] = "neighbor"

    def _hop(self, graph: Graph, nodes: np.ndarray, fanout: int, key: int) -> Block:
        if not self.weighted or fanout == ALL:
            return neighbour_block(graph, nodes, fanout, key)
        return Block.of(*pick_weighted(graph, nodes, fanout, key), nodes, graph.num_nodes)


class Labor(Layered):
    """Like `Neighbor` for any one node, but nodes share their choices, so a batch holds fewer.

    This is LABOR-0 (Balın and Çatalyürek 2023), in its form with a fixed number of neighbours.
    """

    type: Literal["labor"] = "labor"

    def _hop(self, graph: Graph, nodes: np.ndarray, fanout: int, key: int) -> Block:
        if fanout == ALL:
            return neighbour_block(graph, nodes)
        return Block.of(*pick_shared(graph, nodes, fanout, key), nodes, graph.num_nodes)


class Full(Sampler):
    """No sampling: each step takes every training node, with all the edges that can reach it."""

    type: Literal["full"] = "full"
    layers: Layers = None

    @property
    def fixed_layers(self) -> int | None:
        return self.layers

    def resolved(self, graph: Graph, seeds: np.ndarray, layers: int) -> Self:
        return self.model_copy(update={"layers": layers, "batch_size": max(1, len(seeds))})

    def sample(self, graph: Graph, seeds: np.ndarray, key: int) -> Batch:
        hops = [partial(neighbour_block, graph)] * (self.layers or DEFAULT_LAYERS)
        return expand(node_numbers(graph, seeds), graph.num_nodes, hops)


def expand(seeds: np.ndarray, bound: int, hops: Sequence[Hop]) -> Batch:
    """Build the blocks from the seeds outward. Each hop is asked for the nodes that the last one read."""
    nodes, seed_rows = map(torch.from_numpy, relabel(seeds, bound))
    blocks: list[Block] = []
    for hop in hops:
        if blocks:
            nodes, blocks[-1] = blocks[-1].compacted
        blocks.append(hop(nodes.numpy()))
    return Batch(tuple(reversed(blocks)), torch.from_numpy(seeds), seed_rows)


def neighbour_block(graph: Graph, nodes: np.ndarray, fanout: int = ALL, key: int = 0) -> Block:
    """Return edges into some nodes, as a block whose input rows are the whole graph's nodes."""
    if fanout == ALL and len(nodes) and (np.diff(nodes) == 1).all():  # a range of nodes is a range of edges
        offsets = graph.offsets[nodes[0] : nodes[-1] + 2]
        sources = graph.neighbours[offsets[0] : offsets[-1]].copy()
        return Block.of(offsets - offsets[0], sources, nodes, graph.num_nodes)
    return Block.of(*pick(graph.offsets, nodes, fanout, key, graph.neighbours), nodes, graph.num_nodes)
