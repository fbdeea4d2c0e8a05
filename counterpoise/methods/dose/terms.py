"""The terms that a dose's weights balance: powers b of the dose, times features z.

Both are centred on the sample, so every term but the first, which is 1, must have a weighted mean
of 0. For z or b alone that keeps its mean, and for a product it makes their covariance 0 (Tübbicke
2022). The P = 2 p + m terms are z, the dose times z, and m products with higher powers.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Design, Rows, Scaler
from counterpoise.data.kernel.expansion import Where, compose, spans_of
from counterpoise.methods import Measure
from counterpoise.methods.dose.bases import many_zeros
from counterpoise.methods.dose.distribution import DoseDistribution, doses_of

_FAR = 5.0  # standard deviations, where a long tail is capped before it is squared or cubed
_REDUNDANT = 1e-8  # the share of a power's mean square that the lower ones must leave
_MANY = 0.2  # of the rows
_KEPT_CELLS = 5_000_000
_NAMES = ("1", "dose", "zero", "square", "cube")


@dataclass
class DosePowers:
    """1, the dose, whether it is 0 if that is common, its square and its cube.

    Each is less its regression on those before it, and has a variance of 1.
    """

    mean: float
    deviation: float
    names: list[str]
    mixing: Array  # (powers, 5): of the plain ones

    @classmethod
    def plain(cls, doses: DoseDistribution) -> "DosePowers":
        """Not yet orthogonal."""
        used = [i for i, name in enumerate(_NAMES) if name != "zero" or many_zeros(doses.histogram)]
        return cls(
            doses.mean, doses.deviation, [_NAMES[i] for i in used], np.eye(len(_NAMES))[used]
        )

    def orthonormal(self, products: Array) -> "DosePowers":
        """Given these powers' mean products. Doses with few values have fewer powers."""
        names, lines = list[str](), np.zeros((0, len(products)))
        for name, line in zip(self.names, np.eye(len(products)), strict=True):
            rest = line - (lines @ products @ line) @ lines
            if (square := rest @ products @ rest) > _REDUNDANT * (line @ products @ line):
                names, lines = [*names, name], np.vstack([lines, rest / np.sqrt(square)])
        return DosePowers(self.mean, self.deviation, names, lines @ self.mixing)

    def at(self, doses: Array) -> Array:
        """(powers, n)."""
        standard = (doses - self.mean) / self.deviation
        capped = standard.clip(-_FAR, _FAR)
        square = capped * capped
        return self.mixing @ np.array(
            [np.ones(len(doses)), standard, doses == 0, square, square * capped]
        )


@dataclass
class PowerProducts(Measure):
    """The mean products of the powers, times the mass."""

    powers: DosePowers

    def measure(self, rows: Rows) -> Array:
        values = self.powers.at(doses_of(rows))
        return np.asarray((values * rows.masses) @ values.T)


@dataclass
class DoseTerms:
    """The P products of a power of the dose and a feature that one group's weights balance.

    Feature 0 is the constant, and feature j + 1 the design's j.
    """

    scaler: Scaler
    powers: DosePowers
    higher: Array = field(default_factory=lambda: np.zeros((2, 0), int))  # each's power and feature

    @property
    def width(self) -> int:
        return 1 + len(self.scaler.scale)

    @property
    def pairs(self) -> Array:
        """(2, P): the power and the feature of every term."""
        return np.hstack([np.indices((2, self.width)).reshape(2, -1), self.higher])

    def parts(self, rows: Rows, size: int | None = None) -> Iterator["DoseRows"]:
        """The rows in runs of at most this size.

        A measure makes several passes, and added features are dear to make, so a run keeps them.
        """
        size = size or rows.size
        if not rows.design.added:
            return self.of(rows).split(size)
        size = min(size, max(_KEPT_CELLS // rows.width, 4096))
        return (self.of(_expanded(part)) for part in rows.split(size))

    def of(self, rows: Rows) -> "DoseRows":
        powers = self.powers.at(doses_of(rows))
        power, feature = self.higher
        higher, some = powers[power], feature > 0
        if some.any():
            chosen = feature[some] - 1
            values = _values(rows, chosen) - self.scaler.center[chosen, None]
            higher[some] *= values / self.scaler.scale[chosen, None]
        return DoseRows(rows.scaled(self.scaler), powers, higher, ~some)


class DoseRows:
    """Rows whose features are the P terms. The solver takes them as it takes any."""

    def __init__(self, plain: Rows, powers: Array, higher: Array, alone: Array) -> None:
        self.plain, self.powers, self.size = plain, powers, plain.size
        self._dose, self._higher, self._width = powers[1], higher, 1 + plain.width
        self._alone = alone  # which of the higher terms are a power by itself

    @property
    def row(self) -> Array:
        return self.plain.row

    @property
    def outcomes(self) -> Array:
        return self.plain.outcomes

    def subset(self, where: Where) -> "DoseRows":
        rows = self.plain.subset(where)
        return DoseRows(rows, self.powers[:, where], self._higher[:, where], self._alone)

    def split(self, rows: int) -> Iterator["DoseRows"]:
        return map(self.subset, spans_of(self.size, rows))

    def values(self, scaler: Scaler) -> Array:
        """All terms (P, rows) at once. For samples, not whole shards."""
        features = standardised(self.plain, scaler)
        return np.vstack([features, features * self._dose, self._higher])

    def sweep(self, duals: Array, weigh: Callable[[slice, Array], Array], beside: int = 0) -> Array:
        """As `Rows.sweep`, for duals (K, P)."""
        plain, dosed, higher = self._parts(duals)
        count, sums = len(duals), np.zeros(())

        def weigh_both(span: slice, indices: Array) -> Array:
            nonlocal sums
            dose, terms = self._dose[span], self._higher[:, span]
            weights = weigh(span, indices[:count] + dose * indices[count:] + higher @ terms)
            sums = sums + weights @ terms.T
            return np.vstack([weights, weights * dose])

        total = self.plain.sweep(np.vstack([plain, dosed]), weigh_both, 2 * beside)
        return np.hstack([*np.split(total, 2), sums])

    def total(self, weights: Array) -> Array:
        """Sum w times the terms (M, P), for weights (M, rows)."""
        none = np.zeros((0, 2 * self._width + len(self._higher)))
        return self.sweep(none, lambda span, _: weights[:, span], len(weights))

    def index(self, duals: Array) -> Array:
        """(K, rows)."""
        return self.indices(duals)[0]

    def indices(self, duals: Array) -> tuple[Array, Array]:
        """The index, and the part of it from the terms that are no products."""
        plain, dosed, higher = self._parts(duals)
        first, second = np.split(self.plain.index(np.vstack([plain, dosed])), 2)
        alone = first + dosed[:, :1] * self._dose + (higher * self._alone) @ self._higher
        return first + self._dose * second + higher @ self._higher, alone

    def squared_norms(self) -> Array:
        return np.asarray(self.plain.squared_norms() * (1 + self._dose**2))

    def grams(self, weights: Array, *, single: bool = False) -> Array:
        """(K, P, P). The first two powers' blocks are three of the features' own Gram matrices."""
        origin = self._dose.min()  # rows with that dose drop out of two of the three
        origin *= np.count_nonzero(self._dose == origin) > _MANY * self.size
        dose = self._dose - origin
        by_power = np.vstack([weights, weights * dose, weights * dose**2])
        plain, first, second = np.split(self.plain.grams(by_power, single=single), 3)
        mixed = first + origin * plain
        dosed = second + origin * (first + mixed)
        square = np.block([[plain, mixed], [mixed, dosed]])
        if not len(self._higher):
            return square
        strips = np.array([self._strip(line) for line in weights])
        return np.block([[square, strips[..., : square.shape[1]].swapaxes(1, 2)], [strips]])

    def _strip(self, weights: Array) -> Array:
        used = np.flatnonzero(weights)
        rows = self.subset(used) if 0 < len(used) < self.size / 2 else self
        return rows.total(rows._higher * (weights if rows is self else weights[used]))

    def _parts(self, duals: Array) -> list[Array]:
        return np.split(duals, [self._width, 2 * self._width], axis=1)


def standardised(rows: Rows, scaler: Scaler) -> Array:
    """z (p, rows), the constant first."""
    values = (rows.values() - scaler.center[:, None]) / scaler.scale[:, None]
    return np.vstack([np.ones(rows.size), values])


def _expanded(rows: Rows) -> Rows:
    """The same rows, staged with all their features as plain numbers."""
    where = compose(rows.where, np.arange(rows.size))
    bare = replace(rows.staged, numbers=[], codes=[])
    assert not isinstance(where, slice)
    staged = bare.regrouped(where, [None], [0, rows.size])
    staged = replace(
        staged, numbers=[rows.values()], slots=np.arange(rows.width), norms=None, pick=None
    )
    return Rows(staged, slice(0, rows.size), Design.of_numbers(rows.design.names))


def _values(rows: Rows, features: Array) -> Array:
    """A few of the features (features, rows), as they are."""
    lines = rows.in_feature_order(np.arange(rows.width))[features]
    values = np.empty((len(features), rows.size))
    for span, block in rows.scaled(None).blocks():
        dense = lines < len(block.dense)
        values[dense, span] = block.dense[lines[dense]]
        if not dense.all():
            values[~dense, span] = block.levels[:, lines[~dense] - len(block.dense)].T.toarray()
    return values
