"""The commands that make, change and describe stored graphs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import graphmill as gm
from graphmill.cli.options import Address, AsJson, UnusedWorkspace, WorkspacePath, listed
from graphmill.cli.output import show
from graphmill.common.errors import InputError

app = Typer()

UnknownNodes = Annotated[str | None, Option(help="For an edge's unknown end: refuse, add or drop.")]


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
    unknown_nodes: UnknownNodes = None,
    clusters: Annotated[int | None, Option(min=1, help="How many clusters to store the nodes in.")] = None,
    memory: Annotated[str | None, Option(help="The budget for rows in flight. Default: 1GiB.")] = None,
    address: Address = None,
    workspace: UnusedWorkspace = None,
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
    graph: Annotated[str, Argument(help="A graph's folder.")],
    nodes: Annotated[
        str | None, Option(help="New nodes, or new values for some columns of old ones.")
    ] = None,
    edges: Annotated[str | None, Option(help="New edges.")] = None,
    delete_nodes: Annotated[str | None, Option(help="A table of ids. Their edges go too.")] = None,
    delete_edges: Annotated[str | None, Option(help="A table of the two ends.")] = None,
    unknown_nodes: UnknownNodes = None,
    workspace: UnusedWorkspace = None,
    as_json: AsJson = False,
) -> None:
    """Make a graph's next version from a change."""
    deleted = {"delete_nodes": delete_nodes, "delete_edges": delete_edges}
    show(gm.append(graph, nodes=nodes, edges=edges, unknown_nodes=unknown_nodes, **deleted).info(), as_json)


@app.command()
def info(
    graph: Annotated[str, Argument(help="A graph's folder, or FOLDER@VERSION.")],
    verify: Annotated[bool, Option(help="Check every partition against its checksum.")] = True,
    workspace: UnusedWorkspace = None,
    as_json: AsJson = False,
) -> None:
    """Describe a graph."""
    opened = gm.open_graph(graph)
    if verify:
        opened.verify()
    show(opened.info(), as_json)


@app.command()
def gc(
    graphs: Annotated[list[str] | None, Argument(help="Graphs outside the workspace to clean too.")] = None,
    keep: Annotated[int, Option(min=1, help="The last runs of each name, and versions of each graph.")] = 5,
    hours: Annotated[float, Option(min=0, help="Spare all that is younger. It must exceed any import.")] = 24,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Delete old runs and graph versions."""
    from graphmill.deploy.cleaning import collect_garbage

    show(collect_garbage(graphs or (), workspace=workspace, keep=keep, hours=hours, dry_run=dry_run), as_json)
