"""The protocol that every sampler follows."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from pydantic import PositiveInt

from graphmill.common.keys import derive
from graphmill.common.section import Section
from graphmill.common.threads import map_ahead, thread_count
from graphmill.samplers.batch import Batch
from graphmill.storage.graph import Graph


class Share(NamedTuple):
    """One worker's place among those that divide each batch."""

    rank: int = 0
    size: int = 1

    def of(self, items: np.ndarray) -> np.ndarray:
        return np.array_split(items, self.size)[self.rank]


class Step(NamedTuple):
    """What a worker's batch is sampled from."""

    seeds: np.ndarray
    key: int
    loss_weight: float


class Sampler(Section):
    batch_size: PositiveInt = 1024
    """Seeds in a step, over all workers together."""

    @abstractmethod
    def sample(self, graph: Graph, seeds: np.ndarray, key: int) -> Batch:
        """Return the batch for these node numbers. The same key gives the same batch."""

    @abstractmethod
    def for_layers(self, layers: int, seeds: int) -> Self:
        """Return this sampler with its defaults chosen for a model's depth and a training set's size."""

    def steps(self, seeds: int) -> int:
        """Return the number of steps in an epoch, which is the same on every worker."""
        return -(-seeds // self.batch_size)

    def epoch(
        self,
        graph: Graph,
        seeds: np.ndarray,
        key: int,
        *,
        shuffle: bool = True,
        share: Share = Share(),  # noqa: B008
        first_step: int = 0,
    ) -> Iterator[Batch]:
        """Yield a worker's batches for one pass over the seeds. Its share of a step may be empty."""

        def batch(step: Step) -> Batch:
            return replace(self.sample(graph, step.seeds, step.key), loss_weight=step.loss_weight)

        steps = self.schedule(seeds, key, shuffle=shuffle, share=share, first_step=first_step)
        # With few cores, a sampling thread would stall one of the threads of a matrix product.
        return map_ahead(batch, steps, ahead=2 if thread_count() > 4 else 0)

    def schedule(
        self, seeds: np.ndarray, key: int, *, shuffle: bool = True, share: Share, first_step: int
    ) -> Iterator[Step]:
        """Divide the seeds among an epoch's steps."""
        order = np.random.default_rng(key).permutation(seeds) if shuffle else seeds
        for step in range(first_step, self.steps(len(seeds))):
            whole = order[step * self.batch_size : (step + 1) * self.batch_size]
            yield Step(share.of(whole), derive(key, step), 1 / len(whole))
