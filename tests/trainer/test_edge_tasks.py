import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from graphs import (
    communities,
    edge_list,
    from_edges,
    global_edges,
    imported,
    job,
    labelled_edges,
    train,
    vectors,
)
from typer.testing import CliRunner

import graphmill as gm
from graphmill.cli import app
from graphmill.samplers import Neighbor
from graphmill.samplers.groups import Links, biased_walk
from graphmill.trainer.inference.layerwise import host_matrix
from graphmill.trainer.problem import Problem
from graphmill.trainer.tasks import Query, new_links
from graphmill.trainer.tasks.ranking import Ranking, with_false_pairs

LINKS = {"type": "link_prediction"}
SMALL = {"model": {"hidden": 16}, "train": {"epochs": 6, "lr": 0.01}}


def test_edges_get_classes_and_numbers_under_their_own_ids():
    tables = labelled_edges()
    edges, tables["edges"] = tables["edges"], {"table": tables["edges"], "features": []}
    result = train(tables, task="edge_classification", **SMALL)
    assert result.metrics["test"]["roc_auc"] > 0.95
    model = gm.load_model(result.model)
    joined = model.predict().join(edges, ["src", "dst"])
    assert len(model.predict()) == len(edges)
    assert np.mean(np.array(joined["prediction"]) == np.array(joined["label"])) > 0.9
    asked = model.predict(pairs=edges[:5])
    assert asked.select(["src", "dst"]).equals(edges[:5].select(["src", "dst"]))
    assert (
        train(tables, task={"type": "edge_regression", "label": "amount"}, **SMALL).metrics["test"]["r2"]
        > 0.7
    )


def test_repeated_edges_come_back_with_their_own_ids():
    rng = np.random.default_rng(0)
    (src, dst), x = rng.integers(8, size=(2, 400)), rng.normal(size=400)
    edges = pa.table({"payment_id": rng.permutation(400), "src": src, "dst": dst, "x": x, "label": 10 * x})
    result = train(
        {"edges": {"table": edges, "features": ["x"]}}, task="edge_regression", train={"epochs": 30}
    )
    predictions = gm.load_model(result.model).predict()
    assert predictions.column_names == ["src", "dst", "payment_id", "prediction"]
    joined = predictions.join(edges, ["src", "dst", "payment_id"])
    assert len(joined) == 400
    assert np.corrcoef(joined["prediction"], joined["label"])[0, 1] > 0.9


def test_the_head_reads_an_edges_features_but_never_its_label():
    tables, x = communities(), np.random.default_rng(0).normal(size=3600)
    edges = tables["edges"].append_column("x", pa.array(x)).append_column("label", pa.array(x > 0))

    def run(**source):
        return train(tables | {"edges": {"table": edges, **source}}, task="edge_classification", **SMALL)

    result = run(features=["x"])
    assert result.metrics["test"]["roc_auc"] > 0.97
    with pytest.raises(gm.InputError, match="reads the edge columns 'x', so it cannot score bare `pairs`"):
        gm.load_model(result.model).predict(pairs=edges)
    assert run(features=[]).metrics["test"]["roc_auc"] < 0.6
    with pytest.raises(gm.InputError, match=r"edge column 'x' gives the label away.*data.edges.features"):
        run()
    with pytest.raises(gm.InputError, match="also a feature"):
        run(features=["label"])


@pytest.mark.parametrize(
    ("scorer", "drawn", "directed"),
    [
        ("dot", "uniform", False),
        ("distmult", "degree", False),
        ("mlp", "in_batch", False),
        (None, "uniform", True),
    ],
)
def test_links_are_learned_and_the_best_new_ones_are_those_that_score_highest(scorer, drawn, directed):
    task = LINKS | {"scorer": scorer, "negative_sampling": drawn, "negatives": 2}
    result = train(communities(300) | {"directed": directed}, task=task, **SMALL)
    assert result.metrics["test"]["roc_auc"] > 0.68  # the communities allow about 0.78
    model, graph = gm.load_model(result.model), gm.open_graph(result.graph)
    linked = {dst for src, dst in edge_list(graph) if src == "n7"} | {"n7"}
    others = [node for node in graph.ids.to_pylist() if node not in linked]
    scores = model.predict(pairs=pa.table({"src": ["n7"] * len(others), "dst": others}))
    best, expected = model.predict(nodes=["n7"], top_k=4), scores.sort_by([("score", "descending")])[:4]
    assert best["dst"].to_pylist() == expected["dst"].to_pylist()
    np.testing.assert_allclose(best["score"], expected["score"], atol=1e-5)


@pytest.mark.parametrize("model", ["sage", "gcn"])
def test_links_of_a_random_graph_cannot_be_predicted(model):
    rng = np.random.default_rng(0)
    src, dst = rng.integers(1500, size=(2, 4000))
    nodes = pa.table({"id": range(1500), "features": vectors(rng.normal(size=(1500, 32)))})
    edges = pa.table({"src": [*src, *dst], "dst": [*dst, *src], "copy": range(8000)})  # each is listed twice
    settings = {"model": {"type": model, "hidden": 32}, "train": {"epochs": 3}}
    scores = train({"nodes": nodes, "edges": edges}, task=LINKS, **settings).metrics["test"]
    assert scores["roc_auc"] == pytest.approx(0.5, abs=0.06)
    assert scores["hits@10"] == pytest.approx(0.1, abs=0.05)
    assert scores["negatives"] == 100


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("sampler", ["neighbor", "labor", "bfs"])
def test_no_target_or_held_out_pair_carries_a_message(directed, sampler):
    rng = np.random.default_rng(0)
    src, dst = rng.integers(30, size=(2, 300))  # many are parallel or reversed, and in different splits
    split = rng.choice(["train", "val", "test", None], 300, p=[0.7, 0.1, 0.1, 0.1])
    data = {"nodes": pa.table({"id": range(30)}), "edges": pa.table({"src": src, "dst": dst, "split": split})}
    recipe = job(data, task=LINKS, model="gcn", sampler=sampler)
    problem = Problem.prepare(imported(data, directed=directed), recipe)
    held_out = {
        frozenset(pair) for *pair, part in zip(src, dst, split, strict=True) if part in ("val", "test")
    }
    assert not held_out & set(map(frozenset, edge_list(problem.graph.whole))) - {
        frozenset([v]) for v in range(30)
    }
    for batch in problem.sampler().epoch(problem.graph, problem.splits.train, key=0):
        targets = set(map(frozenset, batch.seeds.view(-1, 3)[:, :2].tolist()))
        messages = {
            frozenset((u, v)) for block in global_edges(batch) for v, row in block.items() for u in row
        }
        assert len(messages) > 50
        assert not messages & targets
        assert not targets & held_out


def test_negatives_in_evaluation_are_never_edges_and_ties_take_the_mean_rank():
    src, dst = np.random.default_rng(0).integers(12, size=(2, 50))
    graph = from_edges(12, [*src, *[0] * 12], [*dst, *range(12)])  # node 0 is linked to all
    groups, is_missing, _ = with_false_pairs(graph, np.arange(graph.num_edges), 5)
    edges = {*edge_list(graph), *((v, v) for v in range(12))}
    for row, missing in zip(groups.tolist(), is_missing, strict=True):
        pairs = [*((row[0], other) for other in row[1:-2]), tuple(row[-2:])]
        assert [pair in edges for pair in pairs] == [True, *missing[1:]]
    assert 0 < is_missing.mean() < 0.3
    ranking = Ranking(metric="mrr", negatives=4, directed=False)
    scores = ranking.metrics(ranking.outcomes(torch.tensor([[1.0] * 6, [1, 2, 0, 0, -torch.inf, 1]]), None))
    assert (scores["mrr"], scores["hits@1"], scores["roc_auc"]) == pytest.approx(
        ((1 / 3 + 1 / 2) / 2, 0, 0.5)
    )


def test_degree_weighted_negatives_follow_the_degrees():
    graph = from_edges(5, [0, 0, 0, 1], [1, 2, 3, 2])
    links = Links.around(Neighbor(fanout=[1]), negatives=1000, drawn="degree")
    drawn = links.sample(graph, np.arange(4), key=0).seeds.view(4, -1)[:, 2:].flatten()
    assert np.bincount(drawn, minlength=5) / 4000 == pytest.approx(np.array([3, 2, 2, 1, 0]) / 8, abs=0.03)


def test_the_command_scores_a_file_of_pairs():
    model = train(communities(), task=LINKS, train={"max_steps": 1}).model
    pq.write_table(pa.table({"src": ["n1", "n2"], "dst": ["n3", "n4"]}), "pairs.parquet")
    for option, rows in (["--pairs", "pairs.parquet"], 2), (["--top-k", "3"], 1800):
        output = CliRunner().invoke(app, ["predict", model, "--out", "out.parquet", "--json", *option]).stdout
        assert json.loads(output)["rows"] == rows
    with pytest.raises(gm.InputError, match="`top_k` does not apply"):
        gm.load_model(model).predict(pairs="pairs.parquet", top_k=3)


def test_links_score_alike_with_no_memory_and_too_many_pairs_are_refused(monkeypatch):
    model = gm.load_model(train(communities(), task=LINKS, train={"max_steps": 1}).model)
    in_memory = []
    monkeypatch.setattr(
        "graphmill.trainer.inference.scorer.host_matrix",
        lambda *shape, private: in_memory.append(private) or host_matrix(*shape, private),
    )
    pairs = communities()["edges"]
    model.write("predict", "out.parquet", memory=0, query=Query(pairs=pairs))
    assert pq.read_table("out.parquet").equals(model.predict(pairs=pairs))
    assert in_memory == [False, True]
    monkeypatch.setattr(new_links, "_MOST_PAIRS", 1200)
    assert len(model.predict(nodes=["n1", "n2"], top_k=3)) == 6
    with pytest.raises(gm.InputError, match=r"limit is 1,200 pairs\. Ask for at most 2 `nodes`"):
        model.predict()


def test_node2vec_steps_have_their_odds():
    graph = from_edges(5, [0, 0, 1, 1, 1], [1, 2, 2, 3, 4])
    walks = biased_walk(graph, np.zeros(20_000, np.int32), 2, p=0.25, q=2, key=0)
    thirds = walks[2, walks[1] == 1]
    assert np.bincount(thirds) / len(thirds) == pytest.approx(np.array([4, 0, 1, 0.5, 0.5]) / 6, abs=0.02)


@pytest.mark.parametrize("model", ["sage", "deepwalk"])
def test_embeddings_find_the_communities_with_no_labels(model):
    tables = communities(300)
    tables["nodes"] = tables["nodes"].select(["id", "features"])
    result = train(
        tables, task="embedding", model={"type": model, "hidden": 16}, train={"epochs": 25, "lr": 0.02}
    )
    x = np.array(gm.load_model(result.model).embed()["embedding"].to_pylist())
    centres = x.reshape(100, 3, -1).mean(0)
    assert np.mean(((x[:, None] - centres) ** 2).sum(2).argmin(1) == np.arange(300) % 3) > 0.8


def test_new_links_can_be_scored_again_whatever_their_ends_are_called():
    tables = communities(60)
    edges = {"table": tables["edges"].rename_columns(["score", "model_score"])}
    edges |= {"src": "score", "dst": "model_score"}
    model = gm.load_model(train(tables | {"edges": edges}, task=LINKS, train={"max_steps": 1}).model)
    best = model.predict(top_k=2)
    assert best.column_names == ["score", "model_score", "rank", "model_model_score"]
    again = model.predict(pairs=best)
    assert again.select([0, 1]).equals(best.select([0, 1]))
    np.testing.assert_allclose(again["model_model_score"], best["model_model_score"], atol=1e-5)
