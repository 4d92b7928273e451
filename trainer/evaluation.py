"""Scoring a network on the nodes of one split."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from graphmill.samplers import Neighbor
from graphmill.trainer.inference import Inference
from graphmill.trainer.models import Stack
from graphmill.trainer.ops import Rows
from graphmill.trainer.problem import Problem
from graphmill.trainer.team import Team

_FANOUT = 20
_CHEAP_EDGES = 10_000_000


class Evaluation:
    """Exact, unless `may_sample` is set and the exact neighbourhood is far larger than a sampled one.

    Three hops from a few hundred nodes reach most of a large graph. Choosing between epochs does not need
    that: it uses one fixed, generous sample, whose cost follows the number of nodes scored.
    """

    def __init__(self, problem: Problem, nodes: np.ndarray, team: Team, *, may_sample: bool = False) -> None:
        self._problem, self._team, self._nodes = problem, team, team.share.of(nodes)
        depth = problem.recipe.model.layers or 0
        self._exact = Inference(problem.graph, self._nodes, depth)
        self._sampler = Neighbor(fanout=[_FANOUT] * depth, batch_size=256)
        most_edges = team.concatenate([np.array([self._exact.num_edges])]).max()
        self.is_exact = not may_sample or most_edges <= max(_CHEAP_EDGES, 2 * len(nodes) * _FANOUT**depth)

    def outcomes(self, network: Stack, features: Rows, targets: Tensor) -> np.ndarray:
        """Return the task's record of each node, in order, from all the workers."""
        chunks = self._outputs(network.eval(), features)
        return self._team.concatenate(
            [self._problem.task.outcomes(out, targets[nodes]) for nodes, out in chunks]
        )

    @torch.no_grad()
    def _outputs(self, network: Stack, features: Rows) -> Iterator[tuple[np.ndarray, Tensor]]:
        if self.is_exact:
            yield from self._exact.run(network, features)
            return
        for first in range(0, len(self._nodes), self._sampler.batch_size):
            nodes = self._nodes[first : first + self._sampler.batch_size]
            yield nodes, network(features, self._sampler.sample(self._problem.graph, nodes, key=0).blocks)
