"""Whether one column gives the label away.

The training rows are halved at random. Each row's label is guessed as that of a row in the other half with
the same or the next value in the column. The errors are set between those of the label as its own column,
and those of a column that says nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Self

import numpy as np
import pyarrow as pa

from graphmill.common.errors import InputError, examples
from graphmill.storage.columns import Columns
from graphmill.storage.manifest import NodeType
from graphmill.trainer.features.encoding import Encoding

_TOLERANCE = 0.04  # of the errors of blind guesses
_DOUBT = 1.5  # errors that are always added, so that few rows, or few of a rare class, prove nothing
_ENOUGH_ERRORS = 2000  # of blind guesses: more rows would not change a verdict
_MOST_VALUES = 2**25
_MOST_CLASSES = 32  # of a multi-label
_AMOUNT_BINS = 16
_SHARES_OF_STRONGEST = 0.9, 0.1
_NAMES_SHOWN = 20


class GivesLabelAway(InputError):
    columns: Sequence[str] = ()

    @classmethod
    def of(cls, columns: list[str], table: Columns) -> Self:
        names, it = examples(columns, _NAMES_SHOWN), "them" if columns[1:] else "it"
        subject = f"columns {names} each give" if columns[1:] else f"column {names} gives"
        section = "nodes" if isinstance(table.table, NodeType) else f"{table.noun}s"
        whose = getattr(table, "name", table.noun)
        error = cls(
            f"The {whose} {subject} the label away: on the training rows, the label follows almost "
            f"without error. Leave {it} out with model.ignore: [{names}]. If you will know {it} when you "
            f"predict, list {it} with the other features in data.{section}.features."
        )
        error.columns = columns
        return error


class Giveaways:
    """The columns that give away some rows' targets."""

    def __init__(self, targets: np.ndarray, owners: np.ndarray) -> None:
        """One row of each owner is judged, and none of the owner -1."""
        rng = np.random.default_rng(0)
        rows = rng.permutation(np.flatnonzero(owners >= 0))
        rows = rows[np.sort(np.unique(owners[rows], return_index=True)[1])]
        targets = targets[rows]
        self._are_amounts = targets.dtype.kind == "f"
        if targets.ndim == 2:
            self._targets = targets[:, np.argsort(-targets.sum(0), kind="stable")[:_MOST_CLASSES]].T
        else:
            self._targets = (_ranks(targets) if self._are_amounts else targets)[None]
        self._draws = rng.random(len(rows))
        self._allowed = cache(self._allowed_errors)
        blind = max(self._distance(target, np.roll(target, 1)) for target in self._targets)
        self._rows = rows[: int(len(rows) * _ENOUGH_ERRORS / max(1, blind))]

    def includes(self, encoding: Encoding, values: pa.Array) -> bool:
        rows = self._rows[: _MOST_VALUES // encoding.size]
        if len(rows) < 2:
            return False
        evidence, left = encoding.evidence(values.take(rows)), self._allowed(len(rows))
        for errors in self._errors(len(rows), lambda target, known: self._orders(evidence, target, known)):
            if (left := left - errors) < 0:
                return False
        return True

    def _allowed_errors(self, count: int) -> float:
        least = sum(self._errors(count, lambda target, known: [target]))
        blind = sum(self._errors(count, lambda target, known: [np.zeros(count)]))
        return least + _TOLERANCE * (blind - least) - _DOUBT

    def _errors(self, count: int, orders: Callable[[np.ndarray, slice], list[np.ndarray]]) -> Iterator[float]:
        """Yield, for each target and half, the errors of the best of some keys that order the rows."""
        halves = slice(0, count // 2), slice(count // 2, count)
        for target in self._targets[:, :count]:
            for known, asked in (halves, halves[::-1]):
                guesses = (
                    target[known][_nearest(keys[known], keys[asked], self._draws[asked])]
                    for keys in orders(target, known)
                )
                yield min(self._distance(target[asked], guess) for guess in guesses)

    def _orders(self, evidence: np.ndarray, target: np.ndarray, known: slice) -> list[np.ndarray]:
        """Order a list's items or a vector's values as words in a dictionary, the most telling first."""
        if evidence.shape[1] == 1:
            return [evidence[:, 0]]
        groups = (target * _AMOUNT_BINS).astype(np.int64) if self._are_amounts else target
        strength = _explained(evidence[known], groups[known])
        best = np.argsort(-strength, kind="stable")[: 8 + len(np.unique(groups[known]))]
        return [
            _row_ranks(evidence[:, best[strength[best] >= share * strength.max()]])
            for share in _SHARES_OF_STRONGEST
        ]

    def _distance(self, truth: np.ndarray, guess: np.ndarray) -> float:
        """Two random ranks lie a third apart, which counts as one error."""
        return float(3 * np.abs(truth - guess).sum() if self._are_amounts else (truth != guess).sum())


def _nearest(known: np.ndarray, asked: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return the place in `known` of a random equal key, or else of the next."""
    order = np.argsort(known, kind="stable")
    first, stop = (np.searchsorted(known[order], asked, side) for side in ("left", "right"))
    return order.take(first + (draws * (stop - first)).astype(np.int64), mode="clip")


def _explained(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the share of each column's variance that lies between the groups."""
    centred = values[np.argsort(groups, kind="stable")].astype(np.float32)
    centred -= centred.mean(axis=0)
    sizes = np.unique(groups, return_counts=True)[1]
    between = (np.add.reduceat(centred, np.cumsum(sizes) - sizes) ** 2 / sizes[:, None]).sum(axis=0)
    return between / np.einsum("ij,ij->j", centred, centred).clip(1e-30)


def _row_ranks(rows: np.ndarray) -> np.ndarray:
    order, ranks = np.lexsort(rows.T[::-1]), np.zeros(len(rows), np.int64)
    ranks[order[1:]] = np.cumsum((rows[order[1:]] != rows[order[:-1]]).any(axis=1))
    return ranks


def _ranks(amounts: np.ndarray) -> np.ndarray:
    """From 0 to 1, and alike for ties."""
    _, places, counts = np.unique(amounts, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[places] / len(amounts)
