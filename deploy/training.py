"""From a job to a finished run: import, check, train, register the model, and gate it."""

import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from graphmill.common.errors import InputError, Outage
from graphmill.common.files import Place, locate, write_text
from graphmill.common.section import as_input_error
from graphmill.common.signals import signal_first
from graphmill.deploy.gate import Gate, Rescored, Rescoring, load_version
from graphmill.deploy.importing import import_on
from graphmill.deploy.job import Job
from graphmill.deploy.job_file import apply_override
from graphmill.deploy.registry import Version
from graphmill.deploy.runs import Record, Result, Run, Stopped
from graphmill.deploy.scoring import write_scores
from graphmill.deploy.session import Session
from graphmill.deploy.workers import on_workers
from graphmill.deploy.workspace import Workspace
from graphmill.storage.graph import Graph, open_graph
from graphmill.storage.sources import Data
from graphmill.trainer.bundle import Description, Model
from graphmill.trainer.checkpoint import Epoch
from graphmill.trainer.loop import Outcome, fit
from graphmill.trainer.problem import Problem
from graphmill.trainer.progress import show_progress
from graphmill.trainer.retraining import started_from
from graphmill.trainer.sites.placement import require_possible
from graphmill.trainer.team import Event, Team

_LIBRARIES = ["graphmill", "torch", "numba", "numpy", "pyarrow", "ray", "dgl"]


def train(
    job: Job | dict[str, Any] | str | Path, *, workspace: str | Path | None = None, progress: bool = True
) -> Result:
    """Run a job, or the job file at a path, to its end."""
    job, home = Job.of(job), Workspace(workspace)
    run = home.new_run()
    record = Record(run=run.id, name=job.name, job={})
    with _execution(home, run, record, job, progress) as execution:
        problem = execution.prepare()  # a job that is refused leaves no run
        with run.owned(), execution.recorded():
            execution.finish(problem)
    return Result.of(record)


def resume(
    name: str, overrides: Sequence[str] = (), *, workspace: str | Place | None = None, progress: bool = True
) -> Result:
    """Carry a run on from its last checkpoint, on the graph version that it began with.

    Each override is `resources.key=value`: a run may go on with other workers, or on another cluster.
    """
    home = Workspace(workspace)
    with (run := home.run(name)).owned():
        if (record := run.read()).status == "finished":
            return Result.of(record)
        job = job_of(record, overrides)
        with _execution(home, run, record, job, progress) as execution, execution.recorded():
            execution.finish(execution.prepare())
    return Result.of(record)


def job_of(record: Record, overrides: Sequence[str] = ()) -> Job:
    """Return a run's job. The overrides also change the record, which the caller may then write."""
    for override in overrides:
        if not override.startswith("resources."):
            raise InputError(
                f"A run resumes as it began, so {override!r} is refused. Only resources.* may change."
            )
        apply_override(override, record.job)
    imported = {"data": None, "graph": record.job["graph"] or record.graph} if record.graph else {}
    with as_input_error(f"The run {record.run}"):
        return Job.model_validate(record.job | imported)


@contextmanager
def _execution(home: Workspace, run: Run, record: Record, job: Job, progress: bool) -> Iterator["_Execution"]:
    with show_progress(progress, run.say) as show:

        def listen(event: Event) -> None:
            run.raise_if_told_to_end()
            if event["kind"] == "epoch":  # kept as it comes, for a run that ends early
                epoch = Epoch(**event).model_dump()
                while record.epochs and record.epochs[-1]["epoch"] >= epoch["epoch"]:  # after a restart
                    record.epochs.pop()
                record.epochs.append(epoch)
                run.board.add(epoch)
            show(event)

        with Session(job.resources.address, listen) as session:
            yield _Execution(home, run, record, job, session)


class _Execution:
    """One process's work on a run, whether it begins the run or resumes it."""

    def __init__(self, home: Workspace, run: Run, record: Record, job: Job, session: Session) -> None:
        self.home, self.run, self.record, self.job, self.session = home, run, record, job, session
        self.lineage, self.note = home.registry.of(job.name), Team(listener=session.listener).note

    @contextmanager
    def recorded(self) -> Iterator[None]:
        """Record that the run is running, and then how it ended."""
        record = self.record
        record.status, record.error, record.ended = "running", None, None
        record.libraries = _library_versions()
        self.run.write(record)
        try:
            with signal_first():
                yield
        except BaseException as error:
            is_failure = isinstance(error, Exception) and not isinstance(error, Stopped)
            record.status = "failed" if is_failure else "interrupted"
            record.error = str(error) or type(error).__name__
            self.run.say(f"{record.status}: {record.error}")
            with suppress(Outage):  # its lease lapses, and it shows as interrupted
                self.end()
            raise
        record.status = "finished"
        self.end()
        with suppress(Outage):
            self.run.checkpoint.unlink(missing_ok=True)

    def end(self) -> None:
        self.record.ended = datetime.now(UTC)
        self.run.save_log()  # first, so that whoever sees the end has seen every line
        self.run.write(self.record)

    def prepare(self) -> Problem:
        job, record, is_new = self.job, self.record, self.record.graph is None
        require_possible(job.resources.placement, job.sampler)
        self.grant = job.resources.grant(job.train.precision, self.session.cluster_nodes())
        with self.timed("import and preparation"):
            graph = self.graph()
            if job.resources.address:
                graph.keep_no_vectors()
            problem = Problem.prepare(graph, job)
        if is_new:
            record.graph, record.graph_version = str(graph.path), graph.version
            record.job = problem.recipe.model_dump(mode="json")
            current = self.lineage.promoted() if job.release.warm_start else None
            record.started_from = current.version if current else None
        if record.started_from:
            problem = self.warmed(problem, self.lineage.version(record.started_from))
        # Tables in memory are imported by now, and need not travel to workers.
        return replace(problem, recipe=problem.recipe.model_copy(update={"data": None}))

    def graph(self) -> Graph:
        def importing(data: Data, root: Place) -> Graph:
            self.note("Importing the tables")
            return import_on(self.session, data, root)

        if self.record.graph and self.record.graph_version:
            return Graph(locate(self.record.graph), self.record.graph_version)
        if self.job.data:
            return self.home.graph_of(self.job.data, importing)
        return open_graph(str(self.job.graph))

    def warmed(self, problem: Problem, version: Version) -> Problem:
        try:
            model = load_version(self.home, version, self.job)
        except InputError as error:
            reason = str(error)
        else:
            problem, reason = started_from(model, version.trained_on, problem)
        self.note(f"Not starting from {version}: {reason}" if reason else f"Starting from {version}")
        self.record.started_from = None if reason else version.version
        return problem

    def finish(self, problem: Problem) -> None:
        """Train, register the model, and put it to the gate. Each step is safe to repeat after a kill."""
        record, gate = self.record, Gate(self.home, self.job, problem)
        self.run.write(record)
        for note in [f"Run {record.run}", *problem.notes()]:
            self.note(note)
        with self.timed("training"):
            work = partial(_fit_and_rescore, problem, self.run.checkpoint, gate.rescorings())
            outcome, rescored = self.on_team(problem, work)
        new = self.register(problem, outcome)
        record.promoted, record.verdict = gate.decide(new, rescored, partial(self.on_team, problem))
        self.note(f"{new} is {'' if record.promoted else 'not '}promoted: {record.verdict}")
        if (out := self.job.release.predictions) and (promoted := self.lineage.promoted()):
            with self.timed("predictions"):
                model, graph = load_version(self.home, promoted, self.job), problem.graph.stored
                rows = write_scores("predict", model, graph, out, self.job.resources, self.session)
            self.note(f"Wrote {rows:,} predictions of {promoted} to {out}")

    def register(self, problem: Problem, outcome: Outcome) -> Version:
        record = self.record
        _bundle(problem, outcome, self.job.graph or str(record.graph)).save(self.run.model)
        record.model, record.best_epoch = str(self.run.model), outcome.position.best_epoch
        record.metrics, record.held_out_errors = outcome.metrics, outcome.errors
        record.epochs = [epoch.model_dump() for epoch in outcome.position.finished]
        facts = record.model_dump(include=set(Version.model_fields) - {"format", "version"})
        version = self.lineage.register(Version(**facts))
        record.version = version.version
        return version

    def on_team[Value](self, problem: Problem, work: Callable[[Team], Value]) -> Value:
        grant, session = self.grant, self.session
        if grant.workers == 1 and not session.address:
            return work(Team(listener=session.listener, threads=grant.cpus_per_worker, gpu=grant.gpu))
        try:
            needs = [problem.graph.manifest_path, self.run.record]
            return on_workers(session, self.job.resources, grant, work, needs)
        finally:
            with suppress(Outage):
                write_text(self.run.ray_log, session.log())

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.record.seconds[phase] = time.perf_counter() - started


def _fit_and_rescore(
    problem: Problem, checkpoint: Place, rescorings: dict[int, Rescoring], team: Team
) -> tuple[Outcome, dict[int, Rescored]]:
    """One start of the workers serves the gate too."""
    return fit(problem, team, checkpoint), {number: work(team) for number, work in rescorings.items()}


def _bundle(problem: Problem, outcome: Outcome, graph: str) -> Model:
    description = Description(**dict(problem.blueprint), graph=graph, metrics=outcome.metrics)
    return Model.with_weights(
        description, {name: torch.from_numpy(array) for name, array in outcome.weights.items()}
    )


def _library_versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found
