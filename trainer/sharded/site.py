"""A worker's site when its machine holds only a shard. It samples on the CPU, and may compute on a GPU."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphmill.common.threads import map_ahead
from graphmill.samplers import Batch, Sampler
from graphmill.samplers.base import Step
from graphmill.samplers.layered import Layered
from graphmill.storage.graph import Graph
from graphmill.storage.graph_parts import NodeRange, edges_into
from graphmill.trainer.features import Encoder
from graphmill.trainer.inference import DEFAULT_MEMORY, Inference
from graphmill.trainer.sharded.edges import across_shards
from graphmill.trainer.sharded.exchange import Exchange
from graphmill.trainer.sharded.inference import ShardedInference
from graphmill.trainer.sharded.layout import Layout, OwnersShare
from graphmill.trainer.sharded.rows import SpreadRows
from graphmill.trainer.site import Loss, Site
from graphmill.trainer.team import Team

_COUNTED_EDGES = 2**26  # enough to tell which rows are hot


class ShardedSite(Site):
    def __init__(
        self,
        team: Team,
        graph: Graph,
        encoder: Encoder,
        sampler: Sampler | None,
        precision: str,
        layout: Layout,
    ) -> None:
        self._team, self._layout, self._dtype = team, layout, getattr(torch, precision)
        self._gpu, self._batches = None, 0
        if team.gpu:
            from graphmill.trainer.gpu import runtime  # imports Triton

            self._gpu = runtime.Gpu()
            self.device = self._gpu.device
        holds_all = len(layout.features) == graph.num_nodes
        rows = encoder.encode(graph if holds_all else NodeRange(graph, layout.features), may_be_sparse=False)
        assert isinstance(rows, Tensor)
        self._trained_edges = edges_into(graph, layout.edges)
        self._all_edges = edges_into(graph.whole, layout.edges)
        _ = self._trained_edges.offsets, self._all_edges.offsets  # built here, where a fault is a plain error
        self.exchange = Exchange(team.share)
        features = SpreadRows(self.exchange, layout, "features", rows.numpy(), layout.features)
        if sampler:
            sampler = self._over_shards(sampler, self._trained_edges, "training edges")
        super().__init__(graph, features, sampler, OwnersShare(*team.share))

    def warm_up(self) -> None:
        """Cache the remote rows that this worker's own nodes hear from most often."""
        own, held, graph = self._layout.own, self._layout.features, self._trained_edges
        heard = graph.neighbours[graph.offsets[own.start] : graph.offsets[own.stop]]
        uses = np.bincount(heard[:: 1 + len(heard) // _COUNTED_EDGES], minlength=graph.num_nodes)
        uses[held.start : held.stop] = 0
        if count := min(int(self._team.hot_rows * len(own)), int(np.count_nonzero(uses))):
            self.features.keep_hot(np.sort(np.argpartition(-uses, count - 1)[:count]).astype(np.int32))

    def epoch(self, seeds: np.ndarray, key: int, first_step: int) -> Iterator[tuple[Tensor, Batch]]:
        assert self.sampler
        self.features.counts[:], self.exchange.bytes, self._batches = 0, 0, 0
        steps = self.sampler.schedule(self.graph, seeds, key, share=self.share, first_step=first_step)
        sample = self.sampler._batch_maker(self.graph, seeds, self.share)

        def prepare(step: Step) -> tuple[Tensor, Batch]:
            self._batches += 1
            return self._fetch(sample(step))

        return map_ahead(prepare, steps, ahead=1)

    def backward(
        self, loss_of: Loss, work: tuple[Tensor, Batch], parameters: Sequence[nn.Parameter]
    ) -> Tensor:
        loss = loss_of(*map(self._upload, work))
        loss.backward()
        return loss.detach()

    def load(self, batch: Batch) -> tuple[Tensor, Batch]:
        rows, batch = self._fetch(batch)
        return self._upload(rows), self._upload(batch)

    def sampler_for(self, sampler: Sampler) -> Sampler:
        sampler = self._over_shards(sampler, self._all_edges, "all edges")
        self._team.gather(None)  # no one asks before all can answer
        return sampler

    def inference(self, nodes: np.ndarray | None, depth: int, memory: int = DEFAULT_MEMORY) -> Inference:
        return ShardedInference(
            self._all_edges, nodes, depth, memory, self._team, self.exchange, self._layout, self._upload
        )

    def traffic(self) -> dict[str, float]:
        mine = [*self.features.counts, self.exchange.bytes, self._batches]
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

    def _fetch(self, batch: Batch) -> tuple[Tensor, Batch]:
        rows, first = self.features.read_by(batch.blocks[0])
        return rows, replace(batch, blocks=(first, *batch.blocks[1:]))

    def _upload(self, tree: Any) -> Any:
        if self._gpu is None:
            return tree
        from graphmill.samplers.cuda import map_tensors

        moved = map_tensors(self._gpu.upload, tree)
        return moved.to(self._dtype) if isinstance(moved, Tensor) else moved


@contextmanager
def open_sharded_site(
    team: Team, graph: Graph, encoder: Encoder, sampler: Sampler | None, precision: str, layout: Layout
) -> Iterator[Site]:
    site = ShardedSite(team, graph, encoder, sampler, precision, layout)
    with site.exchange.serving():
        if sampler:
            site.warm_up()
        yield site
