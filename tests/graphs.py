"""Small seeded graphs for the tests."""

import subprocess
import sys
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import graphmill as gm


def vectors(matrix):
    return pa.FixedSizeListArray.from_arrays(np.asarray(matrix, np.float32).ravel(), np.shape(matrix)[1])


def communities(nodes=600, width=8, classes=3, degree=6, seed=0):
    """Return tables whose features are weak evidence of the label, and whose neighbours mostly share it."""
    rng = np.random.default_rng(seed)
    label = np.arange(nodes) % classes
    x = rng.normal(size=(nodes, width)) + np.eye(classes, width)[label]
    src = rng.integers(nodes, size=nodes * degree)
    alike = rng.integers(nodes // classes, size=len(src)) * classes + label[src]
    dst = np.where(rng.random(len(src)) < 0.85, alike, rng.integers(nodes, size=len(src)))
    ids = pa.array([f"n{number}" for number in rng.permutation(nodes)])
    columns = {
        "id": ids,
        "features": vectors(x),
        "label": [f"class {number}" for number in label],
        "split": rng.choice(["train", "val", "test"], nodes, p=[0.5, 0.25, 0.25]),
    }
    return {"nodes": pa.table(columns), "edges": pa.table({"src": ids.take(src), "dst": ids.take(dst)})}


def with_column(tables, name, values):
    nodes = tables["nodes"]
    others = nodes.drop_columns([name]) if name in nodes.column_names else nodes
    return tables | {"nodes": others.append_column(name, pa.array(values))}


def imported(tables, **settings):
    return gm.import_graph(tables | settings, tempfile.mkdtemp(dir="."))


def from_edges(nodes, src, dst, weights=None, **settings):
    edges = pa.table({"src": pa.array(src, pa.int64()), "dst": pa.array(dst, pa.int64())})
    if weights is not None:
        edges = {"table": edges.append_column("w", pa.array(weights)), "weight": "w"}
    return imported({"nodes": pa.table({"id": np.arange(nodes)}), "edges": edges}, **settings)


def edge_list(graph):
    """Return the sorted (source id, destination id) pairs along which messages flow."""
    ids = graph.ids.to_pylist()
    destinations = np.repeat(np.arange(graph.num_nodes), np.diff(graph.offsets))
    return sorted((ids[u], ids[v]) for u, v in zip(graph.neighbours, destinations, strict=True))


def global_edges(batch):
    """Yield each block as {destination: sources} in node numbers, from the inputs to the seeds."""
    nodes = np.arange(batch.blocks[0].num_src)
    for block in batch.blocks:
        rows = np.split(nodes[block.sources.numpy()], block.offsets[1:-1].numpy())
        nodes = nodes[block.selves.numpy()]
        yield {int(node): row.tolist() for node, row in zip(nodes, rows, strict=True)}


def job(data, **sections):
    return gm.Job(
        **{"data": data, "task": {"type": "node_classification"}, "train": {"epochs": 5}} | sections
    )


def train(data, **sections):
    return gm.train(job(data, **sections), progress=False)


def weights(result):
    return gm.load_model(result.model).network.state_dict()


def write_job(tables, extra=""):
    for name, table in tables.items():
        pq.write_table(table, f"{name}.parquet")
    text = "data: {nodes: nodes.parquet, edges: edges.parquet}\ntask: {type: node_classification}\n"
    Path("job.yaml").write_text(text + extra)
    return "job.yaml"


COMMAND = [sys.executable, "-m", "graphmill"]


def command(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=False, **options)


def collection(graphs, labels, features=None, edge_features=None):
    """Return the tables of some networkx graphs. `features(graph, node)` gives a node's vector."""
    nodes = [
        (f"{g}/{v}", g, features and features(graph, v)) for g, graph in enumerate(graphs) for v in graph
    ]
    edges = [
        (f"{g}/{u}", f"{g}/{v}", data) for g, graph in enumerate(graphs) for u, v, data in graph.edges.data()
    ]
    (ids, graph_ids, x), (src, dst, data) = zip(*nodes, strict=True), zip(*edges, strict=True)
    split = np.random.default_rng(0).choice(["train", "val", "test"], len(graphs), p=[0.6, 0.2, 0.2])
    edge_columns = {"features": vectors([[row[edge_features]] for row in data])} if edge_features else {}
    return {
        "nodes": pa.table(
            {"id": ids, "graph_id": graph_ids} | ({"features": vectors(x)} if features else {})
        ),
        "edges": pa.table({"src": src, "dst": dst} | edge_columns),
        "graphs": pa.table({"graph_id": range(len(graphs)), "label": labels, "split": split}),
    }


def labelled_edges(**settings):
    """Return communities whose edges have a `label` and an `amount` that follow from their two ends."""
    tables = communities(**settings)
    number = {node: row % 3 for row, node in enumerate(tables["nodes"]["id"].to_pylist())}
    src, dst = (
        np.array([number[node] for node in tables["edges"][end].to_pylist()]) for end in ("src", "dst")
    )
    edges = tables["edges"].append_column("label", pa.array(np.where(src == 0, "from 0", "other")))
    return tables | {"edges": edges.append_column("amount", pa.array(1000.0 + 50 * src + 20 * dst))}


def varied_jobs():
    """Return small jobs by name, which between them use every task, head and unfused operation."""
    edges = labelled_edges(nodes=45, degree=2)
    described = edges | {"edges": {"table": edges["edges"], "features": ["amount"]}}
    bare = edges | {"nodes": edges["nodes"].drop_columns(["features"])}
    rings = collection([nx.wheel_graph(4 + i % 3) for i in range(21)], [i % 3 for i in range(21)])
    jobs = {
        "learned rows": (bare, {"class_weights": "balanced"}, {"type": "gcn"}),
        "edges": (described, {"type": "edge_classification"}, {"type": "gatv2", "heads": 2}),
        "links": (described, {"type": "link_prediction", "ranked_against": 5}, {"type": "pna"}),
        "walks": (bare, {"type": "embedding", "length": 3, "q": 2}, {"type": "deepwalk"}),
        "graphs": (rings, {"type": "graph_regression", "readout": "attention"}, {"type": "graphnet"}),
        "virtual node": (rings, {"type": "graph_classification"}, {"type": "ggnn", "virtual_node": True}),
    }
    shared = {"sampler": {"batch_size": 11}, "train": {"max_steps": 3, "checkpoint_seconds": 0}}
    small = {"hidden": 4, "dropout": 0, "input_dropout": 0}  # each worker would draw its own masks
    return {
        name: (data, shared | {"task": task, "model": model | small})
        for name, (data, task, model) in jobs.items()
    }


def shop(users=90, items=60, seed=0, timed=False):
    """Return users who buy and view items of their own kind, and follow anyone. The types' ids overlap.

    Only items have features, so a user's label shows only through what the user buys.
    """
    rng = np.random.default_rng(seed)
    split = rng.choice(["train", "val", "test"], users, p=[0.5, 0.25, 0.25])
    x = np.eye(3, 5)[np.arange(items) % 3] * 3 + rng.normal(size=(items, 5)) / 2
    people = {"id": np.arange(users), "label": np.arange(users) % 3, "split": split}

    def edges(relation, dst_type, count, shift=None):
        src, dst = (
            rng.integers(users, size=count),
            rng.integers(users if shift is None else items, size=count),
        )
        dst = dst if shift is None else dst // 3 * 3 + (src + shift) % 3
        table = pa.table(
            {"src": src, "dst": dst, "amount": rng.random(count) + 1, "time": rng.integers(50, size=count)}
        )
        roles = {"relation": relation, "src_type": "user", "dst_type": dst_type, "features": []}
        return {"table": table, "weight": "amount", "time": "time" if timed else None} | roles

    return {
        "nodes": [
            {"type": "item", "table": pa.table({"id": np.arange(items), "features": vectors(x)})},
            {"type": "user", "table": pa.table(people)},
        ],
        "edges": [
            edges("follows", "user", users),
            edges("buys", "item", 6 * users, 0),
            edges("views", "item", 6 * users, 1),
        ],
    }


def messages(graph):
    """Return the sorted (flow, source id, destination id) of every message of a graph with relations."""
    ids = [value for nodes in graph.types for value in nodes.ids.to_pylist()]
    destinations = np.repeat(np.arange(graph.num_nodes), np.diff(graph.offsets))
    rows = zip(graph.topology.flow_numbers, graph.neighbours, destinations, strict=True)
    return sorted((graph.flows[flow].name, ids[u], ids[v]) for flow, u, v in rows)
