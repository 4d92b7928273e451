"""Forward and backward, reading the features included, against PyG's layers on the same batches."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import graphmill as gm
from benchmarks import workload
from benchmarks.peers import harness
from benchmarks.peers.library import Layers
from graphmill.samplers import Batch, Block, Neighbor, Share
from graphmill.samplers.cuda import DeviceNeighbor, map_tensors, uncached
from graphmill.trainer.features import shared
from graphmill.trainer.gpu import runtime
from graphmill.trainer.gpu.replay import Replay
from graphmill.trainer.gpu.rows import copy_to
from graphmill.trainer.models import Gat, Sage
from graphmill.trainer.ops.backend import draw_keys, dropout_keys_from

BATCHES = 10
ROUNDS = 5


def step_seconds(graph: gm.Graph, model: str, dtype: torch.dtype) -> tuple[float, float, float]:
    """Return graphmill's time as a CUDA graph, as training runs it; its time without one; and PyG's."""
    gpu = runtime.Gpu()
    upload = partial(map_tensors, gpu.upload)
    features = copy_to(gpu, shared(graph.matrix("features")), dtype)
    sampler = Neighbor(fanout=workload.FANOUT, batch_size=workload.BATCH_SIZE)
    steps = list(
        islice(sampler.schedule(graph, np.arange(graph.num_nodes), 0, share=Share(), first_step=0), BATCHES)
    )
    exact = [upload(sampler.sample(graph, step.seeds, step.key)) for step in steps]
    topology = (copy_to(gpu, array, array.dtype) for array in map(shared, (graph.offsets, graph.neighbours)))
    on_device = DeviceNeighbor(sampler, *topology)
    padded = [on_device.sample(upload(on_device.request(step, Share()))) for step in steps]

    def mean_seconds(step: Callable[[Any], object], batches: Sequence[Any]) -> float:
        for rounds in (1, ROUNDS):  # the first warms up
            started = time.perf_counter()
            for batch in list(batches) * rounds:
                step(batch)
            gpu.mark()()
        return (time.perf_counter() - started) / (ROUNDS * len(batches))

    settings = {"sage": Sage, "gat": Gat}[model].model_validate(workload.model(model))
    ours, keys = settings.build(workload.FEATURES, workload.CLASSES).to(gpu.device), upload(draw_keys())

    def our_step(batch: Batch) -> None:
        with dropout_keys_from(keys):
            _backward(ours, ours(features, uncached(batch.blocks)))

    theirs = harness.network(_PygLayers(), model, workload.LAYERS).to(gpu.device)

    def their_step(batch: tuple[Tensor, list[Any]]) -> None:
        with torch.autocast(gpu.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            out = theirs(batch[1], features.index_select(0, batch[0]))
        _backward(theirs, out)

    # PyG gets the faster of its forms of adjacency. Only SAGEConv in float32 has a sparse product to use.
    forms = [_edge_index, _csr] if (model, dtype) == ("sage", torch.float32) else [_edge_index]
    pyg = min(mean_seconds(their_step, [_for_pyg(batch, model, form) for batch in exact]) for form in forms)
    with runtime.float32_sums():
        return mean_seconds(Replay(gpu, our_step, padded[0]), padded), mean_seconds(our_step, exact), pyg


def _backward(network: nn.Module, out: Tensor) -> None:
    network.zero_grad()
    nn.functional.cross_entropy(out.float(), out.new_zeros(len(out), dtype=torch.int64)).backward()


class _PygLayers(Layers):
    """On torch's own tensors, since a GPU machine may have none of PyG's compiled extensions."""

    def layer(self, model: str, inputs: int, outputs: int, heads: int) -> nn.Module:
        layers = gm.import_pyg().nn
        if model == "sage":
            return layers.SAGEConv(inputs, outputs)
        return layers.GATConv(inputs, outputs // heads, heads, add_self_loops=False)

    def convolve(self, layer: nn.Module, block: tuple[Tensor, int], rows: Tensor) -> Tensor:
        adjacency, destinations = block
        return layer((rows, rows[:destinations]), adjacency)


def _for_pyg(batch: Batch, model: str, form: Callable[[Block], Tensor]) -> tuple[Tensor, list[Any]]:
    """Return the input nodes and each layer's edges. This is not timed."""
    nodes, first = batch.blocks[0].compacted
    nodes = nodes[nodes >= 0]
    blocks = [replace(first, num_src=len(nodes)), *batch.blocks[1:]]
    return nodes, [
        (form(block.with_self_loops if model == "gat" else block), block.num_dst) for block in blocks
    ]


def _edge_index(block: Block) -> Tensor:
    return torch.stack([block.sources.long(), block.destinations])


def _csr(block: Block) -> Tensor:
    edges = torch.stack([block.destinations, block.sources.long()])
    ones = edges.new_ones(block.num_edges, dtype=torch.float32)
    return torch.sparse_coo_tensor(edges, ones, (block.num_dst, block.num_src)).to_sparse_csr()
