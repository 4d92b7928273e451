"""Scoring a network on the nodes of one split."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from graphmill.samplers import Neighbor
from graphmill.trainer.models import Stack
from graphmill.trainer.problem import Problem
from graphmill.trainer.site import Site
from graphmill.trainer.team import Team

_FANOUT = 20
_CHEAP_EDGES = 10_000_000


class Evaluation:
    """Exact, unless `may_sample` is set and the exact neighbourhood is far larger than a sampled one.

    Three hops from a few hundred nodes reach most of a large graph. Choosing between epochs does not need
    that: it uses one fixed, generous sample, whose cost follows the number of nodes scored.
    """

    def __init__(
        self, problem: Problem, nodes: np.ndarray, team: Team, site: Site, *, may_sample: bool = False
    ) -> None:
        self._problem, self._team, self._site, self._nodes = problem, team, site, team.share.of(nodes)
        depth = problem.recipe.model.layers or 0
        self._exact = site.inference(self._nodes, depth)
        self._sampler = site.sampler_for(Neighbor(fanout=[_FANOUT] * depth, batch_size=256))
        most_edges = team.concatenate([np.array([self._exact.num_edges])]).max()
        self.is_exact = not may_sample or most_edges <= max(_CHEAP_EDGES, 2 * len(nodes) * _FANOUT**depth)

    def outcomes(self, network: Stack, targets: Tensor) -> np.ndarray:
        """Return the task's record of each node, in order, from all the workers."""
        chunks = self._outputs(network.eval())
        return self._team.concatenate(
            [self._problem.task.outcomes(out, targets[nodes]) for nodes, out in chunks]
        )

    @torch.no_grad()
    def _outputs(self, network: Stack) -> Iterator[tuple[np.ndarray, Tensor]]:
        if self.is_exact:
            yield from self._exact.run(network, self._site.features)
            return
        for first in range(0, len(self._nodes), self._sampler.batch_size):
            nodes = self._nodes[first : first + self._sampler.batch_size]
            features, batch = self._site.load(self._sampler.sample(self._problem.graph.whole, nodes, key=0))
            yield nodes, network(features, batch.blocks).float()
