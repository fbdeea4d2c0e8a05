"""CBPS weights for one group: the logistic fit, the GMM step from it, and their influences.

The estimate solves J' W g = 0. With A the Hessian of Q and D a mean's gradient in the coefficients,
let a = A^-1 D and b = W J a. A row's influence through the coefficients is then

    - b . g_i - v . J_i a + b' S_i v + (its influence on the first step, which S depends on)

where S = W^-1. The textbook error has only the first term. The others vanish with v = W g, that is
when the logistic model is right, and keeping them makes the error valid when it is not.
"""

from dataclasses import dataclass, field

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Group, Rows
from counterpoise.errors import InputError
from counterpoise.methods import Measure, Plan, Refit, Work, WorkSums, over_arms
from counterpoise.methods.propensity.folds import Folds, Model
from counterpoise.methods.propensity.ipw import (
    REPLICATE_PRECISION,
    Ipw,
    IpwRefit,
    PropensityFit,
    obstacle_to,
    plain_means,
)
from counterpoise.methods.propensity.logistic import SIGN
from counterpoise.methods.propensity.odds import Feedback, Odds
from counterpoise.methods.propensity.second_step import SecondStep, Terms
from counterpoise.methods.propensity.separation import Certain, Obstacle
from counterpoise.methods.replicates import Multipliers, Tally
from counterpoise.solvers import ONLY, gmm, solve_on

_MOST_CELLS = 10_000_000  # a fit holds about ten matrices of features^2


@dataclass
class GmmFeedback(Feedback, Measure):
    """The rows' influence on the means through CBPS's coefficients."""

    terms: Terms
    first: Array  # (p,)
    dual: Array  # (p,)
    multiplier: Array  # (2, p): v
    adjoints: Array  # (4, means, p): a, the two halves of b, and the first step's

    def _indices(self, rows: Rows) -> tuple[Array, Array, Array, Array]:
        width = len(self.dual)
        duals = [self.first, self.dual, self.multiplier, self.adjoints.reshape(-1, width)]
        indices = rows.index(np.vstack(duals))
        return indices[0], indices[1], indices[2:4], indices[4:].reshape(4, -1, rows.size)

    def _through_weighting(self, first: Array, v: Array, b: Array, order: int) -> Array:
        blocks = gmm.covariances(first, self.terms.signs, order)
        return np.asarray((b * (blocks[:2] * v[0] + blocks[1:] * v[1])[:, None]).sum(axis=0))

    def measure(self, rows: Rows) -> Array:
        """The gradient of b' S v in the first step's coefficients (means, p)."""
        rows, masses = self.terms.of(rows)
        first, _, v, adjoints = self._indices(rows)
        return rows.total(self._through_weighting(first, v, adjoints[1:3], 1) * masses)

    def influence(self, rows: Rows) -> Array:
        (rows, masses), signs = self.terms.of(rows), self.terms.signs
        first, index, v, adjoints = self._indices(rows)
        influence = self._through_weighting(first, v, adjoints[1:3], 0)
        influence -= (adjoints[1:3] * gmm.moments(index, rows.arm, signs)[:, None]).sum(axis=0)
        influence -= adjoints[0] * (v * gmm.moments(index, rows.arm, signs, 1)).sum(axis=0)
        influence += adjoints[3] * gmm.moments(first, rows.arm, signs)[0]
        return np.asarray(influence * masses)


@dataclass
class Cbps(PropensityFit):
    """One group's covariate balancing propensity score: a logistic fit, then a GMM step."""

    second: SecondStep | None = None
    information: Array | None = None  # the first step's Hessian
    unfinished: GmmFeedback | None = None  # the result's, while it lacks the first step's adjoint

    @classmethod
    def start(cls, plan: Plan, group: Group) -> "Cbps":
        fits, width = len(plan.groups) * (plan.settings.bootstrap or 1), len(plan.design.names)
        if fits > 1 and fits * width**2 > _MOST_CELLS:
            raise InputError(
                f"--method cbps limits groups x replicates x features^2 to {_MOST_CELLS:,}, and "
                f"this is {fits * width**2:,}. Use fewer, or the analytic intervals."
            )
        plain = Ipw.start(plan, group)
        return cls(plain.fit, obstacle=plain.obstacle, allows_for_bias=plain.allows_for_bias)

    @property
    def odds(self) -> Odds:
        assert self.second is not None
        return Odds(self.fit.arms, self.fit.folds, self.second.dual[None], slopes=True)

    def work(self) -> Work:
        if self.unfinished:
            return _in_both_arms({"feedback": self.unfinished})
        if self.obstacle or self.result:
            return {}
        if self.second is None:
            return self.fit.work()
        measure = self.second.measure()
        if measure is None:
            return self.weighing_work(self.odds)
        measures = {"gmm": measure}
        if self.information is None:
            measures["certain"] = Certain(self.fit.arms.scaler, self.fit.solver.dual)
        return _in_both_arms(measures)

    def update(self, sums: WorkSums) -> None:
        if self.second is None:
            self.fit.update(sums)
            if not len(self.fit.solver.members):
                self.second = SecondStep.after(self.fit, 0)
        elif self.information is None:
            found = over_arms(sums, "gmm")
            self.information = found.grams[:1] + found.grams[3:]
            self.obstacle = obstacle_to(self.fit, -found.vectors[:1], self.information, sums)
            if self.obstacle is None:
                self.second.update(found)
        elif self.unfinished:
            self._finish(over_arms(sums, "feedback"))
        elif self.second.solved:
            self._weigh(sums)
        else:
            self.second.update(over_arms(sums, "gmm"))
            if not (self.second.solved or self.second.measure()):
                self.obstacle = Obstacle(self.fit.arms.estimand.fitted[0], [])

    def _weigh(self, sums: WorkSums) -> None:
        second, sensitivity = self.second, self.odds.sensitivity(sums)[0]
        assert second and second.solver and second.solver.jacobian is not None
        solver, jacobian = second.solver, second.solver.jacobian
        adjoints = np.zeros((4, *sensitivity.shape))
        feedback = GmmFeedback(second.terms, second.first, solver.dual, solver.multiplier, adjoints)
        if len(sensitivity):
            adjoints[0] = solver.curvature.solve_measured(ONLY, sensitivity)
            adjoints[1:3] = solver.colour(adjoints[0] @ jacobian).swapaxes(0, 1)
            self.unfinished = feedback
        white, arms = solver.whiten(solver.moment), self.fit.arms
        facts = {
            "gmm_objective": float(white @ white * arms.masses.min() / arms.masses.sum()),
            "overidentifying_moments": len(white) - int(solver.free.sum()),
        }
        self.result = self.weights_from(self.odds, sums, feedback, facts)

    def _finish(self, gradient: Array) -> None:
        assert self.unfinished and self.result and self.information is not None
        free = self.fit.regressors.free
        self.unfinished.adjoints[3] = solve_on(self.information[0], free, gradient)
        self.result.feedback, self.unfinished = self.unfinished, None

    def imbalances(self) -> dict[int, list[float]]:
        later = self.second.solver.errors if self.second and self.second.solver else []
        return dict.fromkeys(self.fit.arms.estimand.fitted, self.fit.solver.imbalances + later)

    def refit(self, multipliers: Multipliers, tallies: dict[int, Tally]) -> Refit:
        folds = Folds.of([Model()] * multipliers.count, self.fit.folds.seed, multipliers)
        return CbpsRefit(self.fit.varied(folds, REPLICATE_PRECISION), plain_means(tallies))


@dataclass
class CbpsRefit(IpwRefit):
    """Both steps again in every replicate, each with a weighting matrix of its own."""

    seconds: list[SecondStep] = field(default_factory=list)

    @property
    def odds(self) -> Odds:
        return Odds(self.fit.arms, self.fit.folds, np.array([step.dual for step in self.seconds]))

    def work(self) -> Work:
        measures = {
            str(i): measure for i, step in enumerate(self.seconds) if (measure := step.measure())
        }
        return _in_both_arms(measures) if measures else super().work()

    def update(self, sums: WorkSums) -> None:
        if running := [name for name in next(iter(sums.values())) if name.isdecimal()]:
            for name in running:
                self.seconds[int(name)].update(over_arms(sums, name))
            return
        super().update(sums)
        if self.done:
            self.found[[not step.solved for step in self.seconds]] = np.nan
        elif not len(self.fit.solver.members):
            self.seconds = [SecondStep.after(self.fit, i) for i in range(self.fit.folds.count)]


def _in_both_arms(measures: dict[str, Measure]) -> Work:
    return dict.fromkeys(SIGN, measures)
