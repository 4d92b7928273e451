"""A site whose features are not one matrix, so that each batch's rows are fetched on the host first."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from graphmill.samplers import Batch, Sampler, Share
from graphmill.storage.graph import Graph
from graphmill.trainer.sites.site import Loss, Site
from graphmill.trainer.team import GpuUse

Fetched = tuple[Any, Batch]  # rows, and a batch whose first block reads them


class FetchingSite(Site):
    """It samples on the CPU, and may compute on a GPU. Its features have `read_by(block)`."""

    def __init__(
        self, graph: Graph, sampler: Sampler | None, share: Share, gpu: GpuUse | None, precision: str
    ) -> None:
        super().__init__(graph, None, sampler, share)
        self._gpu, self._dtype = None, getattr(torch, precision)
        if gpu:
            from graphmill.trainer.gpu import runtime  # imports Triton

            self._gpu = runtime.Gpu()
            self.device = self._gpu.device

    def backward(self, loss_of: Loss, work: Fetched, parameters: Sequence[nn.Parameter]) -> Tensor:
        with self._gpu.seeded() if self._gpu else nullcontext():
            loss = loss_of(*map(self._upload, work))
            loss.backward()
        return loss.detach()

    def load(self, batch: Batch) -> Fetched:
        rows, batch = self._fetch(batch)
        return self._upload(rows), self._upload(batch)

    def _fetch(self, batch: Batch) -> Fetched:
        rows, first = self.features.read_by(batch.blocks[0])
        return rows, replace(batch, blocks=(first, *batch.blocks[1:]))

    def _upload(self, tree: Any) -> Any:
        if self._gpu is None:
            return tree
        from graphmill.samplers.cuda import map_tensors

        moved = map_tensors(self._gpu.upload, tree)
        return moved.to(self._dtype) if isinstance(moved, Tensor) else moved
