"""The encoding of one table: fitted on its training rows, and applied to any table with those columns."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import BaseModel, Field

from graphmill.storage.columns import Columns
from graphmill.storage.working_copy import map_arrays
from graphmill.trainer.features.choice import Reserved, fit_column, given_features, objection, roles
from graphmill.trainer.features.giveaway import Giveaways, GivesLabelAway
from graphmill.trainer.features.layout import dense_rows, shared, write_dense, write_sparse
from graphmill.trainer.features.numbers import Boolean, Number, Timestamp, Vector
from graphmill.trainer.features.tokens import Category, Tags, Words
from graphmill.trainer.ops import Rows, SparseRows

_SAMPLE_VALUES, _SAMPLE_ROWS = 2**23, (2**10, 2**18)
_DENSITY_ROWS = 256
_MAX_SPARSE_DENSITY = 0.08
_MIN_SPARSE_WIDTH = 256
_NAMES_SHOWN = 8
_NOTHING = Reserved()

Part = Annotated[Number | Boolean | Timestamp | Vector | Category | Tags | Words, Field(discriminator="kind")]


class Encoder(BaseModel):
    """With no parts, a row is a constant 1, or else the network learns it."""

    parts: list[Part] = []
    left_out: dict[str, str] = {}  # with the reason
    is_sparse: bool = False  # whether the training rows were wide, and mostly zeros
    learned_rows: int | None = None  # in the network's own table

    @classmethod
    def fit(
        cls,
        table: Columns,
        rows: np.ndarray,
        reserved: Reserved = _NOTHING,
        *,
        categories: Sequence[str] = (),
        ignore: Sequence[str] = (),
    ) -> Self:
        """Choose the table's feature columns, and learn their encoding, from these training rows alone."""
        given = given_features(table, ignore)
        reasons = roles(table, reserved) | dict.fromkeys(ignore, "in model.ignore")
        left_out = {
            name: reasons.get(name, "not listed" if table.table.features_listed else "beside `features`")
            for name in table.table.columns
            if (name in reasons if given is None else name not in given)
        }
        names = [name for name in table.table.columns if name not in left_out] if given is None else given
        if not (names and len(rows)):
            return cls(left_out=left_out)
        places = _sample(table, names, len(rows))
        sample = table.take(names, rows[places])
        if given is None:
            undeclared = (name for name in names if name not in categories)
            left_out |= {name: why for name in undeclared if (why := objection(name, sample[name]))}
        parts = [fit_column(name, sample[name], name in categories) for name in names if name not in left_out]
        encoder = cls(parts=parts, left_out=left_out)
        if given is None and parts:
            tests = _giveaway_tests(reserved, places)
            if found := [p.name for p in parts if any(test.includes(p, sample[p.name]) for test in tests)]:
                raise GivesLabelAway.of(found, table)
        if encoder.width >= _MIN_SPARSE_WIDTH:
            some = dense_rows(parts, sample[:: 1 + len(sample) // _DENSITY_ROWS])
            encoder.is_sparse = bool(np.count_nonzero(some) <= _MAX_SPARSE_DENSITY * some.size)
        return encoder

    @property
    def is_learned(self) -> bool:
        return self.learned_rows is not None

    @property
    def width(self) -> int:
        return 0 if self.is_learned else sum(part.size for part in self.parts) or 1

    def check(self, table: Columns) -> None:
        """Refuse a table that lacks a column, or holds something else in it."""
        for part in self.parts:
            part.check(table)

    def encode(self, table: Columns, *, may_be_sparse: bool = True) -> Rows:
        """Return every input row, mapped from the working copy. The memory is read-only."""
        if not self.parts:
            return self.encode_rows(table, np.arange(table.count))
        self.check(table)
        recipe, first = self.model_dump_json(include={"parts"}), self.parts[0]
        if self.is_sparse and may_be_sparse:
            content = table.derive("sparse", recipe, partial(write_sparse, parts=self.parts, table=table))
            offsets, columns, values = map(shared, map_arrays(content))
            return SparseRows.from_csr(offsets, columns, values, self.width)
        is_plain = len(self.parts) == 1 and isinstance(first, Vector) and first.mean is None
        if is_plain and table.has_matrix(first.name):
            return shared(table.matrix(first.name))
        content = table.derive("encoded", recipe, partial(write_dense, parts=self.parts, table=table))
        return shared(map_arrays(content)[0].reshape(-1, self.width))

    def encode_rows(self, table: Columns, rows: np.ndarray) -> torch.Tensor:
        """Return some rows of a table that has passed `check`, dense and in the given order."""
        if not self.parts:
            return torch.ones(len(rows), self.width)
        return torch.from_numpy(dense_rows(self.parts, table.take([part.name for part in self.parts], rows)))

    def notes(self) -> list[str]:
        """Say what is used and how, and what is left out and why."""
        used = _grouped(
            (part.method, f"{part.name} ({part.detail})" if part.detail else part.name) for part in self.parts
        )
        unused = _grouped((why, name) for name, why in self.left_out.items())
        return [
            *(f"{method}: {names}" for method, names in used),
            *([f"left out: {'; '.join(f'{names} ({why})' for why, names in unused)}"] if unused else []),
        ]


def _giveaway_tests(reserved: Reserved, places: np.ndarray) -> list[Giveaways]:
    tests = [Giveaways(targets[places], owners[places]) for targets, owners in reserved.nearby]
    if reserved.targets is not None:
        tests.append(Giveaways(reserved.targets[places], places))
    return tests


def _sample(table: Columns, names: list[str], count: int) -> np.ndarray:
    """Return ascending places among the training rows, few enough to copy."""
    width = sum(getattr(table.column_type(name), "list_size", 1) for name in names)
    size = min(count, int(np.clip(_SAMPLE_VALUES // width, *_SAMPLE_ROWS)))
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False))


def _grouped(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Join the first few names under each heading."""
    groups: dict[str, list[str]] = {}
    for heading, name in pairs:
        groups.setdefault(heading, []).append(name)
    return [(heading, _first_few(names)) for heading, names in groups.items()]


def _first_few(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
