"""The one training loop. Every worker runs it, and they stay in step through `Team`."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch

from graphmill.common.buffers import release_buffers
from graphmill.common.dgl_import import require_cuda
from graphmill.common.errors import GraphmillError, Outage
from graphmill.common.files import Place
from graphmill.common.keys import derive
from graphmill.samplers import Batch, Full
from graphmill.trainer import ops
from graphmill.trainer.checkpoint import Epoch, Position, State
from graphmill.trainer.evaluation import Evaluation
from graphmill.trainer.optimizer import Adam
from graphmill.trainer.problem import Problem
from graphmill.trainer.sites.placement import site_for
from graphmill.trainer.sites.site import Site
from graphmill.trainer.team import Team

_SECONDS_BETWEEN_EPOCH_SAVES = 1.0  # saving every epoch of a small graph would take longer than training it


@dataclass(frozen=True)
class Outcome:
    weights: dict[str, np.ndarray]
    position: Position
    metrics: dict[str, dict[str, float]]
    errors: dict[str, Any]  # for a report: on the test rows, or else the validation rows


def fit(problem: Problem, team: Team, checkpoint: Place) -> Outcome:
    """Train, from `checkpoint` if it exists, and return the best epoch's weights and exact scores."""
    recipe = problem.recipe
    if team.gpu and recipe.model.engine == "dgl":
        require_cuda()
    with (
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
        team.on_own_threads(),
        site_for(team, problem.graph, problem.blueprint, problem.sampler(), recipe.train.precision) as site,
    ):
        try:
            return _Training(problem, team, site, checkpoint).run()
        finally:
            Full.forget_batches()
            release_buffers()


class _Training:
    def __init__(self, problem: Problem, team: Team, site: Site, checkpoint: Place) -> None:
        self.problem, self.team, self.site, self.checkpoint = problem, team, site, checkpoint
        for note in site.notes:
            team.note(note)
        self.settings = settings = problem.recipe.train
        self.task, self.objective = problem.recipe.task, problem.blueprint.objective
        self.targets = self.objective.targets(self.task.table(problem.graph)).to(site.device)
        self.steps_per_epoch = problem.recipe.sampler.steps(problem.graph, problem.splits.train)
        assert settings.epochs and settings.patience and settings.lr, "the defaults are chosen first"
        self.patience, self.total_steps = settings.patience, self.steps_per_epoch * settings.epochs
        self.total_steps = min(self.total_steps, settings.max_steps or self.total_steps)

        torch.default_generator.manual_seed(derive(settings.seed, "weights"))  # alike on every worker
        self.network = problem.blueprint.build()
        if problem.start:
            self.network.load_state_dict(
                {key: torch.from_numpy(array) for key, array in problem.start.items()}
            )
        if self.network.table is not None:
            self.network.table.name_rows(problem.graph)
        adam = Adam(self.network.to(site.device), team, settings.lr, settings.weight_decay or 0)
        self.parameters = adam.dense
        self.state = State(self.network, adam)
        self.state.restore(checkpoint, team)
        self.saved_at = time.monotonic()

    def run(self) -> Outcome:
        position = self.state.position
        while position.current.steps or (position.steps < self.total_steps and not self.out_of_patience()):
            self.train_epoch(position.current)
            self.close_epoch(position.current)
        self.network.load_state_dict(self.state.best)
        weights = {name: value.cpu().numpy() for name, value in self.state.best.items()}
        return Outcome(weights, position, *self.final_metrics)

    def train_epoch(self, epoch: Epoch) -> None:
        key = derive(self.settings.seed, "epoch", epoch.epoch)
        self.network.train()
        started = time.perf_counter()
        batches = self.site.epoch(self.problem.splits.train, key, epoch.steps)
        batches = islice(batches, self.total_steps - self.state.position.steps)
        while losses := self.take_steps(islice(batches, self.site.steps_between_reads), key, epoch.steps):
            for loss in losses:
                epoch.steps += 1
                epoch.loss += (self.require_finite(loss) - epoch.loss) / epoch.steps
            epoch.train_seconds += time.perf_counter() - started
            self.report_step(epoch)
            self.save_if_due(self.settings.checkpoint_seconds)
            started = time.perf_counter()

    def take_steps(self, batches: Iterator[Any], key: int, first: int) -> list[float]:
        """Return the steps' losses. Reading them, at the end, is the only wait for a GPU."""
        losses = []
        for step, batch in enumerate(batches, first):
            torch.default_generator.manual_seed(derive(key, "dropout", step, self.team.share.rank))
            losses.append(self.step(batch))
        return torch.stack(losses).tolist() if losses else []

    def step(self, batch: Any) -> torch.Tensor:
        self.state.optimizer.zero_grad()
        loss = self.team.sum_step(self.site.backward(self.loss, batch, self.parameters), self.parameters)
        self.state.optimizer.step()
        return loss

    def loss(self, features: ops.Rows, batch: Batch) -> torch.Tensor:
        out = self.task.outputs(self.network.head, self.network(features, batch.blocks), batch)
        targets = self.targets[batch.seeds if batch.items is None else batch.items]
        return (self.objective.loss(out, targets) * batch.loss_weight).sum()

    def close_epoch(self, epoch: Epoch) -> None:
        """Validate, and keep these weights if they are the best so far."""
        objective, position = self.objective, self.state.position
        self.require_finite_weights()
        self.average_statistics()
        epoch.traffic = self.site.traffic()
        if len(self.problem.splits.val):
            epoch.val = self.validate()
            self.require_finite(epoch.val["loss"])
        best = position.finished[position.best_epoch - 1].val if position.finished else None
        if not best or objective.merit(epoch.val) > objective.merit(best):
            position.best_epoch = epoch.epoch
            self.state.best = {name: value.clone() for name, value in self.network.state_dict().items()}
        position.finished.append(epoch)
        position.current = Epoch(epoch=epoch.epoch + 1)
        self.team.report(
            kind="epoch", metric=objective.metric, best_epoch=position.best_epoch, **epoch.model_dump()
        )
        self.save_if_due(min(self.settings.checkpoint_seconds, _SECONDS_BETWEEN_EPOCH_SAVES))

    def validate(self) -> dict[str, float]:
        if self.total_steps <= self.steps_per_epoch:  # the only epoch is the best, so one pass serves
            return self.final_metrics[0]["val"]
        return self.objective.metrics(self.validation.outcomes(self.network, self.targets))

    @cached_property
    def validation(self) -> Evaluation:
        return Evaluation(self.problem, self.problem.splits.val, self.team, self.site, may_sample=True)

    def average_statistics(self) -> None:
        """Each worker's batch norms have seen other rows, but all must score with the same model."""
        for buffer in self.network.buffers() if self.team.share.size > 1 else ():
            if buffer.is_floating_point():
                everyones = self.team.concatenate([buffer.cpu().numpy()[None]])
                buffer.copy_(torch.as_tensor(everyones.mean(axis=0)))

    def out_of_patience(self) -> bool:
        return len(self.state.position.finished) - self.state.position.best_epoch >= self.patience

    @cached_property
    def final_metrics(self) -> tuple[dict[str, dict[str, float]], dict[str, Any]]:
        """Score validation and test rows exactly, in one pass, since their neighbourhoods overlap."""
        splits = {"val": self.problem.splits.val, "test": self.problem.splits.test}
        items = np.sort(np.concatenate(list(splits.values())))
        if not len(items):
            return {}, {}
        self.team.note(f"Scoring the model of epoch {self.state.position.best_epoch or 1}")
        release_buffers()
        outcomes = Evaluation(self.problem, items, self.team, self.site).outcomes(self.network, self.targets)
        by_split = {
            name: outcomes[np.searchsorted(items, rows)] for name, rows in splits.items() if len(rows)
        }
        metrics = {name: self.objective.metrics(theirs) for name, theirs in by_split.items()}
        return metrics, self.objective.errors([*by_split.values()][-1])

    def report_step(self, epoch: Epoch) -> None:
        seeds = len(self.problem.splits.train) * epoch.steps / self.steps_per_epoch
        done, rate = self.state.position.steps, seeds / epoch.train_seconds
        self.team.report(
            kind="step", done=done, total=self.total_steps, epoch=epoch.epoch, loss=epoch.loss, rate=rate
        )

    def save_if_due(self, seconds: float) -> None:
        if self.team.is_leader and time.monotonic() - self.saved_at >= seconds:
            self.require_finite_weights()  # a loss speaks only for the weights before its step
            try:
                self.state.save(self.checkpoint)
            except Outage as error:
                self.team.note(f"Going on without this checkpoint: {error}")
            self.saved_at = time.monotonic()

    def require_finite_weights(self) -> None:
        self.require_finite(float(torch.stack([p.detach().sum() for p in self.network.parameters()]).sum()))

    def require_finite(self, value: float) -> float:
        if not math.isfinite(value):
            raise GraphmillError(
                f"Training diverged in epoch {self.state.position.current.epoch}: the loss is not finite, "
                f"and no model was saved. Lower train.lr from {self.settings.lr:g}, or rescale the features."
            )
        return value
