"""Where a worker computes. The loop, evaluation and scoring know of devices only through this."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphmill.common.memory import stays_in_memory
from graphmill.samplers import Batch, Sampler, Share
from graphmill.storage.graph import Graph
from graphmill.trainer.encoders import Encoders
from graphmill.trainer.features import Encoder
from graphmill.trainer.inference import DEFAULT_MEMORY, Inference
from graphmill.trainer.ops import Rows

Loss = Callable[[Rows, Batch], Tensor]


@dataclass(frozen=True)
class GpuUse:
    """Leave to compute on the thread's current GPU."""

    graph_bytes: int | None = None  # the most for topology and features; by default, set by what is free


class Site:
    """The CPU. `GpuSite` overrides each part."""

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


def open_site(
    graph: Graph,
    encoder: Encoder | Encoders,
    gpu: GpuUse | None,
    sampler: Sampler | None = None,
    share: Share = Share(),  # noqa: B008
    precision: str = "float32",
) -> AbstractContextManager[Site]:
    if isinstance(encoder, Encoders):
        from graphmill.trainer.fetching import TypedSite  # which imports this module

        return nullcontext(TypedSite(graph, encoder, sampler, share, gpu))
    if gpu is None:
        from graphmill.trainer.paging import PagedSite  # which imports this module

        rows = encoder.encode(graph)
        is_paged = isinstance(rows, Tensor) and not stays_in_memory(rows.nbytes)
        return nullcontext((PagedSite if is_paged else Site)(graph, rows, sampler, share))
    from graphmill.trainer.gpu.site import open_gpu_site  # imports Triton

    # Sparse rows would give each step its own shapes, and a GPU multiplies their zeros cheaply.
    features = encoder.encode(graph, may_be_sparse=False)
    assert isinstance(features, Tensor)
    return open_gpu_site(graph, features, sampler, share, getattr(torch, precision), gpu.graph_bytes)
