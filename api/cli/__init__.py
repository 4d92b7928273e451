"""The command line. Commands import what they need, so that --help answers at once."""

import os
import resource
import sys
from typing import Annotated

import typer
from typer import Option

import graphmill as gm
from graphmill.cli import clusters, graphs, models, runs, schedules, scoring, starting
from graphmill.common.errors import GraphmillError
from graphmill.common.imports import claim_process
from graphmill.common.signals import exit_on_signals

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for module in (starting, graphs, runs, scoring, models, schedules, clusters):
    app.add_typer(module.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"graphmill {gm.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Train graph neural networks from node and edge tables."""


def main() -> None:
    claim_process()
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
