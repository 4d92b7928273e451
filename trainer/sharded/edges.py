"""Sampling when each machine holds only the edges into its own nodes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from graphmill.samplers import Block
from graphmill.samplers.kernels import pick
from graphmill.samplers.layered import Layered
from graphmill.storage.graph import Graph
from graphmill.trainer.sharded.exchange import Exchange
from graphmill.trainer.sharded.layout import Layout, within


class _Delegating(Layered):
    ask: Callable[[np.ndarray, int, int], Block]

    def hop(
        self, graph: Graph, layer: int, key: int, nodes: np.ndarray, times: np.ndarray | None = None
    ) -> Block:
        return self.ask(nodes, layer, key)


def across_shards(sampler: Layered, part: Graph, exchange: Exchange, layout: Layout, name: str) -> Layered:
    """Return a sampler that has each node's owner choose its neighbours, and start choosing for the peers.

    A node's choice depends only on the key, so the batches are those that the whole graph would give.
    """

    def choose(nodes: np.ndarray, layer: int, key: int) -> list[np.ndarray]:
        block = sampler.hop(part, layer, key, nodes)
        # Gloo has no 16-bit integers.
        of_edges = [block.sources, None if block.flows is None else block.flows.int(), block.weights]
        return [block.offsets.diff().int().numpy(), *(each.numpy() for each in of_edges if each is not None)]

    exchange.services[name] = choose
    ask = partial(_ask, exchange, layout, name, part.num_nodes)
    return _Delegating(fanout=sampler.fanout, batch_size=sampler.batch_size, ask=ask)


def _ask(
    exchange: Exchange, layout: Layout, name: str, bound: int, nodes: np.ndarray, layer: int, key: int
) -> Block:
    is_local = within(nodes, layout.edges)
    local, far = np.flatnonzero(is_local), np.flatnonzero(~is_local)
    asked = {peer: far[theirs] for peer, theirs in layout.by_owner(nodes[far]).items()}
    replies = exchange.ask([name, layer, key], {peer: nodes[theirs] for peer, theirs in asked.items()})
    answers = [exchange.services[name](nodes[local], layer, key), *replies.values()]
    counts, sources, *others = map(np.concatenate, zip(*answers, strict=True))

    answer_of = np.empty(len(nodes), np.int32)
    answer_of[np.concatenate([local, *asked.values()])] = np.arange(len(nodes))
    offsets = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    if not others:
        return Block.of(*pick(offsets, answer_of, values=sources), nodes, bound)
    offsets, edges = pick(offsets, answer_of)
    flows, *weights = (values[edges] for values in others)
    return replace(
        Block.of(offsets, sources[edges], nodes, bound, *weights), flows=torch.from_numpy(flows).short()
    )
