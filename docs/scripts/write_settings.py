"""Write docs/settings.md from the job's schema. A test holds the page to this."""

import ast
import inspect
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from graphmill.common.section import Section
from graphmill.deploy.job import Job
from graphmill.storage.sources import EdgeSource, GraphSource, NodeSource

PAGE = Path(__file__).parents[1] / "settings.md"
HEAD = """\
# Settings

Every key of a [job](jobs.md). Where the default is blank, the setting is off or is chosen from the data.
`python docs/scripts/write_settings.py` writes this page from the schema.
"""


def kinds(base: type[Section]) -> list[type[Section]]:
    """Return the sections under `base` that a `type` selects."""
    found = [kind for child in base.__subclasses__() for kind in kinds(child)]
    return list(dict.fromkeys([base] * ("type" in base.model_fields) + found))


def sections() -> Iterator[tuple[str, list[type[Section]]]]:
    for name, field in Job.model_fields.items():
        for option in get_args(field.annotation) or [field.annotation]:
            if isinstance(option, type) and issubclass(option, Section):
                yield name, kinds(option) or [option]
        if name == "data":
            yield from [
                ("data.nodes", [NodeSource]),
                ("data.edges", [EdgeSource]),
                ("data.graphs", [GraphSource]),
            ]


def docstrings(kind: type[Section]) -> dict[str, str]:
    """Return the text under each setting. pydantic could read it, but would do so at every start."""
    found = {}
    for base in (base for base in reversed(kind.__mro__) if issubclass(base, Section)):
        for pair in pairwise([*ast.parse(inspect.getsource(base)).body[0].body, None]):
            match pair:
                case ast.AnnAssign(ast.Name(key)), after:
                    found[key] = after.value.value if isinstance(after, ast.Expr) else ""
    return found


def cells(field: FieldInfo, docstring: str) -> tuple[str, str]:
    default = "" if field.default is None else f"`{json.dumps(field.default, default=str).strip(chr(34))}`"
    options = [
        part for part in (field.annotation, *get_args(field.annotation)) if get_origin(part) is Literal
    ]
    choices = f"One of `{'`, `'.join(map(str, get_args(options[0])))}`." if options else ""
    meaning = " ".join(f"{field.description or docstring} {choices}".split())
    return "required" if field.is_required() else default, meaning


def table(members: list[type[Section]], leave_out: set[str]) -> str:
    owners = defaultdict(list)
    for kind in members:
        name, texts = getattr(kind.model_fields.get("type"), "default", ""), docstrings(kind)
        for key, field in kind.model_fields.items():
            if key not in leave_out:
                owners[key, *cells(field, texts[key])].append(name)
    rows = [["Key", "Default", "Meaning", "For"], ["---"] * 4]
    for (key, *rest), types in sorted(owners.items(), key=lambda item: len(item[1]) < len(members)):
        rows.append(
            [f"`{key}`", *rest, "all" if len(types) == len(members) else f"`{'`, `'.join(sorted(types))}`"]
        )
    return "".join(f"| {' | '.join(row[: 3 + (len(members) > 1)])} |\n" for row in rows)


def page() -> str:
    found = dict(sections())
    parts = [HEAD, table([Job], set(found))]
    for name, members in found.items():
        types = [kind.model_fields["type"].default for kind in members] if len(members) > 1 else []
        parts.append(f"## `{name}`\n" + (f"\n`type`: `{'`, `'.join(sorted(types))}`.\n" if types else ""))
        parts.append(table(members, {"type"} if types else set()))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
