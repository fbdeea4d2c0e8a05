"""Least squares of every outcome on one arm's features. All outcomes share one Gram matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Rows, Scaler
from counterpoise.methods import Measure
from counterpoise.methods.worst_features import worst_features
from counterpoise.solvers import solve_on

_UNDETERMINED = 1e6  # a squared Mahalanobis distance that only a flat direction gives


@dataclass
class Normal:
    """The normal equations of k outcomes on p features."""

    gram: Array  # (p, p)
    moment: Array  # (k, p)

    @classmethod
    def of(cls, rows: Rows, centres: Array, weights: Array) -> "Normal":
        """Of scaled rows under weights (n,), for their outcomes less `centres` (k,)."""
        moment = rows.total((rows.outcomes - centres[:, None]) * weights)
        return cls(rows.grams(weights[None])[0], moment)


@dataclass
class NormalEquations(Measure):
    """Takes one arm's `Normal`, weighted by mass."""

    scaler: Scaler
    mass: float
    plain: Array  # (k,): the arm's mean outcomes

    def measure(self, rows: Rows) -> Normal:
        return Normal.of(rows.scaled(self.scaler), self.plain, rows.masses / self.mass)


def undetermined(gram: Array, free: Array, target: Array) -> list[int]:
    """Features along which the target lies outside the arm's span, so that it has no prediction."""
    (sizes,) = solve_on(gram + 1e-13 * np.eye(len(gram)), free, target[None])
    if sizes @ target < _UNDETERMINED:
        return []
    return sorted(worst_features(np.abs(sizes[1:])))


@dataclass
class OutcomeModel:
    """One arm's predictions z . beta."""

    scaler: Scaler
    beta: Array  # (k, p)
    at_target: Array  # (k,): the target population's mean prediction

    def excess(self, rows: Rows) -> Array:
        """(k, rows): the predictions, less the target population's mean one."""
        return np.asarray(rows.scaled(self.scaler).index(self.beta) - self.at_target[:, None])

    def adjusted(self, rows: Rows) -> Rows:
        """The rows with outcomes whose weighted mean is the doubly robust one."""
        return WithOutcomes(rows, lambda part: part.outcomes - self.excess(part))


class WithOutcomes(Rows):
    """Rows with other outcomes, computed only in the scans that ask for them."""

    def __init__(self, rows: Rows, outcomes: Callable[[Rows], Array]) -> None:
        vars(self).update(vars(rows))
        self._source, self._compute = rows, outcomes
        self._known: list[Array] = []  # shared with this object's scaled copies

    def subset(self, where: slice | Array) -> Rows:
        rows = super().subset(where)
        vars(rows).update(_source=self._source.subset(where), _known=[])
        return rows

    @property
    def outcomes(self) -> Array:
        if not self._known:
            self._known.append(self._compute(self._source))
        return self._known[0]


@dataclass
class Adjusted(Measure):
    """Another measure, taken of the outcomes less a model's predictions."""

    inner: Measure
    model: OutcomeModel

    def measure(self, rows: Rows) -> Any:
        return self.inner.measure(self.model.adjusted(rows))
