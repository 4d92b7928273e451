"""A network's outputs for given nodes, by whichever route its architecture allows."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from graphmill.samplers import Neighbor, Sampler
from graphmill.samplers.kernels import ALL
from graphmill.trainer.facts import Facts
from graphmill.trainer.inference import DEFAULT_MEMORY
from graphmill.trainer.models import Architecture, Network, Stack
from graphmill.trainer.site import Site

FANOUT = 20  # of a sample that stands for all the neighbours
_EDGES_IN_ONE_PASS = 2**22

Chunks = Iterator[tuple[np.ndarray, Tensor]]  # some items, and a row for each
Pass = Callable[[Network], Chunks]


class Scorer:
    """Plans passes over a site's whole graph. A plan is made once, and serves every epoch's weights."""

    def __init__(self, site: Site, model: Architecture, facts: Facts, memory: int = DEFAULT_MEMORY) -> None:
        self.site, self.graph, self.model, self.facts = site, site.graph.whole, model, facts
        self._memory, self._depth = memory, model.layers or 0

    def of_nodes(self, nodes: np.ndarray | None, *, hidden: bool = False) -> Pass:
        """Plan the outputs, or the last hidden rows, of some ascending nodes, by default all."""
        if not self.model.is_layered:
            nodes = np.arange(self.graph.num_nodes, dtype=np.int32) if nodes is None else nodes
            if len(self.graph.neighbours) > _EDGES_IN_ONE_PASS:
                return self._sampled(nodes)
            return self.in_batches(Neighbor(fanout=[ALL] * self._depth, batch_size=len(nodes) or 1), nodes)
        exact = self.site.inference(nodes, max(1, self._depth - hidden), self._memory)
        if nodes is not None and self._prefers_sample(exact.num_edges, len(nodes)):
            return self._sampled(nodes)

        def run(network: Network) -> Chunks:
            assert isinstance(network, Stack)
            return exact.run(network, self.site.features, self.facts)

        return run

    def in_batches(self, sampler: Sampler, items: np.ndarray) -> Pass:
        @torch.no_grad()
        def run(network: Network) -> Chunks:
            for first in range(0, len(items) or 1, sampler.batch_size):
                some = items[first : first + sampler.batch_size]
                batch = self.facts.add_to_batch(self.graph, sampler.sample(self.graph, some, key=0))
                features, batch = self.site.load(batch)
                yield some, network(features, batch.blocks).float()

        return run

    def _sampled(self, nodes: np.ndarray) -> Pass:
        sampler = Neighbor(fanout=[FANOUT] * self._depth, batch_size=256)
        return self.in_batches(self.site.sampler_for(sampler), nodes)

    def _prefers_sample(self, exact_edges: int, nodes: int) -> bool:
        return False
