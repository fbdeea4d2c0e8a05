"""Trimming (Crump, Hotz, Imbens and Mitnik 2009), and what its fitted propensity adds to an error.

A row is kept if its log odds u = z . theta lie within +-c. The others stay in their arm with a mass
of 0, so any method can run on the rest. Other data would give another theta, and move rows across
the two cuts. If psi is a kept row's influence on a mean, that mean's gradient in theta is

    D = sum psi z K(u + c) - sum psi z K(c - u)

for a kernel K that reaches a little way inside each cut. Every row, kept or not, then has the
further influence (t - e) z . H^-1 D, with H the Hessian of the logistic fit.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Design, Rows, Scaler
from counterpoise.methods import Applied, Measure, Method, Refit, Weights, Work, WorkSums, over_arms
from counterpoise.methods.propensity.logistic import SIGN, chance_of_other_arm
from counterpoise.methods.replicates import Multipliers, Tally
from counterpoise.solvers import solve_on


@dataclass
class TrimRule:
    """Which of one group's rows are kept. Features that are added later do not change that."""

    design: Design
    scaler: Scaler
    dual: Array  # (p,)
    cut: float  # c, in log odds

    def features(self, rows: Rows) -> Rows:
        return Rows(rows.staged, rows.where, self.design).scaled(self.scaler)

    def keeps(self, rows: Rows) -> Array:
        return np.asarray(np.abs(self.features(rows).index(self.dual[None])[0]) <= self.cut)


@dataclass
class TrimModel:
    """A rule, with what is needed to tell how other data would move it."""

    rule: TrimRule
    hessian: Array  # (p, p): sum e (1 - e) z z' over all rows
    free: Array  # (p,) bool
    bandwidth: float  # of the kernel, in log odds


@dataclass
class AtTheCuts(Measure):
    """D (arms k + 1, p): the gradient of each arm's means, and then of the population's mass."""

    rule: TrimRule
    bandwidth: float
    weights: Weights
    population: tuple[int, ...]

    def measure(self, rows: Rows) -> Array:
        index = self.rule.features(rows).index(self.rule.dual[None])[0]
        inside = (self.rule.cut - np.abs(index)) / self.bandwidth
        near = np.flatnonzero((inside < 1) & (rows.masses > 0))
        total = np.zeros((self.weights.means.size + 1, len(self.rule.dual)))
        if len(near):
            kernel = -np.sign(index[near]) * 2 * (1 - inside[near]) / self.bandwidth
            rows = rows.subset(near)
            applied = self.weights.apply(rows)
            mass = _mass_influence(applied, rows, self.population)
            lines = np.vstack([applied.influence.reshape(-1, rows.size), mass])
            total = self.rule.features(rows).total(lines * kernel)
        return total


@dataclass
class CutShift:
    """How rows move the cuts, and through them the means and the population's mass."""

    rule: TrimRule
    adjoints: Array  # (arms k + 1, p): H^-1 D

    def influence(self, rows: Rows) -> Array:
        """(arms k + 1, n). A row's `count` is its mass before the trimming."""
        indices = self.rule.features(rows).index(np.vstack([self.rule.dual, self.adjoints]))
        scores = -SIGN[rows.arm] * chance_of_other_arm(indices[0], rows.arm)
        return np.asarray(indices[1:] * (scores if rows.count is None else scores * rows.count))


@dataclass
class TrimmedWeights(Weights):
    """Another method's weights of the kept rows, whose influences also count the trimming."""

    inner: Weights
    shift: CutShift
    population: tuple[int, ...]

    def __post_init__(self) -> None:
        for name in [*Weights.__annotations__, "exact", "uncorrected"]:  # all about the means
            setattr(self, name, getattr(self.inner, name))

    def apply(self, rows: Rows) -> Applied:
        applied, moved = self.inner.apply(rows), self.shift.influence(rows)
        applied.influence += moved[:-1].reshape(applied.influence.shape)
        applied.mass = _mass_influence(applied, rows, self.population) + moved[-1]
        return applied

    def duals(self) -> list[dict[str, Any]]:
        return self.inner.duals()

    def details(self) -> dict[str, Any]:
        return self.inner.details()


@dataclass
class TrimmedMethod(Method):
    """A method that is done with the kept rows. One more scan measures it at the cuts."""

    inner: Method
    model: TrimModel
    population: tuple[int, ...]
    shift: CutShift | None = None

    def work(self) -> Work:
        if self.shift is not None:
            return {}
        model = self.model
        measure = AtTheCuts(model.rule, model.bandwidth, self.inner.weights(), self.population)
        return {arm: {"cuts": measure} for arm in SIGN}

    def update(self, sums: WorkSums) -> None:
        adjoints = solve_on(self.model.hessian, self.model.free, over_arms(sums, "cuts"))
        self.shift = CutShift(self.model.rule, adjoints)

    def imbalances(self) -> dict[int, list[float]]:
        return self.inner.imbalances()

    def weights(self) -> TrimmedWeights:
        assert self.shift is not None
        return TrimmedWeights(self.inner.weights(), self.shift, self.population)

    def refit(self, multipliers: Multipliers, tallies: dict[int, Tally]) -> Refit:
        assert self.shift is not None
        return TrimmedRefit(
            self.inner.refit(multipliers, tallies), ShiftTally(self.shift, multipliers)
        )


@dataclass
class ShiftTally(Measure):
    """Each replicate's shift through the cuts: (replicates, arms k + 1)."""

    shift: CutShift
    multipliers: Multipliers

    def measure(self, rows: Rows) -> Array:
        members = np.arange(self.multipliers.count)
        total = np.zeros((len(members), len(self.shift.adjoints)))
        for part in rows.split(max(500_000 // len(members), 64)):
            drawn = self.multipliers.of_rows(part, members)(slice(None))
            total += drawn @ self.shift.influence(part).T
        return total


@dataclass
class TrimmedRefit(Refit):
    """A trimmed study's bootstrap: the kept rows are refitted, and the cuts take a Newton step."""

    inner: Refit
    tally: ShiftTally
    shifts: Array | None = None

    def work(self) -> Work:
        if self.shifts is None:
            return {arm: {"shifts": self.tally} for arm in SIGN}
        return self.inner.work()

    def update(self, sums: WorkSums) -> None:
        if self.shifts is None:
            self.shifts = over_arms(sums, "shifts")
        else:
            self.inner.update(sums)

    def means(self) -> Array:
        assert self.shifts is not None
        means = self.inner.means()
        return np.asarray(means + self.shifts[:, :-1].reshape(means.shape))

    def mass(self, tallied: Array) -> Array:
        assert self.shifts is not None
        return np.asarray(self.inner.mass(tallied) + self.shifts[:, -1])


def _mass_influence(applied: Applied, rows: Rows, population: tuple[int, ...]) -> Array:
    return rows.masses * (rows.arm in population) if applied.mass is None else applied.mass
