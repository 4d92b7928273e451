"""Import the two Parquet tables with GraphStorm's gconstruct: one part, with reverse edges."""

import json
import os
import runpy
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

from benchmarks.workload import TRAIN_SHARE, VAL_SHARE

# GraphStorm imports these but does not use them here. The real ogb would ask PyPI for its newest version.
UNUSED_MODULES = [
    "autogluon.tabular",
    "autogluon.tabular.models.mitra._internal.config.enums",
    "autogluon.tabular.models.mitra._internal.core.trainer_finetune",
    "autogluon.tabular.models.mitra._internal.data.dataset_finetune",
    "ogb",
    "ogb.lsc",
    "ogb.nodeproppred",
    "outdated",
]


def configuration(data: Path) -> dict[str, Any]:
    split = [TRAIN_SHARE, VAL_SHARE, round(1 - TRAIN_SHARE - VAL_SHARE, 6)]
    nodes = {
        "files": str(data / "nodes.parquet"),
        "format": {"name": "parquet"},
        "node_type": "product",
        "node_id_col": "id",
        "features": [{"feature_col": "features"}],
        "labels": [{"label_col": "label", "task_type": "classification", "split_pct": split}],
    }
    edges = {
        "files": str(data / "edges.parquet"),
        "format": {"name": "parquet"},
        "relation": ["product", "bought_with", "product"],
        "source_id_col": "src",
        "dest_id_col": "dst",
    }
    return {"version": "gconstruct-v0.1", "nodes": [nodes], "edges": [edges]}


def main(data: Path) -> None:
    sys.modules.update({name: MagicMock() for name in UNUSED_MODULES})
    with tempfile.TemporaryDirectory(dir=data.parent) as folder:  # on the disk that graphmill writes to
        config = Path(folder) / "config.json"
        config.write_text(json.dumps(configuration(data)))
        sys.argv[1:] = [
            f"--conf-file={config}",
            f"--output-dir={folder}/graph",
            "--graph-name=products",
            "--num-parts=1",
            "--add-reverse-edges",
            f"--num-processes={len(os.sched_getaffinity(0))}",
        ]
        runpy.run_module("graphstorm.gconstruct.construct_graph", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
