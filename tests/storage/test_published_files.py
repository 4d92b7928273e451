"""`graphmill import` on files as their publishers saved them."""

import gzip
import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import graphmill as gm
from graphmill.cli import app

PRODUCTS = {
    "raw/edge": "0,1\n2,1\n",
    "raw/num-node-list": "4\n",
    "raw/num-edge-list": "2\n",
    "raw/node-feat": "1,0\n0,1\n0.5,2\n3,3\n",
    "raw/node-label": "1\n0\n\n2\n",
    "raw/node_year": "2001\n2002\n2003\n2004\n",
    "split/sales_ranking/train": "3\n",
    "split/sales_ranking/valid": "0\n",
    "split/sales_ranking/test": "1\n",
    "mapping/labelidx2productcategory": "label idx,product category\n",
}


def import_(*words):
    CliRunner().invoke(app, ["import", *map(str, words), "--out", "graph"], catch_exceptions=False)
    return gm.open_graph("graph")


def write_ogb(files):
    for name, text in files.items():
        (path := Path("ogb", f"{name}.csv.gz")).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()))
    return "ogb"


@pytest.fixture
def raw(public_graph):
    return Path(os.environ["GRAPHMILL_REFERENCE"], "data", "raw")


def test_ogbs_layout_for_one_graph():
    graph = import_(write_ogb(PRODUCTS), "data.directed=true")
    assert (graph.relation.directed, [end.tolist() for end in graph.edges.ends]) == (True, [[0, 2], [1, 1]])
    assert {name: graph.column(name).to_pylist() for name in graph.node_type.columns} == {
        "id": [0, 1, 2, 3],
        "features": [[1, 0], [0, 1], [0.5, 2], [3, 3]],
        "label": [1, 0, None, 2],
        "year": [2001, 2002, 2003, 2004],
        "split": ["val", "test", None, "train"],
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"raw/node-label": "1\n"}, "node-label.csv.gz has fewer rows than the 4"),
        ({"raw/edge": "0,1\n1,2\n2,3\n"}, "edge.csv.gz has more rows than the 2"),
        ({"raw/edge": "0,1\n1,4\n"}, "pairs of nodes that their graphs have"),
        ({"split/sales_ranking/test": "4\n"}, "test.csv.gz must hold numbers from 0 to 3"),
        ({"raw/num-node-list": "-4\n"}, "num-node-list.csv.gz must hold"),
        ({"raw/num-node-dict": "paper\n4\n"}, "typed or binary"),
        ({"other/raw/edge": "0,1\n"}, "both OGB data sets"),
    ],
)
def test_a_damaged_ogb_folder_is_named(change, message):
    with pytest.raises(gm.InputError, match=message):
        import_(write_ogb(PRODUCTS | change))


def test_the_id_column_is_the_one_that_edges_refer_to():
    Path("e.csv").write_text("from,to\n0,1\n1,2\n")
    tables = "--nodes", "n.csv", "--edges", "e.csv"
    for header, rows, expected in [
        ("id,new_id", "2,2\n70,0\n80,1", "new_id"),
        ("paperId,venue_id", "0,1\n1,1\n2,0", "paperId"),
        ("id,node_id,other_id", "0,0,1\n1,1,2\n2,2,3", "id"),
    ]:
        Path("n.csv").write_text(f"{header}\n{rows}\n")
        assert import_(*tables, "--unknown-nodes", "add").node_type.id == expected
    Path("n.csv").write_text("id,new_id\n0,2\n1,0\n2,1\n")
    with pytest.raises(gm.InputError, match="any of the columns 'id', 'new_id'"):
        import_(*tables)
    assert import_(*tables, "--id", "new_id").ids.to_pylist() == [2, 0, 1]


def test_cora(raw):
    graph = import_("--nodes", raw / "cora/cora.content", "--edges", raw / "cora/cora.cites")
    assert (graph.num_nodes, graph.num_edges, graph.relation.collapsed) == (2708, 5278, 5429 - 5278)
    assert (graph.matrix("features").shape[1], len(graph.column("label").unique())) == (1433, 7)


def test_snap_and_twitch(raw):
    graph = import_("--edges", raw / "snap_ca_grqc/CA-GrQc.txt")
    assert (graph.num_nodes, graph.num_edges + graph.relation.collapsed) == (5242, 28_980)
    twitch = raw / "musae_twitch_ptbr"
    graph = import_("--nodes", twitch / "PTBR_target.csv", "--edges", twitch / "PTBR_edges.csv")
    assert (graph.node_type.id, graph.num_nodes, graph.num_edges) == ("new_id", 1912, 31_299)


def test_molbace_is_the_same_as_its_plain_tables(raw):
    graph = import_(raw / "ogbg_molbace")
    nodes, edges, graphs = (
        pq.read_table(raw.parent / f"ogbg_molbace/{n}.parquet") for n in ("nodes", "edges", "graphs")
    )
    assert [graph.column(name).to_pylist() for name in graph.node_type.columns] == [
        *nodes.to_pydict().values()
    ]
    stored = [
        *(end.tolist() for end in graph.edges.ends),
        *(graph.edges.column(n).to_pylist() for n in graph.relation.columns),
    ]
    assert sorted(zip(*stored, strict=True)) == sorted(zip(*edges.to_pydict().values(), strict=True))
    for name in ("graph_id", "label", "split"):
        assert graph.graphs.column(name).to_pylist() == graphs[name].to_pylist()
