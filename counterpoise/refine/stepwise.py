"""Stepwise least squares of k outcomes' residuals on candidate features, from their cross products.

Adding a feature to the balance moves an estimate by its coefficient times its imbalance, both net
of the features that are already there. The imbalance is swept along as one more right-hand side,
so the test of a feature and the size of its effect come from the same step.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from counterpoise.arrays import Array
from counterpoise.data.kernel.blocks import weighted_sums
from counterpoise.solvers import independent, solve_on

_NEW = 1e-7  # the least share of a candidate's variance that the others must leave
_EXACT = 1e-14  # of an outcome's variance: residuals this small are rounding


@dataclass
class CrossSums:
    """Of an intercept and m features u, over one arm's rows, with their residuals e."""

    gram: Array  # (1 + m, 1 + m): sum u u'
    mixed: Array  # (1 + m, k): sum u e
    squares: Array  # (k,): sum e^2
    imbalance: Array  # (1 + m,): sum v u, over all rows, where v is the target less the weight
    noise: float  # sum v^2

    @classmethod
    def of(cls, lines: Array, residuals: Array, frequency: Array, signed: Array) -> "CrossSums":
        """`lines` (1 + m, n) has the arm's own rows first, and `residuals` only those."""
        own = residuals.shape[1]
        rooted, roots = lines[:, :own], np.sqrt(frequency[:own])
        if (roots != 1).any():
            rooted, residuals = rooted * roots, residuals * roots
        squares, noise = np.vecdot(residuals, residuals), float(signed @ (signed / frequency))
        mixed = weighted_sums(residuals, rooted).T
        return cls(rooted @ rooted.T, mixed, squares, lines @ signed, noise)

    @classmethod
    def of_target(cls, lines: Array, frequency: Array, target: Array) -> "CrossSums":
        """Of rows that are not the arm's own."""
        nothing = np.zeros(())
        return cls(nothing, nothing, nothing, lines @ target, float(target @ (target / frequency)))


class Stepwise:
    """The intercept and the first `fixed` features always stay. The others are the candidates."""

    def __init__(self, sums: CrossSums, fixed: int, variances: Array) -> None:
        """`variances` (k,) are the outcomes' own."""
        gram, head = sums.gram, 1 + fixed
        right = np.column_stack([sums.mixed, sums.imbalance])
        kept = independent(gram[:head, :head], np.ones(head, bool))
        solved = solve_on(gram[:head, :head], kept, np.vstack([gram[head:, :head], right[:head].T]))
        self._on_fixed, self._right_on_fixed = np.split(solved, [len(gram) - head])
        self._matrix = np.asfortranarray(gram[head:, head:] - self._on_fixed @ gram[:head, head:])
        self._right = right[head:] - self._on_fixed @ right[:head]
        self._squares = sums.squares - np.vecdot(self._right_on_fixed[:-1], right[:head, :-1].T)
        self._size = gram.diagonal()[head:].copy()
        self._least = _EXACT * variances + 1e-12 * sums.squares / gram[0, 0] + 1e-300
        self._noise, self.rows = sums.noise, gram[0, 0]
        self._freedom = self.rows - kept.sum()
        self.chosen = np.zeros(len(self._matrix), bool)

    @property
    def variances(self) -> Array:
        """(k,): of the residuals that are left."""
        return np.maximum(self._squares / max(self._freedom - self.chosen.sum(), 1), self._least)

    def statistics(self) -> Array:
        """(m, k): each feature's squared t statistic, were it added to the chosen ones."""
        return np.asarray(self._right[:, :-1] ** 2 / self._pivots()[:, None] / self.variances)

    def shifts(self) -> Array:
        """(k,): how far the chosen features move each of the arm's means, in standard errors."""
        coefficients, chosen = self._right[self.chosen], np.ix_(self.chosen, self.chosen)
        imbalance = np.linalg.solve(-self._matrix[chosen], coefficients[:, -1])
        return np.asarray(imbalance @ coefficients[:, :-1] / np.sqrt(self.variances * self._noise))

    def coefficients(self) -> Array:
        """(k + 1, 1 + fixed + m): of each outcome's residuals, and then of the imbalance."""
        own = self._right.T * self.chosen
        return np.hstack([self._right_on_fixed - own @ self._on_fixed, own])

    def include(self, candidate: int) -> None:
        if np.isfinite(self._pivots()[candidate]):
            self.sweep(candidate)

    def coefficients_without(self, feature: int, outcome: int) -> tuple[Array, Array]:
        """(1 + fixed + m,) each: what the other chosen ones leave of it, and their fit."""
        own, fit = -self._matrix[feature] * self.chosen, self.coefficients()[outcome]
        if self.chosen[feature]:
            own /= own[feature]
        own[feature] = 1
        remainder = np.append(-own @ self._on_fixed, own)
        return remainder, fit - remainder * fit[len(fit) - len(own) + feature]

    def costs(self) -> Array:
        """(m,): the share by which each feature adds to the estimate's variance, at equal noise."""
        return np.asarray(self._right[:, -1] ** 2 / self._pivots() / self._noise)

    def _pivots(self) -> Array:
        """Infinite for a candidate that adds nothing new."""
        pivots = self._matrix.diagonal()
        return np.where(self.chosen, -pivots, np.where(pivots > _NEW * self._size, pivots, np.inf))

    def _remainder(self, candidate: int) -> Array:
        """The coefficients (1 + fixed + m,) of what the chosen features leave of a candidate."""
        own = -self._matrix[candidate] * self.chosen
        own[candidate] = 1
        return np.append(-own @ self._on_fixed, own)

    def sweep(self, candidate: int) -> None:
        """Into the regression or, if it is there, out of it (Goodnight 1979)."""
        column, right = self._matrix[:, candidate].copy(), self._right[candidate].copy()
        pivot, sign = column[candidate], -1 if self.chosen[candidate] else 1
        self._matrix = blas.dger(-1 / pivot, column, column, a=self._matrix, overwrite_a=True)
        self._right -= np.outer(column / pivot, right)
        self._squares -= right[:-1] ** 2 / pivot
        self._matrix[candidate] = self._matrix[:, candidate] = sign * column / pivot
        self._matrix[candidate, candidate], self._right[candidate] = (
            -1 / pivot,
            sign * right / pivot,
        )
        self.chosen[candidate] ^= True
