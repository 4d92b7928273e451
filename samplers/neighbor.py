"""Layered neighbour sampling (Hamilton et al. 2017)."""

from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, field_validator

from graphmill.common.errors import InputError
from graphmill.common.keys import derive
from graphmill.samplers.base import Sampler
from graphmill.samplers.batch import Batch, Block
from graphmill.samplers.kernels import ALL, fetch, pick, relabel
from graphmill.storage.graph import Graph

MAX_FANOUT = 1024  # picking costs its square


class Neighbor(Sampler):
    """Each node hears from a uniform sample of its in-neighbours, drawn afresh for each layer."""

    type: Literal["neighbor"] = "neighbor"
    fanout: Annotated[list[int], Field(min_length=1)] | None = None
    """Neighbours for each node, from the seeds outward; -1 takes them all. One entry a layer."""

    @field_validator("fanout")
    @classmethod
    def _check_range(cls, fanout: list[int] | None) -> list[int] | None:
        if any(count != ALL and not 1 <= count <= MAX_FANOUT for count in fanout or ()):
            raise ValueError(f"is {fanout}, but each entry must be from 1 to {MAX_FANOUT}, or -1 for all.")
        return fanout

    def for_layers(self, layers: int, seeds: int) -> Self:
        if self.fanout and len(self.fanout) != layers:
            raise InputError(
                f"sampler.fanout has {len(self.fanout)} entries, but model.layers is {layers}. "
                "Give one entry for each layer, or leave one of the two out."
            )
        return self.with_defaults(fanout=[25, 10][:layers] if layers <= 2 else [15, 10] + [5] * (layers - 2))

    def sample(self, graph: Graph, seeds: np.ndarray, key: int) -> Batch:
        if not self.fanout:
            raise InputError("The sampler needs a fanout, such as Neighbor(fanout=[15, 10]).")
        if len(seeds) and not 0 <= np.min(seeds) <= np.max(seeds) < graph.num_nodes:
            raise InputError(f"Seeds must be node numbers below {graph.num_nodes:,}. See Graph.find.")
        seeds = np.array(seeds, np.int32)
        nodes, seed_rows = map(torch.from_numpy, relabel(seeds, graph.num_nodes))
        blocks: list[Block] = []
        for hop, fanout in enumerate(self.fanout):
            if blocks:
                nodes, blocks[-1] = blocks[-1].compacted
            blocks.append(neighbour_block(graph, nodes.numpy(), fanout, derive(key, hop)))
        return Batch(tuple(reversed(blocks)), torch.from_numpy(seeds), seed_rows)


def neighbour_block(graph: Graph, nodes: np.ndarray, fanout: int = ALL, key: int = 0) -> Block:
    """Return edges into some nodes, as a block whose input rows are the whole graph's nodes."""
    if fanout == ALL and len(nodes) and (np.diff(nodes) == 1).all():  # a range of nodes is a range of edges
        offsets = graph.offsets[nodes[0] : nodes[-1] + 2]
        offsets, sources = offsets - offsets[0], graph.neighbours[offsets[0] : offsets[-1]].copy()
    else:
        offsets, positions = pick(graph.offsets, nodes, fanout, key)
        sources = fetch(graph.neighbours, positions)
    return Block(
        torch.from_numpy(offsets), torch.from_numpy(sources), torch.from_numpy(nodes), graph.num_nodes
    )
