"""The commands for retraining on a schedule."""

from typing import Annotated

from typer import Exit, Option, Typer

import graphmill as gm
from graphmill.cli.options import DASHBOARD, AsJson, JobFile, Overrides, WorkspacePath
from graphmill.cli.output import Row, show, show_rows

app, schedule = Typer(), Typer(no_args_is_help=True)
app.add_typer(schedule, name="schedule", help="Retrain on a cron schedule.")


@schedule.command()
def add(
    job: JobFile,
    cron: Annotated[str, Option(help="Minute, hour, day, month and weekday.")],
    overrides: Overrides = None,
    timezone: Annotated[str, Option(help="Such as Europe/Paris.")] = "UTC",
    address: Annotated[str | None, Option(help=f"Train on a cluster. {DASHBOARD}")] = None,
    webhook_env: Annotated[str | None, Option(help="The variable with a URL to tell of failures.")] = None,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Schedule a job, or replace the schedule of its name."""
    scheduler = gm.Scheduler(workspace)
    added = scheduler.add(gm.Job.load(job, overrides or ()), cron, timezone, address, webhook_env)
    show(scheduler.describe(added.name), as_json)


@schedule.command("list")
def list_schedules(workspace: WorkspacePath = None, as_json: AsJson = False) -> None:
    """List schedules, with their next and last ticks."""
    scheduler = gm.Scheduler(workspace)
    show_rows(list(map(scheduler.describe, scheduler.names())), _line, as_json)


@schedule.command()
def pause(name: str, workspace: WorkspacePath = None, as_json: AsJson = False) -> None:
    """Start no ticks."""
    (scheduler := gm.Scheduler(workspace)).pause(name)
    show(scheduler.describe(name), as_json)


@schedule.command()
def resume(name: str, workspace: WorkspacePath = None, as_json: AsJson = False) -> None:
    """Start ticks again, from the next."""
    (scheduler := gm.Scheduler(workspace)).pause(name, paused=False)
    show(scheduler.describe(name), as_json)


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
    raise Exit(int(tick.status == "failed"))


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
    raise Exit(int(any(tick.status == "failed" for tick in ticks.values())))


def _line(row: Row) -> str:
    last = ": ".join(filter(None, [row["last"]["status"], row["last"]["detail"]])) if row["last"] else "none"
    return f"{row['name']}  {row['cron']} {row['timezone']}  next: {row['next'] or 'paused'}  last: {last}"
