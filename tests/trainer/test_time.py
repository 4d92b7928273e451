from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from graphs import imported, job, shop, train, vectors

import graphmill as gm
from graphmill.trainer.problem import Problem
from graphmill.trainer.tasks.edges import find_pairs

FAST = {"model": {"hidden": 16, "dropout": 0}, "train": {"epochs": 15, "lr": 0.02}}


def planted(delay, hops=1, count=800):
    """Each labelled node has a chain that ends in its label. The last link comes `delay` after the node."""
    rng = np.random.default_rng(0)
    label, time = rng.integers(2, size=count), rng.integers(100, size=count) * 10
    rest = hops * count
    nodes = {
        "id": np.arange(count + rest),
        "features": vectors(np.concatenate([np.zeros(rest), 2 * label - 1])[:, None]),
        "label": pa.array([*label, *[None] * rest]),
        "time": np.concatenate([time, np.zeros(rest, int)]),
    }
    when = np.concatenate([np.tile(time - 1, hops - 1), time + delay])
    edges = pa.table({"src": np.arange(rest), "dst": np.arange(rest) + count, "time": when})
    return {"nodes": {"table": pa.table(nodes), "time": "time"}, "edges": {"table": edges, "time": "time"}}


@pytest.mark.parametrize("hops", [1, 2])
def test_a_signal_that_exists_only_in_the_future_is_not_found(hops):
    task = {"type": "node_classification", "split": [0.5, 0.1, 0.4]}
    future, present = (train(planted(delay, hops), task=task, **FAST) for delay in (1, 0))
    careless = train(planted(1, hops), task=task | {"use_time": False}, **FAST)
    assert future.metrics["test"]["roc_auc"] == pytest.approx(0.5, abs=0.08)
    assert present.metrics["test"]["roc_auc"] > 0.99 and careless.metrics["test"]["roc_auc"] > 0.99
    assert np.ptp(gm.load_model(future.model).predict(nodes=range(800))["score_1"]) < 1e-6


@pytest.mark.parametrize("model", ["sage", "gat", "gcn", "gin", "mpnn"])
def test_later_edges_change_no_prediction(model):
    """Not through degrees, nor through the features of a later edge between the same two nodes."""
    data = shop(timed=True)
    data["edges"][1] |= {"features": ["amount"]}
    task = {"type": "edge_regression", "relation": "views", "label": "amount", "split": "time"}
    settings = {
        "model": {"type": model, "hidden": 8},
        "sampler": {"fanout": [-1, -1]},
        "train": {"epochs": 1},
    }
    loaded = gm.load_model(train(data, task=task, **settings).model)
    earlier = [
        source | {"table": source["table"].filter(source["table"]["time"].to_numpy() < 30)}
        for source in data["edges"]
    ]
    order = [(name, "ascending") for name in ("time", "src", "dst")]
    every, some = (
        loaded.predict(imported(data | {"edges": edges})).sort_by(order) for edges in (data["edges"], earlier)
    )
    np.testing.assert_allclose(every["prediction"][: len(some)], some["prediction"], rtol=1e-4)
    asked = loaded.predict(pairs=some.select(["src", "dst", "time"]))
    np.testing.assert_allclose(asked["prediction"], some["prediction"], rtol=1e-4)


def test_a_link_sees_its_history_but_not_itself_nor_nodes_yet_to_come():
    data = shop(timed=True)
    data["nodes"][0] |= {
        "table": data["nodes"][0]["table"].append_column("since", [np.arange(60) // 2]),
        "time": "since",
    }
    for drawn in ("uniform", "degree"):
        task = {"type": "link_prediction", "relation": "buys", "split": "time", "negative_sampling": drawn}
        problem = Problem.prepare(imported(data), job(data, task=task, sampler={"fanout": [-1]}))
        graph, times = problem.graph, problem.graph.edges.times
        train_times, val_times, test_times = (times[rows] for rows in problem.splits)
        assert train_times.max() < val_times.min() and val_times.max() < test_times.min()
        batch = next(problem.sampler().epoch(graph, problem.splits.train, key=0))
        block, asked = batch.blocks[0], times[batch.items].repeat(3)
        is_item = batch.seeds.numpy() >= graph.nodes_of("item").start
        assert is_item[2::3].any() and (graph.times_of(batch.seeds.numpy()) <= asked)[is_item].all()
        for row, node, time in zip(batch.seed_rows, batch.seeds, asked, strict=True):
            seen = graph.topology.times[block.positions[slice(*block.offsets[row : row + 2])]]
            every = graph.topology.times[graph.offsets[node] : graph.offsets[node + 1]]
            assert sorted(seen) == sorted(every[every < time])


def test_timed_links_on_a_random_graph_score_at_chance():
    rng = np.random.default_rng(0)
    edges = pa.table({name: rng.integers(400, size=3000) for name in ("src", "dst", "t")})
    task = {"type": "link_prediction", "split": {"time": [0.6, 0.1, 0.3]}, "ranked_against": 5}
    settings = FAST | {"train": {"epochs": 3}, "sampler": {"fanout": [5, 5], "pick": "recent"}}
    result = train({"edges": {"table": edges, "time": "t"}}, task=task, **settings)
    assert result.metrics["test"]["roc_auc"] == pytest.approx(0.5, abs=0.05)
    assert len(gm.load_model(result.model).predict(nodes=[1], top_k=4)) == 4


def dated_nodes(src, dst, x):
    nodes = pa.table({"id": np.arange(len(x)), "t": np.arange(len(x)), "x": x})
    return {"nodes": {"table": nodes, "time": "t"}, "edges": pa.table({"src": src, "dst": dst})}


@pytest.mark.parametrize("directed", [False, True])
def test_an_end_that_appears_with_its_link_does_not_give_it_away(directed):
    rng = np.random.default_rng(0)
    newer = rng.integers(100, 500, size=3000)
    ends = rng.permuted([newer, rng.integers(newer)], axis=0)
    data = dated_nodes(*ends, rng.normal(size=500)) | {"directed": directed}
    task = {"type": "link_prediction", "split": [0.6, 0.1, 0.3], "ranked_against": 3}
    metrics = train(data, task=task, **FAST | {"train": {"epochs": 3, "lr": 0.02}}).metrics["test"]
    assert metrics["roc_auc"] == pytest.approx(0.5, abs=0.05)
    assert metrics["hits@1"] == pytest.approx(0.25, abs=0.05)


def test_a_link_to_a_newcomer_is_learned_in_its_own_direction():
    """Each edge runs from an older node of one kind to a newer one of the next kind."""
    rng = np.random.default_rng(0)
    dst = rng.integers(30, 300, size=1500)
    src = rng.integers(dst // 3) * 3 + (dst - 1) % 3
    data = dated_nodes(src, dst, [f"kind {node % 3}" for node in range(300)]) | {"directed": True}
    task = {"type": "link_prediction", "ranked_against": 3}
    result = train(data, task=task, model={"type": "mlp", "hidden": 16}, train={"epochs": 5, "lr": 0.02})
    assert result.metrics["test"]["roc_auc"] > 0.75
    asked = gm.load_model(result.model).predict(pairs=pa.table({"src": [0, 1], "dst": [1, 0]}))
    assert asked["prediction"].to_pylist() == [True, False]


def test_an_edge_appended_with_no_time_is_not_taken_for_an_old_one():
    graph = imported(planted(0, count=30))
    with pytest.raises(gm.InputError, match="'time'"):
        gm.append(graph.path, edges=pa.table({"src": [1], "dst": [2]})).edges.rows_until(0)


def test_pairs_and_tables_with_no_rows_have_times_of_any_kind_and_spelling():
    Path("none.csv").write_text("src,dst,time\n")
    data = shop(timed=True)
    data["edges"][0] = {"path": "none.csv", "time": "time", "src_type": "user", "dst_type": "user"}
    graph = imported(data).focus(relation="buys")
    assert len(find_pairs(graph, "none.csv")[1]) == 0
    for header, value, time in (("Time", 7, 7), ("time", "", np.inf)):
        Path("pairs.csv").write_text(f"src,dst,{header}\n1,2,{value}\n")
        assert find_pairs(graph, "pairs.csv")[1] == pytest.approx([time])


def test_encoders_learn_nothing_of_nodes_that_come_after_training():
    data = shop()
    price = np.where(np.arange(60) < 30, 1.0, 1000.0) + np.arange(60) % 2
    data["nodes"][0] |= {
        "table": pa.table({"id": np.arange(60), "price": price, "t": np.arange(60) // 30 * 99}),
        "time": "t",
    }
    data["nodes"][1] |= {"table": data["nodes"][1]["table"].append_column("t", [np.arange(90)]), "time": "t"}
    plan = Problem.prepare(
        imported(data), job(data, task={"type": "node_classification", "split": "time"})
    ).blueprint
    items = imported(data).nodes_of("item")
    early = plan.encoders.nodes["item"].encode_rows(items, np.arange(30))[:, 0]
    assert abs(early.mean()) < 0.1 and early.std() > 0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sampler": {"type": "saint_walk"}}, "must not see later edges"),
        ({"model": {"virtual_node": True}}, "must not see later edges"),
        (
            {"task": {"type": "node_classification", "split": "time", "use_time": False}},
            "needs the nodes' times",
        ),
    ],
)
def test_what_cannot_honour_time_is_refused(settings, message):
    with pytest.raises(gm.InputError, match=message):
        train(planted(0, count=30), **settings)


@pytest.mark.usefixtures("dgl")
def test_dgl_layers_take_a_node_at_several_times():
    data = shop(timed=True)
    data = {"edges": data["edges"][0] | {"src_type": "node", "dst_type": "node", "weight": None}}
    task = {"type": "edge_regression", "label": "amount"}
    data["nodes"] = pa.table({"id": np.arange(90), "features": vectors(np.eye(90))})
    model = gm.load_model(train(data, task=task, model={"engine": "dgl", "hidden": 8}).model)
    pairs = pa.table({"src": [1, 1, 2, 1], "dst": [2, 2, 1, 3], "time": [10, 50, 30, 40]})
    together = model.predict(pairs=pairs)["prediction"].to_pylist()
    alone = [model.predict(pairs=pairs[row : row + 1])["prediction"][0].as_py() for row in range(4)]
    assert together == pytest.approx(alone, rel=1e-5) and abs(alone[0] - alone[1]) > 1e-3


def test_rows_are_learned_only_where_they_cannot_carry_the_future_back():
    data = shop(timed=True)
    task = {"type": "edge_regression", "relation": "buys", "label": "amount"}
    by_time, at_random = (
        Problem.prepare(imported(data), job(data, task=task | {"split": split})).blueprint.encoders.nodes[
            "user"
        ]
        for split in ("time", [0.8, 0.1, 0.1])
    )
    assert by_time.learned_rows == 90 and not at_random.is_learned
    with pytest.raises(gm.InputError, match="carry the future back"):
        train(data, task=task, model={"type": "deepwalk"})
