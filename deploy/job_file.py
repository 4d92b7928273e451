"""A job's YAML file and its overrides, as plain data."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from graphmill.common.errors import InputError
from graphmill.common.section import as_input_error
from graphmill.storage.sources import Data

_MAX_FILE_BYTES = 2**20
_MAX_DEPTH = 32
# The key that a section's short form stands for, as `nodes: n.csv` does. For all other sections it is `type`.
_SHORT_FORMS = {"data": "edges", "nodes": "path", "edges": "path", "graphs": "path"}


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


def load_data(path: Path | None, settings: Mapping[str, Any], overrides: Sequence[str]) -> Data:
    """Read only the `data` section of a job file, if there is one, and change it by dotted `settings`."""
    values = read_job_file(path) if path else {}
    for place, value in settings.items():
        _assign(values, place, value)
    for override in overrides:
        apply_override(override, values)
    if not values.get("data"):
        raise InputError(f"{path} has no `data` section to import.")
    with as_input_error(f"{path}: data" if path else "data"):
        return Data.model_validate(values["data"], context={"folder": path.parent if path else ""})


def apply_override(override: str, values: dict[str, Any]) -> None:
    place, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"The override {override!r} must be written section.key=value, as in train.lr=0.01.")
    _assign(values, place, _parse(text, f"The override {override!r}"))


def _assign(values: Any, place: str, value: Any) -> None:
    """Sections on the way are copied, since a YAML alias may share them."""
    *sections, last = place.split(".")
    short_form = "type"
    for name in sections:
        key = _key(values, name, place)
        if not name.isdecimal():  # an item of a list has the list's short form
            short_form = _SHORT_FORMS.get(name, "type")
        section = (values[key] if isinstance(values, list) else values.get(key)) or {}
        if isinstance(section, str):
            section = {short_form: section}
        if not isinstance(section, dict | list):
            raise InputError(f"The setting {place} treats {name} as a section, which it is not.")
        values[key] = section.copy()
        values = values[key]
    values[_key(values, last, place)] = value


def _key(values: Any, name: str, place: str) -> Any:
    if not isinstance(values, list):
        return name
    if name not in map(str, range(len(values))):
        raise InputError(
            f"The setting {place} reaches into a list, so {name!r} must be a place in it, from 0 to "
            f"{len(values) - 1}, as in data.edges.0.time."
        )
    return int(name)


class _StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently keep the last, and a job that aliases inflate."""

    def construct_document(self, node: yaml.Node) -> Any:
        pending, size = [(node, 1)], 0
        while pending:
            item, depth = pending.pop()
            if depth > _MAX_DEPTH:
                raise RecursionError
            if (size := size + max(1, len(item.value))) > _MAX_FILE_BYTES:
                raise OverflowError
            if not isinstance(item, yaml.ScalarNode):
                children = chain(*item.value) if isinstance(item, yaml.MappingNode) else item.value
                pending += [(child, depth + 1) for child in children]
        return super().construct_document(node)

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
    except RecursionError:
        raise InputError(f"{origin} nests deeper than {_MAX_DEPTH} levels, the limit for a job.") from None
    except OverflowError:
        raise InputError(
            f"{origin} is over {_MAX_FILE_BYTES:,} bytes with its aliases written out, the limit for a job."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None
