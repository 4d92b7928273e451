from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from graphs import imported, messages, shop

import graphmill as gm
from graphmill.storage.graph_parts import edges_into


def expected(data, directed=False, reverse=True):
    found = []
    for source in data["edges"]:
        name, is_bipartite = source["relation"], source["src_type"] != source["dst_type"]
        for u, v in zip(*(source["table"][end].to_pylist() for end in ("src", "dst")), strict=True):
            found.append((name, u, v))
            if not (directed or is_bipartite):
                found += [(name, v, u)] * (u != v)
            elif reverse:
                found.append((f"rev_{name}", v, u))
    return sorted(found)


@pytest.mark.parametrize("settings", [{}, {"directed": True}, {"directed": True, "reverse": False}])
@pytest.mark.parametrize("timed", [False, True])
def test_every_order_of_the_tables_has_the_same_messages(settings, timed):
    data = shop(timed=timed)
    graph = imported(data, clusters=4, memory=2**16, **settings)
    assert (graph.num_nodes, graph.num_edges) == (150, 13 * 90)
    assert graph.info()["relations"]["buys"]["count"] == 6 * 90
    for view in (graph, graph.focus("user"), graph.focus(relation="views")):
        assert messages(view) == expected(data, **settings)
    shards = [edges_into(graph, span) for span in (range(70), range(70, 150))]
    assert np.array_equal(np.concatenate([shard.neighbours for shard in shards]), graph.neighbours)


def test_each_message_knows_its_edge_its_weight_and_its_time():
    graph = imported(shop(timed=True)).focus(relation="buys")
    topology = graph.topology
    time, amount = (
        np.concatenate([edges.column(name) for edges in graph.relations]) for name in ("time", "amount")
    )
    assert np.array_equal(topology.times, time[topology.rows])
    assert np.allclose(topology.weights, amount[topology.rows])
    assert all((np.diff(part) >= 0).all() for part in np.split(topology.times, topology.segments[1:-1]))


def test_an_edge_is_never_older_than_its_ends():
    nodes = pa.table({"id": [0, 1, 2], "born": ["2020-01-01", "2021-01-01", "2019-01-01"]})
    edges = pa.table({"src": [0, 0], "dst": [1, 2], "at": [date(2020, 6, 1)] * 2})
    graph = imported({"nodes": {"table": nodes, "time": "born"}, "edges": {"table": edges, "time": "at"}})
    days = graph.edges.times.astype("datetime64[us]").astype("datetime64[D]")
    assert days.tolist() == [date(2021, 1, 1), date(2020, 6, 1)]


def test_a_type_with_no_table_has_the_nodes_that_edges_name():
    data = shop()
    graph = imported(data | {"nodes": data["nodes"][1:]})
    assert messages(graph) == expected(data)


def test_a_table_may_have_a_direction_of_its_own():
    data = shop()
    own = data | {"edges": [data["edges"][0] | {"directed": True}, *data["edges"][1:]]}
    assert messages(imported(own)) == expected(data, directed=True)


def spoiled(column, values, **roles):
    data = shop(timed=True)
    table = data["edges"][1]["table"]
    data["edges"][1] |= roles | {
        "table": table.set_column(table.column_names.index(column), column, values(table[column]))
    }
    return data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (spoiled("dst", lambda dst: pc.add(dst, 30)), "not in the user or item table"),
        (spoiled("time", lambda time: pc.if_else(pc.equal(time, 7), None, time)), "has no time in row"),
        (spoiled("time", lambda time: pa.array(["3/4/21"] * len(time))), "numbers.*dates"),
        (spoiled("time", lambda time: time.cast(pa.timestamp("s"))), "cannot be compared"),
        (spoiled("time", lambda time: time, relation="views"), "two tables have the relation 'views'"),
        (shop() | {"reverse": False}, "needs `directed: true`"),
        (shop() | {"edges": [shop()["edges"][1] | {"dst_type": "items"}]}, "'items', which has no table"),
    ],
)
def test_faults_are_named(data, message):
    with pytest.raises(gm.InputError, match=message):
        imported(data)
