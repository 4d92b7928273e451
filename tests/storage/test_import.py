import gzip
import shutil
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from graphs import communities, edge_list, from_edges, imported, vectors

import graphmill as gm
from graphmill.common.threads import limit_threads
from graphmill.storage.importer import import_tables
from graphmill.storage.sources import Data


def files(**texts):
    for name, text in texts.items():
        Path(f"{name}.csv").write_text(text)
    return {name: f"{name}.csv" for name in texts}


@pytest.mark.parametrize("seed", range(12))
def test_random_tables_give_the_edges_that_a_set_would(seed):
    rng = np.random.default_rng(seed)
    directed, as_text, weighted = seed % 2 == 1, seed % 3 == 0, seed % 4 >= 2
    numbers = rng.choice(2**40, 300, replace=False) - 2**39
    ids = [f"é {number}" for number in numbers] if as_text else numbers.tolist()
    src, dst = ([ids[i] for i in (300 * rng.random(5000) ** 3).astype(int)] for _ in range(2))
    edges = pa.table({"src": src, "dst": dst} | ({"w": np.arange(5000)} if weighted else {}))
    graph = imported(
        {"nodes": pa.table({"id": ids}), "edges": edges},
        directed=directed,
        reverse=not directed,
        memory=2**18,
        clusters=1 + seed % 5,
    )

    pairs = list(zip(src, dst, strict=True))
    kept = pairs if weighted else {pair if directed else tuple(sorted(pair)) for pair in pairs}
    assert edge_list(graph) == sorted([*kept, *((v, u) for u, v in kept if u != v and not directed)])
    assert (graph.num_edges, graph.info()["collapsed_edges"]) == (len(kept), 5000 - len(kept))
    assert len(graph.relation.partitions) > 1
    if weighted:  # each attribute stays with its edge, in files that other engines read
        paths = [str(graph.path / partition.path) for partition in graph.relation.partitions]
        rows = duckdb.read_parquet(paths).order("w").select("_src, _dst").fetchall()
        stored = graph.ids.to_pylist()
        assert [(stored[u], stored[v]) for u, v in rows] == pairs


@pytest.mark.parametrize("partitioner", ["fast", "metis"])
def test_nodes_are_stored_cluster_by_cluster_with_their_own_columns(partitioner):
    tables = communities(900)
    listed = tables["nodes"][:800]
    settings = {"clusters": 3, "partitioner": partitioner, "unknown_nodes": "add", "memory": 2**17}
    graph = imported(tables | {"nodes": listed}, **settings)
    rows = graph.find(listed["id"])
    assert graph.column("label").take(rows).equals(listed["label"])
    assert graph.matrix("features")[rows].tolist() == listed["features"].to_pylist()
    assert not np.delete(graph.matrix("features"), rows, axis=0).any()
    assert edge_list(graph) == edge_list(imported(tables))

    third = np.arange(900) // 300
    crossing = np.mean(np.repeat(third, np.diff(graph.offsets)) != third[graph.neighbours])
    assert crossing == pytest.approx(graph.info()["cut"], abs=0.05)
    assert (graph.info()["cut"] < 0.15, graph.info()["balance"] <= 1.05) == (True, True)


@pytest.mark.parametrize(("shape", "clusters"), [("scattered", 16), ("local", 1), ("star", 1)])
def test_only_a_graph_whose_edges_are_scattered_is_clustered_by_default(shape, clusters):
    nodes = np.arange(2**16)
    chain = np.random.default_rng(0).permutation(nodes) if shape == "scattered" else nodes
    graph = from_edges(len(nodes), chain[1:], 0 * chain[1:] if shape == "star" else chain[:-1])
    assert graph.info()["clusters"] == clusters


@pytest.mark.parametrize("clusters", [1, 4])
def test_threads_and_memory_change_no_order(empty_cache, clusters):
    src, dst = np.random.default_rng(0).integers(1500, size=(2, 150_000))
    results = []
    for threads, memory in [(1, "1GiB"), (4, "1GiB"), (3, "8MiB")]:
        shutil.rmtree(empty_cache, ignore_errors=True)
        with limit_threads(threads):
            graph = from_edges(1500, src, dst, np.arange(len(src)), clusters=clusters, memory=memory)
        results.append([graph.ids.to_numpy(), graph.edges.column("w").to_numpy(), graph.neighbours])
    assert all(map(np.array_equal, results[0] * 2, results[1] + results[2]))

    numbers = graph.find(np.arange(1500))
    assert np.array_equal(results[0][1], np.lexsort([numbers[src], numbers[dst]]))  # ties keep their order
    ends = np.stack(graph.edges.ends, axis=1)
    is_message = np.stack([np.ones(len(ends), bool), ends[:, 0] != ends[:, 1]], axis=1)
    in_turn = np.argsort(ends[:, ::-1][is_message], kind="stable")
    assert np.array_equal(graph.neighbours, ends[is_message][in_turn])


@pytest.mark.parametrize("clusters", [1, 3])
def test_the_matrix_that_import_fills_is_the_one_in_the_partitions(empty_cache, tmp_path, clusters):
    tables = communities(900)
    settings = {"nodes": tables["nodes"][:800], "unknown_nodes": "add", "clusters": clusters, "memory": 2**17}
    graph = import_tables(Data(**tables | settings), tmp_path / "graph")
    (filled,) = empty_cache.glob("matrix-*/data.arrow")
    content = filled.read_bytes()
    shutil.rmtree(empty_cache)
    graph.matrix("features")
    assert filled.read_bytes() == content


def test_a_bad_vector_in_a_late_row_leaves_no_draft(empty_cache):
    features = np.ones((900, 8))
    features[-1] = np.nan
    nodes = pa.table({"id": np.arange(900), "features": vectors(features)})
    with pytest.raises(gm.InputError, match="nan in row 900"):
        imported({"nodes": nodes, "edges": pa.table({"src": [0], "dst": [1]})}, memory=2**17)
    assert not list((empty_cache.parent / "scratch").iterdir())


def test_words_in_lists_of_a_fixed_size_are_no_vector():
    words = pa.array([["a", "b"], ["c", "d"]], pa.list_(pa.string(), 2))
    graph = imported(
        {"nodes": pa.table({"id": [0, 1], "features": words}), "edges": pa.table({"src": [0], "dst": [1]})}
    )
    assert graph.take(["features"], np.arange(2))[0].to_pylist() == words.to_pylist()


def test_one_hubs_edges_spread_over_small_partitions():
    graph = from_edges(20_001, range(20_000), [20_000] * 20_000, memory=2**18)
    assert max(partition.rows for partition in graph.relation.partitions) <= 2 * 2**18 // 32 // 8
    assert np.diff(graph.offsets)[-1] == 20_000


@pytest.mark.parametrize("form", ["csv", "tsv.gz", "folder", "glob", "hive", "pandas", "dictionary"])
def test_every_form_of_a_table_gives_the_same_graph(form):
    tables = communities(90)
    nodes, edges = tables["nodes"], tables["edges"]
    if form in ("csv", "tsv.gz"):
        text = nodes.set_column(1, "features", pa.array(map(str, nodes["features"].to_pylist())))
        for name, table in {"nodes": text, "edges": edges}.items():
            with (open if form == "csv" else gzip.open)(f"{name}[1].{form}", "wb") as file:
                pa.csv.write_csv(table, file, pa.csv.WriteOptions(delimiter="," if form == "csv" else "\t"))
        given = {"nodes": f"nodes[1].{form}", "edges": f"edges[1].{form}"}
    elif form in ("folder", "glob"):
        Path("parts").mkdir()
        Path("parts/_SUCCESS").touch()
        for i, part in enumerate([edges[:100], edges[:0], edges[100:]]):
            pq.write_table(part, f"parts/{i}.parquet")
        given = {"nodes": nodes, "edges": "parts" if form == "folder" else "parts/*"}
    elif form == "hive":
        pq.write_to_dataset(nodes, "nodes", partition_cols=["split"])
        given = {"nodes": "nodes", "edges": edges}
    elif form == "pandas":
        given = {"nodes": nodes.to_pandas(), "edges": edges.to_pandas().sample(frac=1, random_state=0)}
    else:
        given = {"nodes": nodes, "edges": edges.set_column(0, "src", edges["src"].dictionary_encode())}
    clean, graph = imported(tables), imported(given)
    order = graph.find(clean.ids)
    assert edge_list(graph) == edge_list(clean)
    assert np.array_equal(graph.matrix("features")[order], clean.matrix("features"))
    assert graph.column("split").take(order).to_pylist() == nodes["split"].to_pylist()


@pytest.mark.parametrize(
    ("ids", "ends"),
    [
        ([7, 8], ["7", "8"]),
        (["7", "8"], [7, 8]),
        (["007", "008"], [7, 8]),
        ([7, 8], ["007", " 8.0"]),
        ([7, -8], [7.0, -8.0]),
        (["7", "x"], ["7", "x"]),
        (["", "\0"], ["", "\0"]),
        ([2**53 + 1, 2**53], [str(2**53 + 1), str(2**53)]),
        (pa.array([2**64 - 1, 5], pa.uint64()), [str(2**64 - 1), "5"]),
        (pa.array([7, 8], pa.int16()), [Decimal(7), Decimal(8)]),
    ],
)
def test_ids_match_as_meant_and_come_back_unchanged(ids, ends):
    nodes = pa.table({"id": ids})
    graph = imported(
        {"nodes": nodes, "edges": pa.table({"src": ends[:1], "dst": ends[1:]})}, directed=True, reverse=False
    )
    assert graph.ids.equals(nodes["id"])
    assert (graph.offsets.tolist(), graph.neighbours.tolist()) == ([0, 0, 1], [0])


@pytest.mark.parametrize(
    "ids", [["007", "7"], [2**53 + 1, -3], ["1e3", "1000"], ["NA", "null"], [str(2**70), "1"]]
)
@pytest.mark.parametrize("has_nodes", [True, False])
def test_csv_ids_keep_their_spelling(ids, has_nodes):
    tables = files(edges="src,dst\n{},{}\n".format(*ids))
    graph = imported(tables | (files(nodes="id\n{}\n{}\n".format(*ids)) if has_nodes else {}))
    assert graph.ids.to_pylist() == ids


def test_a_csv_columns_type_comes_from_all_its_rows():
    rows = "".join(f"{i},1,yes\n" for i in range(30_000))
    graph = imported(files(nodes=f"id,size,label\n{rows}30000,1.5,no\n", edges="src,dst\n1,2\n"))
    assert (graph.column("size")[-1].as_py(), graph.column("label")[-1].as_py()) == (1.5, "no")


def test_unknown_ends_are_refused_or_added_or_dropped():
    nodes = pa.table({"id": [1, 2], "features": vectors([[1, 2], [3, 4]])})
    tables = {"nodes": nodes, "edges": pa.table({"src": [1, 9, 2], "dst": [2, 1, 8], "w": [0.1, 0.2, 0.3]})}
    with pytest.raises(gm.InputError, match=r"2 of 3 edges .* 9, 8\. .*unknown_nodes"):
        imported(tables)
    dropped = imported(tables, unknown_nodes="drop")
    assert (edge_list(dropped), dropped.info()["dropped_edges"]) == ([(1, 2), (2, 1)], 2)
    added = imported(tables, unknown_nodes="add")
    assert (added.ids.to_pylist(), added.num_edges, added.info()["added_nodes"]) == ([1, 2, 9, 8], 3, 2)
    assert added.matrix("features").tolist() == [[1, 2], [3, 4], [0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": [1, 2, 1]}, "repeats 1 ids, such as 1 in rows 1 and 3"),
        ({"id": [1, None, 3]}, "'id' is empty in row 2"),
        ({"id": [1, 2.5, 3]}, "2.5 in row 2"),
        ({"id": [1, 2, 2.0**53]}, "row 3, which is not an exact integer"),
        ({"ids": [1, 2, 3]}, "no column 'id'. Did you mean 'ids'"),
        ({"id": pa.array([], pa.int64())}, "no rows"),
        ({"id": [1, 2], "_node": [1, 2]}, "'_node', a name that graphs use"),
        ({"id": [1, 2], "features": [[1.0, 2], [3, np.nan]]}, "'features' holds nan in row 2"),
        ({"id": [1, 2], "features": [[1.0, 1e300], [3, 4]]}, "'features' holds inf in row 1"),
        ({"id": [1, 2], "features": [[1.0, 2], [3, None]]}, "'features' holds None in row 2"),
        ({"id": [1, 2], "features": [[1.0, 2], [3]]}, "'features' does not have the 2 values .* row 2"),
        ({"id": [1, 2], "features": [[1.0, 2], None]}, "'features' has no vector in row 2"),
        (
            {"id": [1, 2], "features": ["[1, 2]", "[1, x]"]},
            "'features' must hold lists of numbers.*1, x.*row 2",
        ),
        ({"id": [1, 2], "features": [1.0, np.inf]}, "'features' is infinite in row 2"),
    ],
)
def test_a_bad_node_table_is_named_and_leaves_nothing(columns, message):
    with pytest.raises(gm.InputError, match=message):
        gm.import_graph(
            {"nodes": pa.table(columns), "edges": pa.table({"src": [1], "dst": [2]})}, "new/graph"
        )
    assert not list(Path().iterdir())


def test_unreadable_files_are_named():
    Path("cut.parquet").write_bytes(b"PAR1 and no more")
    Path("mixed").mkdir()
    pq.write_table(pa.table({"src": [1], "dst": [2]}), "mixed/a.parquet")
    pq.write_table(pa.table({"id": [1]}), "mixed/b.parquet")
    for path, message in [
        ("absent", "no file at"),
        ("cut.parquet", "cut.parquet cannot be read"),
        ("mixed", "same columns"),
    ]:
        with pytest.raises(gm.InputError, match=message):
            imported({"edges": path})


@pytest.mark.parametrize(("name", "nodes", "edges"), [("cora", 2708, 5278), ("citeseer", 3327, 4552)])
def test_public_graphs_import_to_their_published_counts(public_graph, name, nodes, edges):
    graph = imported(public_graph(name))
    assert (graph.num_nodes, graph.num_edges, len(graph.neighbours)) == (nodes, edges, 2 * edges)


@pytest.mark.parametrize("number", ["0,5", "1.200,75", "1,200", "1,200.75", "1 200"])
def test_a_number_with_commas_or_spaces_is_not_taken_for_a_vector(number):
    nodes = pa.table({"id": [0, 1], "features": [number] * 2})
    graph = gm.import_graph({"nodes": nodes, "edges": pa.table({"src": [0], "dst": [1]})}, "graph")
    assert graph.column("features").to_pylist() == [number] * 2
