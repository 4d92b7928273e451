"""Sampling when each machine holds only the edges into its own nodes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from graphmill.samplers import Block
from graphmill.samplers.kernels import pick
from graphmill.samplers.layered import Layered
from graphmill.storage.graph import Graph
from graphmill.trainer.sharded.exchange import Exchange
from graphmill.trainer.sharded.layout import Layout, within


class _Delegating(Layered):
    hop: Callable[[np.ndarray, int, int], Block]

    def _hop(self, graph: Graph, nodes: np.ndarray, fanout: int, key: int) -> Block:
        return self.hop(nodes, fanout, key)


def across_shards(sampler: Layered, part: Graph, exchange: Exchange, layout: Layout, name: str) -> Layered:
    """Return a sampler that has each node's owner choose its neighbours, and start choosing for the peers.

    A node's choice depends only on the key, so the batches are those that the whole graph would give.
    """

    def choose(nodes: np.ndarray, fanout: int, key: int) -> list[np.ndarray]:
        block = sampler._hop(part, nodes, fanout, key)
        return [block.offsets.diff().int().numpy(), block.sources.numpy()]

    exchange.services[name] = choose
    hop = partial(_hop, exchange, layout, name, part.num_nodes)
    return _Delegating(fanout=sampler.fanout, batch_size=sampler.batch_size, hop=hop)


def _hop(
    exchange: Exchange, layout: Layout, name: str, bound: int, nodes: np.ndarray, fanout: int, key: int
) -> Block:
    is_local = within(nodes, layout.edges)
    local, far = np.flatnonzero(is_local), np.flatnonzero(~is_local)
    asked = {peer: far[theirs] for peer, theirs in layout.by_owner(nodes[far]).items()}
    replies = exchange.ask([name, fanout, key], {peer: nodes[theirs] for peer, theirs in asked.items()})
    answers = [exchange.services[name](nodes[local], fanout, key), *replies.values()]
    counts, sources = map(np.concatenate, zip(*answers, strict=True))

    answer_of = np.empty(len(nodes), np.int32)
    answer_of[np.concatenate([local, *asked.values()])] = np.arange(len(nodes))
    offsets = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    return Block.of(*pick(offsets, answer_of, values=sources), nodes, bound)
