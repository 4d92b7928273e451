import dense
import numpy as np
import pytest
import torch
from graphs import communities, from_edges, imported, vectors, with_column

from graphmill.samplers import Neighbor
from graphmill.trainer.features import Encoder
from graphmill.trainer.inference import layerwise
from graphmill.trainer.inference.layerwise import Inference
from graphmill.trainer.models import Gat, Sage
from graphmill.trainer.models.layer import LinearLayer

architectures = pytest.mark.parametrize(
    "settings",
    [
        kind(layers=3, hidden=12, dropout=0, residual=extras, layer_norm=extras)
        for kind in (Sage, Gat)
        for extras in (False, True)
    ],
    ids=["sage", "sage+", "gat", "gat+"],
)


@pytest.fixture(params=["edges first", "weights first"])
def either_order(request, monkeypatch):
    monkeypatch.setattr(LinearLayer, "projects_first", lambda *_: request.param == "weights first")


def randomised(settings, inputs):
    torch.manual_seed(0)
    network = settings.build(inputs, 5)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return network


@architectures
@pytest.mark.usefixtures("either_order")
def test_outputs_and_gradients_match_the_dense_formula(settings):
    graph = imported(communities(200, degree=1))
    blocks = Neighbor(fanout=[3, 3, 2]).sample(graph, np.arange(10), key=0).blocks
    network, x = randomised(settings, 8), torch.tensor(graph.matrix("features"))
    names, values = zip(*network.named_parameters(), strict=True)
    dense.assert_same_with_gradients(
        lambda x, *values: torch.func.functional_call(
            network, dict(zip(names, values, strict=True)), (x, blocks)
        ),
        lambda x, *values: dense.network(settings, dict(zip(names, values, strict=True)), x, blocks),
        x,
        *values,
    )


@architectures
@pytest.mark.usefixtures("either_order")
@pytest.mark.parametrize("nodes", [None, np.array([3, 150], np.int32)], ids=["all", "few"])
@pytest.mark.parametrize("memory", [0, 2**30], ids=["disk", "memory"])
@pytest.mark.parametrize("width", [8, 300], ids=["dense", "sparse"])
def test_layer_wise_inference_is_exact(settings, nodes, memory, width, monkeypatch):
    monkeypatch.setattr(layerwise, "_CHUNK_EDGES", 20)
    tables = communities(210, degree=1)
    if width == 300:
        tables = with_column(tables, "features", vectors(np.random.default_rng(0).random((210, 300)) < 0.02))
    graph = imported(tables)
    features = Encoder.fit(graph, np.arange(210)).encode(graph)
    assert isinstance(features, torch.Tensor) == (width == 8)
    network = randomised(settings, width).eval()
    weights = {name: value.double() for name, value in network.state_dict().items()}
    x = torch.tensor(graph.matrix("features")).double()
    expected = dense.network(settings, weights, x, [dense.whole_graph(graph)] * 3)

    chunks = list(Inference(graph, nodes, 3, memory).run(network, features))
    order = np.concatenate([numbers for numbers, _ in chunks])
    assert order.tolist() == list(range(210) if nodes is None else nodes)
    dense.assert_close(torch.cat([out for _, out in chunks]), expected[order])


def test_scoring_a_few_nodes_reads_only_their_neighbourhood():
    ring = from_edges(10_000, range(10_000), [*range(1, 10_000), 0])
    assert Inference(ring, np.array([500], np.int32), depth=3).num_edges == 2 * (1 + 3 + 5)
