"""The `release` section of a job, with the rule that a new model must pass to be promoted."""

from typing import Annotated, NamedTuple

from pydantic import AfterValidator, NonNegativeFloat

from graphmill.common.section import Location, Section
from graphmill.deploy.registry import Version
from graphmill.trainer.bundle import require_parquet_name
from graphmill.trainer.tasks.objective import Objective

Scores = dict[str, float]


class Verdict(NamedTuple):
    promote: bool
    reason: str


class Release(Section):
    promote: bool = True
    """Promote the new version if it passes the gate. Otherwise it is only registered."""
    tolerance: NonNegativeFloat = 0.01
    """The share by which it may fall short of the promoted model, on the same validation rows."""
    max_drop: NonNegativeFloat = 0.2
    """Likewise, of that model's score when it was trained. Spoiled labels lower both scores."""
    warm_start: bool | None = None
    """Begin with the promoted model's weights. Default: only in a schedule."""
    predictions: Annotated[Location, AfterValidator(require_parquet_name)] | None = None
    """After the gate, write the promoted model's predictions for this graph version here."""

    def judge(self, objective: Objective, new: Scores, current: Version, rescored: Scores | str) -> Verdict:
        """Compare validation scores. `rescored` has the current model's, or why it has none."""
        metric = objective.metric
        if isinstance(rescored, str):
            return Verdict(False, f"it cannot be compared with {current}: {rescored}")
        if metric not in new or metric not in rescored:
            return Verdict(False, f"it cannot be compared with {current}: they have no {metric} in common")

        def falls_short(old: Scores, share: float) -> bool:
            floor = objective.merit(old)[0] - share * abs(old[metric])
            return not objective.merit(new)[0] >= floor  # so that NaN fails

        scores = f"its validation {metric} is {new[metric]:.4g}, and {current}"
        then = current.metrics.get("val", {})
        if metric in then and falls_short(then, self.max_drop):
            return Verdict(False, f"{scores} scored {then[metric]:.4g} when it was trained")
        passes = not falls_short(rescored, self.tolerance)
        return Verdict(passes, f"{scores} scores {rescored[metric]:.4g} on the same rows")
