import sys

import dense
import pyarrow as pa
import pytest
import torch
from graphs import communities, edge_list, imported

import graphmill as gm

SRC, DST = torch.tensor([0, 1, 1, 2, 3]), torch.tensor([1, 0, 2, 1, 3])
MASKS = dict(zip(["train_mask", "val_mask", "test_mask"], torch.eye(3, 5).bool(), strict=True))
X, Y = torch.arange(10.0).view(5, 2), torch.tensor([1, 0, 2, -1, 1])


@pytest.mark.parametrize(("edges", "stored"), [(5, 3), (3, 3)], ids=["undirected", "directed"])
def test_a_dgl_graph_comes_back_as_it_went_in(dgl, edges, stored):
    theirs = dgl.graph((SRC[:edges], DST[:edges]), num_nodes=5)
    theirs.ndata.update({"feat": X, "label": Y, "age": torch.arange(5.0), **MASKS})
    graph = gm.from_dgl(theirs, "graph")
    assert (graph.num_edges, graph.relation.directed) == (stored, edges == 3)
    back = graph.to_dgl()
    assert sorted(torch.stack(back.edges()).T.tolist()) == torch.stack(theirs.edges()).T.tolist()
    for name, values in theirs.ndata.items():
        assert torch.equal(back.ndata[name], values)


def test_edges_whose_two_directions_differ_stay_directed(dgl):
    theirs = dgl.graph((SRC, DST))
    theirs.edata["w"] = torch.arange(5.0)
    assert gm.from_dgl(theirs, "graph").relation.directed
    with pytest.raises(gm.InputError, match="several types"):
        gm.from_dgl(dgl.heterograph({("a", "r", "b"): (SRC, DST)}), "other")


def test_a_pyg_graph_brings_its_features_labels_and_masks():
    data = gm.import_pyg().data
    attributes = (SRC + DST)[:, None].float()
    graph = gm.from_pyg(data.Data(X, torch.stack([SRC, DST]), attributes, Y[:, None], **MASKS), "graph")
    assert edge_list(graph) == [(0, 1), (1, 0), (1, 2), (2, 1), (3, 3)]
    assert (graph.matrix("features").tolist(), graph.column("label").to_pylist()) == (X.tolist(), Y.tolist())
    assert graph.column("split").to_pylist() == ["train", "val", "test", None, None]
    assert graph.relation.features == ["features"]


def test_a_batch_feeds_pyg_layers(monkeypatch):
    layers = gm.import_pyg().nn
    batch = next(iter(gm.Loader(imported(communities()), gm.samplers.Neighbor(fanout=[3, 2], batch_size=9))))
    data = batch.to_pyg()
    assert data.x is batch.x and torch.equal(data.y, batch.y)
    x, expected = data.x, batch.x.double()
    for (edge_index, size), block in zip(data.layers, batch.blocks, strict=True):
        x, expected = layers.SimpleConv("mean")((x, x[: size[1]]), edge_index), dense.mean(expected, block)
    assert len(x) == data.batch_size
    dense.assert_close(x, expected)
    monkeypatch.setitem(sys.modules, "torch_geometric", None)
    with pytest.raises(gm.InputError, match="PyG is not installed"):
        batch.to_pyg()


def test_ids_edge_masks_and_gaps_survive_the_round_trip(dgl):
    nodes = pa.table({"id": [2, 0, 7], "age": [30, None, 50], "label": [1500, None, 20]})
    edges = pa.table({"src": [2, 2], "dst": [0, 7], "split": ["train", "test"]})
    graph = imported({"nodes": {"table": nodes, "features": ["age"]}, "edges": edges})
    theirs = graph.to_dgl()
    assert theirs.ndata["label"].tolist() == [1500, -100, 20]
    assert theirs.ndata["feat"].nan_to_num(-1).tolist() == [[30], [-1], [50]]
    del theirs.ndata["feat"]
    back = gm.from_dgl(theirs, "back")
    assert edge_list(back) == edge_list(graph)
    assert back.edges.column("split").to_pylist() == ["train", "test"]
