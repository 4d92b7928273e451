from pathlib import Path

import pytest
from graphs import communities

import graphmill as gm
from graphmill.common.files import locate, write_text
from graphmill.deploy.cleaning import collect_garbage


@pytest.mark.parametrize("in_s3", [False, True])
def test_a_users_own_files_beside_a_graph_stay_and_an_unfinished_imports_go(in_s3, request):
    root = locate(request.getfixturevalue("s3") if in_s3 else Path("project"))
    mine = [root / "data/edges.csv", root / "data/raw/nodes-0/part-00000.parquet"]
    unfinished = root / "data/0123456789abcdef/nodes-0/part-00000.parquet"
    for path in [*mine, unfinished]:
        write_text(path, "text")
    gm.import_graph(communities(30), str(root))
    assert collect_garbage([root], hours=-1)["files"] == 1
    assert [path.is_file() for path in [*mine, unfinished]] == [True, True, False]
