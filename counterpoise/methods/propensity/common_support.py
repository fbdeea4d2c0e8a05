"""The logistic model behind overlap weights and trimming, for which separation is no obstacle.

Rows that could only have been in one arm get a propensity of 0 or 1, and so drop out of the answer.
The fit fails only if that is all of them.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.design.column_names import quoted
from counterpoise.data.kernel import Group
from counterpoise.estimands.estimand import BOTH, CONTROL, TREATED
from counterpoise.methods import Arms, Failure, Job, Plan, Sample, Work, WorkSums
from counterpoise.methods.calibration.goal import varying
from counterpoise.methods.propensity.folds import Folds, Model
from counterpoise.methods.propensity.logistic import SIGN, LogisticFit, Regressors
from counterpoise.methods.reference_levels import without_reference_levels
from counterpoise.methods.worst_features import worst_features

_CERTAIN = 1000.0  # log odds that give a propensity of exactly 0 or 1
_NO_OVERLAP = 0.05  # a whole log loss below that of this many rows leaves no row in doubt
_LEAST_SHARE = 1e-4  # of the smaller arm, down to which the precision follows the overlap's mass
_RIDGE = 1e-6  # on added features, whose coefficients may have no finite best value


@dataclass
class CommonSupportFit(Job):
    """One group's logistic regression, run until overlap weights balance to `precision`."""

    fit: LogisticFit
    precision: float

    @classmethod
    def start(cls, plan: Plan, group: Group) -> "CommonSupportFit":
        sample, folds = plan.sample(group), Folds.of([Model()], plan.settings.seed)
        arms, regressors = Arms.of(plan.estimand, sample), _regressors(plan, sample)
        return cls(LogisticFit.start(arms, regressors, folds, "updated"), plan.settings.stop_at)

    @property
    def dual(self) -> Array:
        return np.asarray(self.fit.solver.dual[0])

    @property
    def separated(self) -> bool:
        """Whether the features tell every row's arm."""
        masses = self.fit.arms.masses
        loss = self.fit.solver.value[0] * masses.min()
        return bool(loss < _NO_OVERLAP * masses.sum() / self.fit.arms.rows)

    @property
    def solved(self) -> bool:
        return bool(self.fit.solved[0]) and not self.separated

    def work(self) -> Work:
        return {} if self.separated else self.fit.work()

    def update(self, sums: WorkSums) -> None:
        # The gradient is the imbalance times the overlap's share of the smaller arm.
        share = np.clip(np.nanmin(sums[CONTROL]["probe"].total[..., 0]), _LEAST_SHARE, 1)
        solver = self.fit.solver
        solver.problem = replace(solver.problem, precision=float(share) * self.precision / 2)
        self.fit.update(sums)

    def failure(self, plan: Plan) -> Failure:
        if not self.separated:
            reason = "The logistic model of the treatment did not converge."
            return Failure([reason], ["rescale or cap the covariates that have extreme values"])
        worst = worst_features(np.abs(self.dual[1:]))
        names = quoted([plan.design.names[j] for j in worst])
        reason = (
            f"No row could have been in either arm: {names} tells the arm of every row. "
            "No weights can compare arms that do not overlap."
        )
        return Failure([reason], ["leave out any column that the treatment itself determined"])


def _regressors(plan: Plan, sample: Sample) -> Regressors:
    """A value of a two-valued feature that only one arm has starts, and stays, at certainty."""
    scaler, pooled, free = sample.scaler, sample.pooled(BOTH), varying(plan, sample)
    start, flags = np.zeros(len(free)), free[1:] & pooled.two_valued
    for arm, moments in sample.moments.items():
        for j in np.flatnonzero(flags & moments.constant):
            value = moments.low[j]
            other = pooled.low[j] if value == pooled.high[j] else pooled.high[j]
            slope = SIGN[arm] * _CERTAIN / (other - value)
            start[1 + j] += slope * scaler.scale[j]
            start[0] += slope * (scaler.center[j] - value)
            free[1 + j] = False
    free = without_reference_levels(free, plan.design, pooled.mean)
    start[0] += math.log(sample.mass((TREATED,)) / sample.mass((CONTROL,)))
    ridge = _RIDGE * np.append(False, ~plan.design.requested) * free
    return Regressors(free, start, np.zeros(len(free)), ridge)
