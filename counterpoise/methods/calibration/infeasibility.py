"""Explaining a goal that cannot be met: which features, how far, and what would do.

A ridge on the duals makes any goal feasible, and as it shrinks the weights approach the reachable
means nearest the target. The duals that would diverge are then proportional to the imbalance left,
which names the cause; and the worst imbalance of these weights is a tolerance known to work.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Category, Design
from counterpoise.methods import Failure, Measure
from counterpoise.methods.calibration.goal import Goal
from counterpoise.methods.masses import ProbeMeasure
from counterpoise.solvers import LINKS, RUNNING, SOLVED, HessianPolicy, Newton, Problem

_FIRST_RIDGE, _LAST_RIDGE = 0.05, 2e-5
_ROUNDS = 14
_NAMED = 8
# The nearest weights get this share of a cap's headroom, so that they still meet the cap when they
# are rescaled to sum to 1 before the solver has converged.
_HEADROOM = 0.95


@dataclass
class Infeasibility:
    """The search for the reachable means nearest a goal that cannot be met."""

    goal: Goal
    nearest: Newton
    uncapped: Newton | None  # if a cap may be the cause
    gave_up_after: int  # rounds, if the fit stalled without proof that the goal is out of reach
    least: float = math.inf  # the smallest worst imbalance of any weights found
    settled: bool = False  # a smaller ridge would bring them no nearer

    @classmethod
    def start(cls, goal: Goal, balanced: Array, gave_up_after: int = 0) -> "Infeasibility":
        def solver(problem: Problem, start: Array) -> Newton:
            policy = HessianPolicy("exact", goal.totals.rows, len(start))
            return Newton.start(replace(problem, rescales=False), policy, start, max_rounds=_ROUNDS)

        counted = np.concatenate([[True], balanced])
        ridge = _FIRST_RIDGE * (np.arange(len(counted)) > 0)[None]
        slack = np.where(counted, 0, goal.slack)[None]
        # MicroSynth reaches the same means as entropy, in fewer rounds.
        nearest = Problem("microsynth", goal.target[None], slack, ridge, counted, 0)
        uncapped = None
        if goal.max_weight and not goal.shortfall().any():
            uncapped = solver(goal.problem(capped=False), goal.start)
        return cls(goal, solver(nearest, 0 * goal.start), uncapped, gave_up_after)

    @property
    def _cap_kept(self) -> float:
        cap = self.goal.max_weight
        return (1 + (cap - 1) * _HEADROOM) / cap if cap else 0

    def measures(self) -> dict[str, Measure]:
        goal, tighter = self.goal, self.goal.masses()
        tighter.cap = tighter.cap and tighter.cap * self._cap_kept
        jobs = {
            "nearest": (None if self.settled else self.nearest, tighter),
            "uncapped": (self.uncapped, goal.masses(capped=False)),
        }
        return {
            name: ProbeMeasure(solver.probe(), goal.scaler, masses)
            for name, (solver, masses) in jobs.items()
            if solver is not None and solver.status[0] == RUNNING
        }

    def update(self, sums: dict[str, Any]) -> None:
        if self.uncapped is not None and "uncapped" in sums:
            self.uncapped.update(sums["uncapped"])
        if "nearest" not in sums:
            return
        nearest, before = self.nearest, self.least
        nearest.update(sums["nearest"])
        worst = float(np.abs(self._left()).max())
        if self._total()[0] > self._cap_kept:
            self.least = min(before, worst)
        if nearest.error[0] <= 0.5 * worst and len(nearest.imbalances) > 1:
            ridge = nearest.problem.ridge / 5
            settled = before * 0.98 < worst <= before and ridge.max() < _FIRST_RIDGE / 100
            self.settled = bool(settled or ridge.max() < _LAST_RIDGE)
            if not self.settled:
                nearest.change_ridge(ridge)

    @property
    def left(self) -> Array:
        """(features,): by how many standard deviations the nearest weights miss."""
        return np.abs(self._left()) if math.isfinite(self.least) else self._left() + math.inf

    @property
    def cap_too_low(self) -> bool:
        return self.uncapped is not None and self.uncapped.status[0] == SOLVED

    def _total(self) -> Array:
        """Sum w z of the nearest weights."""
        solver, problem = self.nearest, self.nearest.problem
        return np.asarray(solver.gradient + problem.target - problem.ridge * solver.dual)[0]

    def _left(self) -> Array:
        total, problem = self._total(), self.nearest.problem
        return np.asarray((total / max(total[0], 1e-300) - problem.target[0]) * problem.free)[1:]

    def failure(
        self, design: Design, deviation: Array, levels: list[dict[str, float]], rows: str
    ) -> Failure:
        """`levels` has each category's rows by level, or nothing if pooling is no remedy.

        `rows` is what to call the arm's rows.
        """
        goal, left = self.goal, np.abs(self._left())
        failure = Failure([f"The {rows} cannot be weighted to reach the target means."])
        shortfall = goal.shortfall()
        for feature in np.argsort(-shortfall)[: min(np.count_nonzero(shortfall), _NAMED)]:
            self._explain_range(failure, design, feature, deviation[feature] > 0, levels)
        if (more := np.count_nonzero(shortfall) - _NAMED) > 0:
            failure.reasons.append(f"  and {more:,} more features are out of range")
        if not shortfall.any():
            worst = [j for j in np.argsort(-left)[:_NAMED] if left[j] >= 0.1 * left.max()]
            listing = ", ".join(f"{design.names[j]} by {left[j]:.2g} SD" for j in worst)
            cause = "Each feature is in range, but not all together"
            if self.gave_up_after:
                cause = f"The solver did not converge in {self.gave_up_after:,} rounds"
            failure.reasons.append(f"  {cause}: the nearest weights found miss {listing}.")
        if (features := int(goal.free.sum()) - 1) >= goal.totals.rows:
            failure.reasons.append(
                f"  There are more features ({features:,}) than "
                f"{goal.totals.rows:,} {rows} can balance."
            )
        uncapped = self.uncapped
        if uncapped is not None and self.cap_too_low:
            failure.reasons.append(f"  The cap, --max-weight {goal.max_weight:g}, is too low.")
            steepest = float(LINKS[goal.link].slope(uncapped.peak)[0])
            heaviest_base = goal.totals.extremes.value[2] * goal.totals.mass / goal.totals.base_mass
            failure.max_weight = _round_up(1.01 * steepest * heaviest_base)
        if math.isfinite(self.least) and not shortfall[deviation == 0].any():
            failure.tolerance = _round_up(1.05 * goal.tolerance_factor * self.least)
        return failure

    def _explain_range(
        self,
        failure: Failure,
        design: Design,
        feature: int,
        varies: bool,
        levels: list[dict[str, float]],
    ) -> None:
        goal, name = self.goal, design.names[feature]
        low, high = goal.moments.low[feature], goal.moments.high[feature]
        target, distance = goal.scaler.center[feature], goal.shortfall()[feature]
        how_far = f"{distance:.2g} SD out of reach" if varies else "it separates the arms"
        own = (c for c in design.categories if c.first <= feature < c.features.stop and not c.times)
        if (category := next(own, None)) and high == 0:
            failure.reasons.append(
                f"  {name}: it is {target:.2%} of the target, but none of them has it ({how_far})"
            )
            remedy = (
                f"drop the rows of {name}; or, only if that level cannot affect the outcome, "
                "merge it into another"
            )
            if levels and (rows := self._rows_to_pool(category, levels[category.position])):
                remedy = f"{remedy}, or pool rare levels with --min-category-rows {rows}"
            failure.remedies.append(remedy)
        else:
            failure.reasons.append(
                f"  {name}: the target {target:.6g} is outside their range, {low:.6g} to "
                f"{high:.6g} ({how_far})"
            )

    def _rows_to_pool(self, category: Category, counts: dict[str, float]) -> int | None:
        """The least threshold that pools every level this arm lacks with one that it has."""
        present = self.goal.moments.high[category.features] > 0
        has = dict(zip(category.levels, present, strict=False))
        had = [rows for level, rows in counts.items() if has.get(level, present[-1])]
        lacked = [rows for level, rows in counts.items() if not has.get(level, present[-1])]
        threshold = max(*lacked, min(had, default=math.inf)) + 1
        return int(threshold) if threshold <= max(counts.values()) else None


def _round_up(value: float) -> float:
    """To two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(max(value, 1e-7))) - 1)
    return float(f"{math.ceil(max(value, 1e-7) / unit) * unit:.2g}")
