from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from dense import random_block
from graphs import communities, from_edges, imported

from graphmill.samplers import Batch, Block, Neighbor, Share
from graphmill.samplers.base import Step

pytest.importorskip("triton")
from graphmill.samplers.cuda import PADDING, DeviceBlock, DeviceNeighbor, map_tensors

pytestmark = pytest.mark.triton


def assert_padded(actual, expected, padding=PADDING):
    assert actual[: len(expected)].tolist() == expected.tolist()
    assert (actual[len(expected) :] == padding).all()


def assert_same_edges(actual, expected):
    assert_padded(actual.offsets, expected.offsets, expected.num_edges)
    assert_padded(actual.sources, expected.sources)
    assert_padded(actual.selves, expected.selves)


def both_batches(gpu, graph, fanout, seeds, key):
    settings = Neighbor(fanout=fanout, batch_size=12)
    sampler = DeviceNeighbor(
        settings, *(gpu.upload(torch.tensor(a)) for a in (graph.offsets, graph.neighbours))
    )
    request = sampler.request(Step(np.array(seeds, np.int64), key, 0.25), Share())
    return sampler.sample(map_tensors(gpu.upload, request)), settings.sample(graph, np.array(seeds), key)


@pytest.mark.parametrize("fanout", [[1], [3, 5, 2], [40, 17]])
@pytest.mark.parametrize("seeds", [[], [7, 3, 7, 599], list(range(12))], ids=["none", "repeats", "full"])
def test_the_device_draws_the_cpus_batch(gpu, fanout, seeds):
    graph = imported(communities(degree=9), directed=True, reverse=False)
    actual, expected = both_batches(gpu, graph, fanout, seeds, key=2**63 - 1 - len(seeds))
    assert_padded(actual.seed_rows, expected.seed_rows)
    assert_padded(actual.loss_weight, torch.full((len(seeds),), 0.25), 0)
    for blocks in zip(actual.blocks, expected.blocks, strict=True):
        assert_same_edges(*blocks)
    assert_padded(actual.blocks[0].compacted[0], expected.blocks[0].compacted[0])


@pytest.mark.parametrize("spokes", [0, 5000], ids=["no edges", "hub"])
def test_isolated_nodes_and_hubs_are_sampled_alike(gpu, spokes):
    graph = from_edges(5002, range(1, spokes + 1), [0] * spokes)
    actual, expected = both_batches(gpu, graph, [6, 6], graph.find([5001, 0, 9]), key=3)
    for blocks in zip(actual.blocks, expected.blocks, strict=True):
        assert_same_edges(*blocks)


def test_workers_requests_keep_one_shape_and_count_each_seed_once():
    graph, settings, seeds = from_edges(30, [], []), Neighbor(fanout=[2], batch_size=10), np.arange(21)
    sampler = DeviceNeighbor(settings, torch.zeros(31, dtype=torch.int64), torch.zeros(0, dtype=torch.int32))
    requests = [
        sampler.request(step, share)
        for share in (Share(rank, 4) for rank in range(4))
        for step in settings.schedule(graph, seeds, 0, share=share, first_step=0)
    ]
    assert {request.seeds.shape for request in requests} == {(3,)}
    assert sorted(torch.cat([request.seeds[request.weights > 0] for request in requests])) == list(seeds)
    assert sum(request.weights.sum() for request in requests) == pytest.approx(3)


@pytest.mark.parametrize(("fanout", "fits"), [([15, 10, 5], True), ([25, 25], True), ([25, 25, 1000], False)])
def test_batches_that_could_be_huge_are_left_to_the_cpu(fanout, fits):
    graph = SimpleNamespace(topology=None, num_nodes=10**8)
    assert DeviceNeighbor.can_replace(Neighbor(fanout=fanout, batch_size=1024), graph, Share()) == fits


@pytest.mark.parametrize("degrees", [[0, 1, 4, 0, 9, 0], [0, 0], []])
def test_a_blocks_other_forms_are_the_cpus(gpu, degrees):
    expected = random_block(degrees, 23)
    actual = map_tensors(gpu.upload, expected)
    assert actual.destinations.tolist() == expected.destinations.tolist()
    assert [part.tolist() for part in actual.transposed] == [part.tolist() for part in expected.transposed]
    assert_same_edges(actual.compacted[1], expected.compacted[1])
    assert_same_edges(actual.with_self_loops, expected.with_self_loops)
    assert_same_edges(actual.beside_selves, expected.beside_selves)


def test_moving_a_batch_reaches_every_tensor_and_keeps_a_shared_block_shared():
    @dataclass(frozen=True)
    class Extended(Batch):
        extra: torch.Tensor | None = None

    block, seeds = random_block([1, 2], 5), torch.arange(2)
    moved = map_tensors(torch.Tensor.double, Extended((block, block), seeds, seeds, 0.5, extra=torch.ones(2)))
    assert type(block) is Block and type(moved.blocks[0]) is DeviceBlock
    assert moved.blocks[0] is moved.blocks[1]
    assert moved.extra.dtype == moved.blocks[0].sources.dtype == torch.float64
    assert (moved.loss_weight, moved.blocks[0].num_src) == (0.5, 5)
