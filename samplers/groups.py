"""Batches whose seeds come in groups: an edge's ends with its negatives, or the nodes of a walk."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch

from graphmill.common.keys import derive
from graphmill.samplers.base import Share, Step, Wrapper
from graphmill.samplers.batch import Batch, Block
from graphmill.samplers.kernels import pick
from graphmill.samplers.walks import walk
from graphmill.storage.graph import Graph
from graphmill.storage.topology import pair_keys

Negatives = Literal["uniform", "degree", "in_batch"]
SHARED_NEGATIVES = 64  # of a step of walks
_MOST_TRIALS = 200


class _Groups(Wrapper):
    """Each worker draws the whole step's groups and keeps its share, so their number changes nothing."""

    @abstractmethod
    def _batch(self, graph: Graph, items: np.ndarray, key: int, share: Share) -> Batch: ...

    def sample(self, graph: Graph, seeds: np.ndarray, key: int) -> Batch:
        return self._batch(graph, seeds, key, Share())

    def schedule(self, *arguments: Any, **options: Any) -> Iterator[Step]:
        options["share"] = Share()
        return super().schedule(*arguments, **options)

    def _batch_maker(self, graph: Graph, seeds: np.ndarray, share: Share) -> Callable[[Step], Batch]:
        return lambda step: replace(
            self._batch(graph, step.seeds, step.key, share), loss_weight=step.loss_weight
        )

    def _around(self, graph: Graph, nodes: np.ndarray, items: np.ndarray, key: int, share: Share) -> Batch:
        batch = self.inner._for_worker(share).sample(graph, nodes, derive(key, "around"))
        return replace(batch, items=torch.tensor(share.of(items)))


class EdgeEnds(_Groups):
    """Seeds are rows of the edge table. A batch's seeds are each one's source and destination in turn."""

    def _batch(self, graph: Graph, items: np.ndarray, key: int, share: Share) -> Batch:
        ends = np.column_stack([end[items] for end in graph.edges.ends])
        return self._around(graph, share.of(ends).ravel(), items, key, share)


class Links(_Groups):
    """Like `EdgeEnds`, with other destinations after each true one. The step's edges carry no messages."""

    negatives: int
    drawn: Negatives

    def _batch(self, graph: Graph, items: np.ndarray, key: int, share: Share) -> Batch:
        rng, shape = np.random.default_rng(key), (len(items), self.negatives)
        src, dst = oriented(graph, items, rng)
        if self.drawn == "in_batch" and len(items) > 1:
            others = dst[(np.arange(len(items))[:, None] + rng.integers(1, len(items), shape)) % len(items)]
        elif self.drawn == "degree":
            others = (
                np.searchsorted(graph.offsets, rng.integers(len(graph.neighbours), size=shape), "right") - 1
            )
        else:
            others = rng.integers(graph.num_nodes, size=shape)
        batch = self._around(graph, share.of(np.column_stack([src, dst, others])).ravel(), items, key, share)
        return replace(without_pairs(batch, src, dst), cut=_cut_messages(graph, src, dst))


class Walks(_Groups):
    """A batch's seeds are a walk from each root in turn, and then negatives that all the walks share."""

    length: int
    p: float
    q: float

    def _batch(self, graph: Graph, items: np.ndarray, key: int, share: Share) -> Batch:
        walks = biased_walk(graph, items, self.length, self.p, self.q, key).T
        others = np.random.default_rng(key).choice(graph.neighbours, SHARED_NEGATIVES)
        return self._around(graph, np.concatenate([share.of(walks).ravel(), others]), items, key, share)


def oriented(graph: Graph, edges: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges' ends. An undirected edge's stored order means nothing, so it is drawn afresh."""
    src, dst = (end[edges] for end in graph.edges.ends)
    is_turned = (rng.random(len(edges)) < 0.5) & (not graph.relation.directed)
    return np.where(is_turned, dst, src), np.where(is_turned, src, dst)


def without_pairs(batch: Batch, src: np.ndarray, dst: np.ndarray) -> Batch:
    """Take out every message between these pairs of nodes, in either direction, at every hop."""
    ends, others = np.concatenate([src, dst]), np.concatenate([dst, src])
    keys = pair_keys(others, ends)

    def cut(block: Block, destinations: np.ndarray, sources: np.ndarray) -> Block:
        offsets, rows = block.offsets.numpy(), np.flatnonzero(np.isin(destinations, ends, kind="table"))
        spans, edges = pick(offsets, rows)
        gone = edges[np.isin(pair_keys(sources[edges], destinations[rows].repeat(np.diff(spans))), keys)]
        kept = offsets - np.searchsorted(gone, offsets), np.delete(block.sources.numpy(), gone)
        return replace(block, offsets=torch.from_numpy(kept[0]), sources=torch.from_numpy(kept[1]))

    return batch.map_blocks(cut)


def _cut_messages(graph: Graph, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """Return, ascending, the destination of each of the graph's messages that `without_pairs` takes out."""
    keys = np.unique([pair_keys(src, dst), pair_keys(dst, src)])
    if graph.relation.directed or graph.relation.columns:  # or else there is just one each way
        known = graph.topology.keys
        keys = keys.repeat(np.searchsorted(known, keys, "right") - np.searchsorted(known, keys))
    return keys >> 32


def biased_walk(graph: Graph, roots: np.ndarray, length: int, p: float, q: float, key: int) -> np.ndarray:
    """Like `walk`, with node2vec's odds: 1/p to step back, 1 to stay beside the last node, and 1/q to leave.

    Uniform steps are proposed until one is accepted, which needs no table for each edge.
    """
    visited, rng = walk(graph, roots, length, key), np.random.default_rng(derive(key, "accept"))
    for step in range(2, length + 1) if (p, q) != (1, 1) else ():
        walkers = np.arange(len(roots))
        for trial in range(_MOST_TRIALS):
            before = visited[step - 2, walkers]
            visited[step, walkers] = new = walk(
                graph, visited[step - 1, walkers], 1, derive(key, step, trial)
            )[1]
            odds = np.where(new == before, 1 / p, np.where(graph.topology.has_edge(new, before), 1, 1 / q))
            if not len(walkers := walkers[rng.random(len(walkers)) * max(1, 1 / p, 1 / q) >= odds]):
                break
    return visited
