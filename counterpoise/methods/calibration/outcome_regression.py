"""The regression behind the standard errors: Hessian . beta = sum q G'' z y.

Weights that were fitted to balance z remove the part of an outcome that z explains, so only the
residual e = y - z . beta adds variance. An approximate Hessian cannot give beta in one solve, so
beta is refined in the scans that the solver's last rounds make anyway.

Where the weights leave an imbalance, the same regression corrects the mean for it, to
sum w e + target . beta. A row's noise then counts by w + q G'' z . lever, where the lever is the
inverse Hessian times the imbalance.
"""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Rows
from counterpoise.methods import Measure
from counterpoise.methods.calibration.goal import Goal
from counterpoise.methods.leverage import Concentration
from counterpoise.methods.masses import ProbeMeasure
from counterpoise.solvers import (
    LINKS,
    ONLY,
    Newton,
    Sums,
    Sweep,
    independent,
    overflow_allowed,
    solve_on,
)

_NEAR = 3e-3  # from this imbalance on, the duals change too little to spoil beta
_LAST_ROUNDS = 1e-5  # the imbalance from which a sampled Hessian needs two or three more
# The share of the residual variance that a further correction to beta may explain.
_SETTLED, _SETTLED_IF_SAMPLED = 1e-6, 1e-5
_CONVERGING = 0.1  # of what the step before it explained, for steps to beat a whole Hessian
_PRIOR_ROWS, _LEAST_PRIOR = 0.1, 1e-5  # the second is what a float32 Hessian resolves
_MOST_FEATURES = 0.5  # for each effective row, beyond which a correction is mostly noise


@dataclass
class Residuals:
    """Sums of the k outcomes' residuals e."""

    moment: Array  # (k, p): sum q G'' z e, which is 0 at the solution
    squares: Array  # (k,): sum q G'' e^2
    weighted: Array  # (k,): sum w e
    concentration: Concentration  # of the weights


@dataclass
class ResidualMeasure(Measure):
    """A probe, and in the same pass the residuals at its first trial."""

    probing: ProbeMeasure
    beta: Array  # (k, p)

    def measure(self, rows: Rows) -> dict[str, Sums | Residuals]:
        probe, masses = self.probing.probe, self.probing.masses
        rows = rows.scaled(self.probing.scaler)
        sweep, outcomes, count = Sweep(probe, rows, masses), rows.outcomes, len(self.beta)
        squares, weighted = np.zeros((2, count))
        kept = np.empty((2, rows.size))  # each row's w and q G''

        def weigh(span: slice, indices: Array) -> Array:
            weights = sweep.weigh(span, indices[:-count])
            residual = np.subtract(outcomes[:, span], indices[-count:], out=indices[-count:])
            lines = np.empty((len(weights) + count, indices.shape[1]))
            lines[:-count] = weights
            (curvature,) = sweep.curvature()
            squares[:] += np.vecdot(np.multiply(residual, curvature, out=lines[-count:]), residual)
            weighted[:] += np.dot(residual, weights[0])
            kept[0, span], kept[1, span] = weights[0], curvature
            return lines

        with overflow_allowed():
            total = rows.sweep(np.vstack([sweep.duals, self.beta]), weigh)
            probed = sweep.finish(total[:-count])
            concentration = Concentration.of(rows, self.probing.scaler, *kept)
        residuals = Residuals(total[-count:], squares, weighted, concentration)
        return {"probe": probed, "residuals": residuals}


@dataclass
class OutcomeRegression:
    """The coefficients of k outcomes on p features, as far as they are known."""

    beta: Array  # (k, p)
    leverages: bool  # whether the errors are to be corrected for them
    corrects: bool  # whether it is to correct any imbalance that is left
    hessian: Array | None = None  # (p, p) at the solution, once beta is final
    lever: Array | None = None  # (p,), if it does correct one
    features: Array | None = None  # (p,) bool: those that it then has coefficients for
    explained: Array | None = None  # (k,): by the last step with a sampled Hessian
    converging: bool = False  # whether such steps are to go on once the solver has ended

    @property
    def has_few_outcomes(self) -> bool:
        """With many, refining costs more than one exact Hessian at the end."""
        outcomes, width = self.beta.shape
        return 0 < 12 * outcomes < width

    def rides_with(self, solver: Newton) -> bool:
        """Whether the solver's next probe should also measure the residuals."""
        outcomes, width = self.beta.shape
        if not outcomes or not solver.imbalances:
            return False
        near = solver.imbalances[-1] < _NEAR
        if solver.policy.kind == "exact":
            return near or solver.policy.rows * width * outcomes < 1e6
        if solver.policy.kind == "sampled":
            near = solver.imbalances[-1] < _LAST_ROUNDS
        return near and self.has_few_outcomes

    def refine(
        self, goal: Goal, solver: Newton, total: Array, residuals: Residuals
    ) -> Array | None:
        """One step with the solver's approximate Hessian. If it was the last, gives sum w e."""
        curvature = solver.curvature
        if curvature.matrix is None:
            return None
        # The solver keeps the Hessian of weights that it has rescaled; this scan did not.
        mass = total[0] if solver.problem.rescales else 1
        if goal.soft and self.corrects:
            hessian, moment = curvature.matrix[0], residuals.moment / mass
            change = self._correct(goal, solver.dual[0], total / total[0], hessian, moment)
        else:
            change = curvature.solve_measured(ONLY, residuals.moment / mass)
        self.beta = self.beta + change
        explained = np.vecdot(change, residuals.moment)
        if self.lever is not None and self.hessian is not None:
            explained = mass * np.vecdot(change, change @ self.hessian)
        sampled, rounding = solver.policy.kind == "sampled", 1e-24 * self.beta[:, 0] ** 2
        allowed = (_SETTLED_IF_SAMPLED if sampled else _SETTLED) * residuals.squares + rounding
        if sampled:
            explained = self._next_explained(explained, allowed)
        self.converging &= curvature.anchor is not None
        if len(solver.members) or not (explained <= allowed).all() or curvature.anchor is None:
            return None
        if self.lever is None:
            self.hessian = curvature.matrix[0]
        return np.asarray(residuals.weighted - change @ total)

    def _next_explained(self, explained: Array, allowed: Array) -> Array:
        """Each step with one sampled Hessian explains about the same share of the one before."""
        before, self.explained = self.explained, explained
        if before is None:
            self.converging = True
            return explained
        rate = np.minimum(explained / np.maximum(before, 1e-300), 1)
        self.converging = bool(((rate < _CONVERGING) | (explained <= allowed)).all())
        return np.asarray(explained * rate)

    def solve(self, goal: Goal, dual: Array, probed: Sums, found: Residuals) -> Array:
        """Outright, with this scan's exact Hessian. Gives sum w e."""
        assert probed.hessian is not None
        total = probed.total[0, 0]
        self.hessian, moment = probed.hessian[0] / total[0], found.moment / total[0]
        if goal.soft and self.corrects:
            change = self._correct(goal, dual, total / total[0], self.hessian, moment)
        else:
            change = solve_on(self.hessian, binding(goal, dual), moment)
        self.beta = self.beta + change
        return np.asarray(found.weighted - change @ total)

    def _correct(
        self, goal: Goal, dual: Array, total: Array, hessian: Array, moment: Array
    ) -> Array:
        """The change in beta, for the regression on every feature unless that would be noise."""
        rows, features = (
            _effective_rows(goal, dual, total, hessian),
            independent(hessian, goal.free),
        )
        if goal.added is not None:
            # As if part of a row said that added features have no effect. A combination of them
            # that the weighted rows hardly vary in would be extrapolated wildly.
            prior = goal.added * max(_PRIOR_ROWS / rows, _LEAST_PRIOR)
            hessian, moment = hessian + np.diag(prior), moment - self.beta * prior
        elif features.sum() > _MOST_FEATURES * rows:
            return solve_on(hessian, binding(goal, dual), moment)
        if self.features is not None:  # as in the earlier steps, whose coefficients stand
            features = self.features
        solved = solve_on(hessian, features, np.vstack([goal.target - total, moment]))
        self.features, self.hessian, self.lever = features, hessian, solved[0]
        return solved[1:]


def _effective_rows(goal: Goal, dual: Array, total: Array, hessian: Array) -> float:
    """Of the regression: the rows that are neither 0 nor capped, or the weights' perplexity."""
    share = hessian[0, 0] if LINKS[goal.link].quadratic else np.exp(-max(float(dual @ total), 0))
    return float(goal.totals.observations * min(share, 1))


def binding(goal: Goal, dual: Array) -> Array:
    """(p,) bool. A feature inside its tolerance does not constrain the weights."""
    return np.asarray(goal.free & ((goal.slack == 0) | (dual != 0)))
