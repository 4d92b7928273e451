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
        *found, sizes = _group(block.offsets.cpu().numpy(), flows, count)
        offsets, edges, rows = (torch.from_numpy(part).to(block.sources.device) for part in found)
        groups = replace(block.with_edges(offsets, edges), selves=block.selves.index_select(0, rows))
        if groups.weights is None:
            shares = groups.counts / block.counts[rows]
        else:  # they must stand for the mean within a group
            within, shares = map(torch.from_numpy, _normalised(found[0], groups.weights.cpu().numpy()))
            groups, shares = replace(groups, weights=within.to(rows.device)), shares.to(rows.device)
        if block.degrees is not None:
            groups = replace(groups, degrees=(block.degrees[rows] * shares).maximum(groups.counts))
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
def _group(offsets: np.ndarray, flows: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """Sort by counting. Return the groups' offsets, edges and destinations, and how many each flow has.

    An edge of no flow, such as a loop that a sampler added, is left out.
    """
    edge_at, sizes, last_row = np.zeros(count + 1, np.int64), np.zeros(count, np.int64), np.full(count, -1)
    for row in range(len(offsets) - 1):
        for edge in range(offsets[row], offsets[row + 1]):
            flow = flows[edge]
            if flow >= 0:
                edge_at[flow + 1] += 1
                sizes[flow] += last_row[flow] != row
                last_row[flow] = row
    edge_at, group_at, last_row = np.cumsum(edge_at), np.cumsum(sizes) - sizes, np.full(count, -1)
    starts, rows = np.full(sizes.sum() + 1, edge_at[-1]), np.empty(sizes.sum(), np.int64)
    edges = np.empty(edge_at[-1], np.int64)
    for row in range(len(offsets) - 1):
        for edge in range(offsets[row], offsets[row + 1]):
            flow = flows[edge]
            if flow >= 0:
                if last_row[flow] != row:
                    starts[group_at[flow]], rows[group_at[flow]] = edge_at[flow], row
                    group_at[flow] += 1
                    last_row[flow] = row
                edges[edge_at[flow]] = edge
                edge_at[flow] += 1
    return starts, edges, rows, sizes


@kernel
def _normalised(offsets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights over their group's total, and the totals."""
    within, totals = np.empty_like(weights), np.zeros(len(offsets) - 1, np.float32)
    for group in range(len(totals)):
        for edge in range(offsets[group], offsets[group + 1]):
            totals[group] += weights[edge]
        for edge in range(offsets[group], offsets[group + 1]):
            within[edge] = weights[edge] / totals[group]
    return within, totals
