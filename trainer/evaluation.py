"""Scoring a network on the rows of one split."""

import numpy as np
from torch import Tensor

from graphmill.trainer.inference import scorer
from graphmill.trainer.models import Network
from graphmill.trainer.problem import Problem
from graphmill.trainer.sites.site import Site
from graphmill.trainer.team import Team

_CHEAP_EDGES = 10_000_000


class Evaluation(scorer.Scorer):
    """Exact, unless `may_sample` is set and the exact neighbourhood is far larger than a sampled one.

    Three hops from a few hundred nodes reach most of a large graph. Choosing between epochs does not need
    that: it uses one fixed, generous sample, whose cost follows the number of nodes scored.
    """

    def __init__(
        self, problem: Problem, items: np.ndarray, team: Team, site: Site, *, may_sample: bool = False
    ) -> None:
        plan = problem.blueprint
        super().__init__(site, plan.architecture, plan.side_inputs(), plan.timed_sampler)
        self._objective, self._team, self._may_sample = plan.objective, team, may_sample
        self._pass = problem.recipe.task.plan(self, team.share.of(items))

    def outcomes(self, network: Network, targets: Tensor) -> np.ndarray:
        """Return the objective's record of each item, in order, from all the workers."""
        chunks = self._pass(network.eval())
        return self._team.concatenate(
            [self._objective.outcomes(out, targets[items]) for items, out in chunks]
        )

    def _prefers_sample(self, exact_edges: int, nodes: int) -> bool:
        edges, counts = self._team.concatenate([np.array([[exact_edges, nodes]])]).T
        sampled_edges = int(counts.sum()) * scorer.FANOUT**self._depth
        return self._may_sample and int(edges.max()) > max(_CHEAP_EDGES, 2 * sampled_edges)
