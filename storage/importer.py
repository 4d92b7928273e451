"""Tables to a new graph version."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from graphmill.common.files import Place, locate, remove_folder, sync
from graphmill.common.memory import memory_limit
from graphmill.common.section import as_input_error
from graphmill.storage.collection import import_collection
from graphmill.storage.edge_import import EdgeImport
from graphmill.storage.graph import Graph
from graphmill.storage.manifest import Manifest
from graphmill.storage.node_import import NodeImport
from graphmill.storage.node_order import NodeOrder
from graphmill.storage.partitions import Mapper, PartitionWriter, on_threads
from graphmill.storage.sources import Data
from graphmill.storage.tables import fingerprint

_PIECES_IN_BUDGET = 32  # several pieces are in flight, and each is copied a few times on its way
_BUDGETS_IN_LIMIT = 4


def import_graph(data: Data | dict[str, Any], out: str | Path) -> Graph:
    """Import the tables of a job's `data` section to `out`, and make this machine's working copy."""
    with as_input_error("data"):
        data = Data.model_validate(data)
    graph = import_tables(data, locate(out))
    graph.build_working_copy()
    return graph


def import_tables(data: Data, root: Place, mapper: Mapper = on_threads) -> Graph:
    """Make the tables the next version of the graph at `root`. Nothing is visible until all is stored."""
    source = source_digest(data)
    folder = root / "data" / secrets.token_hex(8)
    piece = min(data.memory, memory_limit() // _BUDGETS_IN_LIMIT) // _PIECES_IN_BUDGET
    nodes = NodeImport(
        next(iter(data.node_tables), None), PartitionWriter(root, folder / "nodes-0", mapper), piece
    )
    edges = EdgeImport(data, PartitionWriter(root, folder / "edges-0", mapper), piece)
    with all_or_nothing(folder):
        ids = edges.read(nodes.read_ids())
        order = NodeOrder(edges.pending, len(ids), data)
        node_type, relation = nodes.write(ids, order), edges.write(order)
        graphs = import_collection(data, PartitionWriter(root, folder / "graphs"), piece, node_type, relation)
        manifest = Manifest(
            source=source,
            node_types=[node_type],
            relations=[relation],
            graphs=graphs,
            clusters=order.describe(),
        )
    return Graph(root, manifest.commit(root))


def source_digest(data: Data) -> str:
    """Return a digest of everything that decides the imported graph."""
    tables = [fingerprint(source) for source in data.sources]
    return xxhash.xxh3_128_hexdigest(" ".join([data.model_dump_json(exclude={"memory"}), *tables]).encode())


@contextmanager
def all_or_nothing(folder: Place) -> Iterator[None]:
    """Make a version's folder durable once it is filled, or remove it and the parents made for it."""
    chain = [folder, *folder.parents] if isinstance(folder, Path) else []  # S3 has no folders to make
    created = [path for path in chain if not path.exists()]
    try:
        for path in reversed(created):
            path.mkdir(parents=True, exist_ok=True)
        yield
        for path in chain[:3]:  # up to the graph's root
            sync(path)
    except BaseException:
        remove_folder(folder)
        for path in created:
            with suppress(OSError):
                path.rmdir()
        raise
