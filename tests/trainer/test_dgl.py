import json
import subprocess
import sys
from pathlib import Path

import dense
import numpy as np
import pytest
import torch
from graphs import command, communities, imported, train, weights

import graphmill as gm
from graphmill.samplers import Neighbor, SaintWalk
from graphmill.trainer.models import MODELS
from graphmill.trainer.models.dgl_layers import _weights
from graphmill.trainer.side_inputs import SideInputs

EXAMPLE = Path(__file__).parents[2] / "examples" / "dgl"
KINDS = {kind.model_fields["type"].default: kind for kind in MODELS}
pytestmark = pytest.mark.usefixtures("dgl")


@pytest.mark.parametrize("name", ["sage", "gat", "gcn", "gin"])
@pytest.mark.parametrize("sampler", [Neighbor(fanout=[3, 3]), SaintWalk(size=90)], ids=["plain", "weighted"])
def test_both_engines_agree_in_outputs_and_gradients(name, sampler):
    graph = imported(communities(210, degree=1))
    blocks = SideInputs(degrees=True).add_to_batch(graph, sampler.sample(graph, np.arange(60), key=0)).blocks
    results = []
    for engine in ("native", "dgl"):
        torch.manual_seed(0)
        network = KINDS[name](engine=engine, layers=2, hidden=12, residual=True).build(8, 5)
        x = torch.tensor(graph.matrix("features"), requires_grad=True)
        out = network(x, blocks)
        out.backward(torch.randn(out.shape))
        for parameter in network.parameters():
            parameter.data = parameter.grad
        grads = [part for layer in network for _, part in sorted(_weights(layer).items())]
        results.append([out, x.grad, *grads, *(layer.bias for layer in network)])
    assert {type(layer.conv).__module__.split(".")[0] for layer in network} == {"dgl"}
    for ours, theirs in zip(*results, strict=True):
        dense.assert_close(ours, theirs.double())


@pytest.mark.parametrize("name", ["sage", "gat", "gcn", "gin"])
def test_both_engines_train_and_predict_alike(name):
    native, dgl = (train(communities(), model={"type": name, "engine": e}) for e in ("native", "dgl"))
    scores = [gm.load_model(result.model).predict()["score_class 0"] for result in (native, dgl)]
    np.testing.assert_allclose(*scores, atol=5e-3)


@pytest.mark.parametrize("name", ["sage", "gat"])
@pytest.mark.parametrize("engine", ["native", "dgl"])
def test_weights_move_both_ways(name, engine, dgl):
    def run(first, second):
        whole = graph.to_dgl()
        whole = dgl.add_self_loop(whole) if name == "gat" else whole
        hidden = first(whole, whole.ndata["feat"]).flatten(1).relu()
        return second(whole, hidden).flatten(1).softmax(1)[:, 0].detach()

    result = train(communities(), model={"type": name, "engine": engine, "hidden": 16})
    model, graph = gm.load_model(result.model), gm.open_graph(result.graph)
    np.testing.assert_allclose(run(*model.to_dgl()), model.predict()["score_class 0"], atol=1e-5)

    theirs = [dgl.nn.SAGEConv(8, 16, "mean"), dgl.nn.SAGEConv(16, 3, "mean")]
    theirs = [dgl.nn.GATConv(8, 4, 4), dgl.nn.GATConv(16, 3, 1)] if name == "gat" else theirs
    model.with_dgl_weights(theirs).save(Path("moved"))
    np.testing.assert_allclose(run(*theirs), gm.load_model("moved").predict()["score_class 0"], atol=1e-5)
    with pytest.raises(gm.InputError, match="Layer 1 must have the weights"):
        model.with_dgl_weights(theirs[::-1])


def test_weights_that_dgl_has_no_place_for_are_refused():
    with pytest.raises(gm.InputError, match="Only a plain GraphSAGE or GAT"):
        gm.load_model(train(communities(), model={"layer_norm": True}).model).to_dgl()


def test_a_missing_dgl_is_named_before_any_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "dgl", None)
    with pytest.raises(gm.InputError, match="DGL is not installed"):
        train(communities(), model={"engine": "dgl"})
    assert not list(Path().glob("*/runs/*"))


@pytest.mark.triton
def test_a_dgl_without_cuda_refuses_to_train_on_a_gpu(gpu, monkeypatch):
    monkeypatch.setattr("graphmill.common.dgl_import.has_cuda", lambda: False)
    with pytest.raises(gm.InputError, match=r"without CUDA.*gpus_per_worker=0"):
        train(communities(), model={"engine": "dgl"})


def test_the_examples_model_trains_from_its_job_and_loads_only_with_leave():
    tables = ["data=null", f"graph={imported(communities()).path}", "task=node_classification"]
    result = gm.train(gm.Job.load(EXAMPLE / "job.yaml", [*tables, "train.epochs=30"]), progress=False)
    assert result.metrics["test"]["accuracy"] > 0.85
    with pytest.raises(gm.InputError, match=r"sage_model:Sage.*--allow-code"):
        weights(result)
    scored = command("predict", result.model, "--out", "out.parquet", "--allow-code", "--json")
    assert json.loads(scored.stdout)["rows"] == 600


def test_the_examples_own_loop_trains():
    script = [sys.executable, EXAMPLE / "train.py", imported(communities()).path]
    assert float(subprocess.check_output(script, text=True).split()[-1]) > 0.85


def test_a_batch_becomes_dgl_blocks_that_share_its_memory(dgl):
    graph = imported(communities())
    batch = next(iter(gm.Loader(graph, Neighbor(fanout=[3, 2], batch_size=32))))
    whole, blocks = graph.to_dgl(), batch.to_dgl()
    for ours, block in zip(batch.blocks, blocks, strict=True):
        src, dst = (end.long() for end in block.edges())
        assert whole.has_edges_between(
            block.srcdata[dgl.NID][src].long(), block.dstdata[dgl.NID][dst].long()
        ).all()
        assert block.adj_tensors("csc")[1].data_ptr() == ours.sources.data_ptr()
    assert blocks[0].srcdata["feat"].data_ptr() == batch.x.data_ptr()
    assert torch.equal(blocks[-1].dstdata["label"], whole.ndata["label"][batch.nodes])
