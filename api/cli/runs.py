"""The commands that start a run on this machine, and that look after runs anywhere."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer

import graphmill as gm
from graphmill.cli.options import DASHBOARD, AsJson, JobFile, Overrides, WorkspacePath, open_workspace
from graphmill.cli.output import show, show_log_and_result, show_rows

app, runs = Typer(), Typer(no_args_is_help=True)
app.add_typer(runs, name="runs", help="List, follow, stop and resume runs.")


@app.command()
def train(
    job: JobFile, overrides: Overrides = None, workspace: WorkspacePath = None, as_json: AsJson = False
) -> None:
    """Train a model."""
    show(asdict(gm.train(gm.Job.load(job, overrides or ()), workspace=workspace)), as_json)


@runs.command("list")
def list_runs(workspace: WorkspacePath = None, as_json: AsJson = False) -> None:
    """List the workspace's runs, oldest first."""
    fields = {"run", "name", "status", "started", "version", "metrics"}
    records = [
        record.model_dump(mode="json", include=fields) for record in open_workspace(workspace).records()
    ]
    show_rows(records, "{run}  {status:11}  {name}".format_map, as_json)


@runs.command("show")
def show_run(run: str, workspace: WorkspacePath = None, as_json: AsJson = False) -> None:
    """Print a run's record."""
    show(open_workspace(workspace).run(run).read().model_dump(mode="json"), as_json)


@runs.command()
def logs(
    run: str,
    follow: Annotated[bool, Option("--follow", help="Go on until the run ends.")] = False,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Print a run's log."""
    found = open_workspace(workspace).run(run)
    cluster = found.read().cluster
    following = gm.Client(cluster, workspace).run(run) if follow and cluster else found
    lines = following.follow() if follow else found.log().splitlines()
    if as_json:
        show({"run": run, "lines": list(lines)}, as_json)
        return
    for line in lines:
        print(line, flush=True)


@runs.command()
def stop(run: str, workspace: WorkspacePath = None, as_json: AsJson = False) -> None:
    """Ask a run to end. It can be resumed."""
    found = open_workspace(workspace).run(run)
    record = found.read()
    if record.is_live and record.cluster:
        gm.Client(record.cluster, workspace).run(run).stop()
    elif record.is_live:
        found.ask_to_stop()
    show({"run": run, "status": "stopping" if record.is_live else record.status}, as_json)


@runs.command()
def resume(
    run: str,
    overrides: Annotated[list[str] | None, Argument(help="Such as resources.workers=2.")] = None,
    address: Annotated[str | None, Option(help=f"Resume on a cluster. {DASHBOARD}")] = None,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Carry on a run from its last checkpoint."""
    if address:
        show_log_and_result(gm.Client(address, workspace).send(run, overrides or ()), as_json)
    else:
        show(asdict(gm.resume(run, overrides or (), workspace=workspace)), as_json)


@runs.command()
def report(
    run: str,
    out: Annotated[str | None, Option(help="Default: RUN.html.")] = None,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's scores and curves as one HTML page."""
    from graphmill.deploy.report import write_report

    show({"report": str(write_report(open_workspace(workspace), run, out))}, as_json)
