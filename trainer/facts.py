"""What some models read beside their input rows. It is looked up after sampling, so any sampler serves."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from pydantic import InstanceOf

from graphmill.samplers import Batch, Block, Sampler, Share
from graphmill.samplers.base import Step, Wrapper
from graphmill.storage.graph import Graph
from graphmill.trainer.models import Architecture


@dataclass(frozen=True)
class Facts:
    degrees: bool = False

    @classmethod
    def read_by(cls, model: Architecture) -> "Facts":
        return cls(model.reads_degrees)

    def add_to_block(
        self, graph: Graph, block: Block, destinations: np.ndarray, sources: np.ndarray
    ) -> Block:
        """`destinations` has the node number of each output row, and `sources` that of each edge's source."""
        if not self.degrees:
            return block
        degrees, source_degrees = (
            torch.from_numpy((graph.offsets[1:][nodes] - graph.offsets[nodes]).astype(np.float32))
            for nodes in (destinations, sources)
        )
        return replace(block, degrees=degrees, source_degrees=source_degrees)

    def add_to_batch(self, graph: Graph, batch: Batch) -> Batch:
        if self == NO_FACTS:
            return batch
        return batch.map_blocks(lambda *arguments: self.add_to_block(graph, *arguments))


NO_FACTS = Facts()


class WithFacts(Wrapper):
    """Another sampler's batches, with the facts added. They are always sampled on the CPU."""

    facts: InstanceOf[Facts]

    @classmethod
    def around(cls, inner: Sampler, facts: Facts) -> "WithFacts":
        return cls(inner=inner, facts=facts, batch_size=inner.batch_size)

    def sample(self, graph: Graph, seeds: np.ndarray, key: int) -> Batch:
        return self.facts.add_to_batch(graph, self.inner.sample(graph, seeds, key))

    def steps(self, graph: Graph, seeds: np.ndarray) -> int:
        return self.inner.steps(graph, seeds)

    def schedule(self, *arguments: Any, **options: Any) -> Iterator[Step]:
        return self.inner.schedule(*arguments, **options)

    def _batch_maker(self, graph: Graph, seeds: np.ndarray, share: Share) -> Callable[[Step], Batch]:
        make = self.inner._batch_maker(graph, seeds, share)
        return lambda step: self.facts.add_to_batch(graph, make(step))
