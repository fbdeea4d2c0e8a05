"""What one arm's weights must achieve, stated as the solver's problem."""

import math
from dataclasses import dataclass, replace

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.design.by_feature import given_means, tolerances
from counterpoise.data.design.profile import Totals
from counterpoise.data.kernel import Moments, Scaler
from counterpoise.methods import Plan, Sample
from counterpoise.methods.masses import ArmMasses
from counterpoise.solvers import LINKS, Problem

_SHUT_OUT = 1000.0  # an index this far down gives a weight of exactly 0
_UNCONSTRAINED = 1e100  # the slack of a feature that is only diagnosed
_RIDGE = 0.02  # on an added feature's dual, where balancing it exactly would cost too many rows
STRONG_RIDGE = 0.5  # where entropy weights have piled onto a few rows in a feature's tail
_FEWEST_ROWS = 3  # for each feature, if the added ones are to be balanced at all


@dataclass
class Goal:
    """One arm's target means and tolerances over p features, the intercept first."""

    arm: int
    link: str
    scaler: Scaler  # centred on the target
    target: Array  # (p,) in that scaling: 1, then what rounding the center left
    slack: Array  # (p,)
    free: Array  # (p,)
    start: Array  # (p,)
    moments: Moments
    totals: Totals
    max_weight: float | None
    precision: float
    # The study's imbalance, in the worst case, for each unit of this fit's.
    tolerance_factor: float
    own_share: float = 0.0  # of the final weights that is not fitted: the MPE's "1 +"
    added: Array | None = None  # (p,) bool: the free features that were not requested, if any
    ridge: float = 0.0  # on their duals
    floor: float = -math.inf  # of the objective: weights that are more uneven are not wanted

    @property
    def soft(self) -> bool:
        """Whether the weights may leave an imbalance that a regression can correct."""
        return bool(self.ridge or self.slack[self.free].any())

    def softened(self, ridge: float = _RIDGE) -> "Goal":
        """A goal that can be met whenever it can be without the added features."""
        assert self.added is not None
        return replace(self, ridge=ridge, floor=-math.inf, start=self.start * ~self.added)

    def _ridges(self, count: int) -> Array:
        ridges = np.zeros((count, len(self.target)))
        return ridges if self.added is None else ridges + self.ridge * self.added

    def masses(self, *, capped: bool = True) -> ArmMasses:
        mean_base = self.totals.base_mass / self.totals.mass
        cap = self.max_weight * mean_base if self.max_weight and capped else None
        return ArmMasses(np.array([self.totals.base_mass]), cap)

    def problem(self, *, capped: bool = True) -> Problem:
        lightest_row, least_base, _ = self.totals.extremes.value
        cap = self.masses(capped=capped).cap
        steepest = min(self.totals.base_mass * lightest_row, cap * least_base if cap else math.inf)
        return Problem(
            self.link,
            self.target[None],
            self.slack[None],
            self._ridges(1),
            self.free,
            self.precision,
            floor=max(-LINKS[self.link].worst_dispersion(max(steepest, 1)), self.floor),
            rescales=self.link == "entropy" and self.max_weight is None,
        )

    def variants(self, targets: Array, precision: float) -> Problem:
        """The same goal with other targets (K, p)."""
        slack = np.tile(self.slack, (len(targets), 1))
        return Problem(self.link, targets, slack, self._ridges(len(targets)), self.free, precision)

    def shortfall(self) -> Array:
        """How far each feature's target lies outside the arm's range, beyond its slack."""
        center, scale = self.scaler.center, self.scaler.scale
        outside = np.maximum(self.moments.low - center, center - self.moments.high) / scale
        return np.where(outside - self.slack[1:] > self.precision, outside, 0)


def goal_of(
    plan: Plan, sample: Sample, arm: int, relaxed: Array | None = None, *, additions: bool = True
) -> Goal:
    """`relaxed` has further slack for the first features."""
    estimand, design, settings = plan.estimand, plan.design, plan.settings
    scale, moments = sample.scaler.scale, sample.moments[arm]
    if estimand.targets is not None:
        center = given_means(estimand.targets, design)
        center, rest = np.where(design.balanced, center, moments.mean), 0 * scale
    else:
        aim = sample.pooled(estimand.target_arms(arm))
        center, rest = aim.mean, aim.mean_less(aim.mean)
    own_share = sample.mass((arm,)) / sample.mass(estimand.arms) if estimand.marginal else 0.0
    compared = min(len(estimand.fitted), 2)  # two arms differ by at most twice one's slack
    tolerance_factor = compared * (1 - own_share)
    allowed = tolerances(settings.tolerance, design) * (sample.deviation > 0)
    slack = np.where(design.balanced, allowed / tolerance_factor, _UNCONSTRAINED)
    if relaxed is not None:
        slack[: len(relaxed)] += relaxed
    free = design.balanced & ~moments.constant
    if not additions or sample.totals[arm].observations < _FEWEST_ROWS * free.sum():
        free &= design.requested
    slack[~design.requested & ~free] = _UNCONSTRAINED
    for category in design.categories:
        if not category.times:
            _leave_out_reference(category.features, free, center, slack)
    added = np.append(False, free & ~design.requested)
    return Goal(
        arm,
        settings.method if settings.method in LINKS else "entropy",
        Scaler(center, scale),
        np.concatenate([[1], rest / scale]),
        np.concatenate([[0], slack]),
        np.concatenate([[True], free]),
        np.concatenate([[0], _shut_out(moments, center, scale, slack)]),
        moments,
        sample.totals[arm],
        settings.max_weight,
        settings.stop_at / (1.1 * compared),
        tolerance_factor,
        own_share,
        added if added.any() else None,
    )


def reference_level(levels: slice, free: Array, center: Array) -> int:
    """The commonest in the target, of those that the arm has."""
    return int(levels.start + np.argmax(np.where(free[levels], center[levels], -1)))


def _leave_out_reference(levels: slice, free: Array, center: Array, slack: Array) -> None:
    """The levels sum to 1, so one is implied by the rest unless they have slack of their own."""
    reference = reference_level(levels, free, center)
    loose = set(levels.start + np.flatnonzero(slack[levels] * free[levels]))
    if loose == {reference} or not slack[levels].any():
        free[reference] = False


def varying(plan: Plan, sample: Sample) -> Array:
    """(p,) bool: the intercept, and the balanced features that are not the same in every row."""
    return np.append(True, plan.design.balanced & ~sample.pooled(plan.estimand.arms).constant)


def _shut_out(moments: Moments, center: Array, scale: Array, slack: Array) -> Array:
    """Starting duals that give weight 0 to the rows of a category which the target lacks.

    The entropy dual has no finite optimum there, and would creep towards it a step a round.
    """
    side = (center == moments.high).astype(float) - (center == moments.low)
    chosen = moments.two_valued & (slack == 0) & (side != 0)
    gap = np.where(chosen, moments.high - moments.low, 1)
    return np.asarray(chosen * side * _SHUT_OUT * scale / gap)
