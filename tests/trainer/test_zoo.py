"""The classic models, each held to its formula, written node by node in float64."""

import dense
import numpy as np
import pyarrow as pa
import pytest
import torch
from graphs import imported, labelled_edges, train, vectors
from pydantic import TypeAdapter
from torch.nn import functional

import graphmill as gm
from graphmill.samplers import Full, Neighbor
from graphmill.samplers.whole import Enclosing
from graphmill.trainer.features import Encoder, Encoders
from graphmill.trainer.inference import layerwise
from graphmill.trainer.inference.scorer import Scorer
from graphmill.trainer.models import AnyArchitecture, Sides
from graphmill.trainer.side_inputs import SideInputs
from graphmill.trainer.sites.site import Site

NODES, WIDTH = 14, 4
RNG = np.random.default_rng(0)
X, E = RNG.normal(size=(NODES, 3)), RNG.normal(size=(30, 2))
SRC, DST = RNG.integers(NODES - 1, size=(2, 30))  # with loops and parallel edges; the last node is alone
SRC[1], DST[1] = SRC[0], DST[0]
DEGREES = torch.tensor(np.bincount(DST, minlength=NODES)).double()


def small_graph(order=slice(None), edge_order=slice(None)):
    nodes = pa.table({"id": np.arange(NODES)[order], "features": vectors(X[order])})
    edges = pa.table({"src": SRC[edge_order], "dst": DST[edge_order], "features": vectors(E[edge_order])})
    return imported({"nodes": nodes, "edges": edges}, directed=True, reverse=False)


def by_node(rule):
    """Make a layer of `rule(weights, own row, neighbours' rows, their edges' features, their degrees)`."""

    def layer(w, x):
        parts = [
            (x[v], x[SRC[v == DST]], torch.tensor(E[v == DST]), DEGREES[SRC[v == DST]]) for v in range(NODES)
        ]
        return torch.stack([rule(w, *part) for part in parts])

    return layer


def top(rows):
    return rows.amax(0) if len(rows) else rows.sum(0)


def mean(rows):
    return rows.sum(0) / max(1, len(rows))


def attention(w, own, others, edges, score):
    rows = torch.cat([own[None] @ w["weight"], others @ w["weight"] + edges @ w["edge_weight"]])
    rows = rows.view(len(rows), *w["attention"].shape[-2:])
    return (score(rows).softmax(0)[..., None] * rows).sum(0).flatten()


def gat(w, own, others, edges, _):
    a, b = w["attention"]
    return attention(w, own, others, edges, lambda z: functional.leaky_relu((z * a + z[0] * b).sum(2), 0.2))


def gatv2(w, own, others, edges, _):
    query = (own @ w["query"]).view_as(w["attention"])
    return attention(
        w, own, others, edges, lambda z: (functional.leaky_relu(z + query, 0.2) * w["attention"]).sum(2)
    )


def lstm(w, own, others, *_):
    messages = (others @ w["inner"] + w["inner_bias"]).relu()
    h = c = messages.sum(0) * 0
    for row in messages[messages.sum(1).argsort()]:
        gates = w["lstm.weight_ih_l0"] @ row + w["lstm.weight_hh_l0"] @ h
        i, f, g, o = (gates + w["lstm.bias_ih_l0"] + w["lstm.bias_hh_l0"]).chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
    return own @ w["own"] + h @ w["others"]


def pair_messages(w, own, others, edges):
    return others @ w["ends"][0] + own @ w["ends"][1] + edges @ w["edge_weight"]


def pna(w, own, others, edges, _):
    m, scale = pair_messages(w, own, others, edges), np.log1p(max(1, len(others))) / 1.3
    summary = torch.cat([mean(m), top(m), -top(-m), (mean((m - mean(m)) ** 2) + 1e-5).sqrt()])
    plain, amplified, attenuated = (summary @ w["others"]).chunk(3)
    return own @ w["own"] + plain + amplified * scale + attenuated / scale


def gcn(w, own, others, _, degrees):
    size = len(others) + 1
    return (own / size + (others / (size * (degrees[:, None] + 1)).sqrt()).sum(0)) @ w["weight"]


def walk_gcn(w, own, others, *_):
    return (own + others.sum(0)) / (len(others) + 1) @ w["weight"]


def gin(w, own, others, edges, _):
    heard = others @ w["weight"]
    heard = (heard + edges @ w["edge_weight"]).relu() if "edge_weight" in w else heard
    return (own @ w["weight"] + heard.sum(0) + w["inner_bias"]).relu() @ w["second"]


def mpnn(w, own, others, edges, _):
    return (
        own @ w["own"] + (pair_messages(w, own, others, edges) + w["inner_bias"]).relu().sum(0) @ w["others"]
    )


def pool(w, own, others, *_):
    return own @ w["own"] + top((others @ w["inner"] + w["inner_bias"]).relu()) @ w["others"]


def sage(reduce):
    return lambda w, own, others, *_: own @ w["weight"][0] + reduce(others) @ w["weight"][1]


def under(prefix, w):
    return {
        name.removeprefix(prefix).removeprefix("inner."): v
        for name, v in w.items()
        if name.startswith(prefix)
    }


def linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def norm(w, name, x):
    return functional.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])


def stack(rule, unit=False, jump=False, virtual=False, projects=False):
    projects = projects or jump or virtual

    def network(w, x):
        outputs = []
        for i in range(3):
            if virtual and i:
                v = under(f"virtual.{i - 1}.update.", w)
                x = x + linear(v, "3", norm(v, "1", linear(v, "0", x.mean(0))).relu())
            own = under(f"layers.{i}.", w)
            x = by_node(rule)(own, x) + own["bias"]
            if i < 2 or projects:
                x = (norm(own, "norm", x) if "norm.bias" in own else x).relu()
                x = functional.normalize(x, eps=1e-6) if unit else x
            outputs.insert(0, x)
        return linear(w, "output", torch.cat(outputs, 1) if jump else x) if projects else x

    return network


def ggnn(w, x):
    own, x = under("layers.0.", w), x @ w["layers.0.start"]
    for _ in range(3):
        heard = by_node(lambda w, _, others, *__: others.sum(0) @ w["weight"])(own, x)
        a = (heard @ own["gru.weight_ih"].T + own["gru.bias_ih"]).chunk(3, 1)
        b = (x @ own["gru.weight_hh"].T + own["gru.bias_hh"]).chunk(3, 1)
        reset, keep = (a[0] + b[0]).sigmoid(), (a[1] + b[1]).sigmoid()
        x = keep * x + (1 - keep) * (a[2] + reset * b[2]).tanh()
    return linear(w, "output", x)


def graphnet(**off):
    def update(w, name, state, **flows):
        heard = [part for flow, parts in flows.items() if flow not in off for part in parts]
        joined = torch.cat([state, *(part.expand(len(state), -1) for part in heard)], 1)
        return state + norm(w, f"{name}.3", linear(w, f"{name}.2", linear(w, f"{name}.0", joined).relu()))

    def network(w, x):
        v, e, g = x @ w["nodes"], torch.tensor(E) @ w["edges"][:2] + w["edges"][2], w["graphs"]
        for r in (f"rounds.{i}" for i in range(3)):
            e = update(w, f"{r}.edge", e, nodes_to_edges=[v[SRC], v[DST]], global_to_edges=[g])
            sums = torch.stack([e[node == DST].sum(0) for node in range(NODES)])
            v = update(w, f"{r}.node", v, edges_to_nodes=[sums], global_to_nodes=[g])
            g = update(w, f"{r}.graph", g, nodes_to_global=[v.mean(0)], edges_to_global=[sums.mean(0)])
        return linear(w, "output", torch.cat([v, g.expand_as(v)], 1))

    return {"type": "graphnet", **off}, network


def fixed_point(w, x):
    """Differentiated through every step, where ours keeps none."""
    drive, weight = x @ w["start"] + w["bias"], 0.7 * w["weight"] / torch.linalg.svdvals(w["weight"])[0]
    means = by_node(lambda w, own, others, *_: mean(others))(w, torch.eye(NODES).double())
    state = drive * 0
    for _ in range(60):
        state = (drive + means @ state @ weight).tanh()
    return linear(w, "output", state)


CASES = {
    "sage sum": ({"aggregator": "sum"}, stack(sage(lambda rows: rows.sum(0)))),
    "sage max": (
        {"aggregator": "max"},
        stack(lambda w, own, rows, *_: own @ w["own"] + top(rows) @ w["others"]),
    ),
    "sage pool": ({"aggregator": "pool"}, stack(pool)),
    "sage lstm": ({"aggregator": "lstm"}, stack(lstm)),
    "sage gcn": ({"aggregator": "gcn"}, stack(walk_gcn)),
    "sage l2": ({"l2_norm": True}, stack(sage(mean), unit=True)),
    "jumping": ({"jumping_knowledge": True}, stack(sage(mean), jump=True)),
    "virtual": ({"virtual_node": True}, stack(sage(mean), virtual=True)),
    "gcn": ({"type": "gcn"}, stack(gcn)),
    "gcn walk": ({"type": "gcn", "normalisation": "random_walk"}, stack(walk_gcn)),
    "gat edges": ({"type": "gat", "heads": 2}, stack(gat)),
    "gatv2": ({"type": "gatv2", "heads": 2}, stack(gatv2)),
    "gin": ({"type": "gin"}, stack(gin, projects=True)),
    "gin edges": ({"type": "gin"}, stack(gin, projects=True)),
    "pna": ({"type": "pna", "log_degree": 1.3}, stack(pna)),
    "mpnn": ({"type": "mpnn"}, stack(mpnn, projects=True)),
    "mlp": ({"type": "mlp"}, stack(lambda w, own, *_: own @ w["weight"])),
    "ggnn": ({"type": "ggnn"}, ggnn),
    "graphnet": graphnet(),
    "graphnet, three flows": graphnet(global_to_edges=False, edges_to_nodes=False, nodes_to_global=False),
    "graphnet, the other three": graphnet(nodes_to_edges=False, global_to_nodes=False, edges_to_global=False),
    "fixed_point": ({"type": "fixed_point", "layers": 1, "contraction": 0.7, "tolerance": 1e-7}, fixed_point),
}
every_model = pytest.mark.parametrize("name", CASES)


def edge_encoders(graph):
    return Encoders(edges={"edge": Encoder.fit(graph.edges, np.arange(graph.num_edges))})


def built(name, graph):
    model = TypeAdapter(AnyArchitecture).validate_python({"layers": 3, "hidden": WIDTH} | CASES[name][0])
    torch.manual_seed(1)  # at 0, one of graphnet's gradients is ill-conditioned in float32
    network = model.build(3, 2, Sides(edges=0 if name == "gin" else 2))
    for parameter in network.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    side_inputs = SideInputs(edge_encoders(graph), model.reads_degrees, model.reads_edge_features)
    return model, network.eval(), side_inputs


@every_model
def test_outputs_and_gradients_match_the_formula(name):
    graph = small_graph()
    model, network, side_inputs = built(name, graph)
    sampler = (Enclosing if model.needs_whole_graphs else Full)(layers=model.layers)
    blocks = side_inputs.add_to_batch(graph, sampler.sample(graph, np.arange(NODES), key=0)).blocks
    names, values = zip(*network.named_parameters(), strict=True)

    def run(function):
        # A switched-off flow leaves weights unused, and these zeros give them a gradient.
        return lambda x, *w: function(dict(zip(names, w, strict=True)), x) + 0 * sum(part.sum() for part in w)

    ours = run(lambda w, x: torch.func.functional_call(network, w, (x, blocks)))
    dense.assert_same_with_gradients(ours, run(CASES[name][1]), torch.tensor(X), *values)


@every_model
def test_inference_matches_the_formula_in_any_order_of_nodes_and_edges(name, monkeypatch):
    monkeypatch.setattr(layerwise, "_CHUNK_EDGES", 8)
    graph = small_graph(order := RNG.permutation(NODES), RNG.permutation(30))
    model, network, side_inputs = built(name, graph)
    scorer = Scorer(Site(graph, torch.tensor(graph.matrix("features")), None, None), model, side_inputs, None)
    expected = CASES[name][1]({k: v.double() for k, v in network.state_dict().items()}, torch.tensor(X))
    for nodes in (np.arange(NODES, dtype=np.int32), np.array([2, 9], np.int32)):
        dense.assert_close(
            torch.cat([out for _, out in scorer.of_nodes(nodes)(network)]), expected[order[nodes]]
        )


@pytest.mark.parametrize("name", ["gatv2", "mpnn", "pna"])
@pytest.mark.parametrize("seeds", [[9, 2], range(NODES)[::-1]], ids=["few", "all"])
def test_training_maps_only_the_destinations_and_agrees_with_inference(name, seeds):
    graph, settings = small_graph(), {"layers": 2, "hidden": WIDTH, "residual": True} | CASES[name][0]
    torch.manual_seed(0)
    layer = TypeAdapter(AnyArchitecture).validate_python(settings).build(3, 2).eval().layers[0]
    batch = Neighbor(fanout=[2]).sample(graph, np.array(seeds), key=0)
    (block,), x = SideInputs(Encoders(), True).add_to_batch(graph, batch).blocks, torch.tensor(X).float()
    torch.testing.assert_close(layer(x, block), layer.from_prepared(layer.prepare(x), block))


@pytest.mark.parametrize("name", ["gcn", "gcn walk", "sage sum"])
def test_a_sampled_layer_is_unbiased(name):
    graph = small_graph()
    _, network, side_inputs = built(name, graph)
    layer, x = network.layers[0], torch.tensor(X).float()

    def messages(fanout, key):
        (block,) = side_inputs.add_to_batch(
            graph, Neighbor(fanout=[fanout]).sample(graph, np.arange(NODES), key)
        ).blocks
        return layer.pass_then_project(x, block).detach()

    draws = torch.stack([messages(1, key) for key in range(600)])
    assert draws.std(0).max() > 0.3
    assert ((draws.mean(0) - messages(-1, 0)).abs() <= 4.5 * draws.std(0) / 600**0.5 + 1e-4).all()


def test_a_sample_reaches_each_of_two_parallel_edges():
    edges = pa.table({"src": [0, 0], "dst": [1, 1], "features": vectors([[1], [2]])})
    graph = imported({"edges": edges}, directed=True, reverse=False)
    side_inputs = SideInputs(edge_encoders(graph), edges_in_blocks=True)
    batches = (
        side_inputs.add_to_batch(graph, Neighbor(fanout=[1]).sample(graph, graph.find([1]), key), key)
        for key in range(8)
    )
    assert {float(batch.blocks[0].edge_features) for batch in batches} == {1, 2}


@every_model
def test_every_model_trains_on_reweighted_subgraphs_and_on_no_edges(name):
    tables, model = labelled_edges(nodes=30, degree=1), {"layers": 2, "hidden": WIDTH} | CASES[name][0]
    is_whole = TypeAdapter(AnyArchitecture).validate_python(model).needs_whole_graphs
    sampler = "full" if is_whole else {"type": "cluster", "diagonal": 1, "clusters": 3, "batch_size": 5}
    data = tables | {"edges": {"table": tables["edges"], "features": ["amount"]}}
    trained = gm.load_model(train(data, model=model, sampler=sampler, train={"max_steps": 2}).model)
    alone = tables | {"edges": tables["edges"][:0]}
    assert np.isfinite(trained.predict(imported(alone))["score_class 0"]).all()
    assert np.isfinite(train(alone, model=model, train={"max_steps": 2}).metrics["test"]["loss"])
