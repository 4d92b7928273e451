from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from graphs import communities, edge_list, imported, messages, shop, vectors

import graphmill as gm
from graphmill.deploy.cleaning import collect_garbage
from graphmill.storage.graph_parts import NodeRange


def node_table(ids, rng):
    ids = list(ids)
    columns = {"features": vectors(rng.normal(size=(len(ids), 300))), "label": rng.integers(9, size=len(ids))}
    return pa.table({"id": ids, **columns})


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_history_of_changes_equals_an_import_of_its_result(directed, weighted):
    rng = np.random.default_rng(0)

    def edge_table(ids, count):
        ends = {end: rng.choice(ids, count) for end in ("src", "dst")}
        return pa.table(ends | ({"w": rng.random(count)} if weighted else {}))

    def pair(row):
        return (row["src"], row["dst"]) if directed else tuple(sorted([row["src"], row["dst"]]))

    tables = {"nodes": node_table(range(40), rng), "edges": edge_table(range(40), 600)}
    graph = imported(tables, directed=directed, memory="64KiB", clusters=3)
    nodes, edges = {row["id"]: row for row in tables["nodes"].to_pylist()}, tables["edges"].to_pylist()
    first = edge_list(graph)
    for _ in range(4):
        change = {
            "delete_nodes": pa.table({"id": rng.choice(50, 4)}),
            "delete_edges": edge_table(range(50), 150),
        }
        gone, cut = (
            set(change["delete_nodes"]["id"].to_pylist()),
            set(map(pair, change["delete_edges"].to_pylist())),
        )
        nodes = {key: row for key, row in nodes.items() if key not in gone}
        edges = [row for row in edges if not ({row["src"], row["dst"]} & gone or pair(row) in cut)]
        change["nodes"] = node_table(rng.choice(50, 15, replace=False), rng)
        nodes |= {row["id"]: row for row in change["nodes"].to_pylist()}
        change["edges"] = edge_table(list(nodes), 150)
        edges += change["edges"].to_pylist()
        gm.append(graph.path, **change)
        labels = [{"id": int(key), "label": 99} for key in rng.choice(list(nodes), 5, replace=False)]
        nodes |= {row["id"]: nodes[row["id"]] | row for row in labels}
        graph = gm.append(graph.path, nodes=pa.Table.from_pylist(labels))

        final = {"nodes": pa.Table.from_pylist(list(nodes.values())), "edges": pa.Table.from_pylist(edges)}
        expected, ids = imported(final, directed=directed), graph.ids.to_pylist()
        assert (graph.num_nodes, graph.num_edges) == (expected.num_nodes, expected.num_edges)
        assert edge_list(graph) == edge_list(expected)
        assert graph.column("label").to_pylist() == [nodes[key]["label"] for key in ids]
        assert graph.matrix("features").tolist() == [nodes[key]["features"] for key in ids]
        assert np.array_equal(
            NodeRange(graph, range(7, 30)).matrix("features"), graph.matrix("features")[7:30]
        )
        if weighted:
            assert Counter(graph.edges.column("w").to_pylist()) == Counter(row["w"] for row in edges)
    graph.verify()
    assert edge_list(gm.open_graph(f"{graph.path}@1")) == first


@pytest.mark.parametrize("settings", [{}, {"directed": True}, {"directed": True, "reverse": False}])
def test_changes_to_several_types_equal_an_import_of_their_result(settings):
    rng = np.random.default_rng(0)
    ends = {"made": ("item", "user"), "knows": ("user", "user"), "buys": ("user", "item")}

    def node_tables(ids):
        return [
            {"type": kind, "table": pa.table({"id": list(own), "label": list(own.values())})}
            for kind, own in ids.items()
        ]

    def edge_tables(pairs):
        for name, own in pairs.items():
            table = pa.table({"src": [u for u, _ in own], "dst": [v for _, v in own]})
            yield {"relation": name, "table": table.append_column("w", table[0]) if name == "buys" else table}

    def whole():
        tables = [
            table | dict(zip(("src_type", "dst_type"), ends[table["relation"]], strict=True))
            for table in edge_tables(edges)
        ]
        return imported({"nodes": node_tables(nodes), "edges": tables}, **settings)

    def some_nodes(count):
        return {
            kind: {int(key): int(rng.integers(99)) for key in rng.choice(most, count, replace=False)}
            for kind, most in (("item", 14), ("user", 20))
        }

    def some_edges(count):
        return {
            name: list(zip(*(rng.choice(list(nodes[kind]), count).tolist() for kind in kinds), strict=True))
            for name, kinds in ends.items()
        }

    nodes = some_nodes(10)
    edges = some_edges(60)
    graph = whole()
    for _ in range(3):
        gone, cut, given = some_nodes(2), some_edges(20), some_nodes(5)
        for kind, own in nodes.items():
            nodes[kind] = {key: label for key, label in own.items() if key not in gone[kind]} | given[kind]
        added = some_edges(30)
        for name, (src, dst) in ends.items():
            pairs = cut[name] + [(v, u) for u, v in cut[name] if src == dst and not settings]
            kept = [
                (u, v) for u, v in edges[name] if not (u in gone[src] or v in gone[dst] or (u, v) in pairs)
            ]
            edges[name] = kept + added[name]
        graph = gm.append(
            graph.path,
            delete_nodes=node_tables(gone),
            delete_edges=list(edge_tables(cut)),
            nodes=node_tables(given),
            edges=list(edge_tables(added)),
        )
        expected = whole()
        assert [table.count for table in graph.relations] == [table.count for table in expected.relations]
        assert messages(graph) == messages(expected)
        for table in graph.types:
            labels = zip(table.ids.to_pylist(), table.column("label").to_pylist(), strict=True)
            assert (dict(labels), table.count) == (nodes[table.name], len(nodes[table.name]))


def test_with_several_relations_a_table_names_its_own():
    graph, table = imported(shop()), pa.table({"src": [0], "dst": [0]})
    for edges, message in [
        (table, "must name its relation. Choose from: 'follows', 'buys', 'views'"),
        ({"table": table, "relation": "buy"}, "Did you mean 'buys'"),
        ([{"table": table, "relation": "buys"}] * 2, "Two appended tables have the relation 'buys'"),
    ]:
        with pytest.raises(gm.InputError, match=message):
            gm.append(graph.path, edges=edges)


def test_appended_text_stays_text_though_it_looks_like_numbers():
    nodes = pa.table({"id": [0, 1], "code": ["1.10", "a"], "label": ["TRUE", "maybe"]})
    graph = imported({"nodes": nodes, "edges": pa.table({"src": [0], "dst": [1]})})
    Path("new.csv").write_text("id,code,label\n2,1.10,TRUE\n3,2.50,\n")
    graph = gm.append(graph.path, nodes="new.csv")
    assert graph.column("code").to_pylist() == ["1.10", "a", "1.10", "2.50"]
    assert graph.column("label").to_pylist() == ["TRUE", "maybe", "TRUE", None]


def test_an_update_cannot_take_away_a_time():
    nodes = {"table": pa.table({"id": [0, 1], "born": [5, 6]}), "time": "born"}
    graph = imported({"nodes": nodes, "edges": pa.table({"src": [0], "dst": [1]})})
    with pytest.raises(gm.InputError, match="'born' has no time in row 2"):
        gm.append(graph.path, nodes=pa.table({"id": [0, 1], "born": [5, None]}))


def test_a_deletion_is_not_taken_from_the_cache_of_a_graph_with_another_direction():
    edges = pa.table({"src": [0, 1, 1], "dst": [1, 0, 2], "w": [1, 2, 3]})
    for directed, left in [(True, [2, 3]), (False, [3])]:
        graph = gm.append(imported({"edges": edges}, directed=directed).path, delete_edges=edges[:1])
        assert sorted(graph.edges.column("w").to_pylist()) == left


def test_what_is_written_follows_the_change():
    graph = imported(communities(6000, width=64))
    label = pa.table({"id": ["n1"], "label": ["class 9"]})
    grown = gm.append(graph.path, nodes=label, edges=pa.table({"src": ["n1"], "dst": ["n2"]}))
    assert 0 < grown.info()["bytes"] - graph.info()["bytes"] < graph.info()["bytes"] / 100


def test_appends_at_the_same_time_all_land():
    graph = imported({"edges": pa.table({"src": [0], "dst": [1]})})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: gm.append(graph.path, edges=pa.table({"src": [0], "dst": [n]})), range(2, 6)))
    grown = gm.open_graph(graph.path)
    assert grown.version == 5
    assert edge_list(grown) == sorted(pair for n in range(1, 6) for pair in [(0, n), (n, 0)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "give nodes, edges"),
        ({"edges": {"src": ["n1"], "dst": ["nobody"]}}, "1 of 1 .* 'nobody'.*--unknown-nodes"),
        ({"edges": {"from": ["n1"], "dst": ["n2"]}}, "no column 'src'"),
        ({"nodes": {"id": ["new"], "label": ["class 1"]}}, "New nodes need the feature column 'features'"),
        ({"nodes": {"id": ["n1", "n1"], "label": ["a", "b"]}}, "repeat an id.*'n1'"),
        ({"nodes": {"id": ["n1"], "lable": ["a"]}}, "Did you mean 'label'"),
        ({"nodes": {"id": ["n1"], "features": [[1.0]]}}, "'features' holds .* the graph's are"),
        ({"nodes": {"id": ["n1"], "features": [[np.nan] * 8]}}, "finite"),
        ({"delete_nodes": {"id": [f"n{n}" for n in range(30)]}}, "every node"),
    ],
)
def test_a_bad_change_is_named_and_leaves_nothing(change, message):
    graph = imported(communities(30))
    before = sorted(Path(graph.path).rglob("*"))
    with pytest.raises(gm.InputError, match=message):
        gm.append(graph.path, **{name: pa.table(columns) for name, columns in change.items()})
    assert sorted(Path(graph.path).rglob("*")) == before


@pytest.mark.parametrize("place", ["folder", "s3"])
def test_gc_frees_only_what_nothing_kept_needs(place, request):
    home = request.getfixturevalue("s3") if place == "s3" else "home"
    graph, job = f"{home}/outside", {"task": "node_classification", "train": {"epochs": 1}}
    results = []
    for seed in range(3):
        gm.import_graph(communities(60, seed=seed), graph)
        results.append(gm.train(job | {"graph": graph, "release": {"promote": not seed}}, workspace=home))
    gm.import_graph(communities(60, seed=3), graph)
    newest = edge_list(gm.append(graph, edges=pa.table({"src": ["n1"], "dst": ["n1"]})))
    assert collect_garbage([graph], workspace=home, keep=1)["files"] == 0  # all is young

    planned = collect_garbage([graph], workspace=home, keep=1, hours=-1, dry_run=True)
    assert collect_garbage([graph], workspace=home, keep=1, hours=-1) == planned
    assert (planned["runs"], planned["versions"]) == ([results[1].run], 2)
    for version in (1, 3, 5):
        gm.open_graph(f"{graph}@{version}").verify()
    assert edge_list(gm.open_graph(graph)) == newest
    assert len(gm.load_model("model", workspace=home).predict()) == 60
    with pytest.raises(gm.InputError, match=r"model@2 was deleted by `graphmill gc`"):
        gm.load_model("model@2", workspace=home)


def test_cleaning_keeps_the_versions_that_jobs_name_however_they_spell_the_path():
    for seed in range(4):
        gm.import_graph(communities(30, seed=seed), "graph")
    Path("jobs").mkdir()
    job = {"task": "node_classification", "train": {"max_steps": 1}}
    gm.train(job | {"graph": "jobs/../graph@1"}, progress=False)
    gm.Scheduler().add(gm.Job(**job, graph="graph@2"), "0 3 * * *")
    assert collect_garbage(["graph"], keep=1, hours=-1)["versions"] == 1
    for version in (1, 2, 4):
        gm.open_graph(f"graph@{version}").verify()
