"""A data set in the Open Graph Benchmark's raw layout, seen as tables of nodes, edges and graphs.

Each column is a file with no header, whose rows line up with the others'. Nodes count from 0 in each graph.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.csv

from graphmill.common.errors import InputError
from graphmill.storage.ids import MAX_NODES
from graphmill.storage.table_files import File
from graphmill.storage.table_parts import Part, reading

_FILE = re.compile(r"(?P<folder>.*)/(?P<name>(raw|split/[^/]+)/[^/.]+)\.csv(\.gz)?")
_SPLITS = {"train": "train", "valid": "val", "test": "test"}


def ogb_files(files: Sequence[File]) -> dict[str, File]:
    """Return the files by names such as raw/edge, or nothing if they are in another layout."""
    for file in files:
        if PurePosixPath(file.name).name in ("num-node-dict.csv.gz", "data.npz"):
            raise InputError(f"{file.name} is in OGB's layout for typed or binary graphs, which is not read.")
    matches = [(match, file) for file in files if (match := _FILE.fullmatch(file.name))]
    found = {match["name"]: file for match, file in matches}
    if not {"raw/edge", "raw/num-node-list", "raw/num-edge-list"} <= found.keys():
        return {}
    if len(folders := sorted({match["folder"] for match, _ in matches})) > 1:
        raise InputError(f"{folders[0]} and {folders[1]} are both OGB data sets. Give the path of one.")
    return found


def is_collection(files: dict[str, File]) -> bool:
    return "raw/graph-label" in files


class Ogb(Part):
    def __init__(self, name: str, files: dict[str, File], noun: str) -> None:
        self._files, self._noun = files, noun
        nodes, edges = (
            _numbers(files["raw/num-node-list"], MAX_NODES),
            _numbers(files["raw/num-edge-list"], 2**48),
        )
        if len(nodes) != len(edges):
            raise InputError(
                f"{name} counts the nodes of {len(nodes):,} graphs, but the edges of {len(edges):,}."
            )
        self._node_counts, self._first_nodes = nodes, np.cumsum(nodes) - nodes
        self._ends = np.cumsum({"node": nodes, "edge": edges, "graph": np.ones_like(nodes)}[noun])
        self._count = int(self._ends[-1])
        self._splits = self._read_splits() if noun == ("graph" if is_collection(files) else "node") else {}
        super().__init__(name, pa.record_batch(self._columns(np.arange(0), self._readers())).schema)

    def batches(self, size: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
        only_ids = columns in (["id"], ["graph_id"])
        readers = {} if only_ids else self._readers()
        step = 1 + size // (16 + sum(8 * reader.width for reader in readers.values()))
        for first in range(0, self._count, step):
            yield pa.record_batch(self._columns(np.arange(first, min(first + step, self._count)), readers))
        for reader in readers.values():
            reader.require_end()

    def _readers(self) -> dict[str, "_Reader"]:
        floats = None if is_collection(self._files) else "feat"  # a molecule's integers are codes
        return {
            match[1]: _Reader(file, self._count, match[1] == floats)
            for name, file in self._files.items()
            if (match := re.fullmatch(rf"raw/{self._noun}[-_]?(\w*)", name))
        }

    def _columns(self, rows: np.ndarray, readers: dict[str, "_Reader"]) -> dict[str, pa.Array]:
        graphs = np.searchsorted(self._ends, rows, "right")
        columns = {"id": rows} if self._noun == "node" else {}
        if self._noun != "edge" and is_collection(self._files):
            columns["graph_id"] = graphs
        for name, reader in readers.items():
            values = reader.take(len(rows))
            columns |= _named(name, values) if name else self._edge_ends(values, graphs)
        return columns | {
            name: pa.array([*_SPLITS.values(), None]).take(parts[rows])
            for name, parts in self._splits.items()
        }

    def _edge_ends(self, values: list[pa.Array], graphs: np.ndarray) -> dict[str, np.ndarray]:
        ends = np.array(values)
        if len(ends) != 2 or not ((ends >= 0) & (ends < self._node_counts[graphs])).all():
            raise InputError(
                f"{self._files['raw/edge'].name} must hold pairs of nodes that their graphs have."
            )
        return dict(zip(("src", "dst"), ends + self._first_nodes[graphs], strict=True))

    def _read_splits(self) -> dict[str, np.ndarray]:
        splits: dict[str, np.ndarray] = {}
        for name, file in self._files.items():
            if (match := re.fullmatch(r"split/(.+)/(train|valid|test)", name)) is None:
                continue
            rows = _numbers(file, self._count)
            parts = splits.setdefault(f"split_{match[1]}", np.full(self._count, len(_SPLITS), np.int8))
            parts[rows] = list(_SPLITS).index(match[2])
        return {"split": splits.popitem()[1]} if len(splits) == 1 else splits


def _named(name: str, values: list[pa.Array]) -> dict[str, pa.Array]:
    are_whole = all(pa.types.is_integer(column.type) for column in values)
    if name == "feat" and are_whole:
        return {f"feature{place + 1}": column for place, column in enumerate(values)}
    if name != "feat" and len(values) == 1:
        return {name: values[0]}
    flat = pa.concat_arrays(
        [column.cast(pa.int64() if are_whole else pa.float32(), False) for column in values]
    )
    flat = flat.take(np.arange(len(flat)).reshape(len(values), -1).T.ravel())
    return {"features" if name == "feat" else name: pa.FixedSizeListArray.from_arrays(flat, len(values))}


class _Reader:
    def __init__(self, file: File, count: int, as_floats: bool) -> None:
        self._name, self._count = file.name, count
        with reading(file.name):
            self._batches = _open(file)
            if as_floats:
                self._batches = _open(file, dict.fromkeys(self._batches.schema.names, pa.float32()))
        self._held = self._batches.schema.empty_table()
        self.width = self._held.num_columns

    def take(self, count: int) -> list[pa.Array]:
        if not self._fill(count):
            raise InputError(
                f"{self._name} has fewer rows than the {self._count:,} that its data set states."
            )
        taken, self._held = self._held[:count], self._held[count:]
        return [column.combine_chunks() for column in taken.columns]

    def require_end(self) -> None:
        if self._fill(1):
            raise InputError(f"{self._name} has more rows than the {self._count:,} that its data set states.")

    def _fill(self, count: int) -> bool:
        with reading(self._name):
            while len(self._held) < count and (batch := next(self._batches, None)) is not None:
                self._held = pa.concat_tables([self._held, pa.table(batch)])
        return len(self._held) >= count


def _open(file: File, types: dict[str, pa.DataType] | None = None) -> pa.RecordBatchReader:
    return pa.csv.open_csv(
        pa.input_stream(file.path),
        pa.csv.ReadOptions(autogenerate_column_names=True, block_size=2**22),
        pa.csv.ParseOptions(ignore_empty_lines=False),  # a missing label
        pa.csv.ConvertOptions(column_types=types),
    )


def _numbers(file: File, limit: int) -> np.ndarray:
    with reading(file.name):
        numbers = np.asarray(_open(file, {"f0": pa.int64()}).read_all()["f0"].fill_null(-1))
    if not ((numbers >= 0) & (numbers < limit)).all():
        raise InputError(f"{file.name} must hold numbers from 0 to {limit - 1:,}.")
    return numbers
