"""What a sampler returns: indices only, with no features."""

from dataclasses import dataclass, replace
from functools import cached_property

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
        return len(self.offsets) - 1

    @property
    def num_edges(self) -> int:
        return len(self.sources)

    @cached_property
    def destinations(self) -> Tensor:
        """Each edge's output row."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=self.num_edges)

    @cached_property
    def compacted(self) -> tuple[Tensor, "Block"]:
        """The input rows in use, the destinations' own first, and this block renumbered to them."""
        rows, places = self._relabel()
        selves, sources = places[: self.num_dst], places[self.num_dst :]
        return rows, replace(self, sources=sources, selves=selves, num_src=len(rows))

    @cached_property
    def with_self_loops(self) -> "Block":
        """This block with one more edge at the start of each row, from the destination itself."""
        offsets = self.offsets + torch.arange(self.num_dst + 1, device=self.offsets.device)
        sources, weights = self._insert_selves(self.sources, self.selves), self.weights
        if weights is not None:
            weights = self._insert_selves(weights, weights.new_ones(self.num_dst))
        return replace(self, offsets=offsets, sources=sources, weights=weights)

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
