"""A network's outputs for given nodes, by whichever route its architecture allows."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from graphmill.samplers import Batch, Neighbor, Sampler
from graphmill.samplers.kernels import ALL
from graphmill.samplers.whole import Edgeless, Enclosing
from graphmill.storage.relational import RelationalTopology
from graphmill.storage.times import NOW
from graphmill.trainer import ops
from graphmill.trainer.inference.layerwise import DEFAULT_MEMORY, host_matrix
from graphmill.trainer.models import Architecture, Network, Stack
from graphmill.trainer.side_inputs import SideInputs
from graphmill.trainer.sites.site import Site

FANOUT = 20  # of a sample that stands for all the neighbours
_EDGES_IN_ONE_PASS = 2**22
_NODES_AT_ONCE = 2**13
_VALUES_AT_ONCE = 2**22
_TIMED_ROWS_AT_ONCE = 2**19

Chunks = Iterator[tuple[np.ndarray, Tensor]]  # some items, and a row for each
Pass = Callable[[Network], Chunks]
Score = Callable[[nn.Module, np.ndarray, Tensor], Tensor]


class Scorer:
    """Plans passes over a site's whole graph. A plan is made once, and serves every epoch's weights."""

    def __init__(
        self,
        site: Site,
        model: Architecture,
        side_inputs: SideInputs,
        timed_sampler: Sampler | None,
        memory: int = DEFAULT_MEMORY,
    ) -> None:
        """Seeds of different times share no rows, so `timed_sampler` samples for each, as in training."""
        self.site, self.graph, self.model, self.side_inputs = site, site.graph.whole, model, side_inputs
        self._memory, self._depth, self._timed_sampler = memory, model.layers or 0, timed_sampler

    def of_nodes(
        self, nodes: np.ndarray | None, times: np.ndarray | None = None, *, hidden: bool = False
    ) -> Pass:
        """Plan the outputs, or the last hidden rows, of some ascending nodes, by default all, as of now."""
        if self._timed_sampler or not (self.model.is_layered and self.model.reads_edges):
            nodes = np.arange(self.graph.num_nodes, dtype=np.int32) if nodes is None else nodes
            if self._timed_sampler:
                times = np.full(len(nodes), NOW) if times is None else times
                return self._by_batches(self._timed_sampler, nodes, hidden, times)
            return self._by_batches(self._batch_sampler(len(nodes)), nodes, hidden)
        exact = self.site.inference(nodes, self._depth_of(hidden), self._memory)
        if nodes is not None and self._prefers_sample(exact.num_edges, len(nodes)):
            return self._by_batches(self._sampled(), nodes, hidden)

        @torch.no_grad()
        def run(network: Network) -> Chunks:
            assert isinstance(network, Stack)
            table = None if network.inputs else network.table
            features = self.site.features if table is None else table.weight.detach()
            for some, out in exact.run(network, features, self.side_inputs):
                yield some, out if hidden else network.output(out)

        return run

    def of_groups(self, groups: np.ndarray, score: Score, times: np.ndarray | None = None) -> Pass:
        """Plan `score(head, rows, outputs)` for rows of nodes. `outputs` is [rows, nodes in a row, width]."""
        every, bound = np.arange(len(groups)), self.graph.num_nodes
        if not self._timed_sampler or times is None:
            nodes, places = np.unique(groups, return_inverse=True)
            return self._scored(nodes, None, every, places.reshape(groups.shape), score)
        assert isinstance(self.graph.topology, RelationalTopology)
        moments, ranks = np.unique(self.graph.topology.coarsened(times), return_inverse=True)
        passes = []
        for rows in np.array_split(every, 1 + groups.size // _TIMED_ROWS_AT_ONCE):
            keys, places = np.unique(ranks[rows, None] * bound + groups[rows], return_inverse=True)
            places = places.reshape(-1, groups.shape[1])
            passes.append(self._scored(keys % bound, moments[keys // bound], rows, places, score))
        return lambda network: (chunk for run in passes for chunk in run(network))

    def in_batches(
        self,
        sampler: Sampler,
        items: np.ndarray,
        read: Callable[[Network, ops.Rows, Batch], Tensor],
        times: np.ndarray | None = None,
    ) -> Pass:
        """Plan `read(network, input rows, batch)` on a sampler's batches of the items."""

        @torch.no_grad()
        def run(network: Network) -> Chunks:
            for first in range(0, len(items) or 1, sampler.batch_size):
                some = slice(first, first + sampler.batch_size)
                batch = (
                    sampler.sample(self.graph, items[some], key=0)
                    if times is None
                    else sampler.sample_at(self.graph, items[some], times[some], key=0)
                )
                batch = self.side_inputs.add_to_batch(self.graph, batch)
                yield items[some], read(network, *self.site.load(batch)).float()

        return run

    def matrix(self, chunks: Chunks, count: int) -> Tensor:
        """Join a pass's `count` rows. On the CPU, they go to a scratch file if they exceed the memory."""
        x: Tensor | None = None
        first = 0
        for _, out in chunks:
            if x is None:
                shape, fits = (count, out.shape[1]), 4 * count * out.shape[1] <= self._memory
                x = host_matrix(*shape, private=fits) if out.is_cpu else out.new_empty(shape)
            x[first : first + len(out)] = out
            first += len(out)
        assert x is not None and first == count
        return x

    def edge_features(self, rows: np.ndarray) -> Tensor | None:
        """Return what the head reads of the edges that it predicts."""
        if not self.side_inputs.edges_are_items:
            return None
        return self.side_inputs.of_edges(self.graph, rows).to(self.site.device)

    def _scored(
        self, nodes: np.ndarray, times: np.ndarray | None, rows: np.ndarray, places: np.ndarray, score: Score
    ) -> Pass:
        """`places` says, for each of `rows`, where its nodes are among `nodes`."""
        of_nodes, count = self.of_nodes(nodes.astype(np.int32), times), len(nodes)

        @torch.no_grad()
        def run(network: Network) -> Chunks:
            x = self.matrix(of_nodes(network), count)
            for some in np.array_split(np.arange(len(rows)), 1 + places.size * x.shape[1] // _VALUES_AT_ONCE):
                yield rows[some], score(network.head, rows[some], x[places[some]])

        return run

    def _depth_of(self, hidden: bool) -> int:
        return max(1, self._depth - (hidden and not self.model.ends_in_projection))

    def _by_batches(
        self, sampler: Sampler, nodes: np.ndarray, hidden: bool, times: np.ndarray | None = None
    ) -> Pass:
        def read(network: Network, x: ops.Rows, batch: Batch) -> Tensor:
            if hidden:
                out = network.hidden_rows(x, batch.blocks[: self._depth_of(hidden)])
            else:
                out = network(x, batch.blocks)
            return ops.take(out, batch.seed_rows)

        return self.in_batches(sampler, nodes, read, times)

    def _batch_sampler(self, nodes: int) -> Sampler:
        if self.model.needs_whole_graphs:
            size = _NODES_AT_ONCE if self.graph.manifest.graphs else nodes or 1
            return Enclosing(layers=self._depth, batch_size=size)
        if not self.model.reads_edges:
            return Edgeless(layers=self._depth, batch_size=_NODES_AT_ONCE)
        if len(self.graph.neighbours) > _EDGES_IN_ONE_PASS:
            return self._sampled()
        return Neighbor(fanout=[ALL] * self._depth, batch_size=nodes or 1)

    def _sampled(self) -> Sampler:
        return self.site.sampler_for(Neighbor(fanout=[FANOUT] * self._depth, batch_size=256))

    def _prefers_sample(self, exact_edges: int, nodes: int) -> bool:
        """Only evaluation between epochs may."""
        return False
