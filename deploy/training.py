"""From a job to a finished run: import, check, train, and save the model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from graphmill.common.errors import InputError, Outage
from graphmill.common.files import Place, locate, write_text
from graphmill.common.section import as_input_error
from graphmill.deploy.importing import import_on
from graphmill.deploy.job import Job, apply_override
from graphmill.deploy.resources import Grant
from graphmill.deploy.session import Session
from graphmill.deploy.workers import on_workers
from graphmill.deploy.workspace import Record, Run, Workspace
from graphmill.storage.graph import Graph, open_graph
from graphmill.storage.sources import Data
from graphmill.trainer.bundle import Description, Model
from graphmill.trainer.loop import Outcome, fit
from graphmill.trainer.placement import require_possible
from graphmill.trainer.problem import Problem
from graphmill.trainer.progress import show_progress
from graphmill.trainer.team import Event, Team


@dataclass(frozen=True)
class Result:
    run: str
    model: str  # the bundle's path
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
    with as_input_error("job"):
        job = Job.load(job) if isinstance(job, str | Path) else Job.model_validate(job)
    home = Workspace(workspace)
    with show_progress(progress) as listener, Session(job.resources.address, listener) as session:

        def importing(data: Data, root: Place) -> Graph:
            Team(listener=listener).note("Importing the tables")
            return import_on(session, data, root)

        grant = _grant(job, session)
        graph = home.graph_of(job.data, importing) if job.data else open_graph(str(job.graph))
        problem = _prepare(graph, job)
        run = home.new_run()
        settings = problem.recipe.model_dump(mode="json")
        record = Record(
            run=run.folder.name,
            name=job.name,
            graph=str(graph.path),
            graph_version=graph.version,
            job=settings,
        )
        with run.owned():
            return _execute(run, record, problem, job, grant, session)


def resume(
    name: str, overrides: Sequence[str] = (), *, workspace: str | Path | None = None, progress: bool = True
) -> Result:
    """Carry a run on from its last checkpoint, on the graph version that it began with.

    Each override is `resources.key=value`: a run may go on with other workers, or on another cluster.
    """
    run = Workspace(workspace).run(name)
    with run.owned(), show_progress(progress) as listener:
        record = run.read()
        if record.status == "finished":
            return Result.of(record)
        for override in overrides:
            if not override.startswith("resources."):
                raise InputError(
                    f"A run resumes as it began, so {override!r} is refused. Only resources.* may change."
                )
            apply_override(override, record.job)
        with as_input_error(f"The run {name}"):
            job = Job.model_validate(
                record.job | {"data": None, "graph": record.job["graph"] or record.graph}
            )
        with Session(job.resources.address, listener) as session:
            grant = _grant(job, session)
            problem = _prepare(Graph(locate(record.graph), record.graph_version), job)
            return _execute(run, record, problem, job, grant, session)


def load_model(model: str | Path, *, workspace: str | Path | None = None, allow_code: bool = False) -> Model:
    """Load the bundle at a path, or the newest model of a job's name.

    A model of the user's own class loads only with `allow_code`, since that imports the class.
    """
    return Model.load(Workspace(workspace).find_model(model), allow_code)


def _grant(job: Job, session: Session) -> Grant:
    require_possible(job.resources.placement, job.sampler)
    return job.resources.grant(job.train.precision, session.call("nodes") if session.address else None)


def _prepare(graph: Graph, job: Job) -> Problem:
    graph.keeps_vectors = job.resources.address is None
    return Problem.prepare(graph, job)


def _fit(run: Run, problem: Problem, job: Job, grant: Grant, session: Session) -> Outcome:
    if grant.workers == 1 and not session.address:
        team = Team(listener=session.listener, threads=grant.cpus_per_worker, gpu=grant.gpu)
        return fit(problem, team, run.checkpoint)
    # Tables in memory are imported by now, and need not travel.
    problem = replace(problem, recipe=problem.recipe.model_copy(update={"data": None}))
    work = partial(fit, problem, checkpoint=run.checkpoint)
    try:
        return on_workers(session, job.resources, grant, work, [problem.graph.manifest_path, run.record])
    finally:
        with suppress(Outage):
            write_text(run.ray_log, session.log())


def _execute(run: Run, record: Record, problem: Problem, job: Job, grant: Grant, session: Session) -> Result:
    listener = session.listener

    def while_owned(event: Event) -> None:
        run.lease.require()
        listener(event)

    session.listener, record.status, record.error = while_owned, "running", None
    run.write(record)
    try:
        for note in [f"Run {record.run}", *problem.notes()]:
            Team(listener=listener).note(note)
        outcome = _fit(run, problem, job, grant, session)
        _bundle(problem, outcome, job.graph or record.graph).save(run.model)
    except BaseException as error:
        record.status = "failed" if isinstance(error, Exception) else "interrupted"
        record.error = str(error) or type(error).__name__
        with suppress(Outage):  # its lease lapses, and it shows as interrupted
            run.write(record)
        raise
    record.status, record.model = "finished", str(run.model)
    record.metrics, record.best_epoch = outcome.metrics, outcome.position.best_epoch
    record.epochs = [epoch.model_dump() for epoch in outcome.position.finished]
    run.write(record)
    with suppress(Outage):
        run.checkpoint.unlink(missing_ok=True)
    return Result.of(record)


def _bundle(problem: Problem, outcome: Outcome, graph: str) -> Model:
    description = Description(**dict(problem.blueprint), graph=graph, metrics=outcome.metrics)
    return Model.with_weights(
        description, {name: torch.from_numpy(array) for name, array in outcome.weights.items()}
    )
