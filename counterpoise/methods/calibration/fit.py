"""Fitting one arm's weights to its goal, with the regression that its standard errors need."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from counterpoise.arrays import Array
from counterpoise.methods import Measure, Plan
from counterpoise.methods.calibration import first_round
from counterpoise.methods.calibration.arm_weights import ArmWeights
from counterpoise.methods.calibration.goal import Goal
from counterpoise.methods.calibration.outcome_regression import (
    OutcomeRegression,
    ResidualMeasure,
    binding,
)
from counterpoise.methods.leverage import Leverage
from counterpoise.methods.masses import ProbeMeasure, TailsMeasure
from counterpoise.solvers import (
    LINKS,
    MAX_ROUNDS,
    ONLY,
    RUNNING,
    SOLVED,
    HessianPolicy,
    HessianRequest,
    Newton,
    Probe,
    Solver,
)
from counterpoise.solvers.dist_eb import DistEB
from counterpoise.solvers.dist_ms import DistMS

_ROOM_FOR_QUASI_NEWTON = 200  # rounds; under a lower limit each must be a true Newton step
_ROUNDS_FOR_ADDITIONS = 10  # before they are taken to be out of exact reach


@dataclass(frozen=True)
class FitOptions:
    """How a study wants its arms fitted."""

    solver: str
    in_memory: bool
    leverages: bool  # whether the errors are corrected for them
    corrects: bool  # whether a regression corrects the imbalance that is left
    relaxes: bool  # whether a near miss gets an answer
    iterations: int | None = None  # the most that the solver may take

    @classmethod
    def of(cls, plan: Plan) -> "FitOptions":
        """A doubly robust study makes its own correction."""
        settings, outcomes = plan.settings, bool(plan.roles.outcomes)
        corrects = outcomes and not settings.doubly_robust
        leverages = settings.variance == "auto"
        return cls(settings.solver, plan.in_memory, leverages, corrects, settings.relaxes)


@dataclass
class ArmCalibration:
    """One arm's solver and outcome regression, fed by the same scans until `fit` is known.

    With any solver, one more scan after its last gives the regression.
    """

    goal: Goal
    solver: Solver
    regression: OutcomeRegression
    fit: ArmWeights | None = None

    @property
    def failed(self) -> bool:
        return self.solver.status[0] not in (RUNNING, SOLVED)

    def measures(self) -> dict[str, Measure]:
        if self.fit is not None or self.failed:
            return {}
        if self.solver.status[0] == RUNNING:
            return self._round()
        regresses = bool(len(self.regression.beta))
        request = HessianRequest() if regresses and not self.regression.converging else None
        probe = Probe(self.goal.link, ONLY, self.solver.dual[:, None], request)
        return self._measure(probe, residuals=regresses)

    def update(self, sums: dict[str, Any]) -> None:
        if self.solver.status[0] == SOLVED:
            self._regress(sums.get("residuals", sums))
        else:
            self._step(sums)

    def _regress(self, sums: dict[str, Any]) -> None:
        self._finish(self.solver.dual[0], sums)

    def _round(self) -> dict[str, Measure]:
        return self._measure(self.solver.probe(), residuals=False)

    def _step(self, sums: dict[str, Any]) -> None:
        self.solver.update(sums["probe"])

    def _measure(self, probe: Probe, *, residuals: bool) -> dict[str, Measure]:
        measure = ProbeMeasure(probe, self.goal.scaler, self.goal.masses())
        if residuals:
            return {"residuals": ResidualMeasure(measure, self.regression.beta)}
        return {"probe": measure}

    def _finish(self, point: Array, sums: dict[str, Any]) -> None:
        weighted = np.zeros(0)
        if "residuals" in sums:
            dual = self.solver.dual[0]
            weighted = self.regression.solve(self.goal, dual, sums["probe"], sums["residuals"])
        self._settle(point, sums, weighted)

    def _settle(self, dual: Array, sums: dict[str, Any], weighted: Array) -> None:
        goal, regression, total = self.goal, self.regression, sums["probe"].total[0, 0]
        fitted = (regression.beta, weighted / total[0], regression.lever)
        fit = ArmWeights(goal.link, goal.scaler, goal.masses(), dual, total, goal.target, *fitted)
        fit.uncorrected = goal.soft and regression.corrects and regression.lever is None
        if regression.hessian is not None:
            concentration = sums["residuals"].concentration
            fit.effective_rows = float(total[0] ** 2 / concentration.squares)
            free = binding(goal, dual) if regression.features is None else regression.features
            if regression.leverages:
                fit.leverage = Leverage.of(regression.hessian, free, concentration, total[0])
        self.fit = fit


@dataclass
class NewtonCalibration(ArmCalibration):
    """Its first round comes from the moments, and the regression rides in its last ones."""

    solver: Newton
    at_equal_weights: bool = False

    def _round(self) -> dict[str, Measure]:
        goal, solver = self.goal, self.solver
        if self.at_equal_weights:
            measures = {"first": first_round.measure(goal, solver.request)}
        else:
            measures = self._measure(solver.probe(), residuals=self.regression.rides_with(solver))
        if solver.needs_tails:
            measures["tails"] = TailsMeasure(goal.scaler, goal.masses())
        return measures

    def _step(self, sums: dict[str, Any]) -> None:
        solver, regression = self.solver, self.regression
        if "tails" in sums:
            solver.learn_tails(sums["tails"])
        if self.at_equal_weights:
            self.at_equal_weights = not first_round.advance(solver, self.goal, sums["first"])
            return
        sums, point = sums.get("residuals", sums), solver.probe().duals[0, 0]
        solver.update(sums["probe"])
        if not solver.took_first_trial:
            return
        exact = "residuals" in sums and solver.curvature.exact
        if solver.status[0] == SOLVED and (exact or not len(regression.beta)):
            self._finish(point, sums)
        elif "residuals" in sums and solver.policy.suits_regressions:
            self._refine(point, sums)

    def _regress(self, sums: dict[str, Any]) -> None:
        (self._refine if self.regression.converging else self._finish)(self.solver.dual[0], sums)

    def _refine(self, point: Array, sums: dict[str, Any]) -> None:
        total = sums["probe"].total[0, 0]
        weighted = self.regression.refine(self.goal, self.solver, total, sums["residuals"])
        if weighted is not None and not self.failed:
            self._settle(point, sums, weighted)


def start_calibration(goal: Goal, options: FitOptions, guess: Array | None) -> ArmCalibration:
    problem, totals, iterations = goal.problem(), goal.totals, options.iterations
    beta = np.zeros((len(totals.outcomes), len(goal.target)))
    regression = OutcomeRegression(beta, options.leverages, options.corrects)
    regression.beta[:, 0] = totals.outcomes / totals.mass
    if options.solver == "momentum":
        algorithm = DistEB if goal.link == "entropy" else DistMS
        solver = algorithm(problem, goal.start[None].copy(), np.array([RUNNING]))
        return ArmCalibration(goal, solver, regression)
    rounds = MAX_ROUNDS if iterations is None else iterations + 1
    if goal.added is not None and not goal.ridge:
        rounds = _ROUNDS_FOR_ADDITIONS
    kind = "quasi-newton" if options.in_memory and not len(totals.outcomes) else "updated"
    policy = HessianPolicy.choose(kind, totals.rows, len(goal.target), in_memory=options.in_memory)
    few = iterations is not None and iterations < _ROOM_FOR_QUASI_NEWTON
    policy = policy.exact_if(few or goal.slack[goal.free].any())
    if goal.added is None and options.in_memory and regression.has_few_outcomes:
        policy = policy.sampling_as("sampled")
    elif goal.added is None and guess is None and not LINKS[goal.link].quadratic:
        policy = policy.sampling_as("late")
    flat = goal.added is not None  # bends may differ only in rows whose weights are 0
    newton = Newton.start(problem, policy, goal.start, guess=guess, max_rounds=rounds, flat=flat)
    known = guess is None and first_round.is_known(goal)
    return NewtonCalibration(goal, newton, regression, at_equal_weights=known)
