"""Separation: rows of the target population that nothing in the weighted arm resembles.

Their propensity tends to certainty and the coefficients to infinity. The opposite case, weighted
rows that resemble no target row, only gives those rows a weight of 0.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.design.column_names import quoted
from counterpoise.data.kernel import Rows, Scaler
from counterpoise.estimands.estimand import Estimand
from counterpoise.methods import Failure, Measure, Plan, Sample
from counterpoise.methods.propensity.logistic import SIGN
from counterpoise.methods.worst_features import worst_features
from counterpoise.settings.baselines import BaselineSettings
from counterpoise.solvers import solve_symmetric

_CERTAIN = 8.0  # log odds that a separated row has passed by the time the gradient vanishes
_STILL_MOVING = 1e-2  # a Newton step moves a separated row's log odds by 1, and others' by nothing
_UNDETERMINED = 1e9  # z' H^-1 z of rows that went so far that they have no curvature left
_NAMED = 8


@dataclass
class Obstacle:
    """Why a propensity model has no fit: features that separate the arms, or no convergence."""

    arm: int  # the weighted arm, which lacks such rows
    features: list[int]  # that separate. If there are none, the fit did not converge.

    def failure(self, plan: Plan) -> Failure:
        method, folds = plan.settings.method, cast(BaselineSettings, plan.settings).folds
        penalise = "penalise the model: --penalty-c 1"
        if method != "ipw":
            penalise += " --method ipw"
        if not self.features:
            reason = f"The propensity model of --method {method} did not converge."
            return Failure([reason], ["use fewer or less skewed covariates", penalise])
        names = quoted([plan.design.names[feature] for feature in self.features])
        weighted, other = plan.estimand.names[self.arm], plan.estimand.names[1 - self.arm]
        reason = (
            f"The arms are separated by {names}: some {other} rows are unlike any {weighted} row"
            f"{' outside their fold' if folds else ''}, so their propensity is {1 - self.arm} and "
            "the logistic model has no finite fit."
        )
        remedies = [
            "leave those rows out, or those columns if they are no confounders",
            "pool rare levels with --min-category-rows",
            penalise,
        ]
        return Failure([reason], remedies)


def by_one_feature(estimand: Estimand, sample: Sample, modelled: Array) -> Obstacle | None:
    """Separation that the ranges show, such as a category that only treated rows have."""
    for arm in estimand.fitted:
        weighted, other = sample.moments[arm], sample.moments[1 - arm]
        above = (other.low >= weighted.high) & (other.high > weighted.high)
        below = (other.high <= weighted.low) & (other.low < weighted.low)
        # A level that only the other arm has also makes its complement look separated.
        for apart in (above & modelled, below & modelled):
            if apart.any():
                return Obstacle(arm, np.flatnonzero(apart)[:_NAMED].tolist())
    return None


@dataclass
class Certain(Measure):
    """Sum z (members, 2, p) over the rows that are all but sure not to be in each arm."""

    scaler: Scaler
    duals: Array
    blind = True

    def measure(self, rows: Rows) -> Array:
        rows = rows.scaled(self.scaler)
        indices = rows.index(self.duals)[:, None] * np.array(list(SIGN.values()))[:, None]
        sure = ((indices > _CERTAIN) & (rows.masses > 0)).reshape(-1, rows.size)
        totals, some = np.zeros((len(sure), self.duals.shape[1])), np.flatnonzero(sure.any(axis=0))
        if len(some):
            totals = rows.subset(some).total(sure[:, some].astype(float))
        return totals.reshape(len(self.duals), 2, -1)


def by_many_features(
    arm: int, certain: Array, dual: Array, gradient: Array, hessian: Array, free: Array
) -> Obstacle | None:
    """Heavy tails also make rows certain, but the other rows then determine their log odds."""
    if not certain[0]:
        return None
    mean = certain[free] / certain[0]
    flat = solve_symmetric(hessian[np.ix_(free, free)], mean[None])[0]
    if flat @ mean < _UNDETERMINED and abs(flat @ gradient[free]) < _STILL_MOVING:
        return None
    if not free[1:].any():  # the levels that the other arm lacks have shut all of this one out
        return Obstacle(arm, np.flatnonzero(dual[1:])[:_NAMED].tolist())
    # If no row is left in doubt every direction is flat, and the coefficients say more.
    sizes = np.abs(dual[free] if hessian[0, 0] < 1e-5 else flat)[1:]
    return Obstacle(arm, np.flatnonzero(free[1:])[worst_features(sizes)].tolist())
