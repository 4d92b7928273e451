"""`Neighbor` on a GPU: the same batch from the same key, in shapes that never change."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from graphmill.common.keys import derive
from graphmill.samplers.base import Sampler, Share, Step
from graphmill.samplers.batch import Batch, Block
from graphmill.samplers.cuda.blocks import DeviceBlock
from graphmill.samplers.cuda.kernels import PADDING, pick_neighbours, relabel
from graphmill.samplers.kernels import ALL
from graphmill.samplers.layered import Neighbor
from graphmill.storage.graph import Graph
from graphmill.storage.relational import RelationalTopology

# Of one layer. Beyond these, room for the worst case costs too much, and `relabel` counts in 32 bits.
_MAX_PADDED_ROWS, _MAX_PADDED_EDGES = 2**21, 2**26


@dataclass(frozen=True, eq=False)
class Request:
    """All that differs from one step's batch to the next."""

    seeds: Tensor  # int32, padded
    weights: Tensor  # of each seed in the loss; zero for padding
    keys: Tensor  # int64, one for each hop


class DeviceNeighbor:
    def __init__(self, settings: Sampler, offsets: Tensor, neighbours: Tensor) -> None:
        assert isinstance(settings, Neighbor) and settings.fanout
        self._fanout, self._batch_size = settings.fanout, settings.batch_size
        self._offsets, self._neighbours = offsets, neighbours

    @staticmethod
    def can_replace(sampler: Sampler, graph: Graph, share: Share) -> bool:
        """Say whether the sampler is `Neighbor` itself, with batches of a modest greatest size."""
        if isinstance(graph.topology, RelationalTopology):
            return False
        if (
            type(sampler) is not Neighbor
            or sampler.weighted
            or not sampler.fanout
            or ALL in sampler.fanout
            or sampler.relation_fanout
        ):
            return False
        rows = -(-sampler.batch_size // share.size)
        for fanout in sampler.fanout:
            rows = min(rows, graph.num_nodes)
            if rows > _MAX_PADDED_ROWS or rows * fanout > _MAX_PADDED_EDGES:
                return False
            rows *= 1 + fanout
        return True

    def request(self, step: Step, share: Share) -> Request:
        """Return a step in tensors on the host."""
        seeds = np.full(-(-min(self._batch_size, len(self._offsets) - 1) // share.size), PADDING, np.int32)
        seeds[: len(step.seeds)] = step.seeds
        weights = (seeds != PADDING) * np.float32(step.loss_weight)
        keys = np.array([derive(step.key, hop) for hop in range(len(self._fanout))], np.int64)
        return Request(*map(torch.from_numpy, (seeds, weights, keys)))

    def sample(self, request: Request) -> Batch:
        num_nodes = len(self._offsets) - 1
        nodes, seed_rows = relabel(request.seeds, num_nodes)
        blocks: list[Block] = []
        for fanout, key in zip(self._fanout, request.keys, strict=True):
            if blocks:
                nodes, blocks[-1] = blocks[-1].compacted
            offsets, sources = pick_neighbours(self._offsets, self._neighbours, nodes, fanout, key)
            blocks.append(DeviceBlock(offsets, sources, nodes, num_nodes))
        return Batch(tuple(reversed(blocks)), request.seeds, seed_rows, request.weights)
