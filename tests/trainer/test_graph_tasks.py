import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
import torch
from graphs import collection, imported, train, with_column

import graphmill as gm
from graphmill.samplers import Block
from graphmill.trainer.tasks.graphs import _Readout

TASK = {"type": "graph_classification"}
RINGS = collection([nx.cycle_graph(3 + i % 5) for i in range(60)], [3.0 + i % 5 for i in range(60)])


def accuracy(tables, model, task=TASK, epochs=25):
    result = train(tables, task=task, model=model | {"hidden": 64}, train={"epochs": epochs, "lr": 0.002})
    return result.metrics["test"]["accuracy"]


def test_gin_separates_what_weisfeiler_lehman_does_and_the_mean_cannot():
    shapes = [nx.path_graph(6), nx.star_graph(5), nx.cycle_graph(6), nx.complete_bipartite_graph(3, 3)]
    tables, task = collection(shapes * 40, [0, 1, 2, 3] * 40), TASK | {"readout": "sum"}
    assert accuracy(tables, {"type": "gin"}, task, epochs=40) == 1
    assert accuracy(tables, {"type": "sage"}, task) < 0.45


def test_a_virtual_node_carries_a_signal_that_two_layers_cannot():
    """The last node of a path of 12 must name the sign of the first."""
    paths = [nx.path_graph(12) for _ in range(120)]
    for i, path in enumerate(paths):
        path.graph["sign"] = i % 2 * 2 - 1
    tables = collection(paths, [0] * 120, lambda path, v: [path.graph["sign"] * (v == 0), 1])
    tables = with_column(tables, "label", [i // 12 % 2 if i % 12 == 11 else None for i in range(1440)])
    tables = with_column(tables, "split", np.repeat(tables["graphs"]["split"], 12))
    task = {"type": "node_classification", "metric": "loss"}
    assert accuracy(tables, {"layers": 2, "virtual_node": True, "dropout": 0}, task, epochs=50) == 1
    assert accuracy(tables, {"layers": 2, "dropout": 0}, task) < 0.7


def test_mpnn_solves_what_only_edge_features_tell():
    rng, rings = np.random.default_rng(0), [nx.cycle_graph(8) for _ in range(160)]
    for i, ring in enumerate(rings):  # two marked edges, which touch or do not
        first = rng.integers(8)
        marked = first, (first + (1 if i % 2 else rng.integers(2, 7))) % 8
        nx.set_edge_attributes(ring, {(v, (v + 1) % 8): float(v in marked) for v in range(8)}, "mark")
    tables = collection(rings, [0, 1] * 80, edge_features="mark")
    assert accuracy(tables, {"type": "mpnn"}, epochs=40) == 1
    assert accuracy(tables, {"type": "gcn"}, epochs=5) < 0.7


@pytest.mark.parametrize("kind", ["sum", "mean", "max", "attention"])
def test_a_readout_pools_each_graph_alone(kind):
    torch.manual_seed(0)
    x, readout = torch.randn(5, 3), _Readout(kind, 3, 0, 4, 2, size=2.5)
    graphs = Block(torch.tensor([0, 2, 2, 5]), torch.arange(5).int(), torch.zeros(3).int(), 5)
    pool = {"sum": lambda rows, _: rows.sum(0) / 2.5, "mean": torch.mean, "max": torch.amax}.get(
        kind, lambda rows, _: readout.gate(rows).softmax(0).T[0] @ rows
    )
    expected = torch.stack([pool(x[:2], 0), torch.zeros(3), pool(x[2:], 0)])
    torch.testing.assert_close(readout._pool(x, graphs), expected)


def test_graphs_get_numbers_from_their_nodes_and_their_own_features():
    bonus, graphs = np.arange(60) % 2 * 10, RINGS["graphs"]
    graphs = graphs.set_column(1, "label", pa.array(graphs["label"] + bonus)).append_column(
        "bonus", pa.array(bonus)
    )
    shuffled = RINGS["nodes"].take(np.random.default_rng(0).permutation(len(RINGS["nodes"])))
    tables = RINGS | {"nodes": shuffled, "graphs": {"table": graphs, "features": ["bonus"]}}
    task, sampler = {"type": "graph_regression", "readout": "sum"}, {"batch_size": 8}
    model = gm.load_model(train(tables, task=task, sampler=sampler, train={"epochs": 60, "lr": 0.005}).model)
    table = model.predict()
    assert table["graph_id"].equals(graphs["graph_id"])
    np.testing.assert_allclose(table["prediction"], graphs["label"], atol=0.7)
    assert model.embed().schema == pa.schema(
        {"graph_id": pa.int64(), "embedding": pa.list_(pa.float32(), 64)}
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"graphs": RINGS["graphs"][1:]},
            "3 nodes have a graph_id that is not in the graph table, such as 0",
        ),
        ({"graphs": RINGS["graphs"].take([0, 0])}, "one row for each graph"),
        (
            {"edges": pa.table({"src": ["0/0"], "dst": ["1/0"]})},
            "'0/0', '1/0', which are in different graphs",
        ),
        ({"nodes": RINGS["nodes"].select(["id"])}, "data.nodes.graph_id"),
        ({"nodes": None}, "`graphs` needs `nodes`"),
    ],
)
def test_a_collection_that_does_not_add_up_is_refused(change, message, tmp_path):
    with pytest.raises(gm.InputError, match=message):
        imported(RINGS | change)
    assert not list(tmp_path.rglob("*.parquet"))


def test_the_metric_mae_fits_the_median_and_not_the_mean():
    tables = collection([nx.path_graph(2)] * 100, [1000.0 if i % 4 == 0 else 10.0 for i in range(100)])
    task, settings = {"type": "graph_regression", "metric": "mae"}, {"epochs": 30, "lr": 0.005}
    prediction = gm.load_model(train(tables, task=task, train=settings).model).predict()["prediction"]
    np.testing.assert_allclose(prediction, 10, atol=30)
