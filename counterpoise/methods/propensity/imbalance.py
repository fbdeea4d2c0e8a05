"""The bias that a propensity model's imbalance leaves, for the intervals to allow for.

In a weighted arm it is beta . (sum w z - target), with beta from the outcomes' least squares on the
features under the same weights: what a regression would take off the weighted mean.
"""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Rows
from counterpoise.methods import Measure, Work, WorkSums
from counterpoise.methods.doubly_robust.regression import Normal
from counterpoise.methods.propensity.odds import Odds
from counterpoise.solvers import solve_on


@dataclass
class ImbalanceRegression(Measure):
    """Takes a weighted arm's normal equations under one model's odds."""

    odds: Odds

    def work(self) -> Work:
        return {arm: {"regression": self} for arm in self.odds.arms.estimand.fitted}

    def measure(self, rows: Rows) -> Normal:
        arms = self.odds.arms
        rows = rows.scaled(arms.scaler)
        weights = self.odds.weights(rows, rows.index(self.odds.duals))[0].sum(axis=0)
        return Normal.of(rows, arms.plain[rows.arm], weights)

    def bias(self, sums: WorkSums, free: Array) -> Array:
        """(2, k): of each arm's mean."""
        arms, totals = self.odds.arms, self.odds.totals(sums)[0]
        bias = np.zeros(arms.plain.shape)
        for arm in arms.estimand.fitted:
            normal: Normal = sums[arm]["regression"]
            mass = normal.gram[0, 0]
            beta = solve_on(normal.gram / mass, free, normal.moment / mass)
            bias[arm] = beta @ (totals[arm] / totals[arm, 0] - arms.target)
        return bias
