"""A first job file for two tables, with comments on what a model would read."""

import os
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import yaml
from pydantic import TypeAdapter

from graphmill.common.errors import InputError
from graphmill.common.files import locate, write_text
from graphmill.deploy.column_roles import Sampled, are_codes, guess_task, settle_keys, strange_end
from graphmill.storage.importer import import_graph
from graphmill.trainer.features import Encoder, GivesLabelAway, Reserved
from graphmill.trainer.tasks import AnyTask, Task


def write_starter(
    out: Path, nodes: str, edges: str, *, label: str | None = None, **keys: str | None
) -> dict[str, Any]:
    """Write the job, and say what was chosen. `keys` may name the columns `id`, `src` and `dst`."""
    if out.exists():
        raise InputError(f"{out} exists already. Name another file with --out, or remove it.")
    tables = [
        Sampled(nodes, "node", {"id": keys.get("id")}),
        Sampled(edges, "edge", {"src": keys.get("src"), "dst": keys.get("dst")}),
    ]
    settle_keys(tables[0], tables[1], label)
    items, task = guess_task(tables, label)
    lines, ignore, codes = ["data:"], list[str](), list[str]()
    for table in tables:
        encoder = _try_columns(table, task, table is items and "label" in task, ignore)
        numbers = [part.name for part in encoder.parts if part.kind == "number"]
        codes += [n for n in numbers if pa.types.is_integer(table.rows[n].type) and are_codes(table.rows[n])]
        lines += _table_lines(table, encoder, out.parent)
    if strange := strange_end(*tables):
        lines += _type_lines(*strange)
    lines += ["  directed: false  # true, if an edge from src to dst differs from one the other way"]
    write_text(out, "\n".join([*lines, *_task_lines(task, items), *_model_lines(ignore, codes), ""]))
    return {"job": str(out), "task": task, "ignore": ignore}


def _try_columns(sample: Sampled, task: dict[str, str], has_label: bool, ignore: list[str]) -> Encoder:
    """Fit an encoder as training would, and add to `ignore` the columns that would stop it."""
    if not len(sample.rows):
        return Encoder()
    source, chosen = {"table": sample.rows, **sample.keys}, TypeAdapter[Task](AnyTask).validate_python(task)
    data: dict[str, Any] = {"edges": source}
    if sample.noun == "node":
        loop = dict.fromkeys(["src", "dst"], sample.rows[sample.keys["id"]][:1])
        data = {"nodes": source, "edges": pa.table(loop)}
    with tempfile.TemporaryDirectory() as folder:
        graph = import_graph(data | {"clusters": 1}, folder)
        table = graph if sample.noun == "node" else graph.edges
        rows, reserved = np.arange(table.count), Reserved.by(chosen)
        if has_label:
            splits = chosen.splits(graph)
            rows = splits.train
            reserved = reserved._replace(targets=chosen.fit(graph, splits).targets(table).numpy()[rows])
        try:
            return Encoder.fit(table, rows, reserved, ignore=ignore)
        except GivesLabelAway as error:
            ignore += error.columns
            return Encoder.fit(table, rows, reserved, ignore=ignore)


def _table_lines(table: Sampled, encoder: Encoder, folder: Path) -> Iterator[str]:
    yield f"  {table.noun}s:"
    yield f"    path: {_inline(_relative(table.path, folder))}"
    yield from (f"    {role}: {_inline(name)}" for role, name in table.keys.items() if name != role)
    if times := [part.name for part in encoder.parts if part.kind == "timestamp"]:
        yield f"    # time: {_inline(times[0])}  # if this is when each {table.noun} appeared"
    if encoder.parts:
        reader = "The model reads" if table.noun == "node" else "Edge tasks, and models such as gat, read"
        yield from _comment(f"{reader} these columns. To choose others, list them in `features`.", 4)
    for note in encoder.notes():
        yield from _comment(f"- {note}", 4)


def _type_lines(role: str, share: float, is_other: bool) -> Iterator[str]:
    mends = ["remove it"] * is_other + ["set data.unknown_nodes to add or drop"] * (share < 1)
    yield from _comment(
        f"{share:.0%} of the edges' {role} values are ids of the nodes. If they are another kind of node, "
        f"{'keep' if is_other else 'uncomment'} the next line. If not, {', and '.join(mends)}.",
        4,
    )
    yield f"    {'# ' * (not is_other)}{role}_type: other"


def _task_lines(task: dict[str, str], items: Sampled) -> Iterator[str]:
    yield "task:"
    if "label" not in task:
        yield "  # No column looks like a label. To predict one, run init again with --label."
    yield from (f"  {key}: {_inline(value)}" for key, value in task.items())
    if "split" in items.rows.column_names:
        yield "  split: split  # a column of train, val and test"
    else:
        yield "  # split: [0.8, 0.1, 0.1]  # train, val and test; or the name of a column that holds those"


def _model_lines(ignore: list[str], codes: list[str]) -> Iterator[str]:
    yield from ["model:", "  type: sage  # or gat, gcn, gin, or mlp to see what the edges add"]
    if ignore:
        yield f"  ignore: {_inline(ignore)}  # each gives the label away"
    if codes:
        yield f"  # categories: {_inline(codes)}  # those that hold codes, and not amounts"


def _relative(path: str, folder: Path) -> str:
    """Paths in a job are relative to its file."""
    is_relative = isinstance(locate(path), Path) and not Path(path).expanduser().is_absolute()
    return os.path.relpath(path, folder) if is_relative else path


def _inline(value: str | list[str]) -> str:
    """Return YAML on one line, whatever the text holds."""
    style = None if "".join(value).isprintable() else '"'
    return yaml.safe_dump(
        [value], default_flow_style=True, default_style=style, allow_unicode=True, width=2**30
    )[1:-2]


def _comment(text: str, indent: int) -> list[str]:
    start = " " * indent + "# "
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.wrap(printable, 110, initial_indent=start, subsequent_indent=f"{start}  ")
