"""The one training loop. Every worker runs it, and they stay in step through `Team`."""

import math
import time
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from graphmill.common.errors import GraphmillError
from graphmill.common.keys import derive
from graphmill.common.threads import limit_threads, thread_count
from graphmill.samplers import Batch
from graphmill.trainer import ops
from graphmill.trainer.checkpoint import Epoch, Position, State
from graphmill.trainer.evaluation import Evaluation
from graphmill.trainer.models import Stack
from graphmill.trainer.ops.cpu import release_buffers
from graphmill.trainer.problem import Problem
from graphmill.trainer.team import Team


@dataclass(frozen=True)
class Outcome:
    weights: dict[str, np.ndarray]
    position: Position
    metrics: dict[str, dict[str, float]]


def fit(problem: Problem, team: Team, checkpoint: Path) -> Outcome:
    """Train, from `checkpoint` if it exists, and return the best epoch's weights and exact scores."""
    hosts_threads = torch.get_num_threads()
    with (
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
        limit_threads(team.threads or thread_count()),
    ):
        try:
            torch.set_num_threads(team.threads or hosts_threads)
            return _Training(problem, team, checkpoint).run()
        finally:
            torch.set_num_threads(hosts_threads)
            release_buffers()


class _Training:
    def __init__(self, problem: Problem, team: Team, checkpoint: Path) -> None:
        self.problem, self.team, self.checkpoint = problem, team, checkpoint
        self.settings = settings = problem.recipe.train
        self.features = problem.encoder.encode(problem.graph)
        self.targets = problem.task.targets(problem.graph)
        self.steps_per_epoch = problem.recipe.sampler.steps(len(problem.splits.train))
        assert settings.epochs and settings.patience and settings.lr, "the defaults are chosen first"
        self.patience, self.total_steps = settings.patience, self.steps_per_epoch * settings.epochs
        self.total_steps = min(self.total_steps, settings.max_steps or self.total_steps)

        torch.default_generator.manual_seed(derive(settings.seed, "weights"))  # alike on every worker
        self.network: Stack = problem.recipe.model.build(problem.encoder.width, problem.task.outputs)
        self.parameters = list(self.network.parameters())
        adam = torch.optim.Adam(
            self.parameters, settings.lr, weight_decay=settings.weight_decay or 0, fused=True
        )
        self.state = State(self.network, adam)
        if checkpoint.exists():
            self.state.restore(checkpoint)
        self.saved_at = time.monotonic()

    def run(self) -> Outcome:
        position, val = self.state.position, self.problem.splits.val
        validation = Evaluation(self.problem, val, self.team, may_sample=True) if len(val) else None
        while position.current.steps or (position.steps < self.total_steps and not self.out_of_patience()):
            self.train_epoch(position.current)
            self.close_epoch(position.current, validation)
        self.network.load_state_dict(self.state.best)
        weights = {name: value.cpu().numpy() for name, value in self.state.best.items()}
        return Outcome(weights, position, self.final_metrics())

    def train_epoch(self, epoch: Epoch) -> None:
        problem, position = self.problem, self.state.position
        key = derive(self.settings.seed, "epoch", epoch.epoch)
        self.network.train()
        started = time.perf_counter()
        batches = problem.recipe.sampler.epoch(
            problem.graph, problem.splits.train, key, share=self.team.share, first_step=epoch.steps
        )
        for batch in islice(batches, self.total_steps - position.steps):
            torch.default_generator.manual_seed(derive(key, "dropout", epoch.steps, self.team.share.rank))
            loss = self.require_finite(float(self.step(batch)))
            epoch.steps += 1
            epoch.loss += (loss - epoch.loss) / epoch.steps
            epoch.train_seconds += time.perf_counter() - started
            self.report_step(epoch)
            self.save_if_due()
            started = time.perf_counter()

    def step(self, batch: Batch) -> torch.Tensor:
        out = ops.take(self.network(self.features, batch.blocks), batch.seed_rows)
        loss = self.problem.task.loss(out, self.targets[batch.seeds]).sum() * batch.loss_weight
        self.state.optimizer.zero_grad()
        loss.backward()
        loss = self.team.sum_step(loss, self.parameters)
        self.state.optimizer.step()
        return loss

    def close_epoch(self, epoch: Epoch, validation: Evaluation | None) -> None:
        """Validate, and keep these weights if they are the best so far."""
        task, position = self.problem.task, self.state.position
        self.require_finite(sum(float(parameter.detach().sum()) for parameter in self.parameters))
        if validation:
            epoch.val = task.metrics(validation.outcomes(self.network, self.features, self.targets))
            self.require_finite(epoch.val["loss"])
        best = position.finished[position.best_epoch - 1].val if position.finished else None
        if not best or task.merit(epoch.val) > task.merit(best):
            position.best_epoch = epoch.epoch
            self.state.best = {name: value.clone() for name, value in self.network.state_dict().items()}
        position.finished.append(epoch)
        position.current = Epoch(epoch=epoch.epoch + 1)
        self.team.report(
            kind="epoch", metric=task.metric, best_epoch=position.best_epoch, **epoch.model_dump()
        )
        self.save_if_due()

    def out_of_patience(self) -> bool:
        return len(self.state.position.finished) - self.state.position.best_epoch >= self.patience

    def final_metrics(self) -> dict[str, dict[str, float]]:
        """Score validation and test rows exactly, in one pass, since their neighbourhoods overlap."""
        splits = {"val": self.problem.splits.val, "test": self.problem.splits.test}
        nodes = np.sort(np.concatenate(list(splits.values())))
        if not len(nodes):
            return {}
        self.team.note(f"Scoring the model of epoch {self.state.position.best_epoch}")
        release_buffers()
        outcomes = Evaluation(self.problem, nodes, self.team).outcomes(
            self.network, self.features, self.targets
        )
        return {
            name: self.problem.task.metrics(outcomes[np.searchsorted(nodes, rows)])
            for name, rows in splits.items()
            if len(rows)
        }

    def report_step(self, epoch: Epoch) -> None:
        seeds = len(self.problem.splits.train) * epoch.steps / self.steps_per_epoch
        done, rate = self.state.position.steps, seeds / epoch.train_seconds
        self.team.report(
            kind="step", done=done, total=self.total_steps, epoch=epoch.epoch, loss=epoch.loss, rate=rate
        )

    def save_if_due(self) -> None:
        if self.team.is_leader and time.monotonic() - self.saved_at >= self.settings.checkpoint_seconds:
            self.state.save(self.checkpoint)
            self.saved_at = time.monotonic()

    def require_finite(self, value: float) -> float:
        if not math.isfinite(value):
            raise GraphmillError(
                f"Training diverged in epoch {self.state.position.current.epoch}: the loss is not finite, "
                f"and no model was saved. Lower train.lr from {self.settings.lr:g}, or rescale the features."
            )
        return value
