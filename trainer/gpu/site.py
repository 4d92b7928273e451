"""A GPU as the place where a worker computes. A step takes one of three routes:

- Topology and features on the device: the host sends seeds and keys, and one CUDA graph does the rest.
- Topology alone: threads sample and gather the next batches on a second stream, and a graph does the step.
- Sampling on the CPU: the same threads move its batches. Their shapes vary, so each kernel is launched.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphmill.common.errors import GraphmillError
from graphmill.common.threads import map_ahead
from graphmill.samplers import Batch, Sampler, Share
from graphmill.samplers.cuda import DeviceNeighbor, Request, map_tensors
from graphmill.storage.graph import Graph
from graphmill.trainer.features import shared
from graphmill.trainer.gpu import runtime
from graphmill.trainer.gpu.inference import GpuInference
from graphmill.trainer.gpu.placement import GRAPH_SHARE, Placement, hottest, topology_bytes
from graphmill.trainer.gpu.replay import Replay
from graphmill.trainer.gpu.rows import HostRows, copy_to, within_reach
from graphmill.trainer.inference.layerwise import DEFAULT_MEMORY, Inference
from graphmill.trainer.ops.backend import draw_keys, dropout_keys_from
from graphmill.trainer.sites.site import Loss, Site

_AHEAD = 2  # batches

# A batch, with its own input rows unless its first block reads the features where they lie.
_Fed = tuple[Tensor | None, Batch]


class GpuSite(Site):
    steps_between_reads = 32

    def __init__(
        self,
        graph: Graph,
        features: Tensor,
        sampler: Sampler | None,
        share: Share,
        dtype: torch.dtype,
        budget: int | None,
        is_fused: bool,
    ) -> None:
        """Only a model that `is_fused` takes the padded blocks of a GPU's sampler."""
        self._gpu = gpu = runtime.Gpu()
        free = gpu.free_bytes()
        can_sample = is_fused and sampler and DeviceNeighbor.can_replace(sampler, graph, share)
        placement = Placement.choose(
            int(GRAPH_SHARE * free) if budget is None else min(budget, free),
            graph.num_nodes,
            features.shape[1] * dtype.itemsize,
            topology_bytes(graph) if can_sample else None,
        )
        self.device, self.notes = gpu.device, [f"{gpu.name}, {free / 1e9:.1f} GB free: {placement}"]
        self._neighbor: DeviceNeighbor | None = None
        self._replay: Replay | None = None
        if sampler and placement.topology:
            offsets, neighbours = (
                copy_to(gpu, a, a.dtype) for a in map(shared, (graph.offsets, graph.neighbours))
            )
            self._neighbor = DeviceNeighbor(sampler, offsets, neighbours)
        store = (
            copy_to(gpu, features, dtype)
            if placement.feature_rows == graph.num_nodes
            else HostRows(gpu, features, dtype, hottest(graph, placement.feature_rows))
        )
        super().__init__(graph, store, sampler, share)

    def epoch(self, seeds: np.ndarray, key: int, first_step: int) -> Iterator[Request | _Fed]:
        if not (self.sampler and (neighbor := self._neighbor)):
            return self._feed(
                lambda batch: self._with_rows(self._upload(batch)), super().epoch(seeds, key, first_step)
            )
        steps = self.sampler.schedule(self.graph, seeds, key, share=self.share, first_step=first_step)
        requests = (neighbor.request(step, self.share) for step in steps)
        if isinstance(self.features, Tensor):
            return map(self._upload, requests)
        return self._feed(lambda request: self._with_rows(neighbor.sample(self._upload(request))), requests)

    def backward(self, loss_of: Loss, work: Request | _Fed, parameters: Sequence[nn.Parameter]) -> Tensor:
        if not self._neighbor:
            with self._gpu.seeded():
                (loss := loss_of(*self._inputs(work))).backward()
            return loss.detach()

        def step(work: Request | _Fed, keys: Tensor) -> tuple[Tensor, list[Tensor | None]]:
            for parameter in parameters:
                parameter.grad = None  # recording runs this twice
            with dropout_keys_from(keys):
                loss = loss_of(*self._inputs(work))
            loss.backward()
            return loss.detach(), [parameter.grad for parameter in parameters]

        keys = self._upload(draw_keys())
        self._replay = self._replay or Replay(self._gpu, step, work, keys)
        loss, grads = self._replay(work, keys)
        for parameter, grad in zip(parameters, grads, strict=True):
            parameter.grad = grad
        return loss.clone()

    def load(self, batch: Batch) -> tuple[Tensor, Batch]:
        return self._inputs(self._with_rows(self._upload(batch)))

    def inference(self, nodes: np.ndarray | None, depth: int, memory: int = DEFAULT_MEMORY) -> Inference:
        return GpuInference(self._gpu, self.graph.whole, nodes, depth, memory)

    def _upload(self, tree: Any) -> Any:
        return map_tensors(self._gpu.upload, tree)

    def _with_rows(self, batch: Batch) -> _Fed:
        if isinstance(self.features, Tensor):
            return None, batch
        (rows,), first = within_reach([self.features], batch.blocks[0])
        return rows, replace(batch, blocks=(first, *batch.blocks[1:]))

    def _inputs(self, work: Request | _Fed) -> tuple[Tensor, Batch]:
        if isinstance(work, Request):
            assert self._neighbor
            return self.features, self._neighbor.sample(work)
        rows, batch = work
        return self.features if rows is None else rows, batch

    def _feed(self, prepare: Callable[[Any], _Fed], items: Iterator[Any]) -> Iterator[_Fed]:
        """Prepare batches on other threads and the second stream, while earlier ones are computed."""

        def in_turn(marked: tuple[Any, Callable[[], None]]) -> _Fed:
            item, wait = marked
            wait()  # the host outruns the GPU, and would otherwise fill its memory with waiting batches
            return self._gpu.on_second_stream(lambda: prepare(item))

        marked = ((item, self._gpu.mark()) for item in items)
        yield from map(in_turn, islice(marked, 1))  # no thread starts until the first step has been recorded
        yield from map_ahead(in_turn, marked, _AHEAD)


@contextmanager
def open_gpu_site(
    graph: Graph,
    features: Tensor,
    sampler: Sampler | None,
    share: Share,
    dtype: torch.dtype,
    budget: int | None,
    is_fused: bool,
) -> Iterator[Site]:
    try:
        with runtime.float32_sums() if dtype == torch.bfloat16 else nullcontext():
            yield GpuSite(graph, features, sampler, share, dtype, budget, is_fused)
    except RuntimeError as error:
        # Only torch's allocator raises OutOfMemoryError. CUDA, Triton and cuBLAS say it in words.
        if not any(words in str(error) for words in ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED")):
            raise
        mend = (
            "Lower sampler.batch_size, sampler.fanout or model.hidden, set train.precision=bfloat16, "
            "or keep less of the graph there with resources.graph_gb_per_gpu."
            if sampler
            else "Free some of it, or score on the CPU by setting CUDA_VISIBLE_DEVICES to nothing."
        )
        raise GraphmillError(f"The GPU ran out of memory. {mend}") from error
