"""The command that writes a first job file."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphmill.options import AsJson, WorkspacePath, show

Column = Annotated[str | None, Option(help="A column. Default: guessed from the names and values.")]


def init(
    nodes: Annotated[str, Argument(help="The table of nodes: a file, folder or glob.")],
    edges: Annotated[str, Argument(help="The table of edges.")],
    out: Annotated[Path, Option(help="The job file to write.")] = Path("job.yaml"),
    label: Annotated[str | None, Option(help="The column of nodes or edges to predict.")] = None,
    id: Column = None,
    src: Column = None,
    dst: Column = None,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Write a commented job file for a table of nodes and one of edges."""
    from graphmill.deploy.starter import write_starter

    show(write_starter(out, nodes, edges, label=label, id=id, src=src, dst=dst), as_json)
