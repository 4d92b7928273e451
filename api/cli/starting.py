"""The commands that give a newcomer a first job."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from graphmill.cli.options import AsJson, UnusedWorkspace
from graphmill.cli.output import show

app = Typer()

Column = Annotated[str | None, Option(help="A column. Default: guessed from the names and values.")]


@app.command()
def demo(
    folder: Annotated[Path, Argument()] = Path("demo"),
    workspace: UnusedWorkspace = None,
    as_json: AsJson = False,
) -> None:
    """Write example tables, and a job for them."""
    from graphmill.demo import write_demo

    show({"job": str(write_demo(folder))}, as_json)


@app.command()
def init(
    nodes: Annotated[str, Argument(help="The table of nodes: a file, folder or glob.")],
    edges: Annotated[str, Argument(help="The table of edges.")],
    out: Annotated[Path, Option(help="The job file to write.")] = Path("job.yaml"),
    label: Annotated[str | None, Option(help="The column of nodes or edges to predict.")] = None,
    id: Column = None,
    src: Column = None,
    dst: Column = None,
    workspace: UnusedWorkspace = None,
    as_json: AsJson = False,
) -> None:
    """Write a commented job file for your own tables."""
    from graphmill.deploy.starter import write_starter

    show(write_starter(out, nodes, edges, label=label, id=id, src=src, dst=dst), as_json)
