"""From a job to a finished run: import, check, train, register the model, and gate it."""

import json
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import torch

from graphmill.common.errors import InputError, Outage
from graphmill.common.files import Place, locate, write_text
from graphmill.common.section import as_input_error
from graphmill.common.signals import signal_first
from graphmill.deploy.importing import import_on
from graphmill.deploy.job import Job, apply_override
from graphmill.deploy.registry import Version
from graphmill.deploy.release import Scores, Verdict
from graphmill.deploy.runs import Record, Run, Stopped
from graphmill.deploy.scoring import write_scores
from graphmill.deploy.session import Session
from graphmill.deploy.workers import on_workers
from graphmill.deploy.workspace import Workspace
from graphmill.storage.graph import Graph, open_graph
from graphmill.storage.sources import Data
from graphmill.trainer.bundle import Description, Model
from graphmill.trainer.checkpoint import Epoch
from graphmill.trainer.loop import Outcome, fit
from graphmill.trainer.models import Own
from graphmill.trainer.problem import Problem
from graphmill.trainer.progress import show_progress
from graphmill.trainer.retraining import rescore, started_from
from graphmill.trainer.sites.placement import require_possible
from graphmill.trainer.team import Event, Team

Value = TypeVar("Value")

_LIBRARIES = ["graphmill", "torch", "numba", "numpy", "pyarrow", "ray", "dgl"]


@dataclass(frozen=True)
class Result:
    run: str
    model: str  # the bundle's path
    version: int  # in the registry
    promoted: bool
    graph: str
    graph_version: int
    best_epoch: int
    metrics: dict[str, dict[str, float]]  # of the best epoch's model, by split
    epochs: list[dict[str, Any]] = field(repr=False)

    @classmethod
    def of(cls, record: Record) -> "Result":
        return cls(**record.model_dump(include={item.name for item in fields(cls)}))


def train(
    job: Job | dict[str, Any] | str | Path, *, workspace: str | Path | None = None, progress: bool = True
) -> Result:
    """Run a job, or the job file at a path, to its end."""
    job, home = Job.of(job), Workspace(workspace)
    run = home.new_run()
    record = Record(run=run.folder.name, name=job.name, job={})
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
        change_resources(record, overrides)
        job = job_of(record)
        with _execution(home, run, record, job, progress) as execution, execution.recorded():
            execution.finish(execution.prepare())
    return Result.of(record)


def change_resources(record: Record, overrides: Sequence[str]) -> None:
    for override in overrides:
        if not override.startswith("resources."):
            raise InputError(
                f"A run resumes as it began, so {override!r} is refused. Only resources.* may change."
            )
        apply_override(override, record.job)


def job_of(record: Record) -> Job:
    imported = {"data": None, "graph": record.job["graph"] or record.graph} if record.graph else {}
    with as_input_error(f"The run {record.run}"):
        return Job.model_validate(record.job | imported)


def load_model(model: str | Path, *, workspace: str | Path | None = None, allow_code: bool = False) -> Model:
    """Load the bundle at a path, the promoted version of a name, or `NAME@VERSION`.

    A model of the user's own class loads only with `allow_code`, since that imports the class.
    """
    return Model.load(Workspace(workspace).find_model(model), allow_code)


@contextmanager
def _execution(home: Workspace, run: Run, record: Record, job: Job, progress: bool) -> Iterator["_Execution"]:
    with show_progress(progress, run.say) as show:

        def listen(event: Event) -> None:
            run.require_leave()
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
    def __init__(self, home: Workspace, run: Run, record: Record, job: Job, session: Session) -> None:
        self.home, self.run, self.record, self.job, self.session = home, run, record, job, session
        self.lineage, self.note = home.registry.of(job.name), Team(listener=session.listener).note

    @contextmanager
    def recorded(self) -> Iterator[None]:
        record = self.record
        record.status, record.error, record.libraries = "running", None, _library_versions()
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
        nodes = self.session.call("nodes") if self.session.address else None
        self.grant = job.resources.grant(job.train.precision, nodes)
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
        return (
            self.home.graph_of(self.job.data, importing) if self.job.data else open_graph(str(self.job.graph))
        )

    def warmed(self, problem: Problem, version: Version) -> Problem:
        model = self.load(version)
        problem, reason = (problem, model) if isinstance(model, str) else started_from(model, problem)
        self.note(f"Not starting from {version}: {reason}" if reason else f"Starting from {version}")
        self.record.started_from = None if reason else version.version
        return problem

    def finish(self, problem: Problem) -> None:
        record, release = self.record, self.job.release
        self.run.write(record)
        for note in [f"Run {record.run}", *problem.notes()]:
            self.note(note)
        rival = self.lineage.promoted() if release.promote else None
        with self.timed("training"):  # one start of the workers serves the gate too
            work = partial(
                _fit_and_rescore, problem, self.run.checkpoint, rival and self.rival(rival, problem)
            )
            outcome, rescored = self.on_team(work, problem)
        _bundle(problem, outcome, self.job.graph or str(record.graph)).save(self.run.model)
        record.model, record.metrics, record.errors = str(self.run.model), outcome.metrics, outcome.errors
        record.best_epoch = outcome.position.best_epoch
        record.epochs = [epoch.model_dump() for epoch in outcome.position.finished]
        mine = self.lineage.register(
            Version(**record.model_dump(include=set(Version.model_fields) - {"version"}))
        )
        record.version = mine.version
        record.promoted, record.verdict = self.gate(mine, problem, {rival.version: rescored} if rival else {})
        self.note(f"{mine} is {'' if record.promoted else 'not '}promoted: {record.verdict}")
        if release.predictions and (promoted := self.lineage.promoted()):
            with self.timed("predictions"):
                model, graph = self.load(promoted), problem.graph.stored
                if isinstance(model, str):
                    raise InputError(model)
                rows = write_scores(
                    "predict", model, graph, release.predictions, self.job.resources, self.session
                )
            self.note(f"Wrote {rows:,} predictions of {promoted} to {release.predictions}")

    def gate(self, mine: Version, problem: Problem, known: dict[int, Scores | str]) -> Verdict:
        """Judge against whichever version is promoted, and again if that changes meanwhile."""
        release = self.job.release
        while release.promote:
            changes = self.lineage.changes()
            if earlier := [change for change in changes if change.version == mine.version]:
                return Verdict(True, earlier[0].reason)  # this run was killed just after
            verdict = Verdict(True, "no version was promoted before it")
            if current := self.lineage.promoted(changes):
                if current.version not in known:
                    work = partial(_rescore, problem, self.rival(current, problem))
                    known[current.version] = self.on_team(work, problem)
                scores = mine.metrics.get("val", {})
                verdict = release.judge(problem.blueprint.objective, scores, current, known[current.version])
            if not verdict.promote or self.lineage.promote(mine.version, verdict.reason, changes):
                return verdict
        return Verdict(False, "release.promote is off")

    def rival(self, version: Version, problem: Problem) -> Model | Scores | str:
        """Return a version's model, or its scores if they are for these very rows, or why it has neither."""
        model, record = self.load(version), self.record
        same_graph = (version.graph, version.graph_version) == (record.graph, record.graph_version)
        if isinstance(model, Model) and same_graph and model.description.task == problem.recipe.task:
            return version.metrics.get("val") or "there are no validation rows"
        return model

    def load(self, version: Version) -> Model | str:
        """A class of the user's own is imported only if this job names the same."""
        try:
            folder = self.home.bundle(version)
            theirs = json.loads((folder / "model.json").read_bytes())["architecture"]["type"]
            return Model.load(folder, isinstance(self.job.model, Own) and theirs == self.job.model.type)
        except InputError as error:
            return str(error).rstrip(".")

    def on_team(self, work: Callable[[Team], Value], problem: Problem) -> Value:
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


def _fit_and_rescore(problem: Problem, checkpoint: Place, rival: Any, team: Team) -> tuple[Outcome, Any]:
    return fit(problem, team, checkpoint), _rescore(problem, rival, team)


def _rescore(problem: Problem, rival: Any, team: Team) -> Any:
    return rescore(rival, problem, team) if isinstance(rival, Model) else rival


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
