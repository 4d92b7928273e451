import numpy as np
import pytest
import torch
from graphs import from_edges

pytest.importorskip("triton")
from graphmill.trainer.gpu.placement import Placement, hottest
from graphmill.trainer.gpu.rows import HostRows

pytestmark = pytest.mark.triton


@pytest.mark.parametrize(
    ("budget", "topology_bytes", "topology", "rows"),
    [
        (45_000, 5_000, True, 100),
        (44_999, 5_000, True, 98),
        (13_400, 5_000, True, 20),
        (5_000, 5_000, True, 0),
        (4_999, 5_000, False, 11),
        (40_000, None, False, 100),
        (0, 5_000, False, 0),
    ],
)
def test_topology_goes_first_and_features_fill_what_is_left(budget, topology_bytes, topology, rows):
    placement = Placement.choose(budget, 100, 400, topology_bytes)
    assert (placement.topology, placement.feature_rows) == (topology, rows)
    assert 400 * rows + 5_000 * topology <= placement.bytes <= budget


@pytest.mark.parametrize(("directed", "expected"), [(True, 5), (False, 0)])
def test_the_hottest_nodes_are_those_that_send_most(directed, expected):
    graph = from_edges(
        9, [1, 2, 3, 4, 5, 5, 5], [0, 0, 0, 0, 6, 7, 8], directed=directed, reverse=not directed
    )
    assert hottest(graph, 1).tolist() == graph.find([expected]).tolist()


def test_the_host_and_the_device_do_not_mix(gpu):
    """On a simulated GPU, the other tests rely on this to find a tensor that was left behind."""
    here, there = torch.ones(2), gpu.upload(torch.ones(2)) * 2
    assert (there + torch.ones(2, device=there.device) + here.to(there)).cpu().numpy().tolist() == [4, 4]
    with pytest.raises(RuntimeError, match="device"):
        there + here
    with pytest.raises(TypeError, match="device"):
        there.numpy()


@pytest.mark.parametrize("hot", [[], [1, 4, 9], range(10)])
def test_only_cold_rows_cross_to_the_device(gpu, hot, monkeypatch):
    host, rows = torch.randn(10, 3), torch.tensor([4, 0, 9, 7, -1, -1]).int()
    store, wanted = HostRows(gpu, host, torch.float32, np.array(hot, np.int64)), gpu.upload(rows)
    sent, upload = [], gpu.upload
    monkeypatch.setattr(gpu, "upload", lambda tensor: sent.append(tensor.clone()) or upload(tensor))
    assert torch.equal(store.gather(wanted).cpu(), torch.cat([host[rows[:4]], torch.zeros(2, 3)]))
    assert torch.equal(torch.cat(sent), host[[row for row in rows[:4].tolist() if row not in hot]])
