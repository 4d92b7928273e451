"""Workers in processes that outlast a test, with Gloo between them and no Ray, which is slow to start."""

import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import torch
from torch import distributed

from graphmill.samplers import Share
from graphmill.trainer import loop
from graphmill.trainer.tasks import Query
from graphmill.trainer.team import Machine, Team


def on_team(pool, machines, function, *arguments, **settings):
    """Call `function(team, *arguments)` on a worker for each letter of `machines`, its machine."""
    meeting = Path(secrets.token_hex(4)).absolute()
    calls = [(meeting, machines, rank, function, arguments, settings) for rank in range(len(machines))]
    return pool.starmap_async(_work, calls, chunksize=1).get(timeout=300)


def cache_of(machine):
    return Path(f"cache-{machine}").absolute()


def _work(meeting, machines, rank, function, arguments, settings):
    os.chdir(meeting.parent)
    os.environ["GRAPHMILL_CACHE"] = str(cache_of(machines[rank]))
    distributed.init_process_group("gloo", meeting.as_uri(), rank=rank, world_size=len(machines))
    machine = Machine(machines[rank], settings.pop("memory", 2**40))
    try:
        return function(
            _Recording(Share(rank, len(machines)), threads=1, machine=machine, **settings), *arguments
        )
    finally:
        distributed.destroy_process_group()


@dataclass(frozen=True)
class _Recording(Team):
    gradients: list = field(default_factory=list)
    notes: list = field(default_factory=list)

    def sum_step(self, loss, parameters):
        total = super().sum_step(loss, parameters)
        self.gradients.append(torch.cat([torch.zeros(0), *(p.grad.flatten() for p in parameters)]).numpy())
        return total

    def note(self, text):
        self.notes.append(text)


def fit(team, problem, checkpoint=None):
    outcome = loop.fit(problem, team, checkpoint or Path(secrets.token_hex(4)).absolute())
    return outcome, team.gradients, team.notes


def fit_and_stop(team, problem, checkpoint, steps):
    """Leave the checkpoint of a step, as if all had died there."""
    save = loop.State.save
    with patch.object(
        loop.State, "save", lambda state, path: state.position.steps > steps or save(state, path)
    ):
        return fit(team, problem, checkpoint)


def fit_sampling_validation(team, problem):
    with (
        patch("graphmill.trainer.evaluation._CHEAP_EDGES", 0),
        patch("graphmill.trainer.inference.scorer.FANOUT", 2),
    ):
        return fit(team, problem)


def score(team, model, kind, graph, nodes=None):
    return list(model.stream(kind, graph, Query(nodes), team=team))
