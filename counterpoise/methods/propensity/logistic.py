"""Logistic regression of the treatment on one group's features, by the one Newton solver.

The loss is divided by the smaller arm's mass, so that its gradient is in standard deviations.
"""

import dataclasses
import math
from dataclasses import dataclass, field

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Group
from counterpoise.estimands.estimand import CONTROL, TREATED
from counterpoise.methods import Arms, Job, Plan, Work, WorkSums, over_arms
from counterpoise.methods.calibration.goal import goal_of, varying
from counterpoise.methods.masses import ArmMasses, ProbeMeasure
from counterpoise.methods.propensity.folds import Folds
from counterpoise.solvers import (
    LINKS,
    SOLVED,
    HessianPolicy,
    HessianRequest,
    Newton,
    Probe,
    Problem,
    Sums,
)

PRECISION = 1e-8
_PATIENCE, _STRAGGLER_CELLS = 12, 10_000_000
LOSS = {CONTROL: "control loss", TREATED: "treated loss"}
SIGN = {CONTROL: 1, TREATED: -1}  # an arm's odds of being in the other are exp(sign u)


def chance_of_other_arm(index: Array, arm: int) -> Array:
    """|t - e|, for rows of this arm with these log odds of treatment."""
    return np.abs(LINKS[LOSS[arm]].slope(index))


def training_masses(arms: Arms, folds: Folds) -> ArmMasses:
    norm = arms.masses.min() * folds.training_share
    return ArmMasses(norm, None, None if folds.trivial else folds)


@dataclass
class Regressors:
    """Which coefficients are fitted, from where, and in what units they are penalised."""

    free: Array  # (p,) bool
    start: Array  # (p,)
    deviation: Array  # (p,): of z over both arms, as a standard scaler has it; 0 for the intercept
    ridge: Array | float = 0.0  # (p,): besides any model's own penalty

    @classmethod
    def of(cls, plan: Plan, group: Group, *, penalised: bool) -> "Regressors":
        sample, arm = plan.sample(group), plan.estimand.fitted[0]
        scaler, pooled = sample.scaler, sample.pooled(tuple(SIGN))
        free = varying(plan, sample)
        start = np.zeros(len(free))
        if not penalised:
            # As in entropy balancing, a category has a reference level, and the rows of a level
            # that the target lacks get odds of 0 outright.
            goal = goal_of(plan, sample, arm)
            free[1:] &= (goal.free[1:] | goal.moments.constant) & (goal.start[1:] == 0)
            start = SIGN[arm] * goal.start * np.concatenate([[0], plan.design.balanced])
            start[0] = start @ scaler.offset_in(goal.scaler)
        start[0] += math.log(sample.mass((TREATED,)) / sample.mass((CONTROL,)))
        deviation = np.sqrt(pooled.scatter / pooled.mass) / scaler.scale
        return cls(free, start, np.concatenate([[0], deviation]) * free)

    def problem(self, folds: Folds, norms: Array, precision: float) -> Problem:
        """scikit-learn's objective, C sum loss + l1 |b| + (1 - l1) b^2 / 2, over C x norm."""
        strength = np.array([1 / (model.penalty_c or math.inf) for model in folds.models])
        lasso = np.array([model.l1_ratio for model in folds.models])[folds.model]
        strength = strength[folds.model] / norms
        slack = np.outer(strength * lasso, self.deviation)
        ridge = np.outer(strength * (1 - lasso), self.deviation**2) + self.ridge
        return Problem(LOSS[CONTROL], 0 * slack, slack, ridge, self.free, precision, simplex=False)


@dataclass
class LogisticFit(Job):
    """Variants of a logistic regression, fitted together over both arms."""

    arms: Arms
    regressors: Regressors
    folds: Folds
    solver: Newton
    # Members that a borrowed Hessian serves badly, such as a fold without an outlier, finish in a
    # solver that can afford them their own.
    stragglers: Newton | None = None
    among: Array = field(default_factory=lambda: np.zeros(0, int))

    @classmethod
    def start(cls, arms: Arms, regressors: Regressors, folds: Folds, kind: str) -> "LogisticFit":
        """One model of all the rows."""
        problem = regressors.problem(folds, training_masses(arms, folds).norm, PRECISION)
        policy = HessianPolicy.choose(kind, arms.rows, len(regressors.free))
        return cls(arms, regressors, folds, Newton.start(problem, policy, regressors.start))

    def varied(self, folds: Folds, precision: float = PRECISION) -> "LogisticFit":
        """Other variants, all starting from this fit and its Hessian."""
        arms, matrix = self.arms, self.solver.curvature.matrix
        problem = self.regressors.problem(folds, training_masses(arms, folds).norm, precision)
        policy = HessianPolicy.choose("borrowed", arms.rows, len(problem.free), folds.count)
        hessian = None if matrix is None else matrix[0]
        solver = Newton.start(problem, policy, self.solver.dual[0], hessian=hessian)
        return LogisticFit(arms, self.regressors, folds, solver)

    @property
    def solved(self) -> Array:
        """(models,) bool: whether each converged in all its folds."""
        return np.asarray(self.folds.by_model((self.solver.status != SOLVED).astype(int)) == 0)

    def work(self) -> Work:
        if not len(self.solver.members):
            return {}
        probe = (self.stragglers or self.solver).probe()
        return self._probing(dataclasses.replace(probe, members=self.solver.members))

    def update(self, sums: WorkSums) -> None:
        solver, stragglers = self.solver, self.stragglers
        (stragglers or solver).update(self.probed(sums))
        if stragglers:
            solver.adopt(self.among, stragglers)
        elif solver.policy.kind == "borrowed" and len(solver.imbalances) >= _PATIENCE:
            self._set_apart(solver.members)

    def _set_apart(self, members: Array) -> None:
        whole, width = self.solver.problem, len(self.regressors.free)
        if 0 < len(members) <= max(_STRAGGLER_CELLS // width**2, 1):
            parts = {name: getattr(whole, name)[members] for name in ("target", "slack", "ridge")}
            policy = HessianPolicy("exact", self.arms.rows, width, len(members))
            problem, duals = dataclasses.replace(whole, **parts), self.solver.dual[members]
            self.stragglers, self.among = Newton.start(problem, policy, duals), members

    def curvature_work(self) -> Work:
        """The gradient and the whole Hessian of every member, where it stands."""
        members = np.arange(self.folds.count)
        return self._probing(Probe("", members, self.solver.dual[:, None], HessianRequest()))

    def probed(self, sums: WorkSums) -> Sums:
        both: Sums = over_arms(sums, "probe")
        return dataclasses.replace(both, total=np.where(self.regressors.free, both.total, 0))

    def _probing(self, probe: Probe) -> Work:
        scaler, masses = self.arms.scaler, training_masses(self.arms, self.folds)
        return {
            arm: {"probe": ProbeMeasure(dataclasses.replace(probe, link=link), scaler, masses)}
            for arm, link in LOSS.items()
        }
