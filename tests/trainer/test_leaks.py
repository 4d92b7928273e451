"""Side doors by which training could see what it must not."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from graphs import communities, imported, train

import graphmill as gm
from graphmill.samplers import Neighbor
from graphmill.samplers.groups import Links
from graphmill.trainer.side_inputs import SideInputs


@pytest.mark.parametrize("directed", [False, True])
def test_degrees_do_not_count_any_copy_of_a_target_edge(directed):
    here, there = np.arange(40), np.roll(np.arange(40), 1)
    edges = pa.table({"src": np.r_[here, there], "dst": np.r_[there, here], "amount": np.arange(80)})
    graph = imported({"edges": edges}, directed=directed)
    batch = Links.around(Neighbor(fanout=[-1]), negatives=1, drawn="uniform").sample(
        graph, np.arange(0, 80, 9), 0
    )
    (block,) = SideInputs(degrees=True).add_to_batch(graph, batch).blocks
    assert torch.equal(block.degrees, block.counts.float())


def test_a_loader_keeps_to_the_split_when_the_label_has_another_name():
    nodes = pa.table({"id": range(4), "status": [0, 1, 0, 1], "split": ["train", "train", "val", "test"]})
    edges = pa.table({"src": [0], "dst": [1]})
    graph = imported({"nodes": nodes, "edges": edges})
    assert [gm.Loader(graph, Neighbor(), split=name).seeds.tolist() for name in ("train", "test")] == [
        [0, 1],
        [3],
    ]
    with pytest.raises(gm.InputError, match="No node is in the split 'test'"):
        gm.Loader(imported({"edges": edges}), Neighbor(), split="test")


def test_a_model_that_pools_all_nodes_cannot_be_inductive():
    with pytest.raises(gm.InputError, match="could not hide"):
        train(communities(), model={"virtual_node": True}, sampler={"inductive": True})
