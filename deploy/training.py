"""From a job to a finished run: import, check, train, and save the model."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import torch

from graphmill.common.section import as_input_error
from graphmill.deploy.embedded_ray import fit_on_embedded_ray
from graphmill.deploy.job import Job
from graphmill.deploy.resources import Grant
from graphmill.deploy.workspace import Record, Run, Workspace
from graphmill.storage.graph import Graph, open_graph
from graphmill.trainer.bundle import Description, Model
from graphmill.trainer.loop import Outcome, fit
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
    grant = job.resources.grant(job.train.precision)
    home = Workspace(workspace)
    with show_progress(progress) as listener:
        announce = Team(listener=listener).note
        graph = home.graph_of(job.data, announce) if job.data else open_graph(str(job.graph))
        problem = Problem.prepare(graph, job)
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
            return _execute(run, record, problem, job, grant, listener)


def resume(name: str, *, workspace: str | Path | None = None, progress: bool = True) -> Result:
    """Carry a run on from its last checkpoint, on the graph version that it began with."""
    run = Workspace(workspace).run(name)
    with run.owned(), show_progress(progress) as listener:
        record = run.read()
        if record.status == "finished":
            return Result.of(record)
        job = Job.model_validate(record.job | {"data": None, "graph": record.job["graph"] or record.graph})
        grant = job.resources.grant(job.train.precision)
        problem = Problem.prepare(Graph(Path(record.graph), record.graph_version), job)
        return _execute(run, record, problem, job, grant, listener)


def load_model(model: str | Path, *, workspace: str | Path | None = None, allow_code: bool = False) -> Model:
    """Load the bundle at a path, or the newest model of a job's name.

    A model of the user's own class loads only with `allow_code`, since that imports the class.
    """
    return Model.load(Workspace(workspace).find_model(model), allow_code)


def _execute(
    run: Run, record: Record, problem: Problem, job: Job, grant: Grant, listener: Callable[[Event], None]
) -> Result:
    team = Team(listener=listener, threads=grant.cpus_per_worker, gpu=grant.gpu)
    record.status, record.error = "running", None
    run.write(record)
    try:
        for note in [f"Run {record.run}", *problem.notes()]:
            team.note(note)
        if grant.workers == 1:
            outcome = fit(problem, team, run.checkpoint)
        else:
            outcome = fit_on_embedded_ray(problem, grant, run, listener)
        _bundle(problem, outcome, job.graph or record.graph).save(run.model)
    except BaseException as error:
        record.status = "failed" if isinstance(error, Exception) else "interrupted"
        record.error = str(error) or type(error).__name__
        run.write(record)
        raise
    record.status, record.model = "finished", str(run.model)
    record.metrics, record.best_epoch = outcome.metrics, outcome.position.best_epoch
    record.epochs = [epoch.model_dump() for epoch in outcome.position.finished]
    run.write(record)
    run.checkpoint.unlink(missing_ok=True)
    return Result.of(record)


def _bundle(problem: Problem, outcome: Outcome, graph: str) -> Model:
    description = Description(
        architecture=problem.recipe.model,
        encoder=problem.encoder,
        task=problem.task,
        graph=graph,
        metrics=outcome.metrics,
    )
    return Model.with_weights(
        description, {name: torch.from_numpy(array) for name, array in outcome.weights.items()}
    )
