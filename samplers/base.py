"""The protocol that every sampler follows."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, InstanceOf, PositiveInt

from graphmill.common.errors import InputError
from graphmill.common.keys import derive
from graphmill.common.section import Section
from graphmill.common.threads import map_ahead, thread_count
from graphmill.samplers.batch import Batch
from graphmill.storage.graph import Graph

DEFAULT_LAYERS = 2
Layers = Annotated[
    int | None, Field(ge=1, le=64, description="Blocks in a batch. Default: the model's layers.")
]


class Share(NamedTuple):
    """One worker's place among those that divide each batch."""

    rank: int = 0
    size: int = 1

    def of(self, items: np.ndarray) -> np.ndarray:
        return np.array_split(items, self.size)[self.rank]

    def part(self, count: int) -> int:
        """Return the most that any one worker gets of `count`."""
        return -(-count // self.size)


class Step(NamedTuple):
    """What a worker's batch is sampled from."""

    seeds: np.ndarray
    key: int
    loss_weight: float


class Sampler(Section):
    """Seeds are node numbers: the nodes whose loss counts. An epoch sees each about once."""

    batch_size: PositiveInt = 1024
    """Training nodes in a step, over all workers together."""
    inductive: bool = False
    """Hide validation and test nodes, with their edges, during training."""

    @property
    @abstractmethod
    def fixed_layers(self) -> int | None:
        """The number of blocks in a batch, if the settings fix it."""

    def resolved(self, graph: Graph, seeds: np.ndarray, layers: int) -> Self:
        """Return this sampler with defaults chosen for a graph, its training nodes and a model's depth."""
        return self

    @abstractmethod
    def sample(self, graph: Graph, seeds: np.ndarray, key: int) -> Batch:
        """Return one batch. The same key gives the same batch."""

    def sample_at(self, graph: Graph, seeds: np.ndarray, times: np.ndarray, key: int) -> Batch:
        """Return a batch in which each seed sees, at every hop, only what has its time or an earlier one."""
        self.require_time()
        return self.sample(graph, seeds, key)

    @property
    def honours_time(self) -> bool:
        return False

    def require_time(self) -> None:
        if not self.honours_time:
            raise InputError(
                "Each seed has a time, and must not see later edges, but this sampler or model cannot hide "
                "them. Use the neighbor sampler, unweighted, with a model that does not pool whole graphs; "
                "or set task.use_time to false."
            )

    def steps(self, graph: Graph, seeds: np.ndarray) -> int:
        """Return the number of steps in an epoch, which is the same on every worker."""
        return -(-len(seeds) // self.batch_size)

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
        if graph.times is not None:
            self.require_time()
        steps = self.schedule(graph, seeds, key, shuffle=shuffle, share=share, first_step=first_step)
        # With few cores, a sampling thread would stall one of the threads of a matrix product.
        return map_ahead(self._batch_maker(graph, seeds, share), steps, ahead=2 if thread_count() > 4 else 0)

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
        """Divide the seeds among an epoch's steps."""
        order = np.random.default_rng(key).permutation(seeds) if shuffle else seeds
        for step in range(first_step, self.steps(graph, seeds)):
            whole = order[step * self.batch_size : (step + 1) * self.batch_size]
            yield Step(share.of(whole), derive(key, step), 1 / len(whole))

    def _batch_maker(self, graph: Graph, seeds: np.ndarray, share: Share) -> Callable[[Step], Batch]:
        mine = self._for_worker(share)
        return lambda step: replace(mine.sample(graph, step.seeds, step.key), loss_weight=step.loss_weight)

    def _for_worker(self, share: Share) -> Self:
        """Return the settings for one worker's part of a step."""
        return self


class ByWeight(Sampler):
    weighted: bool = False
    """Choose edges in proportion to the graph's weight column, and not uniformly."""

    def resolved(self, graph: Graph, seeds: np.ndarray, layers: int) -> Self:
        if self.weighted:
            _ = graph.topology.weights  # a fault in them shows before any work starts
        return super().resolved(graph, seeds, layers)


class Wrapper(Sampler):
    """Builds its batches on those of another sampler."""

    inner: InstanceOf[Sampler]

    @classmethod
    def around(cls, inner: Sampler, **settings: Any) -> Self:
        return cls(inner=inner, batch_size=inner.batch_size, **settings)

    @property
    def fixed_layers(self) -> int | None:
        return self.inner.fixed_layers

    @property
    def honours_time(self) -> bool:
        return self.inner.honours_time


def node_numbers(graph: Graph, seeds: np.ndarray) -> np.ndarray:
    """Return a copy that kernels, which check no bounds, can take."""
    if len(seeds) and not 0 <= np.min(seeds) <= np.max(seeds) < graph.num_nodes:
        raise InputError(f"Seeds must be node numbers below {graph.num_nodes:,}. See Graph.find.")
    return np.array(seeds, np.int32)
