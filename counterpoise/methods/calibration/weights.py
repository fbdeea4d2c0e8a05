"""Fitted balancing weights, and each row's influence on the arms' weighted means.

With s a row's share of its arm's mass and t its share of the target population's, its influence on

    a plain mean     is  s (y - mean)
    a fitted mean    is  w e - s (sum w e)   through its weight, if it is in the arm
                     and t (z - target) . beta   through the target, if it is in that population

The MPE's mean mixes an arm's plain mean with its mean when fitted to the other arm, by their
shares of the mass, and those shares have an influence too.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Rows
from counterpoise.estimands.estimand import Estimand
from counterpoise.methods import Applied, Arms, Weights
from counterpoise.methods.calibration.arm_weights import ArmWeights


def arm_means(estimand: Estimand, masses: Array, plain: Array, fitted: dict[int, Array]) -> Array:
    """Each arm's mean (..., arms, k), from their masses (..., arms), plain and fitted means."""
    means = plain.copy()
    for arm, mean in fitted.items():
        own = masses[..., arm, None] / masses.sum(axis=-1, keepdims=True) * estimand.marginal
        means[..., arm, :] = own * plain[..., arm, :] + (1 - own) * mean
    return means


@dataclass
class CalibrationWeights(Weights):
    """The fitted arms' weights, and the plain ones of any other."""

    arms: Arms
    fits: dict[int, ArmWeights]
    relaxed: Array | None = None

    def __post_init__(self) -> None:
        estimand, masses, plain = self.arms.estimand, self.arms.masses, self.arms.plain
        self.means = arm_means(estimand, masses, plain, {a: f.mean for a, f in self.fits.items()})
        self.uncorrected = any(fit.uncorrected for fit in self.fits.values())
        if any(fit.lever is not None for fit in self.fits.values()):
            biases = {arm: fit.bias for arm, fit in self.fits.items()}
            self.imbalance_bias = arm_means(estimand, masses, 0 * plain, biases)

    def apply(self, rows: Rows) -> Applied:
        arms, arm, outcomes, mass = self.arms, rows.arm, rows.outcomes, rows.masses
        share, unfitted = mass / arms.masses[arm], self._unfitted
        applied = Applied(share, np.zeros((len(unfitted), *outcomes.shape)))
        if arm not in self.fits or unfitted[arm]:
            applied.residuals = outcomes - arms.plain[arm][:, None]
            part = unfitted[arm] if arm in self.fits else 1
            applied.influence[arm] = part * share * applied.residuals
        predictions = self._predictions(rows)
        for side, fit in self.fits.items():
            influence, fitted = applied.influence[side], 1 - unfitted[side]
            targets, predicted = arms.estimand.target_arms(side), predictions.get(side)
            if side == arm:
                found = fit.apply(rows)
                predicted, applied.leverage = found.predicted, found.leverage
                applied.residuals = outcomes - predicted
                moved = found.effective * applied.residuals - share * fit.residual_mean[:, None]
                influence += fitted * moved
                applied.weights = self._final(rows, found.weights)
                total = found.total + found.total[0] * fit.scaler.offset_in(arms.scaler)
                applied.total = unfitted[arm] * share.sum() * arms.features[arm] + fitted * total
            if arm in targets and predicted is not None:
                excess = predicted - (fit.beta @ fit.target)[:, None]
                influence += fitted * mass / arms.masses[list(targets)].sum() * excess
                if arm not in self.fits:  # the target arm borrows the others' regressions
                    applied.residuals -= excess / len(self.fits)
            if arms.estimand.marginal:
                stands_for = arms.plain[side] if side == arm else fit.mean
                influence += mass / arms.masses.sum() * (stands_for - self.means[side])[:, None]
        return applied

    def without_influence(self, rows: Rows) -> Applied:
        weights, predicted = self.fits[rows.arm].predict(rows)
        residuals = np.subtract(rows.outcomes, predicted, out=predicted)
        return Applied(self._final(rows, weights), np.zeros(0), residuals=residuals)

    @property
    def _unfitted(self) -> Array:
        """The part of each weighted arm's mean that is its plain one: none, except in the MPE."""
        return np.asarray(self.arms.masses / self.arms.masses.sum() * self.arms.estimand.marginal)

    def _final(self, rows: Rows, fitted: Array) -> Array:
        if not (part := self._unfitted[rows.arm]):
            return fitted
        return np.asarray(part / self.arms.masses[rows.arm] * rows.masses + (1 - part) * fitted)

    def _predictions(self, rows: Rows) -> dict[int, Array]:
        """(k, n) by each other arm whose target these rows are in, all in one pass."""
        estimand = self.arms.estimand
        sides = [a for a in self.fits if a != rows.arm and rows.arm in estimand.target_arms(a)]
        if not sides or not self.means.size:
            return {}
        # Arms with these rows in their target have the same target, and so the same scaling.
        betas = np.vstack([self.fits[side].beta for side in sides])
        indices = rows.scaled(self.fits[sides[0]].scaler).index(betas)
        return dict(zip(sides, np.split(indices, len(sides)), strict=True))

    def indices(self, arm: int) -> dict[int | None, Array]:
        fit = self.fits[arm]
        lines = {None: fit.dual} | dict(enumerate(fit.beta))
        return {name: line[1:] / fit.scaler.scale for name, line in lines.items()}

    def duals(self) -> list[dict[str, Any]]:
        return [{"arm": arm} | fit.record() for arm, fit in self.fits.items()]
