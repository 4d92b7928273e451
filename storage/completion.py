"""What a job's `data` section leaves open, and only its tables taken together can settle."""

import re
from itertools import islice

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError, examples
from graphmill.storage.arrow_types import is_text
from graphmill.storage.ids import IdIndex, as_ids
from graphmill.storage.ogb import is_collection, ogb_files
from graphmill.storage.sources import Data, GraphSource, NodeSource
from graphmill.storage.table_files import local_files
from graphmill.storage.tables import Table

_SAMPLE_BYTES = 2**22
_ID_NAME = re.compile(r"(^|[\W_])(?i:id|idx|index)$|[a-z](Id|ID)$|^(?i:id)[\W_]")


def completed(data: Data) -> Data:
    """Add the other tables of an OGB folder, and name the nodes' id columns that the edges refer to."""
    path = data.edge_tables[0].path
    if path and not data.nodes and (files := ogb_files(local_files(path))):
        graphs = GraphSource(path=path) if is_collection(files) else None
        return data.model_copy(update={"nodes": NodeSource(path=path), "graphs": graphs})
    nodes = [_with_id(source, data) for source in data.node_tables]
    return data.model_copy(
        update={"nodes": nodes if isinstance(data.nodes, list) else next(iter(nodes), None)}
    )


def _with_id(source: NodeSource, data: Data) -> NodeSource:
    """A table may have an `id` and a `new_id`, or only a `paper_id`."""
    if "id" in source.model_fields_set:
        return source
    table = Table(source, "node", [source.id])
    names = [name for name in table.names if _ID_NAME.search(name) and name != source.graph_id]
    if set(names) <= {source.id} or not (ends := _some_ends(source, data)):
        return source
    matches = _matches(table, sorted(names, key=lambda name: name != source.id), ends)
    shares = {name: float(np.mean(rows >= 0)) for name, rows in matches.items()}
    own_share = shares.pop(source.id, 0)
    rivals = [name for name, share in shares.items() if share > 0.5 and share >= own_share]
    if not rivals:
        return source
    if len(rivals) == 1 and own_share <= 0.5:
        return source.model_copy(update={"id": rivals[0]})
    raise InputError(
        f"The edges could refer to any of the columns {examples([source.id] * (own_share > 0.5) + rivals)} "
        f"of {table.name}. Name the one in data.nodes.id."
    )


def _matches(table: Table, names: list[str], ends: list[pa.Array]) -> dict[str, np.ndarray]:
    """Return the ends' rows by each column that could hold the ids, unless an earlier one gives the same."""
    batches, matches = list(table.batches(_SAMPLE_BYTES, names)), dict[str, np.ndarray]()
    for name in names if batches else ():
        ids = pa.chunked_array([batch[name] for batch in batches])
        could_be_ids = (is_text(ids.type) or pa.types.is_integer(ids.type)) and not ids.null_count
        if could_be_ids and (index := IdIndex(ids)).count == len(ids):
            rows = np.concatenate([index.find(some) for some in ends])
            if not any(np.array_equal(rows, earlier) for earlier in matches.values()):
                matches[name] = rows
    return matches


def _some_ends(nodes: NodeSource, data: Data) -> list[pa.Array]:
    ends = []
    for edges in data.edge_tables:
        table = Table(edges, "edge", [edges.src, edges.dst])
        for column, kind in ((edges.src, edges.src_type), (edges.dst, edges.dst_type)):
            if kind == nodes.type and column in table.names:
                for batch in islice(filter(len, table.batches(_SAMPLE_BYTES, [column])), 1):
                    ends.append(as_ids(batch[column], f"{table.name}: column {column!r}"))
    return ends
