"""A block's edges, regrouped so that each relation's can meet its own weights."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from graphmill.common.jit import kernel
from graphmill.samplers.batch import Block


@dataclass(frozen=True, eq=False)
class ByFlow:
    """`groups` has an output row for each flow and each destination that it reaches, flow by flow."""

    groups: Block
    destinations: Tensor  # of each group
    sizes: list[int]  # the number of groups in each flow

    @classmethod
    def of(cls, block: Block, count: int) -> Self:
        assert block.flows is not None or not block.num_edges
        flows = np.empty(0, np.int16) if block.flows is None else block.flows.cpu().numpy()
        weights = np.empty(0, np.float32) if block.weights is None else block.weights.cpu().numpy()
        *parts, sizes = _group(block.offsets.cpu().numpy(), flows, weights, count)
        offsets, edges, rows, within, shares = (
            torch.from_numpy(part).to(block.sources.device) for part in parts
        )
        groups = replace(
            block.with_edges(offsets, edges),
            selves=block.selves.index_select(0, rows),
            weights=None if block.weights is None else within,
            degrees=None if block.degrees is None else (block.degrees[rows] * shares).maximum(offsets.diff()),
        )
        return cls(groups, rows, sizes.tolist())

    def blocks(self) -> list[Block]:
        """Return each flow's groups."""
        whole, blocks = self.groups, []
        for first, stop in pairwise(np.cumsum([0, *self.sizes]).tolist()):
            offsets = whole.offsets[first : stop + 1]
            part = whole.with_edges(offsets - offsets[0], slice(int(offsets[0]), int(offsets[-1])))
            degrees = None if whole.degrees is None else whole.degrees[first:stop]
            blocks.append(replace(part, selves=whole.selves[first:stop], degrees=degrees))
        return blocks


@kernel
def _group(offsets: np.ndarray, flows: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """Sort by counting. An edge of no flow, such as a loop that a sampler added, is left out.

    Return the groups' offsets, their edges and destinations, each edge's weight within its group, each
    group's share of its destination's neighbours, and the number of groups in each flow.
    """
    edge_at, group_at = np.zeros(count + 1, np.int64), np.zeros(count + 1, np.int64)
    last_row = np.full(count, -1)
    for row in range(len(offsets) - 1):
        for flow in flows[offsets[row] : offsets[row + 1]]:
            if flow >= 0:
                edge_at[flow + 1] += 1
                group_at[flow + 1] += last_row[flow] != row
                last_row[flow] = row
    sizes, edge_at, group_at = group_at[1:].copy(), np.cumsum(edge_at), np.cumsum(group_at)
    starts, rows = np.full(group_at[-1] + 1, edge_at[-1]), np.empty(group_at[-1], np.int64)
    edges, within = np.empty(edge_at[-1], np.int64), np.empty(edge_at[-1], np.float32)
    shares, last_row[:] = np.zeros(len(rows), np.float32), -1
    for row in range(len(offsets) - 1):
        even = np.float32(1) / np.float32(offsets[row + 1] - offsets[row])
        for edge in range(offsets[row], offsets[row + 1]):
            if (flow := flows[edge]) >= 0:
                if last_row[flow] != row:
                    starts[group_at[flow]], rows[group_at[flow]], last_row[flow] = edge_at[flow], row, row
                    group_at[flow] += 1
                edges[edge_at[flow]], within[edge_at[flow]] = edge, weights[edge] if len(weights) else even
                shares[group_at[flow] - 1] += within[edge_at[flow]]
                edge_at[flow] += 1
    for group in range(len(rows) if len(weights) else 0):
        for edge in range(starts[group], starts[group + 1]):
            within[edge] /= shares[group]
    return starts, edges, rows, within, shares, sizes
