"""Guesses at which columns of two tables are the ids, the edges' ends and the label."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphmill.common.errors import InputError, examples, suggest
from graphmill.common.section import as_input_error
from graphmill.storage.arrow_types import is_number, is_text
from graphmill.storage.sources import Source
from graphmill.storage.tables import Table

_SAMPLE_BYTES = 2**25
_LABEL_NAMES = "label", "labels", "target", "class"
_MOST_CODES = 50  # a column of more distinct integers holds amounts
_FEWEST_NUMBERED_ENDS = 12
_KNOWN_ENDS = 0.9  # the least share of a column's values that are node ids, if it is an end


class Sampled:
    """A table, a random sample of its rows, and the column of each of its keys, as far as that is known."""

    def __init__(self, path: str, noun: str, named: dict[str, str | None]) -> None:
        self.path, self.noun, self.named = path, noun, named
        usual = {role: name or role for role, name in named.items()}
        with as_input_error(f"{noun}s"):
            self.table = Table(Source.model_validate(path), noun, list(usual.values()))
        for role, name in named.items():
            if name:
                self.table.require(name, f"--{role}")
        self.rows = _sample(self.table)
        self.keys = {role: name for role, name in usual.items() if name in self.rows.column_names}

    def possible_keys(self) -> dict[str, int]:
        """Return the columns that could hold ids, with their number of distinct values."""
        fields = [
            field for field in self.rows.schema if is_text(field.type) or pa.types.is_integer(field.type)
        ]
        return {field.name: len(self.rows[field.name].unique()) for field in fields}


def settle_keys(nodes: Sampled, edges: Sampled, label: str | None) -> None:
    """Find a column of unique ids, and two of the edges' whose values are among them."""
    unique = [name for name, count in nodes.possible_keys().items() if count == len(nodes.rows)]
    for name in dict.fromkeys([*nodes.keys.values(), *([] if nodes.named["id"] else unique)]):
        if ends := _ends_among(nodes, name, edges, label):
            nodes.keys, edges.keys = {"id": name}, ends
            return
    if len(nodes.keys) + len(edges.keys) < 3:  # or else training will say which ends are unknown
        raise InputError(
            f"No two of the edges' columns ({examples(edges.rows.column_names, 8)}) hold the ids of one "
            f"column of {nodes.table.name}. Name them with --id, --src and --dst."
        )


class StrangeEnd(NamedTuple):
    """An end of the edges that may hold the ids of another kind of node."""

    role: str
    share: float  # of its values that are the nodes' ids
    is_likely: bool


def strange_end(nodes: Sampled, edges: Sampled) -> StrangeEnd | None:
    """Numbered users and items share ids by chance, so names count too: `user_id` beside `item_id`."""
    ids = _ids(nodes, nodes.keys["id"])
    shares = {role: _share_among(edges.rows[name], ids) for role, name in edges.keys.items()}
    strange = [StrangeEnd(role, share, share <= 0.5) for role, share in shares.items() if share < _KNOWN_ENDS]
    own = nodes.keys["id"]
    if own in edges.keys.values() and is_number(nodes.rows[own].type):
        stem = own.lower().removesuffix("id").strip("_ ")
        unlike = [role for role, name in edges.keys.items() if stem not in name.lower() and name != role]
        strange = [StrangeEnd(role, shares[role], True) for role in unlike] or strange
    return strange[0] if len(strange) == 1 else None


def guess_task(tables: list[Sampled], label: str | None) -> tuple[Sampled, dict[str, str]]:
    """Return the table whose rows are the task's items, and the job's `task`. The edges come last."""
    columns = [(t, name) for t in tables for name in t.rows.column_names if name not in t.keys.values()]
    for wanted in [label] if label else _LABEL_NAMES:
        for table, name in columns:
            if wanted == (name if label else name.lower()):
                are_amounts = is_number(table.rows[name].type) and not are_codes(table.rows[name])
                kind = "regression" if are_amounts else "classification"
                return table, {"type": f"{table.noun}_{kind}", "label": name}
    if label:
        raise InputError(f"Neither table has a column {label!r}. {suggest(label, [n for _, n in columns])}")
    return tables[-1], {"type": "link_prediction"}


def are_codes(numbers: pa.ChunkedArray) -> bool:
    distinct = numbers.cast(pa.float64(), safe=False).unique().to_numpy(zero_copy_only=False)
    return len(distinct) <= _MOST_CODES and not (distinct > np.floor(distinct)).any()


def _sample(table: Table) -> pa.Table:
    """Keep each row with the same chance, which halves whenever too many are held."""
    rng, chance, kept = np.random.default_rng(0), 1.0, table.schema.empty_table()
    for batch in table.batches(_SAMPLE_BYTES):
        kept = pa.concat_tables([kept, pa.table(batch.filter(rng.random(len(batch)) < chance))])
        while kept.nbytes > _SAMPLE_BYTES and len(kept) > 1:
            kept, chance = kept.filter(rng.random(len(kept)) < 0.5), chance / 2
    return kept


def _ids(nodes: Sampled, column: str) -> pa.ChunkedArray:
    batches = nodes.table.batches(_SAMPLE_BYTES, [column])
    return pa.chunked_array([batch[0].cast(pa.large_string()) for batch in batches], pa.large_string())


def _share_among(values: pa.ChunkedArray, ids: pa.ChunkedArray) -> float:
    return pc.mean(pc.is_in(values.cast(ids.type), ids)).as_py() or 0


def _ends_among(nodes: Sampled, column: str, edges: Sampled, label: str | None) -> dict[str, str] | None:
    ids = _ids(nodes, column)

    def holds_ids(name: str) -> bool:
        return _share_among(edges.rows[name], ids) >= _KNOWN_ENDS

    counts, open_roles = edges.possible_keys(), [role for role in edges.named if role not in edges.keys]
    # Ratings and counts may be among integer ids too, but have fewer distinct values.
    fewest = min(_FEWEST_NUMBERED_ENDS, len(ids) / 2, len(edges.rows) / 2)
    taken = [*edges.keys.values(), label]
    taken += [name for name, count in counts.items() if count < fewest and is_number(edges.rows[name].type)]
    others = [name for name in counts if open_roles and name not in taken and holds_ids(name)]
    if len(others) < len(open_roles) or not all(map(holds_ids, edges.keys.values())):
        return None
    likeliest = sorted(others, key=lambda name: -counts[name])[: len(open_roles)]
    found = edges.keys | dict(zip(open_roles, sorted(likeliest, key=others.index), strict=True))
    return {role: found[role] for role in edges.named}
