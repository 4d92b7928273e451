"""GraphSAINT (Zeng et al. 2020): subgraphs drawn from the whole graph, reweighted to be unbiased."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import torch
import xxhash
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from graphmill.common.keys import derive
from graphmill.samplers.base import DEFAULT_LAYERS, ByWeight, Share, Step, node_numbers
from graphmill.samplers.batch import Batch
from graphmill.samplers.grown import Distance
from graphmill.samplers.kernels import count_at_most, fetch
from graphmill.samplers.normalisers import Normalisers, estimate_normalisers
from graphmill.samplers.subgraph import Subgraph, SubgraphSampler
from graphmill.samplers.walks import frontier_walk, walk
from graphmill.storage.graph import Graph
from graphmill.storage.working_copy import new_arrays

_FEWEST_SEEDS = 256  # in a step, if there are that many
_FEWEST_NODES_PER_SEED = 8  # a smaller subgraph has too few edges to learn from
_ANCHOR_WALKS = 8
_FEWEST_PRESAMPLES = 100


class Saint(SubgraphSampler):
    """Every training node in the subgraph counts. An epoch is as many steps as `batch_size` makes of them."""

    size: PositiveInt | None = None
    """Nodes drawn for a step, with repeats. Default: 8 × `batch_size`, or more to hold that many labels."""
    anchors: NonNegativeInt | None = None
    """Training nodes added to each step, with short walks. Default: none, unless labels are very rare."""
    coverage: Annotated[PositiveFloat, Field(le=1e6)] = 20
    """How often, on average, a node is drawn while the normalisers are estimated."""

    @abstractmethod
    def _draw(self, graph: Graph, size: int, key: int) -> np.ndarray:
        """Return about `size` nodes, with repeats."""

    def resolved(self, graph: Graph, seeds: np.ndarray, layers: int) -> Self:
        wanted, density = min(self.batch_size, len(seeds)), max(1, len(seeds)) / graph.num_nodes
        enough = round(wanted * max(1 / density, _FEWEST_NODES_PER_SEED))
        size = self.size or max(1, min(enough, graph.num_nodes, self.budget * 3 // 4))
        anchors = max(0, min(wanted, _FEWEST_SEEDS) - round(size * density))
        return self.with_defaults(size=size, anchors=anchors)._with_room_for(size, "sampler.size", layers)

    def nodes(self, graph: Graph, seeds: np.ndarray, key: int) -> np.ndarray:
        """`seeds` are all the training nodes."""
        drawn = self._draw(graph, self.size or self.batch_size, key)
        if self.anchors and len(seeds):
            anchors = np.random.default_rng(derive(key, "anchors")).choice(seeds, self.anchors)
            walked = walk(graph, anchors.repeat(_ANCHOR_WALKS), DEFAULT_LAYERS, derive(key, "anchor walks"))
            drawn = np.concatenate([drawn, walked.ravel()])
        return self._joined(graph, drawn[:0], drawn, key)

    def normalisers(self, graph: Graph, seeds: np.ndarray) -> Normalisers:
        recipe = self.model_dump_json(exclude={"batch_size", "layers", "inductive"})
        recipe += xxhash.xxh3_128_hexdigest(np.ascontiguousarray(seeds).data) if self.anchors else ""
        draws = max(
            _FEWEST_PRESAMPLES, round(self.coverage * graph.num_nodes / (self.size or self.batch_size))
        )
        return estimate_normalisers(
            graph, recipe, draws, lambda i: self._induced(graph, seeds, derive("presample", i))
        )

    def sample(self, graph: Graph, seeds: np.ndarray, key: int) -> Batch:
        """`seeds` are all the training nodes, and the batch's seeds are those that the subgraph holds."""
        return self._batch_maker(graph, seeds, Share())(Step(seeds, key, 1.0))

    def _batch_maker(self, graph: Graph, seeds: np.ndarray, share: Share) -> Callable[[Step], Batch]:
        mine, seeds = self._for_worker(share), node_numbers(graph, seeds)
        normalisers, is_seed = mine.normalisers(graph, seeds), np.zeros(graph.num_nodes, bool)
        is_seed[seeds] = True
        scale = np.float32(1 / (max(1, is_seed.sum()) * share.size))

        def batch(step: Step) -> Batch:
            subgraph = mine._induced(graph, seeds, derive(step.key, share.rank))
            subgraph = replace(subgraph, weights=fetch(normalisers.edge, subgraph.edges))
            rows = np.flatnonzero(is_seed[subgraph.nodes])
            loss_weight = torch.from_numpy(scale * normalisers.node[subgraph.nodes[rows]])
            return replace(
                subgraph.batch(rows, self.layers or DEFAULT_LAYERS, graph.num_nodes), loss_weight=loss_weight
            )

        return batch

    def _induced(self, graph: Graph, seeds: np.ndarray, key: int) -> Subgraph:
        return Subgraph.induced(graph, self.nodes(graph, seeds, key))

    def _for_worker(self, share: Share) -> Self:
        """Each worker draws a smaller subgraph of its own, with normalisers for that size."""
        sizes = {"size": share.part(self.size or self.batch_size), "anchors": share.part(self.anchors or 0)}
        return super()._for_worker(share).model_copy(update=sizes)


class SaintNode(Saint):
    """A node u is drawn in proportion to the sum of 1 / degree(v)² over the nodes v that hear from it."""

    type: Literal["saint_node"] = "saint_node"

    def _draw(self, graph: Graph, size: int, key: int) -> np.ndarray:
        def build(path: Path) -> None:
            with new_arrays(path, totals=(np.float64, graph.num_nodes)) as (totals,):
                np.cumsum(1 / np.maximum(np.diff(graph.offsets), 1), out=totals)

        # Drawing v by 1 / degree(v), and then one of its neighbours, needs no table of edges.
        (totals,) = graph.topology.derive("inverse-degrees", "", build)
        points = np.sort(np.random.default_rng(key).random(size)) * totals[-1]
        return walk(graph, count_at_most(totals[:-1], points), 1, key)[1]


class SaintEdge(Saint):
    """An edge is drawn in proportion to 1 / degree(u) + 1 / degree(v): that is, one step from any node."""

    type: Literal["saint_edge"] = "saint_edge"

    def _draw(self, graph: Graph, size: int, key: int) -> np.ndarray:
        return walk(graph, _uniform_nodes(graph, size / 2, key), 1, key).ravel()


class SaintWalk(ByWeight, Saint):
    """Walks from uniformly drawn roots."""

    type: Literal["saint_walk"] = "saint_walk"
    length: Distance = 2
    """Steps in a walk."""

    def _draw(self, graph: Graph, size: int, key: int) -> np.ndarray:
        roots = _uniform_nodes(graph, size / (self.length + 1), key)
        return walk(graph, roots, self.length, key, weighted=self.weighted).ravel()


class SaintFrontier(Saint):
    """Walkers of which one moves at a time, chosen by its degree (Ribeiro and Towsley 2010)."""

    type: Literal["saint_frontier"] = "saint_frontier"
    length: Distance = 2
    """Moves for each walker, on average."""

    def _draw(self, graph: Graph, size: int, key: int) -> np.ndarray:
        roots = _uniform_nodes(graph, size / (self.length + 1), key)
        return np.concatenate(
            [roots, frontier_walk(graph.offsets, graph.neighbours, roots, size - len(roots), key)]
        )


def _uniform_nodes(graph: Graph, count: float, key: int) -> np.ndarray:
    return np.random.default_rng(key).integers(graph.num_nodes, size=max(1, int(count)), dtype=np.int32)
