"""Comparing a run's model with the promoted one, and promoting it if it passes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from graphmill.common.errors import InputError
from graphmill.deploy.job import Job
from graphmill.deploy.registry import Version
from graphmill.deploy.release import Scores, Verdict
from graphmill.deploy.workspace import Workspace
from graphmill.trainer.bundle import Description, Model
from graphmill.trainer.models import Own
from graphmill.trainer.problem import Problem
from graphmill.trainer.retraining import moved_rows, rescore
from graphmill.trainer.team import Team

Rescored = Scores | str  # an earlier model's scores on this run's validation rows, or why it has none
Rescoring = Callable[[Team], Rescored]


def load_version(home: Workspace, version: Version, job: Job) -> Model:
    """A class of the user's own is imported only if this job names the same."""
    folder = home.bundle(version)
    theirs = Description.read(folder / "model.json").architecture.model_dump()["type"]
    return Model.load(folder, allow_code=isinstance(job.model, Own) and theirs == job.model.type)


class Gate:
    def __init__(self, home: Workspace, job: Job, problem: Problem) -> None:
        self._home, self._job, self._problem = home, job, problem
        self._lineage = home.registry.of(job.name)
        self._narrowed: dict[int, Problem] = {}  # by version, without the validation rows that it trained on

    def rescorings(self) -> dict[int, Rescoring]:
        """Return the work that `decide` will probably need, by version, for the training's workers."""
        current = self._lineage.promoted() if self._job.release.promote else None
        return {current.version: self._rescoring(current)} if current else {}

    def decide(
        self, new: Version, rescored: dict[int, Rescored], on_team: Callable[[Rescoring], Rescored]
    ) -> Verdict:
        """Judge against whichever version is promoted, and again if that changes meanwhile."""
        release, lineage = self._job.release, self._lineage
        if not release.promote:
            return Verdict(False, "release.promote is off")
        while True:
            changes = lineage.changes()
            if earlier := [change for change in changes if change.version == new.version]:
                return Verdict(True, earlier[0].reason)  # this run was killed just after its promotion
            verdict = Verdict(True, "no version was promoted before it")
            if changes:
                current = lineage.version(changes[-1].version)
                theirs = rescored.get(current.version) or on_team(self._rescoring(current))
                verdict = self._judge(new, current, theirs, on_team)
            if not verdict.promote or lineage.promote(new.version, verdict.reason, after=changes):
                return verdict

    def _judge(
        self, new: Version, current: Version, theirs: Rescored, on_team: Callable[[Rescoring], Rescored]
    ) -> Verdict:
        judge = partial(self._job.release.judge, self._problem.blueprint.objective)
        if not (narrowed := self._narrowed.get(current.version)):
            return judge(new.metrics.get("val", {}), current, theirs)
        ours = on_team(partial(rescore, load_version(self._home, new, self._job), narrowed))
        promote, reason = judge({} if isinstance(ours, str) else ours, current, theirs)
        rows = len(narrowed.splits.val)
        return Verdict(promote, f"{reason} (of the validation rows, the {rows:,} that neither trained on)")

    def _rescoring(self, version: Version) -> Rescoring:
        try:
            model = load_version(self._home, version, self._job)
        except InputError as error:
            return partial(_known, str(error).rstrip("."))
        problem, splits = self._problem, self._problem.splits
        if version.trained_on == str(problem.graph) and model.description.task == problem.recipe.task:
            # Its stored scores are for these very rows.
            return partial(_known, version.metrics.get("val") or "there are no validation rows")
        moved = moved_rows(model, version.trained_on, problem)
        is_seen = np.isin(splits.val, [] if moved is None else moved)  # a doubt favours the promoted model
        if is_seen.any():
            if is_seen.all():
                return partial(_known, "it was trained on all the validation rows")
            problem = replace(problem, splits=splits._replace(val=splits.val[~is_seen]))
            self._narrowed[version.version] = problem
        return partial(rescore, model, problem)


def _known(rescored: Rescored, team: Team) -> Rescored:
    return rescored
