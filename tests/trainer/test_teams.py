import multiprocessing
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import teams
from graphs import communities, imported, job, shop, train, varied_jobs, with_column
from teams import on_team

import graphmill as gm
from graphmill.storage.graph_parts import edges_into
from graphmill.storage.working_copy import map_arrays
from graphmill.trainer.problem import Problem
from graphmill.trainer.sharded.layout import Layout, SortedShare, within
from graphmill.trainer.sites.placement import choose
from graphmill.trainer.team import Machine, Team

# The last batch has one seed and validation has two, so some workers get none.
SPLIT = np.random.default_rng(0).permutation(["train"] * 257 + ["val"] * 2 + ["test"] * 341)
TABLES = with_column(communities(), "split", SPLIT)


@pytest.fixture(scope="module")
def pool():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["graphmill.trainer.bundle", "graphmill.deploy.job", "torch._dynamo"])
        with context.Pool(3) as pool:
            yield pool


def problem_of(graph, **sections):
    # With the seed 0, one input to a ReLU is 1e-8, so the order of a sum decides its gradient.
    defaults = {"model": {"dropout": 0, "hidden": 16}, "train": {"epochs": 2, "seed": 1}}
    return Problem.prepare(graph, job(None, graph=str(graph), **defaults | sections))


def assert_agree(one, other):
    (outcome, gradients, _), (expected, reference, _) = other, one
    np.testing.assert_allclose(gradients, reference, atol=1e-5 * np.abs(reference).max(), rtol=1e-3)
    assert outcome.metrics["test"] == pytest.approx(expected.metrics["test"], abs=1e-4)
    assert outcome.metrics["val"] == pytest.approx(expected.metrics["val"], abs=1e-4)


@pytest.mark.parametrize("placement", ["replicated", "sharded", "sharded_edges"])
def test_gradients_agree_on_one_two_and_three_workers(pool, placement):
    problem = problem_of(imported(TABLES, memory="256KiB"), sampler={"batch_size": 128, "fanout": [-1, -1]})
    (one,) = on_team(pool, "a", teams.fit, problem)
    assert len(one[1]) == 6
    for machines in ("ab", "abc"):
        for worker in on_team(pool, machines, teams.fit, problem, placement=placement):
            assert_agree(one, worker)


@pytest.mark.parametrize(
    ("sampler", "data"),
    [
        ({"type": "labor"}, {}),
        ({"inductive": True}, {"directed": True}),
        ({}, {"directed": True, "reverse": False}),
        ({"weighted": True}, {}),
    ],
)
def test_owners_sample_what_the_whole_graph_would(pool, sampler, data):
    edges = TABLES["edges"].append_column("w", pa.array(np.random.default_rng(0).random(3600)))
    graph = imported(TABLES | {"edges": {"table": edges, "weight": "w"}}, **data)
    model = {"type": "gat", "dropout": 0, "hidden": 16, "residual": True}
    problem = problem_of(graph, sampler={"batch_size": 128, "fanout": [3, 3]} | sampler, model=model)
    (one,) = on_team(pool, "a", teams.fit, problem)
    assert_agree(one, on_team(pool, "bbc", teams.fit, problem, placement="sharded_edges")[0])


def test_a_subgraph_sampler_takes_sharded_features_but_not_edges(pool):
    problem = problem_of(imported(TABLES), sampler={"type": "saint_walk", "batch_size": 64})
    whole, sharded = (
        on_team(pool, "ab", teams.fit, problem, placement=p)[0] for p in ("replicated", "sharded")
    )
    assert_agree(whole, sharded)
    with pytest.raises(gm.InputError, match="neighbor or labor"):
        train(TABLES, sampler={"type": "saint_walk"}, resources={"placement": "sharded_edges"})


def test_a_machine_keeps_only_its_shard_and_the_traffic_is_counted(pool):
    graph = imported(communities(width=64), clusters=3)
    problem = problem_of(graph, sampler={"batch_size": 100, "fanout": [5, 5]})
    traffic = {}
    for hot_rows in (0, 0.5, 2):
        outcome, _, notes = on_team(pool, "abc", teams.fit, problem, memory=120_000, hot_rows=hot_rows)[0]
        traffic[hot_rows] = outcome.position.finished[0].traffic
    assert "sharded_edges, with 3 workers on 3 machines" in notes[0]
    shards, edges = [], []
    for machine in "abc":
        files = {
            path.parent.name.rsplit("-", 1)[0]: path for path in teams.cache_of(machine).glob("graphs/*/*")
        }
        assert set(files) == {"shard-matrix", "shard-topology", "column"}
        shards += map_arrays(pa.py_buffer(files["shard-matrix"].read_bytes()))
        edges += map_arrays(pa.py_buffer(files["shard-topology"].read_bytes()))[1:]
    assert np.array_equal(np.reshape(shards, (600, 64)), graph.matrix("features"))
    assert np.array_equal(np.concatenate(edges), graph.neighbours)

    cold = traffic[0]
    assert cold["remote_share"] == cold["fetched_share"] == traffic[2]["remote_share"] > 0.2
    assert cold["fetched_share"] > traffic[0.5]["fetched_share"] > traffic[2]["fetched_share"]
    row_bytes = cold["rows_per_step"] * cold["fetched_share"] * (64 * 4 + 4)
    assert row_bytes < cold["bytes_per_step"] < 1.2 * row_bytes  # the rest is neighbours


@pytest.mark.parametrize("placement", ["replicated", "sharded", "sharded_edges"])
@pytest.mark.parametrize("kind", ["predict", "embed"])
def test_workers_score_what_one_does(pool, placement, kind):
    scalars = with_column(TABLES, "age", [None, 3.0, 5.0] * 200)
    data = scalars | {"nodes": {"table": scalars["nodes"], "features": ["features", "age"]}}
    result = train(data, model={"hidden": 32, "layers": 3}, train={"epochs": 1})
    model, graph = gm.load_model(result.model), gm.open_graph(result.graph)
    parts = on_team(pool, "aab", teams.score, model, kind, graph, placement=placement)
    table, expected = (
        pa.Table.from_batches([batch for part in parts for batch in part]),
        getattr(model, kind)(),
    )
    assert table.select(range(table.num_columns - 1)[:2]).equals(
        expected.select(range(table.num_columns - 1)[:2])
    )
    np.testing.assert_allclose(table.columns[-1].to_pylist(), expected.columns[-1].to_pylist(), atol=1e-5)


@pytest.mark.parametrize("placement", ["replicated", "sharded_edges"])
def test_workers_give_each_chosen_node_once(pool, placement):
    result, nodes = train(TABLES, train={"epochs": 1}), ["n5", "n70", "n300", "n599"]
    model, graph = gm.load_model(result.model), gm.open_graph(result.graph)
    parts = on_team(pool, "abc", teams.score, model, "embed", graph, nodes, placement=placement)
    together, alone = (
        pa.Table.from_batches([batch for part in parts for batch in part]),
        model.embed(nodes=nodes),
    )
    assert together["id"].equals(alone["id"])
    np.testing.assert_allclose(together["embedding"].to_pylist(), alone["embedding"].to_pylist(), atol=1e-5)


def test_more_workers_than_nodes_and_no_edges(pool):
    nodes = pa.table({"id": [1, 2], "features": [[0.0], [1.0]], "label": [0, 1], "split": ["train"] * 2})
    edges = pa.table({"src": pa.array([], pa.int64()), "dst": pa.array([], pa.int64())})
    result = train({"nodes": nodes, "edges": edges})
    graph, model = gm.open_graph(result.graph), gm.load_model(result.model)
    problem = problem_of(graph)
    (one,), three = (
        on_team(pool, names, teams.fit, problem, placement="sharded_edges") for names in ("a", "abc")
    )
    np.testing.assert_allclose(three[0][1], one[1], atol=1e-6)
    parts = on_team(pool, "abc", teams.score, model, "predict", graph, placement="sharded_edges")
    assert [row["id"] for part in parts for batch in part for row in batch.to_pylist()] == [1, 2]


@pytest.mark.parametrize("placement", ["replicated", "sharded_edges"])
def test_a_checkpoint_from_mid_epoch_gives_the_same_weights_and_loads_at_any_size(pool, placement):
    sampler = {"batch_size": 64, "fanout": [3, 3]}
    settings = {"sampler": sampler, "model": {"hidden": 16}, "train": {"epochs": 2, "checkpoint_seconds": 0}}
    problem, checkpoint = problem_of(imported(TABLES), **settings), Path("checkpoint").absolute()
    unbroken, *_ = on_team(pool, "ab", teams.fit_and_stop, problem, checkpoint, 7, placement=placement)[0]
    content = checkpoint.read_bytes()
    for machines in ("a", "abc", "ab"):
        checkpoint.write_bytes(content)
        resumed, gradients, _ = on_team(pool, machines, teams.fit, problem, checkpoint, placement=placement)[
            0
        ]
        assert (len(gradients), resumed.position.steps) == (3, 10)
    assert all(np.array_equal(resumed.weights[name], value) for name, value in unbroken.weights.items())


def test_sampled_validation_reads_neighbours_from_their_owners(pool):
    problem = problem_of(imported(communities(degree=30)), sampler={"fanout": [2, 2]})
    one, two = (
        on_team(pool, m, teams.fit_sampling_validation, problem, placement="sharded_edges")
        for m in ("a", "ab")
    )
    (exact,) = on_team(pool, "a", teams.fit, problem)
    losses = [worker[0].position.finished[0].val["loss"] for worker in (one[0], two[0], exact)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)
    assert losses[1] != pytest.approx(losses[2], rel=1e-5)


@pytest.mark.triton
def test_a_sharded_site_computes_on_a_gpu(gpu):
    from graphmill.trainer.loop import fit
    from graphmill.trainer.team import GpuUse

    settings = {"sampler": {"fanout": [2], "batch_size": 8}, "train": {"max_steps": 2}}
    problem = problem_of(imported(communities(30)), **settings)
    team = Team(machine=Machine("a", 2**40), placement="sharded_edges", gpu=GpuUse())
    sharded, whole = (fit(problem, each, Path("none")) for each in (team, Team(gpu=GpuUse())))
    assert sharded.metrics["test"] == pytest.approx(whole.metrics["test"], abs=1e-4)


def test_the_least_sharding_that_fits_is_chosen():
    graph, sampler = imported(communities()), gm.samplers.Neighbor()  # 31 kB of edges
    features = 600 * 100 * 4

    def chosen(names, room, sampler=sampler, asked=None):
        return choose(asked, graph, 100, [Machine(name, int(room / 0.6)) for name in names], sampler)[0]

    assert chosen("ab", features + 40_000) == chosen("aa", 1) == "replicated"
    assert chosen("ab", features) == chosen("ab", 1, gm.samplers.SaintWalk()) == "sharded"
    assert chosen("ab", features / 2) == chosen("aaab", features * 0.8) == "sharded_edges"
    assert chosen("ab", 1, asked="replicated") == "replicated"


def test_seeds_go_to_their_owners():
    seeds, machines = (
        np.random.default_rng(0).choice(10**6, 1024, False),
        [Machine(name, 0) for name in "abcd"],
    )
    shares = [SortedShare(rank, 4).of(seeds) for rank in range(4)]
    owned = [within(shares[rank], Layout.of(10**6, machines, rank, "sharded").own) for rank in range(4)]
    assert sorted(np.concatenate(shares)) == sorted(seeds)
    assert list(map(len, shares)) == [256] * 4
    assert np.mean(owned) > 0.9


def test_a_part_of_the_edges_keeps_loops_and_order():
    graph = imported({"edges": pa.table({"src": [0, 1, 1, 2, 3], "dst": [1, 1, 2, 3, 0]})})
    part = edges_into(graph, range(1, 3))
    assert np.array_equal(part.neighbours, graph.neighbours[graph.offsets[1] : graph.offsets[3]])
    assert np.diff(part.offsets).tolist() == [0, 3, 2, 0]


@pytest.mark.parametrize("name", varied_jobs())
def test_every_task_trains_resumes_and_predicts_alike_on_one_worker_and_three(pool, name):
    tables, sections = varied_jobs()[name]
    graph, checkpoint = imported(tables), Path("checkpoint").absolute()
    problem, result = problem_of(graph, **sections), train(tables, **sections)
    on_team(pool, "aa", teams.fit_and_stop, problem, checkpoint, 1)
    outcomes = [outcome for outcome, *_ in on_team(pool, "aaa", teams.fit, problem, checkpoint)]
    model = gm.load_model(result.model)
    assert [e.loss for e in outcomes[0].position.finished] == pytest.approx(
        [e["loss"] for e in result.epochs], rel=1e-3
    )
    for key, value in model.network.state_dict().items():
        np.testing.assert_allclose(outcomes[0].weights[key], value, atol=2e-3)
        np.testing.assert_array_equal(outcomes[2].weights[key], outcomes[0].weights[key])
    assert outcomes[0].metrics.get("test") == pytest.approx(result.metrics.get("test"), abs=0.02)
    parts = on_team(pool, "aaa", teams.score, model, "predict", graph)
    shared, alone = pa.Table.from_batches([batch for part in parts for batch in part]), model.predict(graph)
    assert shared.column(0).equals(alone.column(0))
    np.testing.assert_allclose(shared.columns[-1].to_pylist(), alone.columns[-1].to_pylist(), atol=1e-5)


def test_a_task_that_needs_the_whole_graph_refuses_shards(pool):
    problem = problem_of(imported(TABLES), task="link_prediction")
    with pytest.raises(gm.InputError, match="needs the whole graph on each machine"):
        on_team(pool, "ab", teams.fit, problem, placement="sharded")


@pytest.mark.usefixtures("dgl")
@pytest.mark.parametrize("machines", ["a", "aa"])
def test_both_engines_reach_the_same_accuracy_on_cora(pool, public_graph, machines):
    graph = imported(public_graph("cora"))
    problems = (
        problem_of(graph, model={"engine": engine}, train={"epochs": 15}) for engine in ("native", "dgl")
    )
    native, dgl = (
        on_team(pool, machines, teams.fit, one)[0][0].metrics["test"]["accuracy"] for one in problems
    )
    assert native > 0.76
    assert dgl == pytest.approx(native, abs=0.003)


@pytest.mark.parametrize("placement", ["replicated", "sharded", "sharded_edges"])
def test_workers_agree_on_a_graph_with_types(pool, placement):
    graph = imported(shop())
    problem = problem_of(graph, sampler={"batch_size": 16, "fanout": [3, 2]})
    (one,) = on_team(pool, "a", teams.fit, problem)
    for worker in on_team(pool, "abc", teams.fit, problem, placement=placement):
        assert_agree(one, worker)
    model = gm.load_model(train(None, graph=str(graph), train={"epochs": 1}).model)
    parts = on_team(pool, "abc", teams.score, model, "predict", graph, placement=placement)
    together, alone = pa.Table.from_batches([batch for part in parts for batch in part]), model.predict()
    assert together["id"] == alone["id"]
    np.testing.assert_allclose(together["score_0"], alone["score_0"], atol=1e-5)


def test_workers_agree_where_seeds_have_times(pool):
    task = {"type": "link_prediction", "relation": "buys", "split": "time", "ranked_against": 3}
    problem = problem_of(imported(shop(timed=True)), task=task, train={"max_steps": 3})
    assert_agree(*(on_team(pool, machines, teams.fit, problem)[0] for machines in ("a", "abc")))
