"""An outcome's response to the dose: weighted least squares on a basis B, and on balanced terms.

The terms take out what the features explain. They are centred, so B . alpha is the mean outcome if
everyone had that dose. With G the regression's Gram matrix, a row's lever L is the part of
G^-1 (B, terms) that belongs to alpha. With e its residual and s its share of the mass, its
influence on alpha is

    w L e                         directly
    A . (s alone - w terms)       through the fitted weights, where H A = sum q G'' L e terms
    s (the terms' prediction)     through the features' means, at which the response is taken

Here H is the weights' Hessian, and `alone` has the terms that are no products: their targets are
the sample's means.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.design.profile import or_one
from counterpoise.data.kernel.expansion import spans_of
from counterpoise.methods.dose.bases import DoseBasis
from counterpoise.methods.dose.distribution import doses_of
from counterpoise.methods.dose.terms import DoseRows, DoseTerms
from counterpoise.solvers import solve_on

_LEVERAGE_WORK, _CELLS = 2e9, 350_000  # multiplications spent on exact leverages; held at once
_ROUNDING = 1e-11


@dataclass
class ResponseSums:
    """The normal equations, but for the terms' own Gram matrix over all rows."""

    of_basis: Array  # (J, J + P): sum w B (B, terms)
    of_outcomes: Array  # (k, J + P): sum w y (B, terms)
    outside: Array | None  # (P, P): the part of that matrix from rows that B does not cover

    @classmethod
    def of(
        cls, basis: DoseBasis, rows: DoseRows, weights: Array, outcomes: Array
    ) -> "ResponseSums":
        doses = doses_of(rows.plain)
        values, covered = basis.at(doses), basis.covers(doses)
        lines = np.vstack([values, outcomes]) * (weights * covered)
        sums, outside = np.hstack([lines @ values.T, rows.total(lines)]), None
        if len(others := np.flatnonzero(~covered)):
            outside = rows.subset(others).grams(weights[None, others])[0]
        return cls(sums[: len(values)], sums[len(values) :], outside)


@dataclass
class AtRows:
    """A regression's basis, levers and residuals at n rows, for J functions and k outcomes."""

    basis: Array  # (J, n)
    levers: Array  # (J, n), 0 in rows that the basis does not cover
    residuals: Array  # (k, n), likewise

    @property
    def direct(self) -> Array:
        """(J, k, n): L e."""
        return np.asarray(self.levers[:, None] * self.residuals)


@dataclass
class Response:
    """One regression of k outcomes on J functions of the dose and P terms."""

    basis: DoseBasis
    terms: DoseTerms
    free: Array  # (J + P,) bool
    inverse: Array  # (J + P, J + P): G^-1
    coefficients: Array  # (k, J + P)
    basis_gram: Array  # (J, J): the part of G for B alone
    adjoints: Array | None = None  # (J k, P): A

    @classmethod
    def fit(
        cls, basis: DoseBasis, terms: DoseTerms, used: Array, gram: Array, sums: ResponseSums
    ) -> "Response":
        """`gram` is the terms', and `used` (P,) marks those that are regressors."""
        size = len(sums.of_basis)
        inside = gram if sums.outside is None else gram - sums.outside
        matrix = np.block([[sums.of_basis], [sums.of_basis[:, size:].T, inside]])
        free = np.append(np.ones(size, bool), used)
        # A feature that varies only in the rows left out must not be fitted to rounding errors.
        matrix[size:, size:] += np.diag(_ROUNDING * gram.diagonal())
        inverse = solve_on(matrix, free, np.eye(len(free)))
        coefficients = solve_on(matrix, free, sums.of_outcomes)
        return cls(basis, terms, free, inverse, coefficients, sums.of_basis[:, :size])

    @property
    def size(self) -> int:
        return len(self.free) - self.terms.pairs.shape[1]

    @property
    def alpha(self) -> Array:
        """(J, k)."""
        return self.coefficients[:, : self.size].T

    def at(self, rows: DoseRows, outcomes: Array) -> AtRows:
        size, doses = self.size, doses_of(rows.plain)
        values, lines = self.basis.at(doses), np.vstack([self.inverse[:size], self.coefficients])
        fitted = lines[:, :size] @ values + rows.index(lines[:, size:])
        covered = self.basis.covers(doses)
        return AtRows(values, fitted[:size] * covered, (outcomes - fitted[size:]) * covered)

    def residuals(self, rows: DoseRows, outcomes: Array) -> Array:
        """Those of `at` alone."""
        doses, (alpha, slopes) = doses_of(rows.plain), np.hsplit(self.coefficients, [self.size])
        fitted = alpha @ self.basis.at(doses) + rows.index(slopes)
        return np.asarray((outcomes - fitted) * self.basis.covers(doses))

    def through_means(self, index: Callable[[Array], Array]) -> Array:
        """(J, k, n): alpha's change for n changes of z's means, which `index` takes duals to."""
        powers, grid, width = self.terms.powers, self.basis.grid, self.terms.width
        in_basis = np.linalg.lstsq(self.basis.at(grid).T, powers.at(grid).T, rcond=None)[0]
        slopes = np.zeros((len(powers.names), width, len(self.coefficients)))
        slopes[*self.terms.pairs] = self.coefficients[:, self.size :].T
        used = slopes.any(axis=(1, 2)) | (np.arange(len(slopes)) == 0)
        changes = index(slopes[used].swapaxes(1, 2).reshape(-1, width))
        return np.tensordot(in_basis[:, used], changes.reshape(used.sum(), slopes.shape[2], -1), 1)

    def influence(self, rows: DoseRows, weights: Array, shares: Array) -> Array:
        """(J, k, n), of all but the direct kind."""
        assert self.adjoints is not None
        index, alone = rows.indices(self.adjoints)
        alone += self.through_means(rows.plain.index).reshape(alone.shape)
        return np.reshape(shares * alone - weights * index, (self.size, -1, rows.size))

    def leverage(self, rows: DoseRows, found: AtRows, weights: Array) -> Array:
        """(n,): of each copy of each row. In a wide table only the heavy rows' is exact."""
        each = weights / or_one(rows.plain.frequency) * found.basis.any(axis=0)
        leverage = each * (
            np.sum(found.levers * found.basis, axis=0) + self.free[self.size :].sum()
        )
        heavy = np.flatnonzero(each > len(self.free) ** 2 / _LEVERAGE_WORK)
        for span in spans_of(len(heavy), max(_CELLS // len(self.free), 256)):
            some = heavy[span]
            values = np.vstack([found.basis[:, some], rows.subset(some).values(self.terms.scaler)])
            leverage[some] = each[some] * np.sum(values * (self.inverse @ values), axis=0)
        return np.asarray(leverage)
