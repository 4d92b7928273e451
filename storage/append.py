"""A new graph version from a change. Only the change is written: all else is the parent's files."""

import secrets
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from graphmill.common.errors import InputError, suggest
from graphmill.common.files import Place, remove_folder
from graphmill.common.section import Section, as_input_error
from graphmill.storage.append_edges import EdgeAppend
from graphmill.storage.append_nodes import NodeAppend
from graphmill.storage.append_tables import Files
from graphmill.storage.graph import Graph, open_graph
from graphmill.storage.importer import all_or_nothing
from graphmill.storage.manifest import Manifest, versions
from graphmill.storage.sources import Source, listed, one_or_several


class NodeRows(Source):
    type: str | None = None


class EdgeRows(Source):
    relation: str | None = None


_NodeTables = Annotated[NodeRows | list[NodeRows] | None, one_or_several(NodeRows)]
_EdgeTables = Annotated[EdgeRows | list[EdgeRows] | None, one_or_several(EdgeRows)]


class Change(Section):
    """Deletions come first, so an edge or a node that is deleted and given again is replaced."""

    nodes: _NodeTables = None
    edges: _EdgeTables = None
    delete_nodes: _NodeTables = None
    delete_edges: _EdgeTables = None
    unknown_nodes: Literal["refuse", "add", "drop"] | None = None

    @model_validator(mode="after")
    def _need_a_table(self) -> Self:
        if not (self.nodes or self.edges or self.delete_nodes or self.delete_edges):
            raise ValueError("give nodes, edges, or those to delete.")
        return self


def append(graph: str | Place, **tables: Any) -> Graph:
    """Make the next version from `nodes`, `edges`, `delete_nodes` and `delete_edges`: paths, or tables.

    A node that the graph has takes the values of the columns given, and keeps the others. Where the graph has
    several types or relations, a table names its own, as in a job, and each argument may be a list.
    """
    with as_input_error("append"):
        change = Change.model_validate(tables)
    parent = open_graph(graph)
    if parent.version != versions(parent.path)[-1] and str(graph).endswith(f"@{parent.version}"):
        raise InputError(f"{parent} is not the newest version. Append to {parent.path}.")
    while True:
        folder = parent.path / "data" / secrets.token_hex(8)
        with all_or_nothing(folder):
            manifest = _changed(parent, change, folder)
        if manifest.commit_after(parent.path, parent.version):
            return Graph(parent.path, manifest.version)
        remove_folder(folder)  # another writer came first, and its nodes have taken these numbers
        parent = open_graph(parent.path)


def _changed(parent: Graph, change: Change, folder: Place) -> Manifest:
    """Write the change's files, and return the manifest that adds them to the parent's."""
    if parent.manifest.graphs:
        raise InputError(f"{parent} is a collection of graphs, which cannot be appended to. Import it again.")
    manifest = Manifest.read(parent.manifest_path)
    files = partial(Files, parent.path, folder)
    types = {
        table.name: NodeAppend(parent.types[number], table, parent.gaps[table.name], files(f"nodes-{number}"))
        for number, table in enumerate(manifest.node_types)
    }
    relations = {
        table.name: EdgeAppend(parent, parent.relations[number], table, types, files(f"edges-{number}"))
        for number, table in enumerate(manifest.relations)
    }
    for nodes, source in _paired(change.delete_nodes, "type", types):
        nodes.delete(source)
    for edges in relations.values():
        edges.lose_deleted_nodes()
    for edges, source in _paired(change.delete_edges, "relation", relations):
        edges.delete(source)
    for nodes, source in _paired(change.nodes, "type", types):
        nodes.add(source)
    for edges, source in _paired(change.edges, "relation", relations):
        edges.add(source, change.unknown_nodes)
    for nodes in types.values():
        nodes.write_new()
    manifest.source, manifest.created = None, datetime.now(UTC)
    return manifest


def _paired(sources: Any, key: str, tables: dict[str, Any]) -> list[tuple[Any, Source]]:
    """Pair each source with the one of `tables` that its `key` names, or with the only one."""
    named: dict[str, Source] = {}
    for source in listed(sources):
        name = getattr(source, key) or (next(iter(tables)) if len(tables) == 1 else "")
        if name not in tables:
            fault = f"The graph has no {key} {name!r}." if name else f"An appended table must name its {key}."
            raise InputError(f"{fault} {suggest(name, tables)}")
        if named.setdefault(name, source) is not source:
            raise InputError(f"Two appended tables have the {key} {name!r}. Join them, or give a glob.")
    return [(tables[name], source) for name, source in named.items()]
