import gzip
import io
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from graphs import communities, edge_list, imported

import graphmill as gm
from graphmill.common import s3 as s3_module
from graphmill.common.errors import Outage
from graphmill.common.files import locate, write_text
from graphmill.common.s3 import S3Path
from graphmill.storage.importer import source_digest
from graphmill.storage.sources import Data


@pytest.fixture
def put(s3_server):
    def put(url, content):
        if isinstance(content, pa.Table):
            pq.write_table(content, file := io.BytesIO())
            content = file.getvalue()
        s3_server.client().put_object(Bucket="graphs", Key=url.removeprefix("s3://graphs/"), Body=content)

    return put


@pytest.fixture
def fetched(monkeypatch):
    """The size of each range that is read from the server."""
    sizes, read = [], S3Path.read_range
    monkeypatch.setattr(
        S3Path, "read_range", lambda *arguments: sizes.append(arguments[2] - arguments[1]) or read(*arguments)
    )
    return sizes


def test_a_graph_in_s3_is_the_graph_on_disk_and_is_fetched_once(s3, put, empty_cache, fetched, monkeypatch):
    monkeypatch.setattr(s3_module, "_PIECE_BYTES", 5000)
    tables = communities()
    for name, table in tables.items():
        put(f"{s3}/{name}.parquet", table)
    data = {name: f"{s3}/{name}.parquet" for name in tables} | {"memory": "256KiB"}
    remote = gm.import_graph(data, f"{s3}/graph")
    assert len(remote.node_type.partitions) > 1
    remote.verify()
    seen = edge_list(remote), remote.matrix("features").copy()
    fetched.clear()
    again = gm.open_graph(f"{s3}/graph@1")
    assert edge_list(again) == seen[0]
    assert np.array_equal(again.matrix("features"), seen[1])
    assert fetched == [remote.node_type.partitions[0].footer_bytes]  # for the schema

    shutil.rmtree(empty_cache)
    local = imported(tables)
    assert edge_list(local) == seen[0]
    assert np.array_equal(local.matrix("features"), seen[1])


def test_labels_come_without_the_features(s3, empty_cache, fetched):
    tables = communities(3000, width=256)
    gm.import_graph(tables, f"{s3}/graph")
    shutil.rmtree(empty_cache)
    fetched.clear()
    assert gm.open_graph(f"{s3}/graph").column("label").equals(tables["nodes"]["label"])
    assert sum(fetched) < tables["nodes"].nbytes / 100


@pytest.mark.parametrize("path", ["edges", "edges/", "edges/*/*.csv.gz", "ed*", "**/part 1.csv.gz"])
def test_a_table_is_a_folder_or_a_glob(s3, put, path):
    put(f"{s3}/edges/kind=a%20b/part 1.csv.gz", gzip.compress(b"src,dst\n1,2\n"))
    put(f"{s3}/edges/kind=ü/part 1.csv.gz", gzip.compress(b"src,dst\n2,3\n"))
    put(f"{s3}/edges/_SUCCESS", b"done")
    put(f"{s3}/edges/_temporary/part 2.csv", b"src,dst\n8,9\n")
    graph = imported({"edges": f"{s3}/{path}"}, directed=True, reverse=False)
    assert edge_list(graph) == [(1, 2), (2, 3)]
    assert pq.read_table(graph.path / graph.relation.partitions[0].path)["kind"].to_pylist() == ["a b", "ü"]


def test_a_changed_table_is_noticed(s3, put):
    data = Data(edges=f"{s3}/edges.csv")
    put(data.edges.path, b"src,dst\n1,2\n")
    before = source_digest(data), edge_list(imported(dict(data)))
    assert source_digest(data) == before[0]
    put(data.edges.path, b"src,dst\n1,3\n")
    assert source_digest(data) != before[0]
    assert edge_list(imported(dict(data))) == [(1, 3), (3, 1)]


@pytest.mark.parametrize(("table", "place"), [(0, 0.5), (0, 0.999), (1, 0.5)])
def test_a_damaged_object_is_named_and_not_cached(s3, put, empty_cache, table, place):
    graph = gm.import_graph(communities(), f"{s3}/graph")
    path = graph.path / graph.manifest.tables[table].partitions[0].path
    good = path.read_bytes()
    bad = bytearray(good)
    bad[int(len(bad) * place)] ^= 1
    put(str(path), bytes(bad))
    shutil.rmtree(empty_cache)
    for use in (gm.Graph.verify, gm.Graph.build_working_copy):
        with pytest.raises(gm.InputError, match=f"{path} is damaged"):
            use(gm.open_graph(f"{s3}/graph"))
    path.unlink()
    with pytest.raises(gm.InputError, match=f"{path} is missing"):
        gm.open_graph(f"{s3}/graph").build_working_copy()
    put(str(path), good)
    gm.open_graph(f"{s3}/graph").build_working_copy()


def test_a_failed_import_leaves_nothing(s3):
    tables = communities()
    bad = tables["edges"].append_column("features", pa.array([1.0] * 3599 + [np.inf]))
    with pytest.raises(gm.InputError, match="infinite"):
        gm.import_graph(tables | {"edges": bad}, f"{s3}/graph")
    assert not locate(s3).glob("**/*")


def test_only_one_writer_creates_an_object(s3):
    path = locate(f"{s3}/claim")
    write_text(path, "first", replace=False)
    write_text(path, "first", replace=False)  # as when a request is sent again
    with pytest.raises(FileExistsError):
        write_text(path, "second", replace=False)
    assert path.read_bytes() == b"first\n"


@pytest.mark.skipif("GRAPHMILL_TEST_MINIO" not in os.environ, reason="moto's conditional write is not atomic")
def test_imports_at_the_same_time_all_land(s3):
    with ThreadPoolExecutor(4) as pool:
        graphs = list(pool.map(lambda nodes: gm.import_graph(communities(nodes), s3), [30, 60, 90, 120]))
    assert sorted(graph.version for graph in graphs) == [1, 2, 3, 4]
    assert [graph.num_nodes for graph in graphs] == [30, 60, 90, 120]


@pytest.mark.skipif("GRAPHMILL_TEST_MINIO" not in os.environ, reason="moto takes any key")
def test_a_wrong_key_is_named_and_not_shown(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-secret")
    with pytest.raises(gm.InputError, match=r"refused .*403.*AWS_SECRET_ACCESS_KEY") as caught:
        gm.open_graph(s3)
    assert "another-secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://absent/graph", "no bucket 'absent'"),
        ("s3://graphs/nothing", "no graph at s3://graphs/nothing"),
        ("s3://graphs/a/../b", "not an S3 URL"),
        ("s3://", "not an S3 URL"),
        ("gs://graphs/a", "Use s3:// or a local path"),
    ],
)
def test_a_bad_url_is_named(s3, url, message):
    with pytest.raises(gm.InputError, match=message):
        gm.open_graph(url)
    assert not list(Path().iterdir())


def test_a_server_that_is_down_is_an_outage(s3, monkeypatch, tmp_path):
    from benchmarks.testbed import S3Server

    monkeypatch.setattr(s3_module, "_OUTAGE_SECONDS", 0.2)
    monkeypatch.setenv("AWS_ENDPOINT_URL", S3Server(tmp_path).environment["AWS_ENDPOINT_URL"])  # not started
    with pytest.raises(Outage, match=r"cannot be reached .*AWS_ENDPOINT_URL"):
        gm.open_graph(s3)
