"""Finding a part of the target population with no counterpart in an arm, and what to say of it."""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Moments
from counterpoise.data.kernel.additions import STEP
from counterpoise.errors import BalanceError
from counterpoise.methods import Plan
from counterpoise.refine.arm_sample import ArmSample
from counterpoise.results import Caveat

# Shares of the target: worth a warning, and too much to guess at once a straight line has failed.
_NOTICED, _TOO_MUCH = 0.02, 0.1
_BY_CHANCE = 10  # units' worth of the target, by which both are raised
_WIDE = 1.0  # standard deviations


@dataclass
class PoorOverlap:
    """The feature in which most of the target lies where an arm's sample has no rows.

    That is beyond their range, or in a wide gap: a few stray rows make the range mean little. The
    whole arm may have some rows there, but too few for the search to learn the outcomes' shape.
    """

    plan: Plan
    sample: ArmSample
    moments: Moments  # of all the arm's rows
    line: int  # of the feature, in the sample
    share: float
    gap: tuple[float, float] | None  # if more of that share is there than beyond the range

    @classmethod
    def find(cls, plan: Plan, sample: ArmSample, moments: Moments) -> "PoorOverlap | None":
        values, target = sample.rows.values, sample.rows.target / sample.rows.target.sum()
        ordered, lines = np.sort(values[:, : sample.own]), np.arange(len(values))
        widest = np.diff(ordered).argmax(axis=1)
        start, stop = ordered[lines, widest], ordered[lines, widest + 1]
        beyond = ((values < ordered[:, :1]) | (values > ordered[:, -1:])) @ target
        within = ((values > start[:, None]) & (values < stop[:, None])) @ target
        within *= stop - start > _WIDE * sample.scope.deviations
        line = int((beyond + within).argmax())
        if (share := float(beyond[line] + within[line])) <= _NOTICED + _BY_CHANCE / sample.own:
            return None
        gap = (float(start[line]), float(stop[line])) if within[line] > beyond[line] else None
        return cls(plan, sample, moments, line, share, gap)

    @property
    def feature(self) -> int:
        return int(self.sample.features[self.line])

    @property
    def severe(self) -> bool:
        return self.share > _TOO_MUCH + _BY_CHANCE / self.sample.units

    def steps(self) -> list[int]:
        """Formulas. Overlap weights that balance them give those rows little weight, or none."""
        values, feature = self._values, self.feature
        knots = np.sort(values[values < self.moments.low[feature]])[-1:].tolist()
        if values.max() > self.moments.high[feature]:
            knots.append(self.moments.high[feature])
        if self.gap is not None:
            knots += [self.gap[0], values[values < self.gap[1]].max()]
        return [self.sample.formulas.bend(STEP, feature, knot) for knot in knots]

    def caveat(self) -> Caveat:
        message = (
            f"{self._finding()} The estimate takes the outcome to go on there as it does "
            f"elsewhere, which the data cannot check. To do without that, {self._remedy()}."
        )
        return Caveat("poor overlap", message)

    def refusal(self) -> BalanceError:
        message = (
            f"The arms overlap too little, so there is no estimate.\n{self._finding()} An outcome "
            "is not linear in the covariates, so it cannot be extrapolated to them.\n"
            f"What to try:\n  - {self._remedy()}"
        )
        return BalanceError(self.plan.revealed(message))

    @property
    def _arm(self) -> int:
        return self.sample.scope.arm

    @property
    def _values(self) -> Array:
        return np.asarray(self.sample.rows.values[self.line])

    def _finding(self) -> str:
        name, arm = self.plan.design.names[self.feature], self.plan.estimand.names[self._arm]
        where = "beyond the range of" if self.gap is None else "in a wide gap between"
        whole = self.sample.own >= self.plan.sample(*self.plan.groups).totals[self._arm].rows
        rows = f"the {arm} rows" if whole else f"the {arm} rows in a sample of {self.sample.own:,}"
        return f"For {self.share:.0%} of the target population, {name} is {where} {rows}."

    def _remedy(self) -> str:
        if len(self.plan.estimand.arms) > 2:
            return "keep only the rows in the range that all arms share"
        return "estimate the effect on rows that could be in either arm: patt --effect-on overlap"
