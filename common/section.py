"""The base of every section of a job: frozen plain data, whose faults read as advice."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from graphmill.common.errors import InputError, examples, suggest
from graphmill.common.files import locate

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)


def _locate(value: Any, info: ValidationInfo) -> Any:
    """Make a path absolute, from the folder of the job file if there is one."""
    if not isinstance(value, str | Path):
        return value
    return str(locate(value, (info.context or {}).get("folder", "")))


Location = Annotated[str, BeforeValidator(_locate)]
Probability = Annotated[float, Field(ge=0, lt=1)]


class _NamesFaults(ModelMetaclass):
    """An __init__ would not do: pydantic would call it for nested sections too, without their context."""

    def __call__(cls, *arguments: Any, **settings: Any) -> Any:
        with as_input_error(cls.__name__):
            return super().__call__(*arguments, **settings)


class Section(BaseModel, metaclass=_NamesFaults):
    """A setting left as None is chosen later, from the data."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return values

    def with_defaults(self, **defaults: Any) -> Self:
        """Return a copy in which these values fill the settings that are None."""
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return self.model_copy(update=unset)


@contextmanager
def as_input_error(origin: object) -> Iterator[None]:
    """Turn pydantic's report into one message that starts with where the values came from."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{origin}: {_describe(error.errors()[0])}") from None


def _describe(fault: ErrorDetails) -> str:
    place = ".".join(map(str, fault["loc"]))
    if fault["type"] == "missing":
        return f"{place} is missing."
    if fault["type"] == "value_error":
        problem = str(fault["ctx"]["error"])
    else:
        problem = f"{fault['msg']}, but is {examples([fault['input']])}."
    return f"{place}: {problem}" if place else problem


def section_of_type(kinds: Sequence[type[Section]]) -> Any:
    """Return a validator that builds whichever of `kinds` a mapping's `type` names, by default the first."""
    by_name = {kind.model_fields["type"].default: kind for kind in kinds}

    def build(values: Any) -> Any:
        if isinstance(values, str):
            values = {"type": values}
        if not isinstance(values, dict):
            return values
        name = str(values.get("type", next(iter(by_name))))
        if name not in by_name:
            raise ValueError(f"unknown type {name!r}. {suggest(name, by_name)}")
        return by_name[name].model_validate(values)

    return build
