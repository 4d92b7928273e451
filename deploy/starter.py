"""A first job file for some tables: guesses at their columns' roles, with comments on what a model reads."""

import os
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml
from pydantic import TypeAdapter

from graphmill.common.errors import InputError, examples, suggest
from graphmill.common.files import locate, write_text
from graphmill.common.section import as_input_error
from graphmill.storage.columns import Columns
from graphmill.storage.graph import Graph
from graphmill.storage.ids import is_text
from graphmill.storage.importer import import_graph
from graphmill.storage.sources import Source
from graphmill.storage.tables import Table
from graphmill.storage.vectors import is_number
from graphmill.trainer.features import Encoder, GivesLabelAway, Reserved
from graphmill.trainer.tasks import AnyTask, Task

_SAMPLE_BYTES = 2**25
_LABEL_NAMES = "label", "labels", "target", "class"
_MOST_CODES = 50  # a column of more distinct integers holds amounts
_KNOWN_ENDS = 0.9  # the least share of a column's values that are node ids, if it is an end


def write_starter(
    out: Path, nodes: str, edges: str, *, label: str | None = None, **named: str | None
) -> dict[str, Any]:
    """Write the job, and return its path and task. `named` may give the columns `id`, `src` and `dst`."""
    if out.exists():
        raise InputError(f"{out} exists already. Name another file with --out, or remove it.")
    keys = {role: named.get(role) or role for role in ("id", "src", "dst")}
    tables = {
        "node": _open(nodes, "node", [keys["id"]]),
        "edge": _open(edges, "edge", [keys["src"], keys["dst"]]),
    }
    for role, noun in (("id", "node"), ("src", "edge"), ("dst", "edge")):
        if named.get(role):
            tables[noun].require(keys[role], f"--{role}")
    samples = {noun: _sample(table) for noun, table in tables.items()}
    keys = _matching_keys(tables["node"], samples["node"], samples["edge"], keys, named)
    roles = {"node": {"id": keys["id"]}, "edge": {"src": keys["src"], "dst": keys["dst"]}}
    owner, task = _guess_task({n: samples[n].drop_columns([*roles[n].values()]) for n in samples}, label)

    lines, ignore, codes = ["data:"], list[str](), list[str]()
    for noun, path in (("node", nodes), ("edge", edges)):
        encoder = _try_columns(samples[noun], roles[noun], task, noun == owner, ignore)
        codes += _possible_codes(encoder, samples[noun])
        lines += _table_lines(noun, {"path": _relative(path, out.parent), **roles[noun]}, encoder)
    lines += ["  directed: false  # true, if an edge from src to dst differs from one the other way"]
    lines += [*_task_lines(task, samples[owner or "edge"]), *_model_lines(ignore, codes)]
    write_text(out, "\n".join([*lines, ""]))
    return {"job": str(out), "task": task, "ignore": ignore}


def _open(path: str, noun: str, keys: list[str]) -> Table:
    with as_input_error(f"{noun}s"):
        return Table(Source.model_validate(path), noun, keys)


def _sample(table: Table) -> pa.Table:
    """Keep each row with the same chance, which halves whenever too many are held."""
    rng, chance, kept = np.random.default_rng(0), 1.0, table.schema.empty_table()
    for batch in table.batches(_SAMPLE_BYTES):
        kept = pa.concat_tables([kept, pa.table(batch.filter(rng.random(len(batch)) < chance))])
        while kept.nbytes > _SAMPLE_BYTES and len(kept) > 1:
            kept, chance = kept.filter(rng.random(len(kept)) < 0.5), chance / 2
    return kept


def _matching_keys(
    table: Table, nodes: pa.Table, edges: pa.Table, usual: dict[str, str], named: dict[str, str | None]
) -> dict[str, str]:
    """Find a column of unique ids, and two of the edges' whose values are among them."""

    def could_be_ids(sample: pa.Table) -> list[str]:
        return [
            field.name for field in sample.schema if is_text(field.type) or pa.types.is_integer(field.type)
        ]

    settled = [usual[role] for role in ("src", "dst") if usual[role] in edges.column_names]
    others = sorted(could_be_ids(edges), key=lambda name: -len(edges[name].unique()))
    unique = [name for name in could_be_ids(nodes) if len(nodes[name].unique()) == len(nodes)]
    for name in [usual["id"]] if named.get("id") else sorted(unique, key=lambda name: name != usual["id"]):
        ids = pa.chunked_array([batch[0] for batch in table.batches(_SAMPLE_BYTES, [name])], nodes[name].type)
        ends = [
            end
            for end in (settled if len(settled) == 2 else others)
            if (pc.mean(pc.is_in(edges[end].cast(pa.string()), ids.cast(pa.string()))).as_py() or 0)
            >= _KNOWN_ENDS
        ]
        free = sorted(
            [end for end in ends if end not in settled][: 2 - len(settled)], key=edges.column_names.index
        )
        if len(ends) >= 2:
            found = {role: usual[role] if usual[role] in settled else free.pop(0) for role in ("src", "dst")}
            return {"id": name, **found}
    if len(settled) == 2 and usual["id"] in nodes.column_names:
        return usual  # training will say which ends are unknown
    raise InputError(
        f"No two of the edges' columns ({examples(edges.column_names, 8)}) hold the ids of one column of "
        f"{table.name}. Name them with --id, --src and --dst."
    )


def _guess_task(samples: dict[str, pa.Table], label: str | None) -> tuple[str | None, dict[str, str]]:
    """Return the noun of the table that has the label, and the job's `task`."""
    columns = [(noun, name) for noun, sample in samples.items() for name in sample.column_names]
    if label:
        found = [(noun, name) for noun, name in columns if name == label]
    else:
        found = [(noun, name) for usual in _LABEL_NAMES for noun, name in columns if name.lower() == usual]
    if label and not found:
        raise InputError(f"Neither table has a column {label!r}. {suggest(label, [n for _, n in columns])}")
    if not found:
        return None, {"type": "link_prediction"}
    noun, name = found[0]
    values = samples[noun][name]
    kind = "regression" if is_number(values.type) and not _are_codes(values) else "classification"
    return noun, {"type": f"{noun}_{kind}", "label": name}


def _are_codes(values: pa.ChunkedArray) -> bool:
    distinct = values.unique().cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return len(distinct) <= _MOST_CODES and not (distinct - np.floor(distinct) > 0).any()


def _try_columns(
    sample: pa.Table, roles: dict[str, str], task: dict[str, str], has_label: bool, ignore: list[str]
) -> Encoder:
    """Fit an encoder as training would, and add to `ignore` the columns that would stop it."""
    if not len(sample):
        return Encoder()
    source, chosen = {"table": sample, **roles}, TypeAdapter[Task](AnyTask).validate_python(task)
    data: dict[str, Any] = {"edges": source, "clusters": 1}
    if "id" in roles:
        data |= {"nodes": source, "edges": pa.table(dict.fromkeys(["src", "dst"], sample[roles["id"]][:1]))}
    with tempfile.TemporaryDirectory() as folder:
        graph: Graph = import_graph(data, folder)
        table: Columns = graph if "id" in roles else graph.edges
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


def _possible_codes(encoder: Encoder, sample: pa.Table) -> list[str]:
    names = [part.name for part in encoder.parts if part.kind == "number"]
    return [name for name in names if pa.types.is_integer(sample[name].type) and _are_codes(sample[name])]


def _table_lines(noun: str, settings: dict[str, str], encoder: Encoder) -> Iterator[str]:
    yield f"  {noun}s:"
    yield from (f"    {key}: {_inline(value)}" for key, value in settings.items())
    if times := [part.name for part in encoder.parts if part.kind == "timestamp"]:
        yield f"    # time: {_inline(times[0])}  # if this is when each {noun} appeared"
    if encoder.parts:
        reader = "The model reads" if noun == "node" else "Edge tasks, and models such as gat, read"
        yield from _comment(f"{reader} these columns. To choose others, list them in `features`.", 4)
    for note in encoder.notes():
        yield from _comment(f"- {note}", 4)


def _task_lines(task: dict[str, str], labelled: pa.Table) -> Iterator[str]:
    yield "task:"
    if "label" not in task:
        yield from _comment("No column looks like a label. To predict one, run init again with --label.", 2)
    yield from (f"  {key}: {_inline(value)}" for key, value in task.items())
    if "split" in labelled.column_names:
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
