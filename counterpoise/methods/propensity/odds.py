"""From propensities to weights (the balancing paper's Equation 3), means and influences.

A weighted row's share is h / sum h, where h is its mass times its odds of being in the other arm,
plus its mass if its own arm is part of the target population. Its influence on the arm's mean is
w (y - mean), and every row has a further one through the fitted coefficients.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Rows
from counterpoise.methods import Applied, Arms, Measure, Weights, Work, WorkSums
from counterpoise.methods.propensity.folds import Folds
from counterpoise.methods.propensity.logistic import SIGN
from counterpoise.solvers import LINKS


@dataclass
class OddsSums:
    """Sums of the unnormalised propensity weights h, for k outcomes and p features."""

    total: Array  # (members, p): sum h z
    outcomes: Array  # (members, k): sum h (y - the arm's plain mean)
    slopes: Array | None  # (members, 1 + k, p): the derivatives of sum h and of those


@dataclass
class Odds(Measure):
    """Every member's unnormalised weights, on the rows that it holds out."""

    arms: Arms
    folds: Folds
    duals: Array  # (members, p)
    slopes: bool = False

    def work(self) -> Work:
        return {arm: {"odds": self} for arm in self.arms.estimand.fitted}

    def weights(self, rows: Rows, indices: Array) -> tuple[Array, Array]:
        """h (members, rows) and its derivative in the index."""
        masses, sign = rows.masses, SIGN[rows.arm]
        if not self.folds.trivial:
            masses = masses * self.folds.weighted(rows)
        odds = LINKS["entropy"].slope(sign * indices) * masses
        in_population = rows.arm in self.arms.estimand.population
        return odds + masses if in_population else odds, sign * odds

    def measure(self, rows: Rows) -> OddsSums:
        centred = rows.outcomes - self.arms.plain[rows.arm][:, None]
        count, outcomes = len(self.duals), np.zeros((len(self.duals), len(centred)))

        def weigh(span: slice, indices: Array) -> Array:
            weights, slopes = self.weights(rows.subset(span), indices)
            outcomes[:] += weights @ centred[:, span].T
            if not self.slopes:
                return weights
            lines = [weights[:, None], slopes[:, None], slopes[:, None] * centred[:, span]]
            return np.hstack(lines).reshape(-1, weights.shape[1])

        beside = count * (1 + len(centred)) if self.slopes else 0
        sums = rows.scaled(self.arms.scaler).sweep(self.duals, weigh, beside)
        sums = sums.reshape(count, -1, sums.shape[1])
        return OddsSums(sums[:, 0], outcomes, sums[:, 1:] if self.slopes else None)

    def totals(self, sums: WorkSums) -> Array:
        """(models, 2, p): sum h z in the arms that are weighted, and the mean z in any other."""
        totals = np.tile(self.arms.features, (len(self.folds.models), 1, 1))
        for arm in self.arms.estimand.fitted:
            totals[:, arm] = self.folds.by_model(sums[arm]["odds"].total)
        return totals

    def means(self, sums: WorkSums) -> Array:
        """(models, 2, k): each arm's mean outcomes."""
        means, totals = np.tile(self.arms.plain, (len(self.folds.models), 1, 1)), self.totals(sums)
        for arm in self.arms.estimand.fitted:
            means[:, arm] += self.folds.by_model(sums[arm]["odds"].outcomes) / totals[:, arm, :1]
        return means

    def sensitivity(self, sums: WorkSums) -> Array:
        """(folds, weighted arms x k, p): the gradient of one model's means in its coefficients."""
        shifts, totals, parts = self.means(sums)[0] - self.arms.plain, self.totals(sums)[0], []
        for arm in self.arms.estimand.fitted:
            slopes = sums[arm]["odds"].slopes
            parts.append((slopes[:, 1:] - shifts[arm][:, None] * slopes[:, :1]) / totals[arm, 0])
        return np.concatenate(parts, axis=1)


class Feedback(ABC):
    """How rows move a propensity model's coefficients, and through them the means."""

    @abstractmethod
    def influence(self, rows: Rows) -> Array:
        """(weighted arms x k, rows): on the means, through the coefficients. Rows come scaled."""


@dataclass
class PropensityWeights(Weights):
    """Normalised odds from a fitted model of the treatment."""

    odds: Odds
    norms: Array  # (2,): sum h
    means: Array
    feedback: Feedback
    facts: dict[str, Any]
    allowance: Array | None = None
    exact = False

    @classmethod
    def of(cls, odds: Odds, sums: WorkSums, feedback: Feedback, facts: dict[str, Any]) -> Self:
        means = odds.means(sums)[0]
        return cls(odds, odds.totals(sums)[0, :, 0], means, feedback, facts)

    def apply(self, rows: Rows) -> Applied:
        arms, arm, outcomes = self.odds.arms, rows.arm, rows.outcomes
        rows, fitted = rows.scaled(arms.scaler), list(arms.estimand.fitted)
        applied = Applied(rows.masses / arms.masses[arm], np.zeros((2, *outcomes.shape)))

        def weigh(span: slice, indices: Array) -> Array:
            weights, _ = self.odds.weights(rows.subset(span), indices)
            applied.weights[span] = weights.sum(axis=0) / self.norms[arm]
            return applied.weights[None, span]

        if arm in fitted:
            applied.total = rows.sweep(self.odds.duals, weigh)[0]
        applied.influence[arm] = applied.weights * (outcomes - self.means[arm][:, None])
        if len(outcomes):
            applied.influence[fitted] += self.feedback.influence(rows).reshape(-1, *outcomes.shape)
        return applied

    def details(self) -> dict[str, Any]:
        return {"propensity_model": self.facts}
