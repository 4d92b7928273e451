"""Tables to a new graph version."""

import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from graphmill.common.files import local_path, sync
from graphmill.common.section import as_input_error
from graphmill.storage.edge_import import EdgeImport
from graphmill.storage.graph import Graph
from graphmill.storage.manifest import Manifest
from graphmill.storage.node_import import NodeImport
from graphmill.storage.node_order import NodeOrder
from graphmill.storage.partitions import PartitionWriter
from graphmill.storage.sources import Data
from graphmill.storage.tables import fingerprint

_PIECES_IN_BUDGET = 32  # several pieces are in flight, and each is copied a few times on its way


def import_graph(data: Data | dict[str, Any], out: str | Path) -> Graph:
    """Import the tables of a job's `data` section to `out`, and make this machine's working copy."""
    with as_input_error("data"):
        data = Data.model_validate(data)
    graph = import_tables(data, local_path(out))
    graph.build_working_copy()
    return graph


def import_tables(data: Data, root: Path) -> Graph:
    """Make the tables the next version of the graph at `root`. Nothing is visible until all is stored."""
    source = source_digest(data)
    folder = root / "data" / secrets.token_hex(8)
    piece = data.memory // _PIECES_IN_BUDGET
    nodes = NodeImport(data.nodes, PartitionWriter(root, folder / "nodes-0"), piece)
    edges = EdgeImport(data, PartitionWriter(root, folder / "edges-0"), piece)
    created = [path for path in folder.parents if not path.exists()]
    try:
        folder.mkdir(parents=True)
        ids = edges.read(nodes.read_ids())
        order = NodeOrder(edges.pending, len(ids), data)
        node_type, relation = nodes.write(ids, order), edges.write(order)
        manifest = Manifest(
            source=source, node_types=[node_type], relations=[relation], clusters=order.describe()
        )
        for path in (folder, folder.parent, root):
            sync(path)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        _remove_if_empty(created)
        raise
    return Graph(root, manifest.commit(root))


def source_digest(data: Data) -> str:
    """Return a digest of everything that decides the imported graph."""
    tables = [fingerprint(source) for source in (data.nodes, data.edges) if source]
    return xxhash.xxh3_128_hexdigest(" ".join([data.model_dump_json(exclude={"memory"}), *tables]).encode())


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
