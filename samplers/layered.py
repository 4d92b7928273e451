"""Samplers that choose each layer's edges afresh, from the seeds outward."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from pydantic import AfterValidator, Field, model_validator

from graphmill.common.errors import InputError, examples, suggest
from graphmill.common.keys import derive
from graphmill.samplers.base import DEFAULT_LAYERS, ByWeight, Layers, Sampler, Step, node_numbers
from graphmill.samplers.batch import Batch, Block
from graphmill.samplers.kernels import ALL, fetch, pick, relabel
from graphmill.samplers.priority import pick_in_segments, pick_shared, pick_weighted
from graphmill.samplers.relational import Picker, expand_in_time, pick_visible, relational_block
from graphmill.storage.graph import Graph
from graphmill.storage.relational import RelationalTopology

MAX_FANOUT = 1024  # picking costs its square

Hop = Callable[[np.ndarray], Block]  # gives the edges into some nodes

_last_full_batch: WeakKeyDictionary[Graph, Batch] = WeakKeyDictionary()


def _check_range(fanout: list[int]) -> list[int]:
    if any(count != ALL and not 1 <= count <= MAX_FANOUT for count in fanout):
        raise ValueError(f"is {fanout}, but each entry must be from 1 to {MAX_FANOUT}, or -1 for all.")
    return fanout


Fanouts = Annotated[list[int], Field(min_length=1), AfterValidator(_check_range)]


class Layered(Sampler):
    fanout: Fanouts | None = None
    """Neighbours for each node and relation, from the seeds outward; -1 takes them all. One entry a layer."""
    relation_fanout: dict[str, Fanouts] | None = None
    """Other fanouts for some relations, both ways. `rev_NAME` is for the way back alone."""

    @model_validator(mode="before")
    @classmethod
    def _accept_fanout_by_relation(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(values.get("fanout"), dict):
            return values | {"fanout": None, "relation_fanout": values["fanout"]}
        return values

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if len(set(map(len, self._given))) > 1:
            raise ValueError(f"the fanouts {examples(self._given)} must each have one entry for each layer.")
        return self

    @property
    def _given(self) -> list[list[int]]:
        return [*filter(None, [self.fanout]), *(self.relation_fanout or {}).values()]

    @property
    def fixed_layers(self) -> int | None:
        return len(self._given[0]) if self._given else None

    def resolved(self, graph: Graph, seeds: np.ndarray, layers: int) -> Self:
        names = [flow.name for flow in graph.flows]
        if unknown := [name for name in self.relation_fanout or () if name not in names]:
            raise InputError(
                f"A fanout is for {unknown[0]!r}, which is no relation. {suggest(unknown[0], names)}"
            )
        return self.with_defaults(fanout=[25, 10][:layers] if layers <= 2 else [15, 10] + [5] * (layers - 2))

    def sample(self, graph: Graph, seeds: np.ndarray, key: int) -> Batch:
        return expand(node_numbers(graph, seeds), graph.num_nodes, self._hops(graph, key))

    def _hops(self, graph: Graph, key: int) -> list[Callable[..., Block]]:
        if not self.fanout:
            raise InputError("The sampler needs a fanout, such as Neighbor(fanout=[15, 10]).")
        return [partial(self.hop, graph, layer, derive(key, layer)) for layer in range(len(self.fanout))]

    def hop(
        self, graph: Graph, layer: int, key: int, nodes: np.ndarray, times: np.ndarray | None = None
    ) -> Block:
        """Return the edges into some nodes, for a layer that is counted from the seeds."""
        assert self.fanout
        own = self.relation_fanout or {}
        fanouts = [own.get(flow.name, own.get(flow.edges.name, self.fanout))[layer] for flow in graph.flows]
        if isinstance(topology := graph.topology, RelationalTopology):
            return relational_block(topology, nodes, times, fanouts, self._picker(topology, key))
        return (
            neighbour_block(graph, nodes)
            if fanouts == [ALL]
            else self._sampled(graph, nodes, fanouts[0], key)
        )

    def _sampled(self, graph: Graph, nodes: np.ndarray, fanout: int, key: int) -> Block:
        return neighbour_block(graph, nodes, fanout, key)

    def _picker(self, topology: RelationalTopology, key: int) -> Picker:
        return pick_visible(topology, key, newest=False)


class Neighbor(ByWeight, Layered):
    """Each node hears from its own sample of its in-neighbours (Hamilton et al. 2017)."""

    type: Literal["neighbor"] = "neighbor"
    pick: Literal["uniform", "recent"] = "uniform"
    """On a graph with times, `recent` takes the newest neighbours that a seed may see."""

    @property
    def honours_time(self) -> bool:
        return not self.weighted

    def resolved(self, graph: Graph, seeds: np.ndarray, layers: int) -> Self:
        if self.pick == "recent" and (self.weighted or not graph.topology.is_timed):
            raise InputError(
                "sampler.pick is recent, which needs a time column (data.edges.time) and no sampler.weighted."
            )
        is_narrow = layers > 1 and graph.topology.is_timed  # seeds share no rows
        chosen = self.with_defaults(fanout=[10] + [5] * (layers - 1)) if is_narrow else self
        return super(Neighbor, chosen).resolved(graph, seeds, layers)

    def sample(self, graph: Graph, seeds: np.ndarray, key: int) -> Batch:
        if graph.times is None:
            return super().sample(graph, seeds, key)
        return self.sample_at(graph, seeds, graph.times_of(node_numbers(graph, seeds)), key)

    def sample_at(self, graph: Graph, seeds: np.ndarray, times: np.ndarray, key: int) -> Batch:
        self.require_time()
        assert isinstance(graph.topology, RelationalTopology)
        times = graph.topology.coarsened(times)
        return expand_in_time(node_numbers(graph, seeds), times, graph.num_nodes, self._hops(graph, key))

    def _sampled(self, graph: Graph, nodes: np.ndarray, fanout: int, key: int) -> Block:
        if not self.weighted:
            return super()._sampled(graph, nodes, fanout, key)
        return Block.of(*pick_weighted(graph, nodes, fanout, key), nodes, graph.num_nodes)

    def _picker(self, topology: RelationalTopology, key: int) -> Picker:
        if self.weighted:
            return pick_in_segments(topology, key, weighted=True)
        return pick_visible(topology, key, newest=self.pick == "recent")


class Labor(Layered):
    """Like `Neighbor` for any one node, but nodes share their choices, so a batch holds fewer.

    This is LABOR-0 (Balın and Çatalyürek 2023), in its form with a fixed number of neighbours.
    """

    type: Literal["labor"] = "labor"

    def _sampled(self, graph: Graph, nodes: np.ndarray, fanout: int, key: int) -> Block:
        return Block.of(*pick_shared(graph, nodes, fanout, key), nodes, graph.num_nodes)

    def _picker(self, topology: RelationalTopology, key: int) -> Picker:
        return pick_in_segments(topology, key, weighted=False)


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
        """The same seeds give the same object, with all that models derived from it. Do not edit it."""
        layers, last = self.layers or DEFAULT_LAYERS, _last_full_batch.get(graph)
        if last is None or len(last.blocks) != layers or not np.array_equal(last.seeds, seeds):
            hops = [partial(neighbour_block, graph)] * layers
            last = _last_full_batch[graph] = expand(node_numbers(graph, seeds), graph.num_nodes, hops)
        return last

    def schedule(self, graph: Graph, seeds: np.ndarray, key: int, **options: Any) -> Iterator[Step]:
        if len(seeds) <= self.batch_size:  # their order then changes nothing
            options["shuffle"] = False
        return super().schedule(graph, seeds, key, **options)

    @staticmethod
    def forget_batches() -> None:
        """Free them now, since a graph lasts until Python next looks for cycles."""
        _last_full_batch.clear()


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
    if isinstance(graph.topology, RelationalTopology):
        offsets, positions = pick(graph.offsets, nodes, fanout, key)
        block = Block.of(offsets, fetch(graph.neighbours, positions), nodes, graph.num_nodes)
        flows = torch.from_numpy(fetch(graph.topology.flow_numbers, positions))
        return replace(block, flows=flows, positions=positions)
    if fanout == ALL and len(nodes) and (np.diff(nodes) == 1).all():  # a range of nodes is a range of edges
        offsets = graph.offsets[nodes[0] : nodes[-1] + 2]
        sources = graph.neighbours[offsets[0] : offsets[-1]].copy()
        return Block.of(offsets - offsets[0], sources, nodes, graph.num_nodes)
    return Block.of(*pick(graph.offsets, nodes, fanout, key, graph.neighbours), nodes, graph.num_nodes)
