"""The commands that apply a model."""

from typing import Annotated, Literal

from typer import Argument, Option, Typer

import graphmill as gm
from graphmill.cli.options import Address, AsJson, WorkspacePath, listed
from graphmill.cli.output import show

app = Typer()


def _add_command(kind: Literal["predict", "embed"], summary: str) -> None:
    @app.command(kind, help=summary)
    def score(
        model: Annotated[
            str, Argument(help="A bundle's folder, NAME (its promoted version) or NAME@VERSION.")
        ],
        out: Annotated[str, Option(help="The Parquet file to write, or several workers' folder.")],
        graph: Annotated[str | None, Option(help="Default: the newest version of the model's own.")] = None,
        nodes: Annotated[str | None, Option(help="Only these ids, with commas between.")] = None,
        pairs: Annotated[str | None, Option(help="A table of src and dst, for a model of edges.")] = None,
        top_k: Annotated[int | None, Option(help="New links for each node. Default: 10.")] = None,
        node_type: Annotated[str | None, Option(help="The type to embed. Default: the task's.")] = None,
        memory: Annotated[
            str | None, Option(help="For layers' outputs; the rest goes to disk. Default: 3GiB.")
        ] = None,
        allow_code: Annotated[
            bool, Option("--allow-code", help="Import the class of a model of your own.")
        ] = False,
        workers: Annotated[int | None, Option(min=1, help="Default: 1, or all that a cluster has.")] = None,
        address: Address = None,
        placement: Annotated[str | None, Option(help="replicated, sharded or sharded_edges.")] = None,
        workspace: WorkspacePath = None,
        as_json: AsJson = False,
    ) -> None:
        written = gm.score(
            kind,
            model,
            out,
            graph,
            nodes=listed(nodes),
            pairs=pairs,
            top_k=top_k,
            node_type=node_type,
            resources={"workers": workers, "address": address, "placement": placement},
            memory=memory,
            workspace=workspace,
            allow_code=allow_code,
        )
        show(written, as_json)


_add_command("predict", "Write a model's predictions and scores.")
_add_command("embed", "Write every node's embedding.")
