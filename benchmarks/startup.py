"""Time a second `graphmill train` on Cora, as a whole process, beside a PyG script with the same settings.

GRAPHMILL_REFERENCE names the folder that holds `data/cora/`.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

import graphmill as gm
from benchmarks.environments import PYG
from benchmarks.ours import Graphmill
from benchmarks.peer import ALLOCATORS
from benchmarks.process import run
from benchmarks.synthetic import TINY
from graphmill.storage.split_column import split_numbers


def write_arrays(graph: gm.Graph, folder: Path) -> None:
    arrays = {
        "features": graph.matrix("features"),
        "labels": np.unique(graph.column("label"), return_inverse=True)[1],
        "edges": np.stack([graph.neighbours, np.repeat(np.arange(graph.num_nodes), np.diff(graph.offsets))]),
        "split": split_numbers(graph.column("split"), "split"),
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work")
    work, cora = parser.parse_args().work.resolve(), Path(os.environ["GRAPHMILL_REFERENCE"], "data", "cora")
    PYG.prepare(work)
    ours = Graphmill(work, TINY)
    data = {name: str(cora.resolve() / f"{name}.parquet") for name in ("nodes", "edges")}
    for _ in range(2):
        whole, result = ours.train({"data": data, "task": "node_classification"})
    print(f"graphmill: {whole.seconds:.1f} s, test accuracy {result['metrics']['test']['accuracy']:.3f}")
    with tempfile.TemporaryDirectory() as folder:
        write_arrays(gm.open_graph(result["graph"]), Path(folder))
        for name, settings in ALLOCATORS.items():
            whole, output = run([PYG.python(work), "-m", "benchmarks.peers.pyg_cora", folder], settings)
            print(f"PyG, {name}: {whole.seconds:.1f} s, test accuracy {float(output):.3f}")


if __name__ == "__main__":
    main()
