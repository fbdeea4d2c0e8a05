"""Fitting one group's weights: for the dose itself, and then for any higher powers that need it.

Higher powers are a trial. If it has no solution, or costs too many effective rows, the weights
before it stand.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.design.by_feature import tolerances
from counterpoise.data.kernel import Group
from counterpoise.estimands.estimand import TREATED
from counterpoise.methods import Failure, Measure, Plan
from counterpoise.methods.calibration.goal import goal_of, varying
from counterpoise.methods.dose.higher_powers import ReviewWeights, WeightReview
from counterpoise.methods.dose.measures import DoseProbe, DoseTails, DoseWeighting
from counterpoise.methods.dose.plan import DosePlan
from counterpoise.methods.dose.terms import DoseTerms
from counterpoise.methods.masses import ArmMasses
from counterpoise.methods.worst_features import worst_features
from counterpoise.solvers import MAX_ROUNDS, RUNNING, SOLVED, HessianPolicy, Newton, Problem

NEAR_MISS = 0.1  # the largest correlation that is left to the regression
_UNCONSTRAINED = 1e100  # the slack of a feature that is only diagnosed
_RIDGE = 1e-3  # on the products' duals, which makes any problem feasible
_ADDED_RIDGE = 1e-2  # on those of added features, which may be out of reach by any amount
_DIVERGED = 20.0  # below the floor of the objective, which their ridge can lower a little
_PASSES, _ROUNDS_OF_A_TRIAL = 2, 25
_CLOSE = 1e-4  # an imbalance at which weights can be judged, so that a trial need wait no longer
_LEAST_KEPT = 0.4  # of the effective rows, or a trial costs too much


@dataclass
class DoseBalancing:
    """The fit of one group's weights, which make the dose uncorrelated with p features.

    It solves for one set of P terms after another. Each starts where the last one ended.
    """

    terms: DoseTerms
    masses: ArmMasses
    solver: Newton
    requested: Array  # (p,) bool: the constant, and the features that must be balanced
    narrow: bool  # whether whole Hessians are cheap
    insists: bool  # on what was asked for, so that a near miss is a failure
    passes: int  # of the search for higher powers that are left
    relaxed: bool = False
    effective_rows: float = 0.0  # before any trial
    dose_variance: float = 1.0  # likewise, as a share of its own
    fallback: tuple[DoseTerms, Newton] | None = None  # during a trial

    @classmethod
    def start(cls, plan: DosePlan, group: Group) -> "DoseBalancing":
        sample, settings, design = plan.sample(group), plan.settings, plan.design
        goal, balanced = goal_of(plan, sample, TREATED), varying(plan, sample)
        means, terms = plan.independent(group), plan.terms(group)
        allowed = np.append(0, tolerances(settings.tolerance, design)) * plan.units(group)
        requested = balanced & np.append(True, design.requested)
        by_power = [np.zeros_like(allowed), allowed * requested]  # of the means and the products
        slack = np.where(balanced, by_power, _UNCONSTRAINED).reshape(1, -1)
        # With a tolerance, the reference level's correlation no longer follows from the others'.
        free = np.append(means, means | (requested & (allowed > 0)))
        ridge, target = _ADDED_RIDGE * np.tile(balanced & ~requested, (1, 2)), np.eye(1, slack.size)
        problem = replace(goal.problem(), target=target, slack=slack, ridge=ridge, free=free)
        passes = 0
        if settings.refine == "auto" and len(terms.powers.names) > 2:
            passes = _PASSES if plan.narrow else 1
        return cls(
            terms,
            goal.masses(),
            _solver(problem, goal.totals.rows, plan.narrow, np.zeros(slack.size)),
            requested,
            plan.narrow,
            insists=settings.tolerance is not None,
            passes=passes,
        )

    @property
    def weighting(self) -> DoseWeighting:
        return DoseWeighting(self.terms, self.solver.problem.link, self.masses, self.solver.dual)

    @property
    def binding(self) -> Array:
        """(P,) bool. A correlation inside its tolerance does not constrain the weights."""
        problem = self.solver.problem
        return np.asarray(problem.free & ((problem.slack[0] == 0) | (self.solver.dual[0] != 0)))

    @property
    def missed(self) -> Array:
        """(p,): how far each feature's correlation with the dose is beyond what was asked for.

        Weights can also shrink a covariance by keeping only average doses, which must not count.
        """
        width, left = self.terms.width, self.solver.problem.ridge[0] * self.solver.dual[0]
        return np.minimum(
            np.abs(left[width : 2 * width]) * self.requested / min(self.dose_variance, 1), 1
        )

    @property
    def failed(self) -> bool:
        if self.solver.status[0] != SOLVED:
            return bool(self.solver.status[0] != RUNNING)
        return self.relaxed and (self.insists or bool(self.missed.max() > NEAR_MISS))

    def measures(self) -> dict[str, Measure]:
        """Of the next scan. There are none once the weights are final, or have failed."""
        solver = self.solver
        unjudged = self.fallback or (self.relaxed and not self.effective_rows)
        undecided = not self.failed and self.passes
        close = solver.status[0] == SOLVED or (
            solver.status[0] == RUNNING and solver.error[0] < _CLOSE
        )
        if close and (unjudged or undecided):
            return {"review": ReviewWeights(self.weighting, bool(self.passes))}
        if solver.status[0] != RUNNING:
            return {}
        measures: dict[str, Measure] = {"probe": DoseProbe(solver.probe(), self.terms, self.masses)}
        if solver.needs_tails:
            measures["tails"] = DoseTails(self.terms, self.masses)
        return measures

    def update(self, sums: dict[str, Any]) -> None:
        if "review" in sums:
            self._judge(sums["review"])
            return
        if "tails" in sums:
            self.solver.learn_tails(sums["tails"])
        self.solver.update(sums["probe"])
        diverges = not self.relaxed and self.solver.value[0] < self.solver.problem.floor - _DIVERGED
        if diverges or self.solver.status[0] not in (RUNNING, SOLVED):
            self._fall_back()

    def _fall_back(self) -> None:
        """From a trial to the weights before it, or from exact balance to a ridge."""
        if self.fallback is not None:
            (self.terms, self.solver), self.fallback, self.passes = self.fallback, None, 0
        elif not (self.relaxed or self.terms.higher.size):
            problem, self.relaxed = self.solver.problem, True
            products = self.terms.pairs.all(axis=0) & np.tile(self.requested, 2)
            problem = replace(
                problem, ridge=problem.ridge + _RIDGE * products, free=problem.free | products
            )
            self.solver = _solver(
                problem, self.solver.policy.rows, self.narrow, 0 * self.solver.dual[0]
            )
            self.effective_rows = 0.0

    def _judge(self, review: WeightReview) -> None:
        """Keep the present weights or not, and start any further trial."""
        effective_rows, found = 1 / review.squares, review.correlations
        if not self.effective_rows:
            self.effective_rows, self.dose_variance = effective_rows, review.dose_variance
        if self.fallback and effective_rows < _LEAST_KEPT * self.effective_rows:
            self._fall_back()
            return
        self.fallback, problem = None, self.solver.problem
        if self.relaxed and (self.insists or self.missed.max() > NEAR_MISS):
            self.passes = 0
        elif found is not None and (more := found.needed(self.terms, self.requested)).size:
            room, self.passes = ((0, 0), (0, more.shape[1])), self.passes - 1
            target, slack, ridge = (
                np.pad(a, room) for a in (problem.target, problem.slack, problem.ridge)
            )
            free = np.pad(problem.free, room[1], constant_values=True)
            terms = replace(self.terms, higher=np.hstack([self.terms.higher, more]))
            self._try(terms, replace(problem, target=target, slack=slack, ridge=ridge, free=free))
        else:
            self.passes = 0

    def _try(self, terms: DoseTerms, problem: Problem) -> None:
        dual = np.pad(self.solver.dual[0], (0, len(problem.free) - self.solver.dual.size))
        self.fallback, self.terms = (self.terms, self.solver), terms
        self.solver = _solver(
            problem, self.solver.policy.rows, self.narrow, dual, _ROUNDS_OF_A_TRIAL
        )

    def failure(self, plan: Plan) -> Failure:
        remedies = [
            "pool rare levels with --min-category-rows",
            "leave out the rows whose dose was never in doubt, such as those that could get none",
        ]
        if self.solver.status[0] != SOLVED:
            return Failure(["The weights did not converge."], ["cap extreme values", *remedies])
        missed, names = self.missed[1:], plan.design.names
        listing = ", ".join(f"{names[j]!r} ({missed[j]:.2g})" for j in worst_features(missed))
        reason = (
            f"No weights make the dose {plan.roles.dose!r} uncorrelated with every feature, as "
            f"some kinds of row only ever get some doses. Out of reach are: {listing}."
        )
        if self.masses.cap is not None:
            remedies.insert(0, "raise or leave out --max-weight")
        if missed.max() <= NEAR_MISS:
            remedies.insert(0, "leave out --tolerance, to have a regression correct for the miss")
        return Failure([reason], remedies)


def _solver(
    problem: Problem, rows: int, narrow: bool, dual: Array, rounds: int = MAX_ROUNDS
) -> Newton:
    policy = HessianPolicy.choose("exact" if narrow else "quasi-newton", rows, len(dual))
    policy = policy.exact_if(problem.slack[0, problem.free].any())
    solver = Newton.start(problem, policy, dual, max_rounds=rounds)
    # The terms are too correlated for a first step without a Hessian.
    solver.request = solver.request or policy.first_sample()
    return solver
