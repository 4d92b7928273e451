"""Retraining on a cron schedule. All state is in the workspace, so any scheduler can carry it on."""

import os
import re
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import requests
import xxhash
from cronsim import CronSim, CronSimError

from graphmill.common.document import Document
from graphmill.common.errors import GraphmillError, InputError, Outage, suggest
from graphmill.common.files import Place, remove_folder
from graphmill.common.signals import signal_first
from graphmill.deploy.client import Client
from graphmill.deploy.job import Job
from graphmill.deploy.lease import Lease, Taken
from graphmill.deploy.preflight import check_job
from graphmill.deploy.registry import NAME
from graphmill.deploy.runs import Record
from graphmill.deploy.training import resume
from graphmill.deploy.workspace import Workspace
from graphmill.storage.graph import open_graph
from graphmill.storage.importer import source_digest

_SECONDS_BETWEEN_LOOKS = 15
_MOST_RESTARTS = 3  # of one tick's run, whose process keeps dying
_WEBHOOK_SECONDS = 10


class Schedule(Document):
    name: str
    job: dict[str, Any]
    cron: str
    timezone: str
    since: datetime  # no earlier tick is due
    paused: bool = False
    address: str | None = None  # of the Jobs API; without it, the scheduler trains
    webhook_variable: str | None = None  # its URL is often a secret, so it stays in the environment

    def after(self, moment: datetime) -> datetime:
        """Return the next tick. A time that clocks skip comes at the jump, and a repeated one once."""
        times = (
            each.astimezone(UTC) for each in CronSim(self.cron, moment.astimezone(ZoneInfo(self.timezone)))
        )
        return next(each for each in times if each > moment)


class Tick(Document):
    """One firing of a schedule. Only the last is stored: the runs are the history."""

    due: datetime
    status: Literal["running", "unchanged", "promoted", "not promoted", "failed"] = "running"
    run: str | None = None
    restarts: int = 0
    inputs: str | None = None  # a digest of the job and its data
    detail: str | None = None


class Scheduler:
    """Keeps a workspace's schedules, and runs their ticks. Any number may work on one workspace."""

    def __init__(
        self, workspace: str | Place | None = None, clock: Callable[[], datetime] = lambda: datetime.now(UTC)
    ) -> None:
        self.home, self._clock = Workspace(workspace), clock
        self._folder = self.home.path / "schedules"

    def add(
        self,
        job: Job | dict[str, Any] | str | Path,
        cron: str,
        timezone: str = "UTC",
        address: str | None = None,
        webhook_variable: str | None = None,
    ) -> Schedule:
        """Schedule a job under its name, in place of any schedule of that name."""
        check_job(job := Job.of(job))
        if webhook_variable and not re.fullmatch(r"[A-Za-z_]\w*", webhook_variable):
            raise InputError(
                "Give the name of the environment variable that holds the webhook's URL, not the URL."
            )
        settings = job.as_given()
        settings["release"] = {"warm_start": True} | settings.get("release", {})
        options = {"address": address, "webhook_variable": webhook_variable}
        schedule = Schedule(
            name=job.name, job=settings, cron=cron, timezone=timezone, since=self._clock(), **options
        )
        try:
            schedule.after(schedule.since)
        except (CronSimError, StopIteration) as error:
            raise InputError(
                f"The cron expression {cron!r} cannot be used: {error or 'it never comes'}. "
                "Give minute, hour, day, month and weekday, as in '0 3 * * *'."
            ) from None
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InputError(f"There is no time zone {timezone!r}. Give one such as Europe/Paris.") from None
        if address:
            Client(address, self.home.path).require_visible(job)
        self._save(schedule)
        return schedule

    def names(self) -> list[str]:
        return sorted(path.parent.name for path in self._folder.glob("*/schedule.json"))

    def get(self, name: str) -> Schedule:
        if not re.fullmatch(NAME, name) or not (path := self._folder / name / "schedule.json").is_file():
            hint = (
                suggest(name, names) if (names := self.names()) else "Add one with `graphmill schedule add`."
            )
            raise InputError(f"There is no schedule {name!r} in {self.home.path}. {hint}")
        return Schedule.read(path)

    def describe(self, name: str) -> dict[str, Any]:
        schedule, last = self.get(name), self._last(name)
        return schedule.model_dump(mode="json", include={"name", "cron", "timezone", "paused", "address"}) | {
            "next": None if schedule.paused else self._next(schedule, last).isoformat(),
            "last": last and last.model_dump(mode="json", include={"due", "status", "run", "detail"}),
        }

    def pause(self, name: str, paused: bool = True) -> None:
        """Ticks that fall in a pause are not made up for."""
        if (schedule := self.get(name)).paused != paused:
            self._save(schedule.model_copy(update={"paused": paused, "since": self._clock()}))

    def remove(self, name: str) -> None:
        """Its runs and models stay."""
        folder = self._folder / self.get(name).name
        if Lease(folder).is_held():
            raise InputError(
                f"A tick of {name} is running. Pause the schedule, and remove it when that ends."
            )
        (folder / "schedule.json").unlink()
        remove_folder(folder)

    def trigger(self, name: str) -> Tick:
        """Run a tick now, even if the schedule is paused."""
        if not (tick := self._advance(self.get(name).name, at_once=True)):
            raise InputError(f"A tick of {name} is already running.")
        return tick

    def run_once(self) -> dict[str, Tick]:
        """Run the tick of each schedule that is due, and that no other scheduler is running."""
        return {name: tick for name in self.names() if (tick := self._advance(name))}

    def run(self) -> None:
        """Run ticks as they fall due, for ever."""
        while True:
            with _printing_errors():
                for name in self.names():
                    with _printing_errors():  # one schedule's fault must not hold up the others
                        self._advance(name)
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _advance(self, name: str, at_once: bool = False) -> Tick | None:
        if not self._pending(name, at_once):  # asked first too, since taking a lease in S3 leaves a file
            return None
        lease = Lease(self._folder / name)

        def save(tick: Tick) -> None:
            lease.require()
            tick.write(self._folder / name / "tick.json")

        with suppress(Taken), lease.held():
            if not (tick := self._pending(name, at_once)):
                return None
            schedule = self.get(name)
            try:
                with signal_first():  # which leaves the tick open
                    self._work(schedule, tick, save)
            except Outage as error:  # its run may yet start, so the tick stays open, and is tried again
                is_news, tick.detail = tick.detail is None, str(error)
                if is_news:
                    _call_webhook(schedule, tick)
            except Exception as error:
                tick.status, tick.detail = "failed", str(error) or type(error).__name__
                _call_webhook(schedule, tick)
            save(tick)
            print(f"{name}: {tick.status}{f': {tick.detail}' if tick.detail else ''}", file=sys.stderr)
            return tick
        return None

    def _pending(self, name: str, at_once: bool) -> Tick | None:
        """Return an open tick, or else a new one that stands for all those that are due."""
        schedule, last, now = self.get(name), self._last(name), self._clock()
        if schedule.paused and not at_once:
            return None
        if last and last.status == "running":
            return last
        return Tick(due=now) if at_once or self._next(schedule, last) <= now else None

    def _work(self, schedule: Schedule, tick: Tick, save: Callable[[Tick], None]) -> None:
        if not tick.run:
            tick.inputs = _digest_inputs(Job.of(schedule.job))
            last = self._last(schedule.name)
            if last and last.status not in ("failed", "running") and last.inputs == tick.inputs:
                tick.status = "unchanged"
                return
            tick.run = f"{tick.due:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        save(tick)
        run = self.home.new_run(tick.run)
        with suppress(FileExistsError):
            run.write(Record(run=tick.run, name=schedule.name, job=schedule.job), replace=False)
        while (record := run.read()).status not in ("finished", "failed"):
            if run.is_asked_to_stop():
                raise GraphmillError("The run was stopped.")
            if record.status == "interrupted":
                if tick.restarts == _MOST_RESTARTS:
                    raise GraphmillError(f"The run was interrupted {tick.restarts + 1} times.")
                tick.restarts += 1
                save(tick)
            self._carry_on(schedule, record)
        if record.status == "failed":
            raise GraphmillError(record.error)
        tick.status, tick.detail = "promoted" if record.promoted else "not promoted", record.verdict

    def _carry_on(self, schedule: Schedule, record: Record) -> None:
        """Start, resume or wait for the run. An error that its record holds is read from there."""
        try:
            if schedule.address:
                Client(schedule.address, self.home.path).send(record.run).wait()
            elif record.status == "running":  # someone resumed it by hand
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            else:
                resume(record.run, workspace=self.home.path)
        except GraphmillError:
            if self.home.run(record.run).read().is_live:
                raise

    def _next(self, schedule: Schedule, last: Tick | None) -> datetime:
        return schedule.after(max(schedule.since, last.due) if last else schedule.since)

    def _last(self, name: str) -> Tick | None:
        path = self._folder / name / "tick.json"
        return Tick.read(path) if path.is_file() else None

    def _save(self, schedule: Schedule) -> None:
        schedule.write(self._folder / schedule.name / "schedule.json")


def _digest_inputs(job: Job) -> str:
    data = source_digest(job.data) if job.data else open_graph(str(job.graph)).manifest.model_dump_json()
    return xxhash.xxh3_128_hexdigest(f"{job.model_dump_json()} {data}".encode())


@contextmanager
def _printing_errors() -> Iterator[None]:
    try:
        yield
    except (GraphmillError, OSError) as error:  # the next look tries again
        print(f"error: {error}", file=sys.stderr)


def _call_webhook(schedule: Schedule, tick: Tick) -> None:
    if not schedule.webhook_variable:
        return
    text = f"graphmill: the schedule {schedule.name} failed: {tick.detail}"
    content = {"text": text, "schedule": schedule.name, "run": tick.run, "error": tick.detail}
    try:
        url = os.environ[schedule.webhook_variable]
        requests.post(url, json=content, timeout=_WEBHOOK_SECONDS).raise_for_status()
    except (KeyError, requests.RequestException) as error:  # whose own text would quote the URL
        tick.detail = (
            f"{tick.detail} (The webhook in {schedule.webhook_variable} failed: {type(error).__name__}.)"
        )
