"""The command line. Commands import what they need, so that --help answers at once."""

import os
import resource
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import graphmill as gm
from graphmill.common.errors import GraphmillError, InputError
from graphmill.common.signals import exit_on_signals
from graphmill.init_cli import init
from graphmill.options import AsJson, JobFile, Overrides, WorkspacePath, listed, show
from graphmill.service_cli import service

app = typer.Typer(
    help="Train graph neural networks from node and edge tables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(service)
app.command()(init)

ModelName = Annotated[str, Argument(help="A bundle's folder, NAME (its promoted version) or NAME@VERSION.")]
GraphToScore = Annotated[
    str | None, Option("--graph", help="Default: the graph that the model was trained on.")
]
AllowCode = Annotated[bool, Option("--allow-code", help="Import the class of a model of your own.")]
ParquetOut = Annotated[str, Option("--out", help="The Parquet file to write, or several workers' folder.")]
InferenceMemory = Annotated[
    float | None,
    Option("--memory", min=0, help="GiB for layers' outputs; the rest goes to disk. Default: 3."),
]
Address = Annotated[str | None, Option(help="A Ray cluster to work on: its head's host:port, or auto.")]


@app.command("import")
def import_(
    out: Annotated[str, Option(help="The graph's folder. If it holds a graph, this is its next version.")],
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="[JOB] [SETTING]...",
            help="A job file or an OGB folder, in place of --edges, and settings such as data.edges.time=t.",
        ),
    ] = None,
    nodes: Annotated[str | None, Option(help="Parquet, CSV, Arrow or JSON: a file, folder or glob.")] = None,
    edges: Annotated[str | None, Option(help="Likewise.")] = None,
    graphs: Annotated[str | None, Option(help="Likewise, for a collection of small graphs.")] = None,
    id_: Annotated[str | None, Option("--id", help="The nodes' column of ids.")] = None,
    src: Annotated[str | None, Option(help="The column of ids that edges leave.")] = None,
    dst: Annotated[str | None, Option(help="The column of ids that edges reach.")] = None,
    features: Annotated[str | None, Option(help="The nodes' feature columns, with commas between.")] = None,
    node_columns: Annotated[
        str | None, Option(help="For a file with no header, such as id,features...,label.")
    ] = None,
    edge_columns: Annotated[str | None, Option(help="Likewise, such as src,dst,weight.")] = None,
    directed: Annotated[bool, Option("--directed", help="An edge differs from one the other way.")] = False,
    unknown_nodes: Annotated[
        str | None, Option(help="For an edge's unknown end: refuse, add or drop.")
    ] = None,
    clusters: Annotated[int | None, Option(min=1, help="How many clusters to store the nodes in.")] = None,
    memory: Annotated[str | None, Option(help="The budget for rows in flight. Default: 1GiB.")] = None,
    address: Address = None,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Import node and edge tables as a graph."""
    from graphmill.common.files import locate
    from graphmill.deploy.job_file import load_data

    overrides = [word for word in words or [] if word.startswith("data.") and "=" in word]
    origins = [word for word in words or [] if word not in overrides]
    if len(origins) + bool(edges) != 1:
        raise InputError(
            "Give either a job file, an OGB folder or --edges, and any settings as data.KEY=VALUE."
        )
    if origins and (origins[0].startswith("s3://") or Path(origins[0]).is_dir()):
        edges = origins.pop()
    paths = {"nodes.path": nodes, "edges.path": edges, "graphs.path": graphs}
    settings = {
        **{key: path and str(locate(path)) for key, path in paths.items()},
        "nodes.id": id_,
        "nodes.features": listed(features),
        "nodes.columns": listed(node_columns),
        "edges.src": src,
        "edges.dst": dst,
        "edges.columns": listed(edge_columns),
        "directed": directed,
        "unknown_nodes": unknown_nodes,
        "clusters": clusters,
        "memory": memory,
    }
    given = {f"data.{key}": value for key, value in settings.items() if value}
    data = load_data(Path(origins[0]) if origins else None, given, overrides)
    show(gm.import_graph(data, out, address=address).info(), as_json)


@app.command()
def append(
    graph: str,
    nodes: Annotated[
        str | None, Option(help="New nodes, or new values for some columns of old ones.")
    ] = None,
    edges: Annotated[str | None, Option(help="New edges.")] = None,
    delete_nodes: Annotated[str | None, Option(help="A table of ids. Their edges go too.")] = None,
    delete_edges: Annotated[str | None, Option(help="A table of the two ends.")] = None,
    unknown_nodes: Annotated[
        str | None, Option(help="For an edge's unknown end: refuse, add or drop.")
    ] = None,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Make a graph's next version from a change."""
    deleted = {"delete_nodes": delete_nodes, "delete_edges": delete_edges}
    show(gm.append(graph, nodes=nodes, edges=edges, unknown_nodes=unknown_nodes, **deleted).info(), as_json)


@app.command()
def info(
    graph: Annotated[str, Argument(help="A graph's folder, or FOLDER@VERSION.")],
    verify: Annotated[bool, Option(help="Check every partition against its checksum.")] = True,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Describe a graph."""
    opened = gm.open_graph(graph)
    if verify:
        opened.verify()
    show(opened.info(), as_json)


@app.command()
def train(
    job: JobFile,
    overrides: Overrides = None,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Train a model."""
    show(asdict(gm.train(gm.Job.load(job, overrides or ()), workspace=workspace)), as_json)


def _add_scoring_command(kind: str, summary: str) -> None:
    @app.command(kind, help=summary)
    def score(
        model: ModelName,
        out: ParquetOut,
        graph: GraphToScore = None,
        nodes: Annotated[str | None, Option(help="Only these ids, with commas between.")] = None,
        pairs: Annotated[str | None, Option(help="A table of src and dst, for a model of edges.")] = None,
        top_k: Annotated[int | None, Option(help="New links for each node. Default: 10.")] = None,
        node_type: Annotated[str | None, Option(help="The type to embed. Default: the task's.")] = None,
        memory: InferenceMemory = None,
        allow_code: AllowCode = False,
        workers: Annotated[int | None, Option(min=1, help="Default: 1, or all that a cluster has.")] = None,
        address: Address = None,
        placement: Annotated[str | None, Option(help="replicated, sharded or sharded_edges.")] = None,
        workspace: WorkspacePath = None,
        as_json: AsJson = False,
    ) -> None:
        resources = {"workers": workers, "address": address, "placement": placement}
        ids = nodes and [name.strip() for name in nodes.split(",")]
        size = None if memory is None else int(memory * 2**30)
        options: dict[str, Any] = {"memory": size, "workspace": workspace, "allow_code": allow_code}
        options |= {"nodes": ids, "pairs": pairs, "top_k": top_k, "node_type": node_type}
        show(
            gm.score(kind, model, out, graph, resources=resources, **options),
            as_json,
        )


_add_scoring_command("predict", "Write the prediction and scores of every node, edge or graph.")
_add_scoring_command("embed", "Write every node's embedding.")


@app.command()
def demo(folder: Annotated[Path, Argument()] = Path("demo"), as_json: AsJson = False) -> None:
    """Write example tables, of fraud rings among accounts, and a job for them."""
    from graphmill.demo import write_demo

    show({"job": str(write_demo(folder))}, as_json)


def main() -> None:
    if resource.getrlimit(resource.RLIMIT_DATA)[0] != resource.RLIM_INFINITY:
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own reserves 1 GiB at a time
    try:
        with exit_on_signals():
            app(prog_name="graphmill")
    except MemoryError:
        sys.exit("error: Out of memory. Lower --memory, sampler.batch_size, sampler.fanout or model.hidden.")
    except (GraphmillError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", 1))
