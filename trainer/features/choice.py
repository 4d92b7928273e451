"""Which of a table's columns a model reads, and as what."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphmill.common.errors import InputError, suggest
from graphmill.storage.arrow_types import is_list, is_number, is_text
from graphmill.storage.columns import Columns
from graphmill.trainer.features import numbers, tokens
from graphmill.trainer.features.encoding import Encoding, as_text, share_matching
from graphmill.trainer.features.numbers import Boolean, Number, Timestamp, Vector
from graphmill.trainer.features.tokens import Category, Tags, Words

_ID_NAME = re.compile(r"(.*[\W_])?(?i:id|uuid|guid)|.*[a-z]I[dD]")
_SPLIT_NAME = re.compile(
    r"(?i)((cv|k)_?)?(fold|split)_?\d*|is_(train|val|test)|(train|val|valid|test)_mask.*"
)
_TRAINING = {"train", "training"}
_HELD_OUT = {"val", "valid", "validation", "dev", "eval", "test", "testing", "holdout"}
_BLANKS = pa.array(["na", "n/a", "nan", "null", "none", "-", "?"])
_NEARLY_ALL = 0.9
_FEW = 20  # values, which say little about their column
_PROBED_ROWS = 2**14


class Reserved(NamedTuple):
    """What a task keeps from the model."""

    label: str | None = None
    split: str | None = None
    targets: np.ndarray | None = None  # for each training row: a class number, a row of flags, or an amount
    # For a table beside the labelled one: each row's target, and whose that is, or -1 for nobody's.
    # There is such a pair for each way in which the two tables touch. It is read only if it is needed.
    nearby: Iterable[tuple[np.ndarray, np.ndarray]] = ()

    @classmethod
    def by(cls, task: object) -> "Reserved":
        split = getattr(task, "split", None) or "split"
        return cls(getattr(task, "label", None), split if isinstance(split, str) else None)


def given_features(table: Columns, ignore: Sequence[str]) -> list[str] | None:
    """Return the user's list, or the `features` vector. With neither, the choice is ours."""
    names = [name for name in dict.fromkeys(table.table.features) if name not in ignore]
    if table.table.features_listed or any(map(table.has_matrix, names)):
        return names
    return None


def require_known(tables: Iterable[Columns], categories: Sequence[str], ignore: Sequence[str]) -> None:
    """Refuse settings that name no column of any of a graph's tables."""
    columns, features = list[str](), list[str]()
    for table in tables:
        given = given_features(table, ignore)
        columns += table.table.columns
        features += table.table.columns if given is None else given
    if unknown := [name for name in ignore if name not in columns]:
        raise InputError(
            f"model.ignore has {unknown[0]!r}, which is no column. {suggest(unknown[0], columns)}"
        )
    if unknown := [name for name in categories if name not in features]:
        mend = "List it in the data too." if unknown[0] in columns else suggest(unknown[0], columns)
        raise InputError(f"model.categories has {unknown[0]!r}, which is no feature. {mend}")


def roles(table: Columns, reserved: Reserved) -> dict[str | None, str]:
    """Return the columns that serve as something else, and as what."""
    stored = table.table
    return {
        getattr(stored, "weight", None): "weight",
        stored.time: "time",
        getattr(stored, "id", None): "id",
        getattr(stored, "graph_id", None): "id",
        # Another task's label too: embeddings, for one, are later judged by it.
        **dict.fromkeys(["label", reserved.label], "label"),
        reserved.split: "split",
    }


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


def objection(name: str, values: pa.Array) -> str | None:
    """Say why a column, with these values in the training rows, is better left out."""
    if is_id_name(name):
        return "id"
    if _SPLIT_NAME.fullmatch(name):
        return "split"
    kind = _encoding_for(values)
    if kind is None:
        return "no encoding for its type"
    if values.null_count == len(values) or (kind is Tags and not len(tokens.items(values)[1])):
        return "empty"
    if is_list(values.type):
        return "constant" if values[1:].equals(values[:-1]) else None
    if pa.types.is_floating(values.type) and _vary_by_fractions(values[:_FEW]):
        return None  # as most columns do, and finding their distinct values is slow
    distinct = (as_text(values) if is_text(values.type) else values).unique()
    if is_text(values.type) and len(distinct) < _FEW and _are_split_names(distinct):
        return "split"
    if len(distinct) == 1:
        return "constant"
    return "unique to each row" if _identifies_rows(kind, values, distinct.drop_null()) else None


def fit_column(name: str, values: pa.Array, is_category: bool = False) -> Encoding:
    kind = (Tags if is_list(values.type) else Category) if is_category else _encoding_for(values)
    if kind is None or not tokens.is_code(values.type.value_type if is_list(values.type) else values.type):
        raise InputError(
            f"The feature {name!r} has the type {values.type}. A feature is a number, boolean, timestamp or "
            "text, a list of categories, or a vector of one length. Convert it, or leave it out."
        )
    return kind.fit(name, values)


Kind = type[Number | Boolean | Timestamp | Vector | Category | Words]


def _encoding_for(values: pa.Array) -> Kind | None:
    kind = values.type
    if is_list(kind):
        lengths = set(pc.list_value_length(values).unique().to_pylist()) - {None, 0}
        if is_number(kind.value_type) and len(lengths) == 1:
            return Vector
        return Tags if tokens.is_code(kind.value_type) and not pa.types.is_floating(kind.value_type) else None
    if is_text(kind):
        return _encoding_for_text(as_text(values[:: 1 + len(values) // _PROBED_ROWS]).drop_null())
    if numbers.is_moment(kind):
        return Timestamp
    if is_number(kind):
        known = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return Boolean if ((known == 0) | (known == 1) | np.isnan(known)).all() else Number
    return Number if numbers.is_quantity(kind) or kind == pa.null() else None


def _encoding_for_text(text: pa.Array) -> Kind:
    distinct = text.unique()
    stated = distinct.filter(pc.invert(pc.is_in(pc.utf8_lower(distinct), _BLANKS)))
    if 0 < len(stated) < _FEW and {*pc.utf8_lower(stated).to_pylist()} <= {*numbers.TRUE, *numbers.FALSE}:
        return Boolean
    if share_matching(stated, numbers.DATE) >= _NEARLY_ALL:
        return Timestamp
    are_codes = len(stated) < _FEW or share_matching(stated, r"^(0\d|\+\d+$)")  # as in post codes and phones
    if share_matching(stated, numbers.NUMBER) >= _NEARLY_ALL and not are_codes:
        return Number
    if share_matching(stated, r"(?s)^\[.*\]$") >= _NEARLY_ALL or (
        share_matching(stated, r"[|;,]") > 0.1 and len(tokens.items(stated)[1].unique()) <= len(stated)
    ):
        return Tags
    are_many = len(distinct) > min(tokens.MAX_FLAGS, len(text) / 2)
    return Words if are_many and share_matching(distinct, r"\s") > 0.3 else Category


def _vary_by_fractions(values: pa.Array) -> bool:
    amounts = values.drop_null().to_numpy()
    return len(np.unique(amounts)) > 1 and bool((amounts != np.rint(amounts)).any())


def _identifies_rows(kind: Kind, values: pa.Array, distinct: pa.Array) -> bool:
    count = len(values) - values.null_count
    if len(distinct) <= max(2, _NEARLY_ALL * count):
        return False
    if kind is Words or kind is Tags:  # text such as "Customer 17" shares nothing that tells rows apart
        found = (tokens.words if kind is Words else tokens.items)(values)[1]
        counts = found.value_counts().field("counts").to_numpy()
        return counts[(counts > 1) & (counts < count)].sum() < (1 - _NEARLY_ALL) * count
    if kind is not Number:
        return kind is Category
    # Amounts may all differ too, but they bunch. Serial and random numbers spread evenly.
    ordered = np.sort(Number(name="", from_text=True).evidence(distinct)[:, 0])
    if len(distinct) < max(count, _FEW) or (ordered != np.rint(ordered)).any() or not np.ptp(ordered):
        return False
    return np.abs(ordered - np.linspace(ordered[0], ordered[-1], count)).max() < 0.1 * np.ptp(ordered)


def _are_split_names(distinct: pa.Array) -> bool:
    names = set(pc.utf8_lower(distinct).drop_null().to_pylist())
    return bool(names & _TRAINING) and (names <= _TRAINING or bool(names & _HELD_OUT))
