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
from graphmill.storage.edge_keys import pair_keys
from graphmill.storage.graph import Graph
from graphmill.storage.graph_tables import Edges
from graphmill.storage.times import just_before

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

    def _around(
        self,
        graph: Graph,
        nodes: np.ndarray,
        items: np.ndarray,
        key: int,
        share: Share,
        times: np.ndarray | None = None,
    ) -> Batch:
        """`nodes` are this worker's groups in turn, and `times` those of all the groups."""
        inner, key = self.inner._for_worker(share), derive(key, "around")
        if times is None:
            batch = inner.sample(graph, nodes.ravel(), key)
        else:
            batch = inner.sample_at(graph, nodes.ravel(), share.of(times).repeat(nodes.shape[1]), key)
        return replace(batch, items=torch.tensor(share.of(items)))


class EdgeEnds(_Groups):
    """Seeds are rows of the edge table. A batch's seeds are each one's source and destination in turn."""

    def _batch(self, graph: Graph, items: np.ndarray, key: int, share: Share) -> Batch:
        ends = np.column_stack([end[items] for end in graph.edges.ends])
        return self._around(graph, share.of(ends), items, key, share, asked_at(graph, items))


class Links(_Groups):
    """Like `EdgeEnds`, with stand-ins for the second end after it. The step's edges carry no messages."""

    negatives: int
    drawn: Negatives

    def _batch(self, graph: Graph, items: np.ndarray, key: int, share: Share) -> Batch:
        rng, shape = np.random.default_rng(key), (len(items), self.negatives)
        src, dst, is_turned = oriented(graph, items, rng.random(len(items)) < 0.5)
        times = asked_at(graph, items)
        if self.drawn == "in_batch" and len(items) > 1:
            others = dst[(np.arange(len(items))[:, None] + rng.integers(1, len(items), shape)) % len(items)]
        elif self.drawn == "degree":
            others = _by_degree(graph, rng.random(shape), times, is_turned)
        else:
            others = drawn_ends(graph, items, rng.random(shape), is_turned)
        batch = self._around(graph, share.of(np.column_stack([src, dst, others])), items, key, share, times)
        if times is None:
            return replace(without_pairs(batch, src, dst), cut=_cut_messages(graph, src, dst))
        if is_turned.any():
            batch = replace(batch, is_turned=torch.tensor(share.of(is_turned)))
        # Time hides the edge itself, and an earlier copy is history. An undated one may be neither.
        undated = [i for i, flow in enumerate(graph.flows) if is_undated(graph, flow.edges)]
        return without_pairs(batch, src, dst, undated) if undated else batch


class Walks(_Groups):
    """A batch's seeds are a walk from each root in turn, and then negatives that all the walks share."""

    length: int
    p: float
    q: float

    def _batch(self, graph: Graph, items: np.ndarray, key: int, share: Share) -> Batch:
        walks = biased_walk(graph, items, self.length, self.p, self.q, key).T
        others = np.random.default_rng(key).choice(graph.neighbours, SHARED_NEGATIVES)
        return self._around(graph, np.concatenate([share.of(walks).ravel(), others]), items, key, share)


def oriented(graph: Graph, edges: np.ndarray, coins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each edge's end to keep, its end to replace, and whether that turns a directed edge round.

    An end that appears with its edge is kept: it has no history, which would tell it from any stand-in.
    Otherwise an undirected edge's stored order means nothing, and its coin decides.
    """
    src, dst = (end[edges] for end in graph.edges.ends)
    is_new_src, is_new_dst = is_newcomer(graph, edges, src), is_newcomer(graph, edges, dst)
    is_turned = np.where(is_new_src != is_new_dst, is_new_dst, coins & (not graph.relation.directed))
    return np.where(is_turned, dst, src), np.where(is_turned, src, dst), is_turned & graph.relation.directed


def is_newcomer(graph: Graph, edges: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Say whether an end of each edge appears at the edge's own time."""
    times = times_of(graph, edges)
    return np.zeros(len(edges), bool) if times is None else graph.times_of(ends) == times


def drawn_ends(graph: Graph, edges: np.ndarray, draws: np.ndarray, are_sources: np.ndarray) -> np.ndarray:
    """Map each edge's draws to nodes of its destination's type, or its source's, that exist at its time."""
    nodes = graph.edges.dst.draw(draws, times_of(graph, edges))
    nodes[are_sources] = graph.edges.src.draw(draws[are_sources], times_of(graph, edges[are_sources]))
    return nodes


def times_of(graph: Graph, edges: np.ndarray) -> np.ndarray | None:
    return None if graph.edges.times is None else graph.edges.times[edges]


def asked_at(graph: Graph, edges: np.ndarray) -> np.ndarray | None:
    """An edge is predicted from what existed just before it."""
    return None if (times := times_of(graph, edges)) is None else just_before(times)


def is_undated(graph: Graph, edges: Edges) -> bool:
    """Say whether another relation's edges might be copies of the first one's, with nothing to show when."""
    return edges is not graph.edges and not edges.relation.time


def _by_degree(
    graph: Graph, draws: np.ndarray, times: np.ndarray | None, is_turned: np.ndarray
) -> np.ndarray:
    """Return the destinations of random messages of the first relation, or of its edges before each time."""
    if times is None:
        offsets = graph.links.csc[0]
        return np.searchsorted(offsets, (draws * offsets[-1]).astype(np.int64), "right") - 1
    rows, in_order = graph.shown_by_time
    earlier = rows[(draws * np.searchsorted(in_order, times, "right")[:, None]).astype(np.int64)]
    return np.where(is_turned[:, None], *(end[earlier] for end in graph.edges.ends))


def without_pairs(batch: Batch, src: np.ndarray, dst: np.ndarray, flows: list[int] | None = None) -> Batch:
    """Take out the messages between these pairs of nodes, either way, at every hop: all, or some flows'."""
    ends, others = np.concatenate([src, dst]), np.concatenate([dst, src])
    keys = pair_keys(others, ends)

    def cut(block: Block, destinations: np.ndarray, sources: np.ndarray) -> Block:
        offsets, rows = block.offsets.numpy(), np.flatnonzero(np.isin(destinations, ends, kind="table"))
        spans, edges = pick(offsets, rows)
        gone = edges[np.isin(pair_keys(sources[edges], destinations[rows].repeat(np.diff(spans))), keys)]
        if flows is not None and block.flows is not None:
            gone = gone[np.isin(block.flows.numpy()[gone], flows)]
        return block.without_edges(gone)

    return batch.map_blocks(cut)


def _cut_messages(graph: Graph, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """Return, ascending, the destination of each of the graph's messages that `without_pairs` takes out."""
    keys = np.unique([pair_keys(src, dst), pair_keys(dst, src)])
    if graph.relation.directed or graph.relation.columns or len(graph.flows) > 1:  # or else one goes each way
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
