"""The base of a stored JSON file, which every later release must be able to read."""

import json
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from graphmill.common.errors import InputError
from graphmill.common.files import Place, write_text


class Document(BaseModel):
    """A new field needs a default. For a change that older releases would misread, raise `format`."""

    model_config = ConfigDict(ser_json_inf_nan="strings")  # null, the default, would not read back

    mend: ClassVar[str] = "Restore it from a copy."  # if it is damaged

    format: int = 1

    @classmethod
    def read(cls, path: Place) -> Self:
        stored = path.read_bytes()
        try:
            content = json.loads(stored)
            if content["format"] <= cls.model_fields["format"].default:
                return cls.model_validate(content)
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged. {cls.mend}") from None
        raise InputError(f"{path} has format {content['format']}, which is newer. Upgrade graphmill.")

    def write(self, path: Place, *, replace: bool = True) -> None:
        """Without `replace`, raise FileExistsError if `path` exists."""
        write_text(path, self.model_dump_json(indent=1), replace=replace)
