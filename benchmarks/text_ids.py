"""Time the import of the products-shaped graph with integer ids, and with text ids.

    python -m benchmarks.text_ids [--scale small] [--work FOLDER]

The text ids have ten letters and digits, like the products' own. The target is at most twice the time.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.process import Measurement, run
from benchmarks.synthetic import SCALES, TINY, Shape, dataset, preload_tables


def text_dataset(work: Path, shape: Shape) -> Path:
    """The same tables with other ids; made on first use."""
    original = dataset(work, shape)
    folder = original.with_name(f"{original.name}-text")
    if not folder.exists():
        (draft := folder.with_suffix(".partial")).mkdir(exist_ok=True)
        codes = np.random.default_rng(0).choice(36**9, shape.nodes, replace=False)
        ids = pa.array([f"B{np.base_repr(code, 36):0>9}" for code in codes.tolist()])
        for name, columns in {"nodes.parquet": ["id"], "edges.parquet": ["src", "dst"]}.items():
            source = pq.ParquetFile(original / name)
            schema = source.schema_arrow
            for place, column in enumerate(columns):
                schema = schema.set(place, pa.field(column, pa.string()))
            with pq.ParquetWriter(draft / name, schema, use_dictionary=["split"]) as writer:
                for group in map(source.read_row_group, range(source.num_row_groups)):
                    for place, column in enumerate(columns):
                        group = group.set_column(place, column, ids.take(group[column]))
                    writer.write_table(group)
        draft.rename(folder)
    return folder


def time_import(tables: Path, work: Path) -> Measurement:
    """The whole process, working copy included."""
    preload_tables(tables)
    (kernels := work / "text-ids" / "kernels").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=kernels.parent) as folder:
        Path(folder, "kernels").symlink_to(kernels)
        options = ["--nodes", tables / "nodes.parquet", "--edges", tables / "edges.parquet"]
        options += ["--clusters", 8] * tables.name.startswith(f"{TINY.nodes}-")
        command = [
            Path(sys.executable).with_name("graphmill"),
            "import",
            *options,
            "--out",
            f"{folder}/graph",
        ]
        return run(command, {"GRAPHMILL_CACHE": folder})[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", choices=SCALES, default="full")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work", help="for the data")
    options = parser.parse_args()
    work, shape = options.work.resolve(), SCALES[options.scale]

    time_import(text_dataset(work, TINY), work)  # compiles the kernels
    integers, texts = (time_import(make(work, shape), work) for make in (dataset, text_dataset))
    for title, measured in {"Integer ids": integers, "Text ids": texts}.items():
        print(f"{title}: {measured.seconds:.1f} s, {measured.private_gb:.1f} GB")
    print(f"Ratio: {texts.seconds / integers.seconds:.2f}")


if __name__ == "__main__":
    main()
