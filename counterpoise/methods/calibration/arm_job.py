"""One arm from its goal to its weights: the fit, and what is tried when the goal is out of reach.

requested features   exactly; then relaxed, if they miss by little; then the reason why not
added features       exactly, unless that halves the effective rows; then under a ridge
                         (at once where Hessians are costly, as that fit cannot fail);
                     then, if entropy weights still rest on half as many rows, under a strong one
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Group
from counterpoise.methods import Measure, Plan, Sample
from counterpoise.methods.calibration import near_miss, warm_start
from counterpoise.methods.calibration.fit import ArmCalibration, FitOptions, start_calibration
from counterpoise.methods.calibration.goal import STRONG_RIDGE, Goal, goal_of
from counterpoise.methods.calibration.infeasibility import Infeasibility
from counterpoise.solvers import LINKS, STALLED, Newton


@dataclass
class ArmJob:
    """One arm's present fit, or the search for the reason why it has none."""

    goal: Goal  # as it was set, before any relaxing
    options: FitOptions
    balanced: Array  # (features,) bool
    relaxes: bool
    calibration: ArmCalibration | None = None
    infeasibility: Infeasibility | None = None
    relaxed: Array | None = None  # (features,): slack that was not asked for
    fallbacks: list[Array] = field(default_factory=list)  # further slacks to try
    guess: Array | None = None  # the duals to start from
    fewest_rows: float = 0.0  # effective, that added features may leave

    @classmethod
    def start(
        cls, plan: Plan, group: Group, sample: Sample, arm: int, options: FitOptions
    ) -> "ArmJob":
        goal = goal_of(plan, sample, arm)
        # A feature that never varies within an arm has no standard deviation to miss by.
        relaxes = options.relaxes and not goal.shortfall()[sample.deviation == 0].any()
        job = cls(goal, options, plan.design.balanced, relaxes)
        if relaxes and (slack := near_miss.for_absent_values(goal, plan.design)) is not None:
            job.relaxed, goal = slack, goal_of(plan, sample, arm, slack)
        job.guess = warm_start.guess(plan.warm, group, goal, plan.design)
        job._attempt(goal)
        return job

    def refined(self, plan: Plan, sample: Sample) -> "ArmJob":
        """This finished arm again, for a plan that has more features.

        It starts from equal weights: a row that now has none may be the one that is needed.
        """
        assert self.calibration is not None and self.calibration.fit is not None
        fit, solver, before = self.calibration.fit, self.calibration.solver, self.calibration.goal
        goal = goal_of(plan, sample, before.arm, self.relaxed, additions=not fit.uncorrected)
        goal.free[: len(before.free)] = before.free
        more = len(goal.free) - len(before.free)
        relaxed = None if self.relaxed is None else np.pad(self.relaxed, (0, more))
        options = replace(self.options, solver="newton")  # the paper's algorithms have no ridge
        job = ArmJob(goal, options, plan.design.balanced, relaxes=False, relaxed=relaxed)
        if goal.added is not None and not LINKS[goal.link].quadratic:
            job.fewest_rows = fit.effective_rows / 2  # which a few heavy rows hide from the floor
        if goal.added is not None and isinstance(solver, Newton):
            goal.floor = LINKS[goal.link].at_half_size(float(solver.value[0]))
        job._attempt(goal.softened() if goal.added is not None and plan.costly_hessians else goal)
        return job

    @property
    def failed(self) -> bool:
        return self.calibration is None and not self.measures()

    def measures(self) -> dict[str, Measure]:
        job = self.calibration or self.infeasibility
        return {} if job is None else job.measures()

    def update(self, sums: dict[str, Any]) -> None:
        if self.calibration is None:
            assert self.infeasibility is not None
            self.infeasibility.update(sums)
            if self.relaxes and not self.infeasibility.measures():
                self._plan_relaxing(self.infeasibility)
            return
        calibration = self.calibration
        calibration.update(sums)
        if calibration.failed:
            solver = calibration.solver
            stalled = len(solver.imbalances) if solver.status[0] == STALLED else 0
            if stalled and calibration.goal.added is not None:  # it was probably close
                self.guess = solver.dual[0]
            self._recover(calibration.goal, stalled)
        elif self.infeasibility and calibration.fit and calibration.fit.uncorrected:
            self.calibration = None  # a miss that cannot be corrected for is no answer
        elif calibration.fit and calibration.fit.effective_rows < self.fewest_rows:
            self.fewest_rows = 0
            self._attempt(calibration.goal.softened(STRONG_RIDGE))

    def _attempt(self, goal: Goal) -> None:
        shortfall = np.append(0, goal.shortfall())
        if goal.ridge and goal.added is not None:
            shortfall[goal.added] = 0
        if shortfall.any():
            self._recover(goal, 0)
        else:
            self.calibration = start_calibration(goal, self.options, self.guess)

    def _recover(self, goal: Goal, stalled_after: int) -> None:
        self.calibration = None
        if goal.added is not None and not goal.ridge:
            self._attempt(goal.softened())
        elif self.infeasibility is None:
            self.infeasibility = Infeasibility.start(self.goal, self.balanced, stalled_after)
        elif self.fallbacks:
            self._relax(self.fallbacks.pop(0))

    def _plan_relaxing(self, found: Infeasibility) -> None:
        if not found.cap_too_low and (slacks := near_miss.for_nearest_means(self.goal, found.left)):
            first, *self.fallbacks = slacks
            self._relax(first)

    def _relax(self, slack: Array) -> None:
        goal, self.relaxed, self.guess = self.goal, slack * self.balanced, None
        slack = np.append(0, self.relaxed)
        free = np.append(True, self.balanced & ~goal.moments.constant)
        start = goal.start * (slack == 0)
        self._attempt(replace(goal, slack=goal.slack + slack, free=free, start=start))
