"""The commands of the model registry."""

from typing import Annotated

from typer import Argument, Typer

from graphmill.cli.options import AsJson, WorkspacePath, open_workspace
from graphmill.cli.output import Row, show, show_rows

app, models = Typer(), Typer(no_args_is_help=True)
app.add_typer(models, name="models", help="List, promote and roll back models' versions.")


@models.command("list")
def list_models(
    name: Annotated[str | None, Argument()] = None, workspace: WorkspacePath = None, as_json: AsJson = False
) -> None:
    """List versions, with their validation scores."""
    show_rows(open_workspace(workspace).registry.listing(name), _line, as_json)


@models.command()
def promote(
    version: Annotated[str, Argument(help="NAME@VERSION.")],
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Make a name stand for this version, untested."""
    show(open_workspace(workspace).promote(version).model_dump(mode="json"), as_json)


@models.command()
def rollback(name: str, workspace: WorkspacePath = None, as_json: AsJson = False) -> None:
    """Go back to the version that was promoted before."""
    show(open_workspace(workspace).roll_back(name).model_dump(mode="json"), as_json)


def _line(row: Row) -> str:
    scores = "  ".join(f"{metric} {value:.4g}" for metric, value in row["metrics"].get("val", {}).items())
    return f"{row['name']}@{row['version']}  {'promoted' * row['promoted']:8}  {row['run']}  {scores}"
