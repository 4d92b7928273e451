from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from graphs import imported, job, shop, train, vectors

import graphmill as gm
from graphmill.samplers import SAMPLERS, Neighbor
from graphmill.trainer.models import MODELS, Gat, Sage, Sides
from graphmill.trainer.problem import Problem
from graphmill.trainer.sites.placement import site_for
from graphmill.trainer.team import Team

SMALL = {"hidden": 16, "dropout": 0}


def scores(table):
    return np.column_stack([table[name] for name in table.column_names if name.startswith("score")])


def dense_layer(layer, x, graph):
    """Return the layer's output by its formula, in float64, with one adjacency matrix for each flow."""
    out, count = x @ layer.own.double() + layer.bias.double(), graph.num_nodes
    dst = np.repeat(np.arange(count), np.diff(graph.offsets))
    for flow in range(len(graph.flows)):
        own, matrix = graph.topology.flow_numbers == flow, np.zeros((count, count))
        np.add.at(matrix, (dst[own], graph.neighbours[own]), 1)
        matrix = torch.from_numpy(matrix)
        degrees = matrix.sum(1, keepdim=True)
        if hasattr(layer, "weights"):
            out = out + matrix / degrees.clamp(min=1) @ x @ layer.weights[flow].double()
            continue
        part = layer.parts[flow]
        rows, (source, destination) = x @ part.weight.double(), part.attention.double()[:, 0]
        odds = torch.nn.functional.leaky_relu((rows @ destination)[:, None] + rows @ source, 0.2).exp()
        odds = odds * (matrix + torch.eye(count))
        out = out + (odds / odds.sum(1, keepdim=True) @ rows + part.bias.double()) * (degrees > 0)
    return out


@pytest.mark.parametrize("kind", [Sage, Gat])
def test_relational_layers_follow_their_formulas(kind):
    graph = imported(shop(), directed=True)
    torch.manual_seed(0)
    network = kind(layers=1, hidden=4).build(6, 4, Sides(flows=len(graph.flows)))
    x, probe = torch.randn(150, 6, requires_grad=True), torch.randn(150, 4)
    blocks = Neighbor(fanout=[-1]).sample(graph, np.arange(150), key=0).blocks
    ours, theirs = network(x, blocks), dense_layer(network.layers[0], x.double(), graph)
    torch.testing.assert_close(ours, theirs.float(), rtol=1e-4, atol=1e-5)
    gradients = [
        torch.autograd.grad((out * probe).sum(), [x, *network.parameters()]) for out in (ours, theirs)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kind", ["sage", "gat"])
def test_weights_for_each_relation_tell_what_was_bought_from_what_was_viewed(kind):
    result = train(
        shop(users=300), model=SMALL | {"type": kind, "layers": 1}, train={"epochs": 40, "lr": 0.02}
    )
    assert result.metrics["test"]["accuracy"] > 0.9
    model = gm.load_model(result.model)
    assert sorted(model.predict()["id"].to_pylist()) == list(range(300))
    assert model.embed(node_type="item", nodes=[7, 3])["id"].to_pylist() == [3, 7]


def test_a_directed_graph_hears_both_ways_and_tells_them_apart():
    rng, count = np.random.default_rng(0), 400
    x = rng.normal(size=count)
    label = np.roll(x, -1) > np.roll(x, 1)  # whether the next node of a ring exceeds the last
    nodes = pa.table({"id": np.arange(count), "features": vectors(x[:, None]), "label": label})
    data = {
        "nodes": nodes,
        "edges": pa.table({"src": np.arange(count), "dst": np.roll(np.arange(count), -1)}),
    }
    settings = {"model": SMALL | {"layers": 1}, "train": {"epochs": 60, "lr": 0.05}}
    directed, plain = (train(data | {"directed": way}, **settings).metrics["test"] for way in (True, False))
    assert directed["roc_auc"] > 0.98 and plain["roc_auc"] < 0.75


VARIANTS = [{"type": kind.model_fields["type"].default} for kind in MODELS if kind.reads_features]
VARIANTS += [{"aggregator": name} for name in ("sum", "pool", "gcn")] + [{"jumping_knowledge": True}]


@pytest.mark.parametrize("model", VARIANTS, ids=str)
def test_every_model_scores_as_it_does_on_whole_neighbourhoods(model):
    data = shop()
    data["edges"][1] |= {"features": ["amount"]}
    settings = {"model": model | {"hidden": 8}, "train": {"epochs": 1}}
    settings["sampler"] = {} if model.get("type") == "fixed_point" else {"fanout": [-1, -1]}
    loaded = gm.load_model(train(data, **settings).model)
    problem = Problem.prepare(graph := imported(data), job(data, **settings))
    batch = problem.sampler().sample(problem.graph, np.arange(90), key=0)
    with site_for(Team(), problem.graph, loaded.description) as site, torch.no_grad():
        rows, batch = site.load(batch)
        wanted = loaded.network(rows, batch.blocks)[batch.seed_rows].softmax(1)
    np.testing.assert_allclose(scores(loaded.predict(graph)), wanted, atol=2e-4)


@pytest.mark.parametrize("sampler", [kind.model_fields["type"].default for kind in SAMPLERS[1:]])
def test_every_sampler_learns(sampler):
    result = train(shop(), sampler={"type": sampler}, model=SMALL, train={"epochs": 25, "lr": 0.02})
    assert result.metrics["test"]["accuracy"] > 0.8


def test_a_model_finds_its_tables_in_any_order_and_refuses_others():
    data = shop()
    model = gm.load_model(train(data, model=SMALL).model)
    turned = imported({name: tables[::-1] for name, tables in data.items()})
    np.testing.assert_allclose(scores(model.predict(turned)), scores(model.predict()), atol=1e-5)
    with pytest.raises(gm.InputError, match="no relation 'follows'"):
        model.predict(imported(data | {"edges": data["edges"][1:]}))
    with pytest.raises(gm.InputError, match=r"undirected follows.*but.* has 'directed follows"):
        model.predict(imported(data, directed=True))


def test_links_join_the_right_types_and_no_relation_shows_a_held_out_pair():
    data = shop(users=150)
    buys = data["edges"][1]
    copy = buys | {"relation": "sold_to", "src": "dst", "dst": "src", "src_type": "item", "dst_type": "user"}
    data["edges"].append(copy)
    settings = {"task": {"type": "link_prediction", "relation": "buys", "ranked_against": 10}, "model": SMALL}
    problem = Problem.prepare(imported(data), job(data, **settings))
    graph, (src, dst) = problem.graph, problem.graph.edges.ends
    for rows in problem.splits[1:]:
        assert not (
            graph.topology.has_edge(src[rows], dst[rows]) | graph.topology.has_edge(dst[rows], src[rows])
        ).any()
    batch = next(problem.sampler().epoch(graph, problem.splits.train, key=0))
    groups = batch.seeds.numpy().reshape(-1, 3)
    assert (groups[:, 0] < 150).all() and (groups[:, 1:] >= 150).all()
    heard = []
    batch.map_blocks(
        lambda block, to, of: (
            heard.extend(map(frozenset, zip(of, to.repeat(block.counts), strict=True))) or block
        )
    )
    assert not set(heard) & set(map(frozenset, groups[:, :2]))

    result = train(data, train={"epochs": 8, "lr": 0.02}, **settings)
    assert result.metrics["test"]["roc_auc"] > 0.75
    best = gm.load_model(result.model).predict(nodes=[4, 5], top_k=3).to_pydict()
    bought = set(zip(buys["table"]["src"].to_pylist(), buys["table"]["dst"].to_pylist(), strict=True))
    assert best["src"] == [4, 4, 4, 5, 5, 5]
    assert all(u % 3 == v % 3 and (u, v) not in bought for u, v in zip(best["src"], best["dst"], strict=True))


def test_edges_graphs_and_embeddings_take_types():
    data = shop()
    table = data["edges"][2]["table"]
    data["edges"][2] |= {"table": table.append_column("label", pa.array(table["dst"].to_numpy() % 3))}
    result = train(data, task={"type": "edge_classification"}, model=SMALL, train={"epochs": 15, "lr": 0.02})
    assert result.metrics["test"]["accuracy"] > 0.9 and len(gm.load_model(result.model).predict()) == len(
        table
    )

    result = train(data, task={"type": "embedding", "node_type": "user"}, model=SMALL, train={"epochs": 1})
    assert len(gm.load_model(result.model).embed()) == 90

    graphs = np.arange(80)
    nodes = [{"type": name, "table": pa.table({"id": graphs, "graph_id": graphs})} for name in "ab"]
    edges = [
        {"relation": name, "src_type": "a", "dst_type": "b", "table": pa.table({"src": own, "dst": own})}
        for name, own in {"even": graphs[::2], "odd": graphs[1::2]}.items()
    ]
    data = {"nodes": nodes, "edges": edges, "graphs": pa.table({"graph_id": graphs, "label": graphs % 2})}
    result = train(data, task={"type": "graph_classification"}, model=SMALL, train={"epochs": 20, "lr": 0.02})
    assert result.metrics["test"]["accuracy"] == 1


def test_a_task_must_say_which_table_where_that_is_unclear():
    with pytest.raises(gm.InputError, match=r"task.relation.*'follows', 'buys', 'views'"):
        train(shop(), task={"type": "link_prediction"})
    with pytest.raises(gm.InputError, match="Did you mean 'user'"):
        train(shop(), task={"type": "node_classification", "node_type": "users"})
    with pytest.raises(gm.InputError, match=r"No node table has a column 'labl'\. Did you mean 'label'"):
        train(shop(), task={"type": "node_classification", "label": "labl"})


def test_links_to_the_only_node_of_a_type_are_refused():
    edges = {"table": pa.table({"src": range(40), "dst": [0] * 40}), "dst_type": "bank"}
    with pytest.raises(gm.InputError, match="only one bank node"):
        train({"edges": edges}, task={"type": "link_prediction"})


def test_imdb_beats_the_baseline_that_ignores_edges(public_graph):
    folder = Path(public_graph("imdb")["nodes"]).parent
    data = {
        "nodes": [
            {"type": name, "path": folder / f"nodes_{name}.parquet"}
            for name in ("movie", "actor", "director")
        ],
        "edges": [
            {
                "path": folder / f"edges_{who}_{does}_movie.parquet",
                "relation": does,
                "src_type": who,
                "dst_type": "movie",
            }
            for who, does in {"actor": "acts_in", "director": "directs"}.items()
        ],
    }
    sage, mlp = (
        train(data, model={"type": kind, "hidden": 32}, train={"epochs": 12}) for kind in ("sage", "mlp")
    )
    assert sage.metrics["test"]["accuracy"] > mlp.metrics["test"]["accuracy"] + 0.02


def test_a_loader_gives_each_type_its_own_columns_and_each_edge_its_relation(dgl):
    graph = imported(shop())
    loader = gm.Loader(graph, Neighbor(fanout=[2, 2]))
    batch, items = next(iter(loader)), loader.graph.nodes_of("item")
    is_item = batch.input_nodes >= items.start
    assert batch.x.shape[1] == loader.num_features == 1 + 5
    assert torch.equal(batch.x[:, 0], (~is_item).float()) and not batch.x[~is_item, 1:].any()
    assert np.array_equal(
        batch.x[is_item, 1:], items.matrix("features")[batch.input_nodes[is_item] - items.start]
    )
    assert batch.y.tolist() == [node % 3 for node in batch.ids.to_pylist()]
    heard = {loader.graph.flows[flow].name for flow in batch.to_dgl()[-1].edata[dgl.ETYPE]}
    assert heard == {"follows", "rev_buys", "rev_views"}


def test_narrow_types_lie_side_by_side_and_still_learn():
    data = shop()
    data["nodes"][1] |= {"table": data["nodes"][1]["table"].append_column("age", [np.arange(90) // 3 % 7])}
    result = train(data, model=SMALL, train={"epochs": 25, "lr": 0.02})
    inputs = gm.load_model(result.model).network.inputs
    assert inputs.width == 1 + 1 + 1 + 5 and not list(inputs.parameters())
    assert result.metrics["test"]["accuracy"] > 0.9
