"""Graphs stored in format 1 open for ever. The files in format-1/ are never written again."""

import json
import shutil
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pytest
from graphs import messages

import graphmill as gm
from graphmill.storage.manifest import Manifest, manifest_path

STORED = Path(__file__).parent / "format-1"
ITEMS = [(10, [1, 2]), (20, [3, 4]), (2**60, [0.5, -1])]
ANNS = [("ann", 10, 1.5, datetime(2024, 1, 1)), ("ann", 10, 2.5, datetime(2024, 1, 2))]
CYS = ("cy", 2**60, 4, datetime(2024, 1, 4))
SHOP = {
    1: {
        "user": [("ann", "a"), ("bo", "b"), ("cy", None), ("007", "a")],
        "item": ITEMS,
        "knows": [("ann", "bo"), ("bo", "cy"), ("cy", "cy"), ("ann", "007")],
        "buys": [*ANNS, ("bo", 20, 3, datetime(2024, 1, 3)), CYS],
    },
    2: {
        "user": [("ann", "a"), ("cy", "b"), ("007", "a"), ("di", "c")],
        "item": ITEMS,
        "knows": [("cy", "cy"), ("007", "di")],
        "buys": [*ANNS, CYS, ("di", 20, 5, datetime(2024, 1, 5))],
    },
}

pytestmark = pytest.mark.usefixtures("empty_cache")


def rows_of(table, *first):
    columns = [*first, *map(table.column, table.table.columns)]
    return list(zip(*(column.to_pylist() for column in columns), strict=True))


def content(graph):
    graph.verify()
    tables = {nodes.name: rows_of(nodes) for nodes in graph.types}
    for edges in graph.relations:
        tables[edges.name] = rows_of(edges, edges.src.ids_of(edges.ends[0]), edges.dst.ids_of(edges.ends[1]))
    return tables


@pytest.mark.parametrize("version", SHOP)
def test_a_graph_with_types_times_and_an_append(version):
    graph, expected = gm.open_graph(f"{STORED}/shop@{version}"), SHOP[version]
    assert content(graph) == expected
    assert (graph.num_nodes, graph.num_edges) == (7, len(expected["knows"] + expected["buys"]))
    assert graph.nodes_of("item").matrix("features").tolist() == [vector for _, vector in ITEMS]
    relations = [(r.name, r.directed, bool(r.time), r.src_type, r.dst_type) for r in graph.manifest.relations]
    assert relations == [("knows", False, False, "user", "user"), ("buys", True, True, "user", "item")]
    buys = graph.relations[1]
    assert buys.times.astype("datetime64[us]").tolist() == [row[3] for row in expected["buys"]]
    assert (buys.relation.src, buys.relation.dst, buys.relation.weight) == ("who", "what", "amount")
    assert messages(graph) == sorted(
        [
            *{("knows", *pair) for u, v in expected["knows"] for pair in [(u, v), (v, u)]},
            *(("buys", user, item) for user, item, *_ in expected["buys"]),
            *(("rev_buys", item, user) for user, item, *_ in expected["buys"]),
        ]
    )


def test_a_collection():
    graph = gm.open_graph(STORED / "collection")
    assert content(graph) == {"node": [(0, "y"), (1, "x"), (2, "y")], "edge": [(2, 0)]}
    assert (rows_of(graph.graphs), graph.graphs.of_nodes.tolist()) == ([("x", 0.5), ("y", 1.5)], [1, 0, 1])


def test_an_old_graph_can_be_appended_to():
    graph = gm.append(
        shutil.copytree(STORED / "shop", "shop"), nodes={"type": "user", "table": pa.table({"name": ["bo"]})}
    )
    assert content(graph) == SHOP[2] | {"user": [*SHOP[2]["user"], ("bo", None)]}


def test_ids_keep_the_keys_that_splits_and_learned_embeddings_rest_on():
    ann, item_10 = (nodes.keys[0] for nodes in gm.open_graph(STORED / "shop").types)
    assert (ann, item_10) == (-7071571245332286142, 3914890145750306602)


@pytest.mark.parametrize(("name", "version"), [("shop", 1), ("shop", 2), ("collection", 1)])
def test_the_manifest_has_the_same_fields(name, version):
    stored = json.loads((STORED / name / f"versions/{version:08}.json").read_text())
    assert Manifest.read(manifest_path(STORED / name, version)).model_dump(mode="json") == stored
