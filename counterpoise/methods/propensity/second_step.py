"""The scans of CBPS's second step, for one sample or one replicate of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Rows, Scaler
from counterpoise.methods import Measure
from counterpoise.methods.masses import ArmMasses
from counterpoise.methods.propensity.logistic import SIGN, LogisticFit, training_masses
from counterpoise.solvers import RUNNING, SOLVED, HessianRequest, gmm, sample_rows
from counterpoise.solvers.gmm import Gmm


@dataclass
class Terms:
    """The scaling, signs and masses with which one member's rows enter CBPS's moments."""

    scaler: Scaler
    signs: tuple[int, ...]
    masses: ArmMasses
    member: int

    def of(self, rows: Rows) -> tuple[Rows, Array]:
        """The rows in the scaling, and their masses."""
        masses = self.masses.of(rows, np.array([self.member]))(slice(None))
        return rows.scaled(self.scaler), np.broadcast_to(masses, (1, rows.size))[0]


@dataclass
class MomentConditions(Measure):
    """Takes CBPS's moments g (trials, 2, p), of the score and of balance, at each trial dual."""

    terms: Terms
    duals: Array
    blind = True

    def measure(self, rows: Rows) -> Array:
        rows, masses = self.terms.of(rows)

        def weigh(span: slice, indices: Array) -> Array:
            factors = gmm.moments(indices, rows.arm, self.terms.signs) * masses[span]
            return np.asarray(factors.reshape(2 * len(indices), -1))

        total = rows.sweep(self.duals, weigh, len(self.duals))
        return total.reshape(2, len(self.duals), -1).swapaxes(0, 1)


@dataclass
class Derivatives:
    """Vectors (..., p) of CBPS's moments, and maybe matrices (..., p, p)."""

    vectors: Array
    grams: Array | None


@dataclass
class MomentCovariance(Measure):
    """g, the three blocks of its covariance, and what the first lacks of the logistic Hessian."""

    terms: Terms
    dual: Array
    blind = True

    def measure(self, rows: Rows) -> Derivatives:
        rows, masses = self.terms.of(rows)
        index, signs = rows.index(self.dual[None])[0], self.terms.signs
        moment = rows.total(gmm.moments(index, rows.arm, signs) * masses)
        factors = np.vstack([gmm.covariances(index, signs), gmm.lost_to_clipping(index, signs)])
        return Derivatives(moment, rows.grams(factors * masses))


@dataclass
class MomentDerivatives(Measure):
    """J' v, and if asked the two blocks of J and sum v . g''."""

    terms: Terms
    dual: Array
    multiplier: Array
    hessian: HessianRequest | None
    blind = True

    def measure(self, rows: Rows) -> Derivatives:
        rows, masses = self.terms.of(rows)
        signs, curvatures = self.terms.signs, np.empty((3, rows.size if self.hessian else 0))

        def weigh(span: slice, indices: Array) -> Array:
            slopes = gmm.moments(indices[0], rows.arm, signs, 1) * masses[span]
            if self.hessian:
                bends = gmm.moments(indices[0], rows.arm, signs, 2) * masses[span]
                curvatures[:2, span] = slopes
                curvatures[2, span] = (bends * indices[1:]).sum(axis=0)
            return np.asarray((slopes * indices[1:]).sum(axis=0, keepdims=True))

        gradient = rows.sweep(np.vstack([self.dual, self.multiplier]), weigh)[0]
        if self.hessian is None:
            return Derivatives(gradient, None)
        if self.hessian.share < 1:
            sizes = np.abs(curvatures).sum(axis=0)
            curvatures *= sample_rows(sizes, rows, self.hessian)[0] / np.where(sizes > 0, sizes, 1)
        return Derivatives(gradient, rows.grams(curvatures, single=self.hessian.single))


@dataclass
class SecondStep:
    """CBPS's GMM solver, and the measure that it needs next."""

    terms: Terms
    first: Array  # (p,): the maximum-likelihood fit
    free: Array
    rows: int
    precise: bool
    solver: Gmm | None = None

    @classmethod
    def after(cls, fit: LogisticFit, member: int) -> "SecondStep":
        arms, free = fit.arms, fit.regressors.free
        signs = tuple(SIGN[arm] for arm in arms.estimand.fitted)
        terms = Terms(arms.scaler, signs, training_masses(arms, fit.folds), member)
        precise = fit.folds.trivial and bool(arms.plain.size)
        return cls(terms, fit.solver.dual[member], free, arms.rows, precise)

    @property
    def solved(self) -> bool:
        return self.solver is not None and self.solver.status == SOLVED

    @property
    def dual(self) -> Array:
        return self.first if self.solver is None else self.solver.dual

    def measure(self) -> Measure | None:
        """What to sum over both arms next, or None once it has stopped."""
        solver = self.solver
        if solver is None:
            return MomentCovariance(self.terms, self.first)
        if solver.status != RUNNING:
            return None
        if solver.direction is None:
            return MomentDerivatives(self.terms, solver.dual, solver.multiplier, solver.request)
        return MomentConditions(self.terms, solver.trials())

    def update(self, found: Any) -> None:
        if self.solver is None:
            self.solver = Gmm.start(
                self.first, self.free, found.vectors, found.grams, self.rows, precise=self.precise
            )
        elif self.solver.direction is None:
            self.solver.take_derivatives(found.vectors, found.grams)
        else:
            self.solver.take_moments(found)
