"""The options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from graphmill.deploy.workspace import Workspace

DASHBOARD = "A Ray dashboard's URL, such as http://head:8265."

AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
WorkspacePath = Annotated[
    str | None,
    Option(
        "--workspace",
        help="A folder or s3:// URL. Default: $GRAPHMILL_WORKSPACE, else ./graphmill-workspace.",
    ),
]
# For commands that use no workspace, so that a script may give the same options to all.
UnusedWorkspace = Annotated[str | None, Option("--workspace", hidden=True)]
JobFile = Annotated[Path, Argument(help="A YAML job file.")]
Overrides = Annotated[list[str] | None, Argument(help="Settings such as train.lr=0.01.")]
Address = Annotated[str | None, Option(help="A Ray cluster to work on: its head's host:port, or auto.")]


def listed(option: str | None) -> list[str] | None:
    return [name.strip() for name in option.split(",")] if option else None


def open_workspace(path: str | None) -> "Workspace":
    from graphmill.deploy.workspace import Workspace

    return Workspace(path)
