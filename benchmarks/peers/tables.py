"""Node and edge tables as a careful user of a peer would read them. The variable PEER names the library."""

import os
from functools import cached_property
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import torch
from torch import Tensor

from benchmarks.peers.library import Library
from benchmarks.width.works import table

Peer: type[Library] = import_module(f"benchmarks.peers.{os.environ['PEER']}_library").Peer
SPLITS = ["train", "val", "test"]


def read(folder: Path, name: str) -> pa.Table:
    if not (path := table(folder, name)):
        raise NotImplementedError
    return pyarrow.csv.read_csv(path) if path.endswith(".csv") else pq.read_table(path)


def features(nodes: pa.Table) -> Tensor:
    if "features" not in nodes.column_names:
        columns = [nodes[name].to_numpy() for name in nodes.column_names if name.startswith("x")]
        return torch.from_numpy(np.stack(columns, axis=1, dtype=np.float32))
    values = np.concatenate([chunk.flatten().to_numpy() for chunk in nodes["features"].chunks])
    return torch.from_numpy(values).view(len(nodes), -1)


def labels(rows: pa.Table) -> tuple[Tensor, list[Tensor]]:
    """Return the labels, and the rows of each split."""
    splits = [pc.indices_nonzero(pc.equal(rows["split"], name)).cast(pa.int64()) for name in SPLITS]
    return torch.tensor(rows["label"].to_numpy()), [torch.tensor(split.to_numpy()) for split in splits]


def both_ways(edges: pa.Table, ids: pa.ChunkedArray, dtype: str = "int64") -> Tensor:
    """Return [2, messages] node rows. Integer ids are trusted to be the rows, which spares a lookup."""
    ends = pa.chunked_array(edges["src"].chunks + edges["dst"].chunks)
    rows = ends if pa.types.is_integer(ids.type) else pc.index_in(ends, ids.combine_chunks())
    pieces = [chunk.to_numpy() for chunk in rows.chunks]
    messages = np.empty((2, len(rows)), dtype)
    np.concatenate(pieces, out=messages[0])
    messages[1].reshape(2, -1)[:] = messages[0].reshape(2, -1)[::-1]
    return torch.from_numpy(messages)


class Dataset:
    def __init__(self, folder: Path, ids: str = "int64") -> None:
        nodes, self.owners = read(folder, "nodes"), None
        rows = read(folder, "graphs") if "graph_id" in nodes.column_names else nodes
        self.ids, self.x, (self.y, self.splits) = rows.column(0), features(nodes), labels(rows)
        self.library = Peer(both_ways(read(folder, "edges"), nodes["id"], ids), len(nodes))
        if rows is not nodes:
            self.owners = torch.tensor(nodes["graph_id"].to_numpy())

    @cached_property
    def members(self) -> list[Tensor]:
        """The nodes of each graph in a collection."""
        return torch.arange(len(self.x)).split(self.owners.bincount().tolist())
