"""Overlap weights (Li, Morgan and Zaslavsky 2018): each row's chance of being in the other arm.

With t the treatment and e a logistic propensity, h = |t - e|. The likelihood's own equations,
sum (t - e) z = 0, make the arms' weighted means of every feature equal, and both arms' weights sum
to one mass N. A row's influence on an arm's mean m is

    w (y - m)                if it is in that arm, with w = h / N
    (t - e) z . H^-1 D       through the coefficients, in either arm

where H = sum e (1 - e) z z', and D = +-sum e (1 - e) (y - m) z / N over that arm. In the difference
of the means, these leave w times the residual of y - m from its regression on z.
"""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Group, Rows
from counterpoise.estimands.estimand import BOTH, CONTROL, TREATED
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
    over_arms,
)
from counterpoise.methods.leverage import Concentration, Leverage
from counterpoise.methods.propensity.common_support import CommonSupportFit
from counterpoise.methods.propensity.folds import Folds, Model
from counterpoise.methods.propensity.ipw import REPLICATE_PRECISION
from counterpoise.methods.propensity.logistic import SIGN, LogisticFit, chance_of_other_arm
from counterpoise.methods.replicates import Multipliers, Tally
from counterpoise.solvers import solve_on


@dataclass
class OverlapSums:
    """One arm's sums under h, and under the curvature c = e (1 - e), of v = (1, y - plain mean)."""

    weighted: Array  # (1 + k,): sum h v
    slopes: Array  # (1 + k, p): sum c v z
    concentration: Concentration | None


@dataclass
class OverlapMeasure(Measure):
    """Takes an arm's `OverlapSums`."""

    arms: Arms
    dual: Array
    leverages: bool

    def measure(self, rows: Rows) -> OverlapSums:
        rows, lines = rows.scaled(self.arms.scaler), _centred(rows, self.arms)
        chance = chance_of_other_arm(rows.index(self.dual[None])[0], rows.arm)
        weights = chance * rows.masses
        curvature, concentration = weights * (1 - chance), None
        if self.leverages:
            concentration = Concentration.of(rows, self.arms.scaler, weights, curvature)
        return OverlapSums(lines @ weights, rows.total(lines * curvature), concentration)


@dataclass
class OverlapWeights(Weights):
    """Both arms' weights, with the coefficients H^-1 sum c v z of each arm's part of the fit."""

    arms: Arms
    dual: Array  # (p,)
    norms: Array  # (2,): sum h, which is the same in both arms to the solver's precision
    means: Array
    betas: Array  # (2, k, p), for v = y - the arm's mean
    on_mass: Array  # (p,), for v = 1 among the controls
    leverages: dict[int, Leverage]

    def __post_init__(self) -> None:
        self.mass = float(self.norms[CONTROL])

    def apply(self, rows: Rows) -> Applied:
        arm, scaler, outcomes = rows.arm, self.arms.scaler, rows.outcomes
        rows = rows.scaled(scaler)
        indices = rows.index(np.vstack([self.dual, self.on_mass, *self.betas]))
        chance = chance_of_other_arm(indices[0], arm)
        weights = chance * rows.masses / self.norms[arm]
        scores, predicted = -SIGN[arm] * weights, indices[2:].reshape(2, *outcomes.shape)
        influence = np.array([SIGN[side] * predicted[side] * scores for side in BOTH])
        centred = outcomes - self.means[arm][:, None]
        influence[arm] += weights * centred
        applied = Applied(weights, influence, rows.total(weights[None])[0])
        applied.residuals, applied.target = centred - predicted.sum(axis=0), weights / 2
        applied.mass = self.norms[arm] * (weights * (arm == CONTROL) + scores * indices[1])
        if arm in self.leverages:
            curvature = weights * (1 - chance)
            # The arm's own mean is fitted besides the features that the arms share.
            shared = self.leverages[arm].of_rows(rows, scaler, weights, curvature)
            applied.leverage = shared + weights / 2
        return applied

    def indices(self, arm: int) -> dict[int | None, Array]:
        lines: dict[int | None, Array] = {None: self.dual}
        lines |= enumerate(self.betas.sum(axis=0))
        return {name: line[1:] / self.arms.scaler.scale for name, line in lines.items()}


@dataclass
class OverlapMethod(Method):
    """One group's overlap weights: a logistic fit, and a scan for the means and their errors."""

    model: CommonSupportFit
    leverages: bool
    result: OverlapWeights | None = None

    @classmethod
    def start(cls, plan: Plan, group: Group) -> "OverlapMethod":
        leverages = plan.settings.variance == "auto" and bool(plan.roles.outcomes)
        return cls(CommonSupportFit.start(plan, group), leverages)

    def refined(self, plan: Plan, group: Group) -> "OverlapMethod":
        return self.start(plan, group)

    @property
    def failed(self) -> bool:
        return not (self.model.work() or self.model.solved)

    def work(self) -> Work:
        if self.result or not self.model.solved:
            return self.model.work()
        fit = self.model.fit
        work = fit.curvature_work() if fit.arms.plain.size else {}
        measure = OverlapMeasure(fit.arms, self.model.dual, self.leverages)
        return {arm: work.get(arm, {}) | {"overlap": measure} for arm in BOTH}

    def update(self, sums: WorkSums) -> None:
        if self.model.work():
            self.model.update(sums)
        else:
            self._finish(sums)

    def _finish(self, sums: WorkSums) -> None:
        arms, free = self.model.fit.arms, self.model.fit.regressors.free
        found: list[OverlapSums] = [sums[arm]["overlap"] for arm in BOTH]
        norms = np.array([side.weighted[0] for side in found])
        shifts = np.array([side.weighted[1:] / side.weighted[0] for side in found])
        slopes = np.array([side.slopes for side in found]) / norms[CONTROL]
        slopes[:, 1:] -= shifts[..., None] * slopes[:, :1]
        leverages = {}
        if shifts.size:
            ridge = np.diag(self.model.fit.solver.problem.ridge[0])
            hessian = over_arms(sums, "probe").hessian[0] + ridge
            hessian *= arms.masses.min() / norms[CONTROL]
            slopes = solve_on(hessian, free, slopes.reshape(-1, len(free))).reshape(slopes.shape)
            leverages = {
                arm: Leverage.of(hessian, free, side.concentration, norms[arm])
                for arm, side in enumerate(found)
                if side.concentration is not None
            }
        fitted = (arms.plain + shifts, slopes[:, 1:], slopes[CONTROL, 0], leverages)
        self.result = OverlapWeights(arms, self.model.dual, norms, *fitted)

    def imbalances(self) -> dict[int, list[float]]:
        return dict.fromkeys(BOTH, self.model.fit.solver.imbalances)

    def failures(self, plan: Plan) -> list[Failure]:
        return [self.model.failure(plan)] if self.failed else []

    def weights(self) -> OverlapWeights:
        assert self.result is not None
        return self.result

    def refit(self, multipliers: Multipliers, tallies: dict[int, Tally]) -> Refit:
        fit = self.model.fit
        folds = Folds.of([Model()] * multipliers.count, fit.folds.seed, multipliers)
        return OverlapRefit(fit.varied(folds, REPLICATE_PRECISION))


@dataclass
class OverlapTally(Measure):
    """Sum h (1, y - plain mean) in every replicate: (replicates, 1 + k)."""

    arms: Arms
    folds: Folds
    duals: Array

    def measure(self, rows: Rows) -> Array:
        total = np.zeros((len(self.duals), 1 + len(rows.staged.outcomes)))
        for part in rows.scaled(self.arms.scaler).split(max(500_000 // len(self.duals), 64)):
            chance = chance_of_other_arm(part.index(self.duals), rows.arm)
            weights = chance * self.folds.of_rows(part, np.arange(len(self.duals)))(slice(None))
            total += weights @ (_centred(part, self.arms) * part.masses).T
        return total


@dataclass
class OverlapRefit(Refit):
    """The propensity fitted again in every replicate, which also moves the population."""

    fit: LogisticFit
    found: Array | None = None  # (replicates, 2, 1 + k)

    def work(self) -> Work:
        if self.found is not None:
            return {}
        tally = OverlapTally(self.fit.arms, self.fit.folds, self.fit.solver.dual)
        return self.fit.work() or {arm: {"tally": tally} for arm in BOTH}

    def update(self, sums: WorkSums) -> None:
        if len(self.fit.solver.members):
            self.fit.update(sums)
            return
        self.found = np.stack([sums[CONTROL]["tally"], sums[TREATED]["tally"]], axis=1)
        self.found[~self.fit.solved] = np.nan

    def means(self) -> Array:
        assert self.found is not None
        return np.asarray(self.fit.arms.plain + self.found[..., 1:] / self.found[..., :1])

    def mass(self, tallied: Array) -> Array:
        assert self.found is not None
        return self.found[:, CONTROL, 0]


def _centred(rows: Rows, arms: Arms) -> Array:
    """(1 + k, n): ones, then the outcomes less the arm's plain means."""
    return np.vstack([np.ones(rows.size), rows.outcomes - arms.plain[rows.arm][:, None]])
