"""Tables go through other programs' writers, and come out of a graph as they went in."""

import csv
import io
import json
import uuid
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from graphs import imported

import graphmill as gm

ODD_NAME = 'it\'s "x"); -- <b>/../é'
WORDS = ["a,b", "c;d", 'say "hi"', "two\nlines", "t\tab", "# 1", "é阀", "x|y", "back\\slash", "it's"]


def random_tables(rng):
    count = int(rng.integers(5, 200))
    numbers = rng.choice(2**62, count, replace=False) - 2**61
    ids = [numbers.tolist(), [f"0{i}" for i in range(count)], [f"é,{n}" for n in numbers]][rng.integers(3)]
    makers = {
        "count": lambda: int(rng.integers(-(2**60), 2**60)),
        "amount": lambda: float(rng.normal() * 10.0 ** rng.integers(-8, 8)),
        "flag": lambda: bool(rng.integers(2)),
        ODD_NAME: lambda: " ".join(rng.choice(WORDS, 2)),
        "when": lambda: datetime(2020, 1, 1) + timedelta(microseconds=int(rng.integers(10**15))),
        "vector": lambda: rng.normal(size=3).astype(np.float32).tolist(),
        "classes": lambda: rng.integers(9, size=rng.integers(4)).tolist(),
    }

    def table(keys):
        rows = len(next(iter(keys.values())))
        chosen = [name for name in makers if rng.random() < 0.7]
        columns = keys | {
            n: [makers[n]() if i < 3 or rng.random() < 0.8 else None for i in range(rows)] for n in chosen
        }
        return pa.table({name: columns[name] for name in rng.permutation(list(columns)).tolist()})

    ends = {end: [ids[i] for i in rng.integers(count, size=300)] for end in ("src", "dst")}
    return {"nodes": table({"id": ids}), "edges": table(ends | {"row": list(range(300))})}


def save_csv(table, name, rng):
    separator, ending = rng.choice(list(",;\t|")), rng.choice(["\n", "\r\n"])

    def spelled(value):
        return str(value).replace(".", ",") if isinstance(value, float) and separator == ";" else value

    text = io.StringIO(rng.choice(["", "\ufeff", "A title\n\n", "# a comment\n"]))
    text.seek(0, io.SEEK_END)
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]).item()
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows([table.column_names, *(map(spelled, row.values()) for row in table.to_pylist())])
    with pa.output_stream(path := f"{name}.csv{rng.choice(['', '.gz', '.zst', '.bz2'])}") as file:
        file.write(text.getvalue().encode())
    return path


def save_json(table, name, rng):
    with pa.output_stream(path := f"{name}.jsonl{rng.choice(['', '.gz'])}") as file:
        for row in table.to_pylist():
            known = {key: value for key, value in row.items() if value is not None}
            file.write(f"{json.dumps(known, default=str)}\n".encode())
    return path


def save_arrow(table, name, rng):
    with [pa.ipc.new_file, pa.ipc.new_stream][rng.integers(2)](name, table.schema) as writer:
        writer.write_table(table, 50)
    return name


def save_parts(table, name, rng):
    Path(name).mkdir()
    Path(name, "_SUCCESS").touch()
    cut, kinds = rng.integers(len(table)), [pa.large_string(), pa.dictionary(pa.int32(), pa.string())]
    for i, part in enumerate([table[:cut], table[:0], table[cut:]]):
        fields = [f.with_type(kinds[rng.integers(2)]) if f.type == pa.string() else f for f in table.schema]
        pq.write_table(part.cast(pa.schema(fields)), f"{name}/part-{i}.parquet")
    return name


def save_with_duckdb(table, name, rng):
    duckdb.from_arrow(table).write_parquet(f"{name}.parquet")
    return f"{name}.parquet"


SAVERS = [save_csv] * 4 + [save_json, save_arrow, save_parts, save_with_duckdb]


@pytest.mark.parametrize("seed", range(32))
def test_random_tables_come_back_unchanged(seed):
    rng = np.random.default_rng(seed)
    tables = random_tables(rng)
    graph = imported(
        {name: SAVERS[seed % 8](table, name, rng) for name, table in tables.items()},
        directed=True,
        reverse=False,
    )

    assert {name: graph.column(name).to_pylist() for name in graph.node_type.columns} == tables[
        "nodes"
    ].to_pydict()
    edges = {name: graph.edges.column(name) for name in graph.relation.columns}
    edges |= {end: graph.ids.take(nodes) for end, nodes in zip(("src", "dst"), graph.edges.ends, strict=True)}
    assert pa.table(edges).sort_by("row").to_pydict() == tables["edges"].to_pydict()
    if "vector" in graph.node_type.columns:
        assert graph.matrix("vector").tolist() == [
            row or [0] * 3 for row in tables["nodes"]["vector"].to_pylist()
        ]


def with_nodes(nodes):
    return imported({"nodes": nodes, "edges": pa.table({"src": [0], "dst": [1]})})


def spark_vectors(*rows):
    fields = {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
    return pa.table({"id": range(len(rows)), "features": pa.array(rows, pa.struct(fields))})


def test_sparks_dense_and_sparse_vectors():
    pq.write_table(spark_vectors((0, 3, [2], [5]), (1, None, None, [1, 2, 3]), (0, 3, [], [])), "n.parquet")
    assert with_nodes("n.parquet").matrix("features").tolist() == [[0, 0, 5], [1, 2, 3], [0, 0, 0]]
    with pytest.raises(gm.InputError, match="'features' has vectors of 2,000,000,000 values"):
        with_nodes(spark_vectors((0, 2 * 10**9, [], [])))
    with pytest.raises(gm.InputError, match="indices do not fit"):
        with_nodes(spark_vectors((0, 3, [3], [1]), (0, 3, [], [])))


def test_hive_folders_are_columns_with_natural_types():
    nodes = pa.table({"Node ID": [0, 1, 2], "year": [2020, 2021, None], "Split": ["train", "train", "val"]})
    pq.write_to_dataset(nodes, "nodes", partition_cols=["year", "Split"])
    graph = with_nodes("nodes")
    assert (graph.column("year").to_pylist(), graph.column("split")[2].as_py()) == ([2020, 2021, None], "val")


def test_uuids_are_text():
    ids = [uuid.UUID(int=7), uuid.UUID(int=2**100)]
    duckdb.execute("COPY (SELECT ? AS src, ? AS dst) TO 'e.parquet'", ids)
    assert imported({"edges": "e.parquet"}).ids.to_pylist() == list(map(str, ids))


@pytest.mark.parametrize("ids", [[1, 2**64 - 1], ["2024-1-5", "2024-1-6"], [str(uuid.UUID(int=11)).upper()]])
def test_json_ids_keep_their_spelling(ids):
    Path("e.jsonl").write_text("".join(f"{json.dumps({'from': i, 'to': i})}\n" for i in ids))
    assert imported({"edges": "e.jsonl"}).ids.to_pylist() == ids


def test_a_list_label_keeps_its_integers():
    graph = with_nodes(pa.table({"id": [0, 1], "label": [[0, 1, 0], None], "tags": [[3], [4]]}))
    assert graph.column_type("label") == pa.list_(pa.int64(), 3)
    assert graph.column_type("tags") == pa.list_(pa.int64())
