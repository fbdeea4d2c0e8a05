"""The doubly robust estimate (the balancing paper's Equation 4), around any method of weighting.

A weighted arm's mean becomes  sum w (y - z . beta) + target . beta,  with beta from least squares
in that arm. That is the method's own mean of the adjusted outcome y - (z - target) . beta, so the
method runs unchanged on adjusted outcomes. Two influences are added to its own:

    t (z - target) . beta     through the target, for a row with a share t of that population
    s e z . G^-1 gap          through beta, for a row with a share s of the arm and a residual e

where G is the arm's Gram matrix and the gap is target - sum w z, the imbalance left.
"""

from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.design.column_names import quoted
from counterpoise.data.kernel import Group, Rows
from counterpoise.methods import (
    Applied,
    Arms,
    Failure,
    Measure,
    Method,
    Plan,
    Refit,
    Weights,
    Work,
    WorkSums,
)
from counterpoise.methods.calibration.goal import varying
from counterpoise.methods.doubly_robust import regression
from counterpoise.methods.doubly_robust.regression import (
    Adjusted,
    Normal,
    NormalEquations,
    OutcomeModel,
)
from counterpoise.methods.replicates import Multipliers, Tally, TallyMeasure
from counterpoise.scan.merging import merge
from counterpoise.solvers import solve_on


@dataclass
class Correction:
    """One arm's outcome model, and how much its coefficients matter."""

    model: OutcomeModel
    lever: Array  # (p,): G^-1 gap

    def through_beta(self, rows: Rows) -> Array:
        """(k, rows): e z . G^-1 gap."""
        indices = rows.scaled(self.model.scaler).index(np.vstack([self.lever, self.model.beta]))
        return np.asarray((rows.outcomes - indices[1:]) * indices[0])


@dataclass
class DoublyRobustWeights(Weights):
    """Another method's weights, with each weighted arm's outcome model."""

    inner: Weights
    arms: Arms
    corrections: dict[int, Correction]

    def __post_init__(self) -> None:
        self.means = self.inner.means
        self.exact = self.inner.exact
        self.relaxed = self.inner.relaxed

    def apply(self, rows: Rows) -> Applied:
        fitted, masses = self.corrections.get(rows.arm), rows.masses
        applied = self.inner.apply(fitted.model.adjusted(rows) if fitted else rows)
        population = list(self.arms.estimand.population)
        if fitted:
            share = masses / self.arms.masses[rows.arm]
            applied.influence[rows.arm] += share * fitted.through_beta(rows)
        if rows.arm in population:
            share = masses / self.arms.masses[population].sum()
            for arm, correction in self.corrections.items():
                applied.influence[arm] += share * correction.model.excess(rows)
        return applied

    def indices(self, arm: int) -> dict[int | None, Array]:
        model, found = self.corrections[arm].model, self.inner.indices(arm)
        if found:
            for outcome, beta in enumerate(model.beta):
                found[outcome] = found[outcome] + beta[1:] / model.scaler.scale
        return found

    def duals(self) -> list[dict[str, Any]]:
        return self.inner.duals()

    def details(self) -> dict[str, Any]:
        return self.inner.details()


@dataclass
class WeightedTotal(Measure):
    """Sum w z (p,) under finished weights."""

    weights: Weights

    def measure(self, rows: Rows) -> Array:
        parts = rows.split(1_000_000 // len(rows.staged.outcomes))
        return np.asarray(reduce(merge, (self.weights.apply(part).total for part in parts)))


@dataclass
class DoublyRobust(Method):
    """Another method's fit of one group, corrected by each weighted arm's outcome model.

    It takes a scan for the regressions, the method's own scans, and one for the imbalance left.
    """

    inner: Method
    arms: Arms
    free: Array  # (p,) bool
    grams: dict[int, Array] = field(default_factory=dict)
    models: dict[int, OutcomeModel] = field(default_factory=dict)
    undetermined: dict[int, list[int]] = field(default_factory=dict)
    corrections: dict[int, Correction] = field(default_factory=dict)

    @classmethod
    def start(cls, inner: Method, plan: Plan, group: Group) -> "DoublyRobust":
        sample = plan.sample(group)
        return cls(inner, Arms.of(plan.estimand, sample), varying(plan, sample))

    def refined(self, plan: Plan, group: Group) -> "DoublyRobust":
        return DoublyRobust.start(self.inner.refined(plan, group), plan, group)

    def work(self) -> Work:
        arms, fitted = self.arms, self.arms.estimand.fitted
        if not self.models:
            regressions: Work = {
                arm: {"normal": NormalEquations(arms.scaler, arms.masses[arm], arms.plain[arm])}
                for arm in fitted
            }
            work = self.inner.work()
            blind = all(m.blind for measures in work.values() for m in measures.values())
            return dict(merge(regressions, work)) if blind else regressions
        if work := self.inner.work():
            return _adjusted(work, self.models)
        if self.corrections or self.undetermined or self.inner.failed:
            return {}
        return {arm: {"total": WeightedTotal(self.inner.weights())} for arm in fitted}

    def update(self, sums: WorkSums) -> None:
        if not self.models:
            self._regress({arm: sums[arm]["normal"] for arm in self.arms.estimand.fitted})
            rest = {a: {n: found[n] for n in found if n != "normal"} for a, found in sums.items()}
            if any(rest.values()):
                self.inner.update({arm: found for arm, found in rest.items() if found})
        elif self.inner.work():
            self.inner.update(sums)
        else:
            for arm, found in sums.items():
                gap = self.arms.target - found["total"]
                lever = solve_on(self.grams.pop(arm), self.free, gap[None])[0]
                self.corrections[arm] = Correction(self.models[arm], lever)

    def _regress(self, normals: dict[int, Normal]) -> None:
        arms = self.arms
        for arm, normal in normals.items():
            gram = self.grams[arm] = normal.gram
            beta = solve_on(gram, self.free, normal.moment)
            beta[:, 0] += arms.plain[arm]
            self.models[arm] = OutcomeModel(arms.scaler, beta, beta @ arms.target)
            if features := regression.undetermined(gram, self.free, arms.target):
                self.undetermined[arm] = features

    def imbalances(self) -> dict[int, list[float]]:
        return self.inner.imbalances()

    def failures(self, plan: Plan) -> list[Failure]:
        return self.inner.failures(plan) or [
            Failure(
                [
                    f"The {plan.estimand.names[arm]} rows do not vary in "
                    f"{quoted([plan.design.names[j] for j in features])} as the target does, so "
                    "their outcome model cannot predict it."
                ],
                ["pool rare levels with --min-category-rows"],
            )
            for arm, features in self.undetermined.items()
        ]

    def weights(self) -> DoublyRobustWeights:
        return DoublyRobustWeights(self.inner.weights(), self.arms, self.corrections)

    def refit(self, multipliers: Multipliers, tallies: dict[int, Tally]) -> Refit:
        total = np.sum(np.array([tallies[a].total for a in self.arms.estimand.population]), axis=0)
        shifts = np.zeros((multipliers.count, *self.arms.plain.shape))
        for arm, model in self.models.items():
            shifts[:, arm] = total / total[:, :1] @ model.beta.T - model.at_target
        inner = self.inner.refit(multipliers, tallies)
        return DoublyRobustRefit(inner, self.corrections, multipliers, shifts)


@dataclass
class DoublyRobustRefit(Refit):
    """A doubly robust estimate's bootstrap.

    The weights are refitted. Beta takes one Newton step, with the sample's Gram matrix.
    """

    inner: Refit
    corrections: dict[int, Correction]
    multipliers: Multipliers
    shifts: Array  # (replicates, 2, k): through the target and through beta
    tallied: bool = False

    def work(self) -> Work:
        if self.tallied:
            models = {arm: correction.model for arm, correction in self.corrections.items()}
            return _adjusted(self.inner.work(), models)
        pairs = self.corrections.items()
        return {
            arm: {"tally": TallyMeasure(self.multipliers, None, correction)}
            for arm, correction in pairs
        }

    def update(self, sums: WorkSums) -> None:
        if self.tallied:
            self.inner.update(sums)
            return
        for arm, found in sums.items():
            self.shifts[:, arm] += found["tally"].outcomes / found["tally"].mass[:, None]
        self.tallied = True

    def means(self) -> Array:
        return np.asarray(self.inner.means() + self.shifts)


def _adjusted(work: Work, models: dict[int, OutcomeModel]) -> Work:
    return {
        arm: {
            name: m if m.blind or arm not in models else Adjusted(m, models[arm])
            for name, m in measures.items()
        }
        for arm, measures in work.items()
    }
