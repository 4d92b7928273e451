import json
import resource
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from graphs import COMMAND, command, communities, edge_list, vectors, write_job

import graphmill as gm

IMPORT = ["import", "--nodes", "nodes.parquet", "--edges", "edges.parquet", "--out", "graph"]


def test_old_versions_stay_readable_and_a_graph_can_move(empty_cache):
    first = edge_list(gm.import_graph(communities(60, seed=1), "graph"))
    second = edge_list(gm.import_graph(communities(60, seed=2), "graph"))
    shutil.move("graph", "moved")
    shutil.rmtree(empty_cache)
    assert first != second
    assert (edge_list(gm.open_graph("moved@1")), edge_list(gm.open_graph("moved"))) == (first, second)
    with pytest.raises(gm.InputError, match="no version 3"):
        gm.open_graph("moved@3")


def test_imports_at_the_same_time_all_land():
    with ThreadPoolExecutor(4) as pool:
        graphs = list(pool.map(lambda nodes: gm.import_graph(communities(nodes), "graph"), [30, 60, 90, 120]))
    assert sorted(graph.version for graph in graphs) == [1, 2, 3, 4]
    assert [graph.num_nodes for graph in graphs] == [30, 60, 90, 120]


def test_a_killed_import_leaves_no_version():
    write_job(communities(30_000))
    with subprocess.Popen([*COMMAND, *IMPORT, "--memory", "64KiB"]) as process:
        while process.poll() is None and not list(Path().glob("graph/data/*/*/part-*")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -9
    with pytest.raises(gm.InputError, match="no graph at"):
        gm.open_graph("graph")
    assert json.loads(command(*IMPORT, "--json").stdout)["version"] == 1


def test_a_full_disk_leaves_the_last_version_as_it_was():
    gm.import_graph(communities(60), "graph")
    before = sorted(Path("graph").rglob("*"))
    write_job(communities(30_000, width=32))
    done = command(*IMPORT, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20)))
    assert done.returncode == 1
    assert "File too large" in done.stderr
    assert "Traceback" not in done.stderr
    assert sorted(Path("graph").rglob("*")) == before


def test_a_matrix_that_the_cache_has_no_room_for_does_not_cost_the_version():
    tables = communities(600)
    write_job(tables | {"nodes": tables["nodes"].set_column(1, "features", vectors(np.zeros((600, 1000))))})
    done = command(*IMPORT, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20)))
    assert "File too large" in done.stderr
    assert gm.open_graph("graph").matrix("features").shape == (600, 1000)


@pytest.mark.parametrize("table", [0, 1])
def test_a_damaged_partition_is_named(table, empty_cache):
    graph = gm.import_graph(communities(), "graph")
    path = graph.path / graph.manifest.tables[table].partitions[0].path
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    shutil.rmtree(empty_cache)
    for use in (gm.Graph.verify, gm.Graph.build_working_copy):
        with pytest.raises(gm.InputError, match=f"{path} is damaged"):
            use(gm.open_graph("graph"))


def test_a_newer_format_is_refused():
    gm.import_graph(communities(30), "graph")
    path = Path("graph/versions/00000001.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(gm.InputError, match="format 99"):
        gm.open_graph("graph")


def test_the_working_copy_is_mapped_arrow(empty_cache):
    graph = gm.import_graph(communities(), "graph")
    (path,) = empty_cache.glob("topology-*/data.arrow")
    assert np.array_equal(pa.ipc.open_file(path).read_all()["neighbours"][0].values, graph.neighbours)
    assert not graph.neighbours.flags.writeable
