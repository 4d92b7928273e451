"""Whole graphs to and from DGL and PyG, with their features, labels and masks."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from graphmill.common.dgl_import import import_dgl
from graphmill.common.errors import InputError
from graphmill.storage.arrow_types import is_list, is_number
from graphmill.storage.columns import Columns
from graphmill.storage.edge_keys import ends_of, pair_keys
from graphmill.storage.graph import Graph
from graphmill.storage.importer import import_graph
from graphmill.storage.split_column import SPLITS, split_numbers

_NAMES = {"feat": "features", "x": "features", "edge_attr": "features", "y": "label", "labels": "label"}


def from_dgl(graph: Any, out: str | Path | None = None) -> Graph:
    """Import a DGL graph to the folder `out`, by default a new temporary one."""
    if not graph.is_homogeneous:
        raise InputError("The DGL graph has several types. Convert it with dgl.to_homogeneous first.")
    return _import(graph.num_nodes(), graph.edges(order="eid"), graph.ndata, graph.edata, out)


def from_pyg(data: Any, out: str | Path | None = None) -> Graph:
    """Import a PyG `Data` likewise."""
    if not isinstance(getattr(data, "edge_index", None), Tensor):
        raise InputError("The PyG graph has no edge_index. Give a Data, such as HeteroData.to_homogeneous().")
    values = {name: value for name, value in data if isinstance(value, Tensor) and name != "edge_index"}
    edges = {name: value for name, value in values.items() if data.is_edge_attr(name)}
    nodes = {name: value for name, value in values.items() if data.is_node_attr(name)}
    return _import(data.num_nodes, data.edge_index, nodes, edges, out)


def to_dgl(graph: Graph) -> Any:
    """Return a DGL graph whose node i is `graph.ids[i]`, with an undirected edge in both directions."""
    dgl = import_dgl()
    if len(graph.types) + len(graph.relations) > 2:
        raise InputError(
            f"{graph} has several types or relations, and to_dgl takes a graph with one of each."
        )
    converted = dgl.graph(tuple(map(torch.from_numpy, ends_of(graph.links.keys))), num_nodes=graph.num_nodes)
    converted.ndata.update(_tensors(graph))
    if graph.num_edges and graph.relation.columns:
        rows = torch.tensor(graph.links.rows_of_keys)
        converted.edata.update({name: values[rows] for name, values in _tensors(graph.edges).items()})
    return converted


def _tensors(rows: Columns) -> dict[str, Tensor]:
    columns = {name: _tensor(rows.column(name)) for name in rows.table.columns}
    if features := [_feature(rows, name) for name in rows.table.features]:
        columns = {name: values for name, values in columns.items() if name not in rows.table.features}
        columns["feat"] = torch.column_stack(features)
    if "label" in columns and columns["label"] is None and not is_list(rows.column_type("label")):
        labels = rows.column("label")
        if not pa.types.is_integer(labels.type):
            labels = pc.index_in(labels, pc.unique(labels).drop_null().sort())
        columns["label"] = _tensor(labels.cast(pa.int64()).fill_null(-100))  # which torch's losses ignore
    if "split" in columns:
        parts = torch.from_numpy(split_numbers(rows.column("split"), "split"))
        columns |= {f"{name}_mask": parts == number for number, name in enumerate(SPLITS)}
    return {name: values for name, values in columns.items() if values is not None}


def _feature(rows: Columns, name: str) -> Tensor:
    column = rows.column(name)
    values = _tensor(column.cast(pa.float32(), safe=False) if is_number(column.type) else column)
    if values is None:
        raise InputError(f"The feature {name!r} is not all numbers or vectors, so DGL cannot hold it.")
    return values


def _tensor(column: pa.ChunkedArray) -> Tensor | None:
    """Return None unless the column is all numbers, or all vectors of one width."""
    values, shape = column.combine_chunks(), [len(column)]
    if is_list(values.type) and not values.null_count:
        widths = np.unique(pc.list_value_length(values))
        values, shape = values.flatten(), [*shape, *widths]
    if pa.types.is_floating(values.type):
        values = values.fill_null(np.nan)
    if values.null_count or len(shape) > 2 or not is_number(values.type) or pa.types.is_decimal(values.type):
        return None
    return torch.tensor(values.to_numpy(zero_copy_only=False)).reshape(shape)


def _import(
    count: int,
    edge_index: Any,
    node_data: Mapping[str, Tensor],
    edge_data: Mapping[str, Tensor],
    out: str | Path | None,
) -> Graph:
    pairs = {name: end.cpu().long().numpy() for name, end in zip(("src", "dst"), edge_index, strict=True)}
    nodes = pa.table({"id": np.arange(count)} | _columns(node_data))
    edges = pa.table(_columns(edge_data) | pairs)
    # Both libraries spell an undirected edge as two. Storing it once keeps link prediction honest.
    forward, backward = pair_keys(*pairs.values()), pair_keys(*reversed(pairs.values()))
    order, reverse = np.argsort(forward, kind="stable"), np.argsort(backward, kind="stable")
    attributes = edges.drop_columns(list(pairs))
    is_undirected = np.array_equal(forward[order], backward[reverse]) and (
        not attributes.num_columns or attributes.take(order).equals(attributes.take(reverse))
    )
    edges = edges.filter(pairs["src"] <= pairs["dst"]) if is_undirected else edges
    for end in pairs:
        edges = edges.drop_columns(end).append_column(end, nodes["id"].take(edges[end]))
    data = {"nodes": nodes, "edges": edges, "directed": not is_undirected}
    return import_graph(data, out or tempfile.mkdtemp(prefix="graphmill-graph-"))


def _columns(data: Mapping[str, Tensor]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for name, tensor in data.items():
        if name.removesuffix("_mask") in SPLITS:
            continue
        tensor = tensor.detach().cpu().to_dense()
        values = (tensor.float() if tensor.dtype in (torch.half, torch.bfloat16) else tensor).numpy()
        width = int(np.prod(values.shape[1:]))
        name = name if _NAMES.get(name) in data else _NAMES.get(name, name)
        is_vector = width > 1 or name == "features"
        columns[name] = (
            pa.FixedSizeListArray.from_arrays(values.ravel(), width) if is_vector else values.ravel()
        )
    if masks := {name: data[f"{name}_mask"].cpu().numpy() for name in SPLITS if f"{name}_mask" in data}:
        chosen = [(mask if mask.ndim == 1 else mask[:, 0]) != 0 for mask in masks.values()]
        # Held-out names come first, so a row in two masks never trains.
        split = np.select(chosen[::-1], list(masks)[::-1], "")
        columns["split"] = pa.array(split, mask=split == "")
    return columns
