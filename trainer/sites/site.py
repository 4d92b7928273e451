"""Where a worker computes. The loop, evaluation and scoring know of devices only through this."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphmill.samplers import Batch, Sampler, Share
from graphmill.storage.graph import Graph
from graphmill.trainer.inference.layerwise import DEFAULT_MEMORY, Inference
from graphmill.trainer.ops import Rows

Loss = Callable[[Rows, Batch], Tensor]


class Site:
    """The plainest site: the CPU, with the features in one matrix. The others override parts of it."""

    device = torch.device("cpu")
    steps_between_reads = 1  # of the loss, which on a GPU makes the host wait
    notes: Sequence[str] = ()

    def __init__(self, graph: Graph, features: Any, sampler: Sampler | None, share: Share) -> None:
        self.graph, self.features, self.sampler, self.share = graph, features, sampler, share

    def epoch(self, seeds: np.ndarray, key: int, first_step: int) -> Iterator[Any]:
        """Yield each step's work, in the form that `backward` takes."""
        assert self.sampler
        return self.sampler.epoch(self.graph, seeds, key, share=self.share, first_step=first_step)

    def backward(self, loss_of: Loss, work: Any, parameters: Sequence[nn.Parameter]) -> Tensor:
        """Return a step's loss, and leave its gradients in `parameters`, which must have none."""
        loss = loss_of(self.features, work)
        loss.backward()
        return loss.detach()

    def load(self, batch: Batch) -> tuple[Rows, Batch]:
        """Return what a network reads for a batch that was sampled on the CPU."""
        return self.features, batch

    def sampler_for(self, sampler: Sampler) -> Sampler:
        """Return a sampler for evaluation that works with the edges that are here."""
        return sampler

    def traffic(self) -> dict[str, float]:
        """Describe what the workers fetched from one another in the last epoch's steps."""
        return {}

    def inference(self, nodes: np.ndarray | None, depth: int, memory: int = DEFAULT_MEMORY) -> Inference:
        return Inference(self.graph.whole, nodes, depth, memory)
