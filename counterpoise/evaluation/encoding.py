"""A table's covariates as the matrix that the simulation's models take."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from counterpoise.arrays import Array
from counterpoise.data import columns
from counterpoise.data.design.column_names import Lookup
from counterpoise.data.design.roles import MAX_FEATURES, Roles, too_many_features
from counterpoise.errors import InputError

_MOST_CELLS = 250_000_000  # of the training matrix: 1 GB


@dataclass
class _NumberCode:
    """Standardised. A null is the mean, and has an indicator if training saw any, as in a study."""

    name: str
    mean: float
    scale: float
    gaps: bool

    @classmethod
    def of(cls, name: str, table: pa.Table) -> "_NumberCode":
        values = numbers_of(table, name)
        seen = values[~np.isnan(values)]
        mean, scale = (seen.mean(), seen.std()) if len(seen) else (0, 0)
        return cls(name, mean, scale or np.inf, len(seen) < len(values))

    @property
    def width(self) -> int:
        return 1 + self.gaps

    def encode(self, table: pa.Table) -> Array:
        values = (numbers_of(table, self.name) - self.mean) / self.scale
        return np.array([np.nan_to_num(values), np.isnan(values)][: self.width])


@dataclass
class _CategoryCode:
    """An indicator of each level but the commonest, which a level unseen in training joins."""

    name: str
    levels: dict[str, int]

    @classmethod
    def of(cls, name: str, table: pa.Table) -> "_CategoryCode":
        commonest_first = level_counts(table, name).most_common()
        return cls(name, {label: line for line, (label, _) in enumerate(commonest_first[1:])})

    @property
    def width(self) -> int:
        return len(self.levels)

    def encode(self, table: pa.Table) -> Array:
        codes, labels = columns.labels(self.name, table[self.name])
        lines = np.array([self.levels.get(label, -1) for label in labels])[codes]
        return np.asarray(lines == np.arange(self.width)[:, None])


class Encoder:
    """Turns covariates into `width` features, standardised as they were in the training rows.

    Each covariate in `interact` also multiplies every other one, each pair once.
    """

    def __init__(self, training: pa.Table, roles: Roles, interact: Sequence[str] = ()) -> None:
        self._columns: list[_NumberCode | _CategoryCode] = [
            (_CategoryCode if term.categories else _NumberCode).of(term.name, training)
            for term in roles.terms
        ]
        owners = np.repeat([c.name for c in self._columns], [c.width for c in self._columns])
        self._plain, others = len(owners), np.ones(len(owners), bool)
        self._products: list[tuple[int, Array]] = []
        for name in interacting(roles, interact):
            others &= owners != name
            partners = np.flatnonzero(others)
            self._products += [(int(line), partners) for line in np.flatnonzero(owners == name)]
        self.width = self._plain + sum(len(partners) for _, partners in self._products)
        if self.width > MAX_FEATURES:
            advice = "Leave out categories with many levels, or --interact fewer covariates."
            raise too_many_features(self.width, "The simulation's model", advice)
        if not self.width:
            raise InputError("No covariate varies among the training rows.")
        if self.width * len(training) > _MOST_CELLS:
            raise InputError(
                f"{len(training):,} training rows of {self.width:,} features are too many to hold. "
                f"Use --training-rows {_MOST_CELLS // self.width} or fewer."
            )

    def encode(self, table: pa.Table) -> Array:
        """(rows, width), float32."""
        lines, at = np.empty((self.width, len(table)), np.float32), 0
        for column in self._columns:
            lines[at : at + column.width] = column.encode(table)
            at += column.width
        for line, partners in self._products:
            np.multiply(lines[partners], lines[line], out=lines[at : at + len(partners)])
            at += len(partners)
        return lines.T


def interacting(roles: Roles, interact: Sequence[str]) -> list[str]:
    names = Lookup(roles.schema.names).columns(interact, "interact")
    if others := sorted(set(names) - {term.name for term in roles.terms}):
        raise InputError(f"--interact names {others[0]!r}, which is not among the covariates.")
    return names


def level_counts(table: pa.Table, name: str) -> Counter[str]:
    codes, labels = columns.labels(name, table[name])
    return Counter(dict(zip(labels, np.bincount(codes).tolist(), strict=True)))


def numbers_of(table: pa.Table, name: str) -> Array:
    values = columns.numbers(name, table[name]).astype(np.float64)
    if np.isinf(values).any():
        raise InputError(f"Column {name!r} has infinite values. Drop or replace them.")
    return values
