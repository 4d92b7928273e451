"""A worker's site when its machine holds only a shard. It samples on the CPU, and may compute on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from torch import Tensor

from graphmill.common.threads import map_ahead
from graphmill.samplers import Batch, Sampler
from graphmill.samplers.base import Step
from graphmill.samplers.layered import Layered
from graphmill.storage.graph import Graph
from graphmill.storage.graph_parts import NodeRange, edges_into
from graphmill.storage.graph_tables import Nodes
from graphmill.trainer.features import Encoder, Encoders
from graphmill.trainer.inference.layerwise import DEFAULT_MEMORY, Inference
from graphmill.trainer.sharded.edges import across_shards
from graphmill.trainer.sharded.exchange import Exchange
from graphmill.trainer.sharded.inference import ShardedInference
from graphmill.trainer.sharded.layout import Layout, SortedShare
from graphmill.trainer.sharded.rows import SpreadRows
from graphmill.trainer.sites.fetching import FetchingSite
from graphmill.trainer.sites.site import Site
from graphmill.trainer.sites.typed import TypedFeatures
from graphmill.trainer.team import Team

_COUNTED_EDGES = 2**26  # enough to tell which rows are hot


class ShardedSite(FetchingSite):
    def __init__(
        self,
        team: Team,
        graph: Graph,
        encoders: Encoders,
        sampler: Sampler | None,
        precision: str,
        layout: Layout,
    ) -> None:
        super().__init__(graph, sampler, SortedShare(*team.share), team.gpu, precision)
        self._team, self._layout, self._batches = team, layout, 0
        self._trained_edges = edges_into(graph, layout.edges)
        self._all_edges = edges_into(graph.whole, layout.edges)
        _ = self._trained_edges.offsets, self._all_edges.offsets  # built here, where a fault is a plain error
        shards = {
            nodes: _shard(nodes, own, layout) for nodes, own in encoders.of_nodes(graph) if not own.is_learned
        }
        self.exchange = Exchange(team.share)
        self._stores = {
            nodes: SpreadRows(self.exchange, layout, f"features {nodes.start}", *shard)
            for nodes, shard in shards.items()
        }
        self.features = (
            TypedFeatures(graph, encoders, lambda nodes, _: self._stores[nodes].take, self._upload)
            if encoders.has_types
            else self._stores[graph.types[0]]
        )
        if sampler:
            self.sampler = self._over_shards(sampler, self._trained_edges, "training edges")

    def warm_up(self) -> None:
        """Cache the remote rows that this worker's own nodes hear from most often."""
        own, held, graph = self._layout.own, self._layout.features, self._trained_edges
        heard = graph.neighbours[graph.offsets[own.start] : graph.offsets[own.stop]]
        uses = np.bincount(heard[:: 1 + len(heard) // _COUNTED_EDGES], minlength=graph.num_nodes)
        uses[held.start : held.stop] = 0
        for nodes, store in self._stores.items():
            theirs, room = uses[nodes.span], self._team.hot_rows * len(own) * nodes.count / graph.num_nodes
            if count := min(int(room), int(np.count_nonzero(theirs))):
                store.keep_hot(
                    nodes.start + np.sort(np.argpartition(-theirs, count - 1)[:count]).astype(np.int32)
                )

    def epoch(self, seeds: np.ndarray, key: int, first_step: int) -> Iterator[tuple[Tensor, Batch]]:
        assert self.sampler
        self.exchange.bytes, self._batches = 0, 0
        for store in self._stores.values():
            store.counts[:] = 0
        steps = self.sampler.schedule(self.graph, seeds, key, share=self.share, first_step=first_step)
        sample = self.sampler._batch_maker(self.graph, seeds, self.share)

        def prepare(step: Step) -> tuple[Tensor, Batch]:
            self._batches += 1
            return self._fetch(sample(step))

        return map_ahead(prepare, steps, ahead=1)

    def sampler_for(self, sampler: Sampler) -> Sampler:
        sampler = self._over_shards(sampler, self._all_edges, "all edges")
        self._team.gather(None)  # no one asks before all can answer
        return sampler

    def inference(self, nodes: np.ndarray | None, depth: int, memory: int = DEFAULT_MEMORY) -> Inference:
        return ShardedInference(
            self._all_edges, nodes, depth, memory, self._team, self.exchange, self._layout, self._upload
        )

    def traffic(self) -> dict[str, float]:
        counts = sum((store.counts for store in self._stores.values()), np.zeros(3, np.int64))
        mine = [*counts, self.exchange.bytes, self._batches]
        local, cached, fetched, size, batches = np.sum(self._team.gather(mine), axis=0).tolist()
        rows, steps = max(1, local + cached + fetched), max(1, batches / self.share.size)
        return {
            "remote_share": (cached + fetched) / rows,
            "fetched_share": fetched / rows,
            "rows_per_step": rows / steps,
            "bytes_per_step": size / steps,
        }

    def _over_shards(self, sampler: Sampler, part: Graph, name: str) -> Sampler:
        if not self._layout.shards_edges:
            return sampler
        assert isinstance(sampler, Layered)
        return across_shards(sampler, part, self.exchange, self._layout, name)


def _shard(nodes: Nodes, encoder: Encoder, layout: Layout) -> tuple[np.ndarray, range]:
    """Return the rows of one type that this machine holds, and their nodes."""
    first, stop = np.clip(
        [layout.features.start, layout.features.stop], nodes.start, nodes.span.stop
    ).tolist()
    if first == stop:
        return np.empty((0, encoder.width), np.float32), range(first, stop)
    part = (
        nodes
        if stop - first == nodes.count
        else NodeRange(nodes, range(first - nodes.start, stop - nodes.start))
    )
    rows = encoder.encode(part, may_be_sparse=False)
    assert isinstance(rows, Tensor)
    return rows.numpy(), range(first, stop)


@contextmanager
def open_sharded_site(
    team: Team,
    graph: Graph,
    encoders: Encoders,
    sampler: Sampler | None,
    precision: str,
    layout: Layout,
) -> Iterator[Site]:
    site = ShardedSite(team, graph, encoders, sampler, precision, layout)
    with site.exchange.serving():
        if sampler:
            site.warm_up()
        yield site
