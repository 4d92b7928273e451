"""The stored format: a graph version is a numbered JSON manifest that lists immutable Parquet files.

docs/format.md describes it for other readers.
"""

from datetime import UTC, datetime
from typing import ClassVar

from pydantic import BaseModel, Field

from graphmill.common.document import Document
from graphmill.common.files import Place

FORMAT = 1  # rises with any change that an older reader would misread, or lose in an append
NODE, SRC, DST = "_node", "_src", "_dst"  # node numbers, which count from 0 within each node type


class Partition(BaseModel):
    path: str  # relative to the graph's root, so that a graph can move and versions can share files
    rows: int
    bytes: int
    checksum: str  # XXH3-128 of the file
    footer_bytes: int  # Parquet's metadata, their length and the magic number
    footer_checksum: str  # lets a reader of only some columns check them


class Update(Partition):
    """New values for some columns of some nodes."""

    columns: list[str]


class EdgeDeletion(Partition):
    """Pairs of nodes whose edges are gone from the relation's first `after` partitions."""

    after: int


class StoredTable(BaseModel):
    count: int
    columns: dict[str, str]  # the user's columns, and their Arrow types
    features: list[str] = []
    features_listed: bool = False  # by the user, perhaps as none; otherwise a model chooses its columns
    time: str | None = None
    partitions: list[Partition]


class NodeType(StoredTable):
    name: str
    id: str
    graph_id: str | None = None
    added: int = 0  # nodes that only edges named
    updates: list[Update] = []
    deletions: list[Partition] = []


class Relation(StoredTable):
    name: str
    src_type: str
    dst_type: str
    src: str
    dst: str
    directed: bool  # always, between two types
    reverse: bool = True  # whether messages also flow back along directed edges
    weight: str | None = None
    collapsed: int = 0  # repeats of a bare edge
    dropped: int = 0  # edges with an unknown end
    deletions: list[EdgeDeletion] = []


class Collection(StoredTable):
    """The table of a graph that is many small graphs."""

    id: str


class Clusters(BaseModel):
    """Nodes are numbered cluster by cluster."""

    count: int
    cut: float  # the share of edges that join two clusters
    balance: float  # the largest cluster over the mean


class Manifest(Document):
    mend: ClassVar[str] = "Restore it, or import the tables again."

    format: int = FORMAT
    version: int = 0
    parent: int | None = None  # the version that this one extends; None for a whole import
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    source: str | None = None  # a digest of the tables and settings that it was imported from
    node_types: list[NodeType] = Field(min_length=1)
    relations: list[Relation] = Field(min_length=1)
    graphs: Collection | None = None
    clusters: Clusters

    @property
    def tables(self) -> list[StoredTable]:
        return [*self.node_types, *self.relations, *filter(None, [self.graphs])]

    @property
    def files(self) -> list[Partition]:
        return [
            *(file for table in self.tables for file in table.partitions),
            *(file for nodes in self.node_types for file in (*nodes.updates, *nodes.deletions)),
            *(file for edges in self.relations for file in edges.deletions),
        ]

    def commit(self, root: Place) -> int:
        """Publish this as the next version, by creating a file that must not exist yet."""
        while not self._create(root, max(versions(root), default=0) + 1):
            pass
        return self.version

    def commit_after(self, root: Place, parent: int) -> bool:
        """Publish this as a change to `parent`, unless that is no longer the newest version."""
        self.parent = parent
        return self._create(root, parent + 1)

    def _create(self, root: Place, version: int) -> bool:
        self.version = version
        try:
            self.write(manifest_path(root, version), replace=False)
        except FileExistsError:
            return False
        return True


def versions(root: Place) -> list[int]:
    return sorted(int(path.stem) for path in root.glob("versions/*.json") if path.stem.isdecimal())


def manifest_path(root: Place, version: int) -> Place:
    return root / "versions" / f"{version:08}.json"
