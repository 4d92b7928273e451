"""The job: one schema behind YAML files, command-line overrides and Python."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import Field, model_validator

from graphmill.common.errors import InputError
from graphmill.common.section import Location, as_input_error
from graphmill.deploy.registry import NAME
from graphmill.deploy.release import Release
from graphmill.deploy.resources import Resources
from graphmill.storage.sources import Data
from graphmill.trainer.recipe import Recipe

_MAX_FILE_BYTES = 2**20


class Job(Recipe):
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


def read_job_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"The job file {path} cannot be read: {error.strerror}.") from None
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is over {_MAX_FILE_BYTES:,} bytes, the limit for a job file.")
    values = _parse(content, str(path))
    if not isinstance(values, dict):
        raise InputError(f"{path} is not a job: it must be a mapping with `data` and `task`.")
    return values


def load_data(path: Path) -> Data:
    """Read only the `data` section of a job file."""
    if not isinstance(values := read_job_file(path).get("data"), dict):
        raise InputError(f"{path} has no `data` section to import.")
    with as_input_error(f"{path}: data"):
        return Data.model_validate(values, context={"folder": path.parent})


def apply_override(override: str, values: dict[str, Any]) -> None:
    place, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"The override {override!r} must be written section.key=value, as in train.lr=0.01.")
    *sections, key = place.split(".")
    for name in sections:
        section = values.get(name) or {}
        if isinstance(section, str):  # a short form
            section = {"path" if name in ("nodes", "edges", "graphs") else "type": section}
        if not isinstance(section, dict):
            raise InputError(f"The override {override!r} treats {name} as a section, which it is not.")
        values[name] = dict(section)
        values = values[name]
    values[key] = _parse(text, f"The override {override!r}")


class _StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _StrictLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None
