"""What a sampler returns: indices only, with no features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphmill.samplers import kernels


@dataclass(frozen=True, eq=False)
class Block:
    """The edges of one layer, grouped by destination (CSC).

    A layer turns `num_src` input rows into `num_dst` output rows. Output v hears from the input rows
    `sources[offsets[v] : offsets[v + 1]]`, and its own input row is `selves[v]`.
    """

    offsets: Tensor  # int64 [num_dst + 1]
    sources: Tensor  # int32 [edges]
    selves: Tensor  # int32 [num_dst]
    num_src: int
    weights: Tensor | None = None  # float32 [edges]: the sum under these stands for the sources' mean
    # Only on a graph with relations or times.
    flows: Tensor | None = None  # int16 [edges]: each one's place in the graph's `flows`
    positions: np.ndarray | None = None  # [edges]: and in its `neighbours`
    times: np.ndarray | None = None  # [num_dst]: the latest time that each destination may see
    # Samplers leave the rest to be looked up, for the models that read them.
    degrees: Tensor | None = None  # float32 [num_dst]: in-neighbours in the whole graph
    source_degrees: Tensor | None = None  # float32 [edges]: the same, of each edge's source
    edge_features: Tensor | None = None  # float32 [edges, width]
    # Only where the destinations are whole graphs.
    graphs: "Block | None" = None  # from the destinations to their graphs
    graph_features: Tensor | None = None  # float32 [graphs, width]

    @classmethod
    def of(
        cls,
        offsets: np.ndarray,
        sources: np.ndarray,
        selves: np.ndarray,
        num_src: int,
        weights: np.ndarray | None = None,
    ) -> "Block":
        """Wrap arrays, with no copy."""
        tensors = torch.from_numpy(offsets), torch.from_numpy(sources), torch.from_numpy(selves)
        return cls(*tensors, num_src, None if weights is None else torch.from_numpy(weights))

    @property
    def num_dst(self) -> int:
        return self.offsets.shape[0] - 1

    @property
    def num_edges(self) -> int:
        return self.sources.shape[0]

    @cached_property
    def counts(self) -> Tensor:
        """The number of edges into each destination."""
        return self.offsets.diff()

    @cached_property
    def sum_weights(self) -> Tensor:
        """The sum under these stands for the sum over all the neighbours, sampled or not."""
        assert self.degrees is not None
        if self.weights is None:
            return (self.degrees / self.counts)[self.destinations]
        return self.weights * self.degrees[self.destinations]

    @cached_property
    def looped_sum_weights(self) -> Tensor:
        if (
            self.weights is None
            and self.degrees is not None
            and torch.equal(self.degrees, self.counts.float())
        ):
            return self.degrees.new_ones(self.num_edges + self.num_dst)  # nothing was left out
        return self.looped(self.sum_weights, self.sum_weights.new_ones(self.num_dst))

    def reading(self, rows: np.ndarray, num_src: int) -> "Block":
        """Return this block on other inputs, in which its input row i is `rows[i]`."""
        sources, selves = (
            torch.from_numpy(kernels.fetch(rows, ends.numpy())) for ends in (self.sources, self.selves)
        )
        return replace(self, sources=sources, selves=selves, num_src=num_src)

    def with_edges(self, offsets: Tensor, edges: Tensor | slice) -> "Block":
        """Return a block of some of these edges, with all that is known of each."""

        def some(values: Any) -> Any:
            if values is None or isinstance(edges, slice):
                return values if values is None else values[edges]
            return (
                values.index_select(0, edges) if isinstance(values, Tensor) else values[edges.cpu().numpy()]
            )

        names = "sources", "weights", "flows", "positions", "source_degrees", "edge_features"
        return replace(self, offsets=offsets, **{name: some(getattr(self, name)) for name in names})

    def without_edges(self, gone: np.ndarray) -> "Block":
        """Return this block less some ascending edges. Any weights still stand for a mean."""
        offsets = torch.from_numpy(self.offsets.numpy() - np.searchsorted(gone, self.offsets.numpy()))
        if self.flows is None and self.weights is None:
            return replace(
                self, offsets=offsets, sources=torch.from_numpy(np.delete(self.sources.numpy(), gone))
            )
        block = self.with_edges(offsets, torch.from_numpy(np.delete(np.arange(self.num_edges), gone)))
        if block.weights is None:
            return block
        totals = torch.zeros(block.num_dst).index_add_(0, block.destinations, block.weights)
        return replace(block, weights=block.weights / totals[block.destinations])

    def looped(self, of_edges: Tensor, of_loops: Tensor) -> Tensor:
        """Return a value for each edge of `with_self_loops`."""
        return self._insert_selves(of_edges, of_loops)

    @cached_property
    def of_edges(self) -> "Block":
        """A block whose input rows are this one's edges, and which sums them at their destinations."""
        edges = torch.arange(self.num_edges, dtype=torch.int32, device=self.sources.device)
        return type(self)(self.offsets, edges, self.selves, self.num_edges, torch.ones_like(edges).float())

    @property
    def is_compact(self) -> bool:
        """Whether the destinations are the first input rows, and few rows can go unread."""
        in_order = torch.arange(self.num_dst, dtype=torch.int32, device=self.selves.device)
        return self.num_src <= self.num_dst + self.num_edges and torch.equal(self.selves, in_order)

    @cached_property
    def destinations(self) -> Tensor:
        """Each edge's output row."""
        return torch.repeat_interleave(self.counts, output_size=self.num_edges)

    @cached_property
    def compacted(self) -> tuple[Tensor, "Block"]:
        """The input rows in use, the destinations' own first, and this block renumbered to them."""
        rows, places = self._relabel()
        selves, sources = places[: self.num_dst], places[self.num_dst :]
        return rows, replace(self, sources=sources, selves=selves, num_src=len(rows))

    @property
    def exactly_compacted(self) -> tuple[Tensor, "Block"]:
        """`compacted`, without the padding that it has on a GPU. There, it makes the host wait."""
        return self.compacted

    @cached_property
    def led_by_destinations(self) -> tuple[Tensor, "Block"]:
        """`exactly_compacted`, with an input row for each destination even where they repeat a node."""
        rows, block = self.exactly_compacted
        if block.is_compact:
            return rows, block
        selves = torch.arange(self.num_dst, dtype=torch.int32, device=rows.device)
        rows = torch.cat([self.selves, rows])
        return rows, replace(block, selves=selves, sources=block.sources + self.num_dst, num_src=len(rows))

    @cached_property
    def with_self_loops(self) -> "Block":
        """This block with one more edge at the start of each row, from the destination itself."""
        offsets = self.offsets + torch.arange(self.num_dst + 1, device=self.offsets.device)
        sources, weights = self._insert_selves(self.sources, self.selves), self.weights
        if weights is not None:
            weights = self._insert_selves(weights, weights.new_ones(self.num_dst))
        return type(self)(offsets, sources, self.selves, self.num_src, weights)

    @cached_property
    def beside_selves(self) -> "Block":
        """A block with two rows for each destination: itself alone, and then its neighbours."""
        looped = self.with_self_loops
        offsets = torch.stack([looped.offsets, looped.offsets + 1], dim=1).flatten()[:-1]
        return replace(looped, offsets=offsets, selves=torch.stack([self.selves] * 2, dim=1).flatten())

    @cached_property
    def transposed(self) -> tuple[Tensor, ...]:
        """The edges grouped by source: offsets, destinations, and positions in this block."""
        return tuple(
            map(torch.from_numpy, kernels.transpose(self.offsets.numpy(), self.sources.numpy(), self.num_src))
        )

    def _relabel(self) -> tuple[Tensor, ...]:
        rows = kernels.joined(self.selves.numpy(), self.sources.numpy())
        return tuple(map(torch.from_numpy, kernels.relabel(rows, self.num_src)))

    def _insert_selves(self, values: Tensor, selves: Tensor) -> Tensor:
        return torch.from_numpy(kernels.insert_selves(self.offsets.numpy(), values.numpy(), selves.numpy()))


@dataclass(frozen=True, eq=False)
class Batch:
    """One block for each layer, from the inputs to the seeds.

    The first block's input rows are the whole graph's nodes. A model reads the feature store through
    it directly, so the widest hop is neither renumbered nor copied.
    """

    blocks: tuple[Block, ...]
    seeds: Tensor  # int32: the nodes to predict for, as they were asked for
    seed_rows: Tensor  # int32: each seed's row in the last block's output; repeats share one
    loss_weight: float | Tensor = 1.0  # of each seed, such that a step's weights sum to 1 over all workers
    items: Tensor | None = None  # the rows that the loss is about, where they are edges, graphs or walks
    item_features: Tensor | None = None  # float32 [items, width]
    is_turned: Tensor | None = None  # bool [items]: the directed links whose destination comes first
    graphs: np.ndarray | None = None  # the numbers of the whole graphs that the blocks hold
    cut: np.ndarray | None = None  # ascending: the destination of each message that was taken out

    def map_blocks(self, change: Callable[[Block, np.ndarray, np.ndarray], Block]) -> "Batch":
        """Replace each block by `change(block, its destinations' nodes, its edges' source nodes)`."""
        first, changed = self.blocks[0], {}
        nodes = first.selves.numpy()  # every later block's rows are the first of these
        for block in dict.fromkeys(self.blocks):
            sources = block.sources.numpy() if block is first else nodes.take(block.sources.numpy())
            changed[block] = change(block, nodes[: block.num_dst], sources)
        return replace(self, blocks=tuple(changed[block] for block in self.blocks))
