"""Tables to a new graph version."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from graphmill.common.errors import InputError
from graphmill.common.files import Place, locate, remove_folder, sync
from graphmill.common.memory import memory_limit
from graphmill.common.section import as_input_error
from graphmill.storage.collection import import_collection
from graphmill.storage.completion import completed
from graphmill.storage.edge_import import EdgeImport
from graphmill.storage.graph import Graph
from graphmill.storage.manifest import Manifest
from graphmill.storage.node_import import NodeImport
from graphmill.storage.node_order import NodeOrder
from graphmill.storage.partitions import Mapper, PartitionWriter
from graphmill.storage.pieces import on_threads
from graphmill.storage.sources import Data, NodeSource
from graphmill.storage.tables import fingerprint
from graphmill.storage.times import require_one_clock

_PIECES_IN_BUDGET = 32  # several pieces are in flight, and each is copied a few times on its way
_BUDGETS_IN_LIMIT = 4


def import_graph(data: Data | dict[str, Any], out: str | Path) -> Graph:
    """Import the tables of a job's `data` section to `out`, and make this machine's working copy."""
    with as_input_error("data"):
        data = Data.model_validate(data)
    graph = import_tables(data, locate(out))
    graph.build_working_copy()
    return graph


def import_tables(data: Data, root: Place, mapper: Mapper | None = None) -> Graph:
    """Make the tables the next version of the graph at `root`. Nothing is visible until all is stored.

    With a `mapper`, other machines write the partitions, and this one keeps no working copy of the vectors.
    """
    source, data = source_digest(data), completed(data)
    folder = root / "data" / secrets.token_hex(8)
    piece = min(data.memory, memory_limit() // _BUDGETS_IN_LIMIT) // _PIECES_IN_BUDGET

    def writer(name: str) -> PartitionWriter:
        return PartitionWriter(root, folder / name, mapper or on_threads)

    with all_or_nothing(folder):
        manifest = _import(data, writer, piece, keeps_vectors=mapper is None)
    manifest.source = source
    return Graph(root, manifest.commit(root))


def _import(
    data: Data, writer: Callable[[str], PartitionWriter], piece: int, keeps_vectors: bool
) -> Manifest:
    types = {
        name: NodeImport(name, source, writer(f"nodes-{number}"), piece, data)
        for number, (name, source) in enumerate(_node_types(data).items())
    }
    relations = [
        EdgeImport(
            source, data, types[source.src_type], types[source.dst_type], writer(f"edges-{number}"), piece
        )
        for number, source in enumerate(data.edge_tables)
    ]
    tables: list[NodeImport | EdgeImport] = [*types.values(), *relations]
    require_one_clock({name: kind for table in tables for name, kind in table.clock.items()})
    for table in tables:
        table.read()
    counts = {name: nodes.count() for name, nodes in types.items()}
    order = NodeOrder([(edges.pending, *edges.types) for edges in relations], counts, data)
    # Edges go first, so that the nodes' files can take the room of those that were set aside.
    stored_relations = [edges.write(order) for edges in relations]
    stored_types = [nodes.write(order, keeps_vectors) for nodes in types.values()]
    manifest = Manifest(node_types=stored_types, relations=stored_relations, clusters=order.describe())
    manifest.graphs = import_collection(data, writer("graphs"), piece, manifest)
    return manifest


def _node_types(data: Data) -> dict[str, NodeSource | None]:
    """A type with no table has the nodes that edges name."""
    listed: dict[str, NodeSource | None] = {source.type: source for source in data.node_tables}
    ends = dict.fromkeys(name for source in data.edge_tables for name in (source.src_type, source.dst_type))
    unused = [name for name in listed if name not in ends]
    unlisted = [name for name in ends if name not in listed]
    if unused and unlisted:
        raise InputError(
            f"An edge table names the node type {unlisted[0]!r}, which has no table, and none names "
            f"{unused[0]!r}. Check src_type and dst_type."
        )
    return listed | dict.fromkeys(unlisted)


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
