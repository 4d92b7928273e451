"""The job: one schema behind YAML files, command-line overrides and Python."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from graphmill.common.section import Location, as_input_error
from graphmill.deploy.job_file import apply_override, read_job_file
from graphmill.deploy.registry import NAME
from graphmill.deploy.release import Release
from graphmill.deploy.resources import Resources
from graphmill.storage.sources import Data
from graphmill.trainer.recipe import Recipe


class Job(Recipe):
    """What to train on, and how. Each section may be given as a mapping; docs/settings.md lists the keys."""

    name: Annotated[str, Field(pattern=NAME, coerce_numbers_to_str=True)] = "model"
    """The model's name in the workspace. Default: the job file's stem."""
    data: Data | None = None
    graph: Location | None = None
    """In place of `data`: an imported graph. Its newest version, or one such as `papers@3`."""
    resources: Resources = Resources()
    release: Release = Release()

    @model_validator(mode="after")
    def _need_one_graph(self) -> Self:
        if (self.data is None) == (self.graph is None):
            raise ValueError("give either `data` (tables) or `graph` (an imported graph).")
        return self

    def as_given(self) -> dict[str, Any]:
        """Return plain data with only the settings that were given, since a task may choose the others."""
        settings = self.model_dump(mode="json", exclude_unset=True)
        for name in {"task", "sampler", "model"} & settings.keys():
            settings[name]["type"] = getattr(self, name).type
        return settings

    @classmethod
    def of(cls, job: "Job | dict[str, Any] | str | Path") -> "Job":
        """Take a job, its settings, or the path of its file."""
        with as_input_error("job"):
            return cls.load(job) if isinstance(job, str | Path) else cls.model_validate(job)

    @classmethod
    def load(cls, path: str | Path, overrides: Sequence[str] = ()) -> Self:
        """Read a YAML file. Each override is `section.key=value`, and paths are relative to the file."""
        path = Path(path)
        values = {"name": re.sub(r"^\W|[^\w.-]", "_", path.stem)[:100]} | read_job_file(path)
        for override in overrides:
            apply_override(override, values)
        with as_input_error(path):
            return cls.model_validate(values, context={"folder": path.parent})
