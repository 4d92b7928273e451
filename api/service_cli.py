"""The commands for runs, the registry, schedules, submission and deployment."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

import graphmill as gm
from graphmill.options import AsJson, JobFile, Overrides, WorkspacePath, show, show_list

if TYPE_CHECKING:
    from graphmill.deploy.workspace import Workspace

service = typer.Typer()
runs, models, schedule = (typer.Typer(no_args_is_help=True) for _ in range(3))
service.add_typer(runs, name="runs", help="List, follow, stop and resume runs.")
service.add_typer(models, name="models", help="List, promote and roll back models' versions.")
service.add_typer(schedule, name="schedule", help="Retrain on a cron schedule.")

_JOBS_API = "A Ray dashboard's URL, such as http://head:8265."


def _home(workspace: str | None) -> "Workspace":
    from graphmill.deploy.workspace import Workspace

    return Workspace(workspace)


def _follow(submission: Any, as_json: bool) -> None:
    for line in submission.follow():
        print(line, file=sys.stderr)
    show(asdict(submission.wait()), as_json)


@service.command()
def submit(
    job: JobFile,
    address: Annotated[str, Option(help=_JOBS_API)],
    overrides: Overrides = None,
    wait: Annotated[bool, Option("--wait", help="Follow the log, and print the result.")] = False,
    key: Annotated[str | None, Option(help="Submitting again under the same key starts nothing.")] = None,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Send a job to a cluster."""
    submission = gm.Client(address, workspace).submit(gm.Job.load(job, overrides or ()), key=key)
    if wait:
        _follow(submission, as_json)
    else:
        show({"run": submission.id, "status": submission.status()}, as_json)


@runs.command("list")
def list_runs(workspace: WorkspacePath = None, as_json: AsJson = False) -> None:
    """List the workspace's runs, oldest first."""
    fields = {"run", "name", "status", "started", "version", "metrics"}
    records = [record.model_dump(mode="json", include=fields) for record in _home(workspace).records()]
    show_list(records, ["{run}  {status:11}  {name}".format(**record) for record in records], as_json)


@runs.command("show")
def show_run(run: str, workspace: WorkspacePath = None, as_json: AsJson = False) -> None:
    """Print a run's record."""
    show(_home(workspace).run(run).read().model_dump(mode="json"), as_json)


@runs.command()
def logs(
    run: str,
    follow: Annotated[bool, Option("--follow", help="Go on until the run ends.")] = False,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Print a run's log."""
    found = _home(workspace).run(run)
    cluster = found.read().cluster
    following = gm.Client(cluster, workspace).run(run) if follow and cluster else found
    lines = following.follow() if follow else found.log().splitlines()
    if as_json:
        show({"run": run, "lines": list(lines)}, as_json)
    for line in () if as_json else lines:
        print(line, flush=True)


@runs.command()
def stop(run: str, workspace: WorkspacePath = None, as_json: AsJson = False) -> None:
    """Ask a run to end. It can be resumed."""
    found = _home(workspace).run(run)
    if is_live := (record := found.read()).status in ("pending", "running"):
        gm.Client(record.cluster, workspace).run(run).stop() if record.cluster else found.ask_to_stop()
    show({"run": run, "status": "stopping" if is_live else record.status}, as_json)


@runs.command()
def resume(
    run: str,
    overrides: Annotated[list[str] | None, Argument(help="Such as resources.workers=2.")] = None,
    address: Annotated[str | None, Option(help=f"Resume on a cluster. {_JOBS_API}")] = None,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Carry on a run from its last checkpoint."""
    if address:
        _follow(gm.Client(address, workspace).send(run, overrides or ()), as_json)
    else:
        show(asdict(gm.resume(run, overrides or (), workspace=workspace)), as_json)


@runs.command()
def report(
    run: str,
    out: Annotated[str | None, Option(help="Default: RUN.html.")] = None,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's curves, errors, times and lineage as one HTML page."""
    from graphmill.deploy.report import write_report

    show({"report": str(write_report(_home(workspace), run, out))}, as_json)


@models.command("list")
def list_models(
    name: Annotated[str | None, Argument()] = None, workspace: WorkspacePath = None, as_json: AsJson = False
) -> None:
    """List versions, with their lineage and promotions."""
    rows, lines = _home(workspace).registry.listing(name), []
    for row in rows:
        scores = "  ".join(f"{metric} {value:.4g}" for metric, value in row["metrics"].get("val", {}).items())
        lines.append(
            f"{row['name']}@{row['version']}  {'promoted' * row['promoted']:8}  {row['run']}  {scores}"
        )
    show_list(rows, lines, as_json)


@models.command()
def promote(
    version: Annotated[str, Argument(help="NAME@VERSION.")],
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Make a version the one that its name stands for, with no gate."""
    show(_home(workspace).promote(version).model_dump(mode="json"), as_json)


@models.command()
def rollback(name: str, workspace: WorkspacePath = None, as_json: AsJson = False) -> None:
    """Go back to the version that was promoted before."""
    show(_home(workspace).roll_back(name).model_dump(mode="json"), as_json)


@schedule.command()
def add(
    job: JobFile,
    cron: Annotated[str, Option(help="Minute, hour, day, month and weekday.")],
    overrides: Overrides = None,
    timezone: Annotated[str, Option(help="Such as Europe/Paris.")] = "UTC",
    address: Annotated[str | None, Option(help=f"Train on a cluster. {_JOBS_API}")] = None,
    webhook_env: Annotated[str | None, Option(help="The variable with a URL to tell of failures.")] = None,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Schedule a job under its name, in place of any schedule of that name."""
    scheduler = gm.Scheduler(workspace)
    added = scheduler.add(gm.Job.load(job, overrides or ()), cron, timezone, address, webhook_env)
    show(scheduler.describe(added.name), as_json)


@schedule.command("list")
def list_schedules(workspace: WorkspacePath = None, as_json: AsJson = False) -> None:
    """List schedules, each with its next tick and how its last ended."""
    scheduler = gm.Scheduler(workspace)
    rows, lines = list(map(scheduler.describe, scheduler.names())), []
    for row in rows:
        last = (
            ": ".join(filter(None, [row["last"]["status"], row["last"]["detail"]])) if row["last"] else "none"
        )
        lines.append(
            f"{row['name']}  {row['cron']} {row['timezone']}  next: {row['next'] or 'paused'}  last: {last}"
        )
    show_list(rows, lines, as_json)


def _add_pausing_command(name: str, summary: str) -> None:
    @schedule.command(name, help=summary)
    def switch(schedule: str, workspace: WorkspacePath = None, as_json: AsJson = False) -> None:
        (scheduler := gm.Scheduler(workspace)).pause(schedule, paused=name == "pause")
        show(scheduler.describe(schedule), as_json)


_add_pausing_command("pause", "Start no ticks.")
_add_pausing_command("resume", "Start ticks again, from the next.")


@schedule.command()
def remove(name: str, workspace: WorkspacePath = None, as_json: AsJson = False) -> None:
    """Delete a schedule. Its runs and models stay."""
    gm.Scheduler(workspace).remove(name)
    show({"removed": name}, as_json)


@schedule.command()
def trigger(name: str, workspace: WorkspacePath = None, as_json: AsJson = False) -> None:
    """Run a tick now, and wait for it."""
    tick = gm.Scheduler(workspace).trigger(name)
    show(tick.model_dump(mode="json"), as_json)
    raise typer.Exit(int(tick.status == "failed"))


@schedule.command("run")
def run_schedules(
    once: Annotated[
        bool, Option("--once", help="Run what is due, and exit: with 1 if a tick failed.")
    ] = False,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Run ticks as they fall due."""
    if not once:
        gm.Scheduler(workspace).run()
    ticks = gm.Scheduler(workspace).run_once()
    show({name: tick.model_dump(mode="json") for name, tick in ticks.items()}, as_json)
    raise typer.Exit(int(any(tick.status == "failed" for tick in ticks.values())))


@service.command()
def gc(
    graphs: Annotated[list[str] | None, Argument(help="Graphs outside the workspace to clean too.")] = None,
    keep: Annotated[int, Option(min=1, help="The last runs of each name, and versions of each graph.")] = 5,
    hours: Annotated[float, Option(min=0, help="Spare all that is younger. It must exceed any import.")] = 24,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Delete old runs, and the graph versions and files that nothing kept needs."""
    from graphmill.deploy.cleaning import collect_garbage

    show(collect_garbage(graphs or (), workspace=workspace, keep=keep, hours=hours, dry_run=dry_run), as_json)


@service.command()
def deploy(
    target: Literal["kuberay", "launcher", "slurm"],
    job: JobFile,
    overrides: Overrides = None,
    image: Annotated[str, Option(help="Built from deploy/Dockerfile.")] = "graphmill:latest",
    memory_gb: Annotated[int | None, Option(min=1, help="For each worker. Default: 4 for each CPU.")] = None,
    standing: Annotated[bool, Option("--standing", help="kuberay: a RayCluster and a scheduler.")] = False,
    region: Annotated[str, Option(help="launcher: the AWS region.")] = "us-east-1",
    machine: Annotated[str | None, Option(help="launcher: the workers' instance type.")] = None,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Print the file that starts a cluster for a job."""
    from graphmill.deploy import manifests

    plan = manifests.Plan(gm.Job.load(job, overrides or ()), _home(workspace).path, image, memory_gb)
    if target == "kuberay":
        text = manifests.kuberay(plan, standing)
    else:
        text = manifests.slurm(plan) if target == "slurm" else manifests.launcher(plan, region, machine)
    show({"target": target, "text": text}, as_json) if as_json else print(text, end="")
