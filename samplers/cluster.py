"""Cluster-GCN (Chiang et al. 2019): several clusters a step, with the edges between them restored."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from graphmill.common.keys import derive
from graphmill.samplers.base import Share, Step
from graphmill.samplers.kernels import insert_selves, pick
from graphmill.samplers.subgraph import Subgraph, SubgraphSampler
from graphmill.storage.clustering import Method, cluster
from graphmill.storage.graph import Graph
from graphmill.storage.working_copy import new_arrays

_CLUSTERS_PER_BATCH = 16  # enough to mix the labels, since a cluster tends to hold one
_SMALLEST_CLUSTER = 32
_IMBALANCE = 1.05


class Cluster(SubgraphSampler):
    """An epoch takes once each cluster that holds a training node. Means are over the subgraph's edges."""

    type: Literal["cluster"] = "cluster"
    clusters: PositiveInt | None = None
    """Parts to split the graph into."""
    clusters_per_batch: PositiveInt | None = None
    """Default: as many as hold `batch_size` training nodes."""
    partitioner: Method = "fast"
    diagonal: NonNegativeFloat | None = None
    """Diagonal enhancement, λ: a node joins its own mean, with 1 + λ times a neighbour's weight."""

    def resolved(self, graph: Graph, seeds: np.ndarray, layers: int) -> Self:
        nodes, wanted = graph.num_nodes, min(self.batch_size, len(seeds))
        room = int(self.budget / _IMBALANCE)
        # Where labels are rare, small clusters let a step gather many that hold one.
        per_batch = self.clusters_per_batch or _CLUSTERS_PER_BATCH
        batch_nodes = nodes * wanted // max(1, len(seeds))
        size = batch_nodes // per_batch if batch_nodes <= room else room // max(per_batch, wanted)
        parts = min(nodes, self.clusters or max(1, nodes // max(size, min(_SMALLEST_CLUSTER, room), 1)))
        chosen = self.model_copy(update={"clusters": parts})
        part, offsets, _ = chosen._partition(graph)
        largest, labelled = int(np.diff(offsets).max()), len(np.unique(part[seeds]))
        count = max(1, min(-(-labelled // max(1, super().steps(graph, seeds))), self.budget // largest))
        count = min(self.clusters_per_batch or count, parts)
        chosen = chosen.model_copy(update={"clusters_per_batch": count})
        return chosen._with_room_for(min(nodes, count * largest), "sampler.clusters_per_batch", layers)

    def steps(self, graph: Graph, seeds: np.ndarray) -> int:
        return -(-len(np.unique(self._partition(graph)[0][seeds])) // (self.clusters_per_batch or 1))

    def schedule(
        self,
        graph: Graph,
        seeds: np.ndarray,
        key: int,
        *,
        shuffle: bool = True,
        share: Share,
        first_step: int,
    ) -> Iterator[Step]:
        """Divide the clusters evenly among the steps. A step's seeds are its clusters' training nodes."""
        parts = self._partition(graph)[0][seeds]
        by_part = seeds[np.argsort(parts, kind="stable")]
        offsets = np.concatenate([[0], np.cumsum(np.unique(parts, return_counts=True)[1])])
        order = (
            np.random.default_rng(key).permutation(len(offsets) - 1)
            if shuffle
            else np.arange(len(offsets) - 1)
        )
        groups = np.array_split(order, self.steps(graph, seeds)) if len(seeds) else []
        for step, group in enumerate(groups[first_step:], first_step):
            total = (offsets[group + 1] - offsets[group]).sum()
            yield Step(by_part[pick(offsets, share.of(group))[1]], derive(key, step), float(1 / total))

    def nodes(self, graph: Graph, seeds: np.ndarray, key: int) -> np.ndarray:
        """Return the nodes of the clusters that hold the seeds."""
        part, offsets, members = self._partition(graph)
        return pick(offsets, np.unique(part[seeds]), values=members)[1]

    def subgraph(self, graph: Graph, seeds: np.ndarray, key: int) -> Subgraph:
        plain = super().subgraph(graph, seeds, key)
        if self.diagonal is None:
            return plain
        rows, degrees = np.arange(len(plain.nodes), dtype=np.int32), np.diff(plain.offsets)
        share = (1 / (degrees + 1)).astype(np.float32)
        none = np.full(len(rows), -1, np.int16)
        return replace(
            plain,
            flows=None if plain.flows is None else insert_selves(plain.offsets, plain.flows, none),
            offsets=plain.offsets + np.arange(len(plain.offsets)),
            sources=insert_selves(plain.offsets, plain.sources, rows),
            edges=insert_selves(plain.offsets, plain.edges, none),
            weights=insert_selves(plain.offsets, share.repeat(degrees), share * (1 + self.diagonal)),
        )

    def _partition(self, graph: Graph) -> list[np.ndarray]:
        """Return each node's cluster, and the clusters' offsets and members."""
        parts, nodes = min(self.clusters or 1, graph.num_nodes), graph.num_nodes

        def build(path: Path) -> None:
            symmetric = graph.topology.is_symmetric
            found = cluster(
                graph.offsets, graph.neighbours, parts, symmetric=symmetric, method=self.partitioner
            )
            layout = {
                "part": (np.int32, nodes),
                "offsets": (np.int64, parts + 1),
                "members": (np.int32, nodes),
            }
            with new_arrays(path, **layout) as (part, offsets, members):
                part[:], members[:] = found, np.argsort(found, kind="stable")
                np.cumsum(np.bincount(found, minlength=parts), out=offsets[1:])

        return graph.topology.derive("clusters", f"{parts} {self.partitioner}", build)
