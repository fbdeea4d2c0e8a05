"""Inverse propensity weights from a logistic model: plain, penalised, cross-fitted or tuned."""

import dataclasses
import itertools
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Group, Rows
from counterpoise.errors import InputError
from counterpoise.methods import Arms, Failure, Method, Plan, Refit, Work, WorkSums, over_arms
from counterpoise.methods.masses import ArmMasses
from counterpoise.methods.propensity import separation
from counterpoise.methods.propensity.folds import Folds, Model
from counterpoise.methods.propensity.imbalance import ImbalanceRegression
from counterpoise.methods.propensity.logistic import LOSS, LogisticFit, Regressors, training_masses
from counterpoise.methods.propensity.odds import Feedback, Odds, PropensityWeights
from counterpoise.methods.propensity.separation import Certain, Obstacle
from counterpoise.methods.replicates import Multipliers, Tally
from counterpoise.scan.merging import merge
from counterpoise.settings.baselines import BaselineSettings
from counterpoise.solvers import LINKS, Sums, solve_on

# The balancing paper's Appendix D.
GRID = [
    Model(*values)
    for values in itertools.product(
        (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03), (0.0, 0.25, 0.5, 0.75, 1.0), (1, 3, 5)
    )
]
_GRID_START = Model(0.003)
_GRID_PRECISION = 1e-4  # enough to rank the models. The best is then fitted in full.
REPLICATE_PRECISION = 1e-6
_MOST_DUALS, _MOST_HESSIAN_CELLS = 10_000_000, 100_000_000


@dataclass
class ScoreFeedback(Feedback):
    """The rows' influence on the means through a logistic model's coefficients.

    A row moves each fold's by -H^-1 times its term of the gradient.
    """

    duals: Array  # (folds, p)
    adjoints: Array  # (folds, means, p): H^-1 times the means' gradients
    masses: ArmMasses
    # (means,) for each unit of mass. Under a penalty the gradient's terms do not sum to 0.
    center: Array

    def influence(self, rows: Rows) -> Array:
        folds, means, width = self.adjoints.shape
        masses = self.masses.of(rows, np.arange(folds))(slice(None))
        indices = rows.index(np.vstack([self.duals, self.adjoints.reshape(-1, width)]))
        scores = LINKS[LOSS[rows.arm]].slope(indices[:folds]) * masses
        moved = np.einsum("fn,fmn->mn", scores, indices[folds:].reshape(folds, means, -1))
        return np.asarray(np.outer(self.center, rows.masses) - moved)


@dataclass
class PropensityFit(Method):
    """Weights that start from a logistic regression of the treatment: IPW's and CBPS's."""

    fit: LogisticFit
    obstacle: Obstacle | None = field(default=None, kw_only=True)
    result: PropensityWeights | None = field(default=None, kw_only=True)
    # Whether the intervals are widened by the bias that the imbalance leaves.
    allows_for_bias: bool = field(default=False, kw_only=True)

    def weighing_work(self, odds: Odds) -> Work:
        """The sums that `weights_from` takes."""
        return dict(
            merge(odds.work(), ImbalanceRegression(odds).work() if self.allows_for_bias else None)
        )

    def weights_from(
        self, odds: Odds, sums: WorkSums, feedback: Feedback, facts: dict[str, Any]
    ) -> PropensityWeights:
        weights = PropensityWeights.of(odds, sums, feedback, facts)
        if self.allows_for_bias:
            weights.allowance = ImbalanceRegression(odds).bias(sums, self.fit.regressors.free)
        return weights

    @property
    def failed(self) -> bool:
        return self.obstacle is not None

    def failures(self, plan: Plan) -> list[Failure]:
        return [self.obstacle.failure(plan)] if self.obstacle else []

    def weights(self) -> PropensityWeights:
        assert self.result is not None
        return self.result


@dataclass
class Ipw(PropensityFit):
    """One group's inverse propensity weights.

    It fits all rows; then the grid, if tuning; then the folds, if any; then measures the result.
    """

    model: Model | None  # None until tuning has chosen
    tuning: list[dict[str, Any]] = field(default_factory=list)
    history: list[float] = field(default_factory=list)
    origin: LogisticFit | None = None  # the first fit, which the later ones start from

    @classmethod
    def start(cls, plan: Plan, group: Group) -> "Ipw":
        settings, sample = cast(BaselineSettings, plan.settings), plan.sample(group)
        model = Model(settings.penalty_c, settings.l1_ratio or 0.0, settings.folds or 1)
        _check_size(plan, model, settings.tune)
        first = _GRID_START if settings.tune else dataclasses.replace(model, folds=1)
        regressors = Regressors.of(plan, group, penalised=first.penalty_c is not None)
        folds = Folds.of([first], plan.settings.seed)
        # The last scan measures the Hessian anyway, so in memory the fit needs little of it,
        # unless the lasso does or other fits will borrow it.
        needed = model != first or model.l1_ratio or plan.settings.bootstrap
        policy = "quasi-newton" if plan.in_memory and not needed else "updated"
        fit = LogisticFit.start(Arms.of(plan.estimand, sample), regressors, folds, policy)
        allows_for_bias = settings.variance == "auto" and not settings.doubly_robust
        job = cls(
            fit,
            None if settings.tune else model,
            allows_for_bias=allows_for_bias and bool(plan.roles.outcomes),
        )
        if first.penalty_c is None:
            job.obstacle = separation.by_one_feature(plan.estimand, sample, plan.design.balanced)
        return job

    @property
    def odds(self) -> Odds:
        fit = self.fit
        return Odds(fit.arms, fit.folds, fit.solver.dual, slopes=self.model is not None)

    def work(self) -> Work:
        if self.obstacle or self.result:
            return {}
        if work := self.fit.work():
            return work
        if self.model is None:
            return self.odds.work()
        work = merge(self.fit.curvature_work(), self.weighing_work(self.odds))
        if self.model.penalty_c is None:
            for measures in work.values():
                measures["certain"] = Certain(self.fit.arms.scaler, self.fit.solver.dual)
        return dict(work)

    def update(self, sums: WorkSums) -> None:
        if len(self.fit.solver.members):
            self.fit.update(sums)
            self.history.append(self.fit.solver.imbalances[-1])
            if self.origin is None and not len(self.fit.solver.members):
                self._vary()
        elif self.model is None:
            self._choose(sums)
        else:
            self._finish(sums)

    def _vary(self) -> None:
        first = self.fit
        if self.model is None:
            self.origin = first
            self.fit = first.varied(Folds.of(GRID, first.folds.seed), _GRID_PRECISION)
        elif self.model.folds > 1:
            self.origin = first
            self.fit = first.varied(Folds.of([self.model], first.folds.seed))

    def _choose(self, sums: WorkSums) -> None:
        """The model with the lowest mean absolute standardised difference."""
        assert self.origin is not None
        totals, free = self.odds.totals(sums), self.fit.regressors.free[1:]
        means = totals[..., 1:] / totals[..., :1]
        imbalance = np.abs(means[:, 1] - means[:, 0]) @ free / max(free.sum(), 1)
        imbalance[~self.fit.solved] = np.inf
        self.tuning = [
            _facts(model) | {"mean_abs_smd": smd if np.isfinite(smd) else None}
            for model, smd in zip(GRID, imbalance.tolist(), strict=True)
        ]
        self.model = GRID[int(imbalance.argmin())]
        self.fit = self.origin.varied(Folds.of([self.model], self.fit.folds.seed))

    def _finish(self, sums: WorkSums) -> None:
        assert self.model is not None
        fit, probed = self.fit, self.fit.probed(sums)
        assert probed.hessian is not None
        self.obstacle = obstacle_to(fit, probed.total[:, 0], probed.hessian, sums)
        if self.obstacle is None:
            facts = _facts(self.model) | ({"tuning": self.tuning} if self.tuning else {})
            feedback = _feedback(fit, probed, self.odds.sensitivity(sums))
            self.result = self.weights_from(self.odds, sums, feedback, facts)

    def imbalances(self) -> dict[int, list[float]]:
        return dict.fromkeys(self.fit.arms.estimand.fitted, self.history)

    def refit(self, multipliers: Multipliers, tallies: dict[int, Tally]) -> Refit:
        assert self.model is not None
        folds = Folds.of([self.model] * multipliers.count, self.fit.folds.seed, multipliers)
        return IpwRefit(self.fit.varied(folds, REPLICATE_PRECISION), plain_means(tallies))


@dataclass
class IpwRefit(Refit):
    """The propensity model fitted again in every replicate."""

    fit: LogisticFit
    found: Array  # (replicates, 2, k)
    done: bool = False

    @property
    def odds(self) -> Odds:
        return Odds(self.fit.arms, self.fit.folds, self.fit.solver.dual)

    def work(self) -> Work:
        return {} if self.done else self.fit.work() or self.odds.work()

    def update(self, sums: WorkSums) -> None:
        if len(self.fit.solver.members):
            self.fit.update(sums)
            return
        fitted = list(self.fit.arms.estimand.fitted)
        with np.errstate(invalid="ignore"):  # a replicate whose odds all vanish has failed
            self.found[:, fitted] = self.odds.means(sums)[:, fitted]
        self.found[~self.fit.solved], self.done = np.nan, True

    def means(self) -> Array:
        return self.found


def plain_means(tallies: dict[int, Tally]) -> Array:
    return np.stack([tallies[arm].outcomes / tallies[arm].mass[:, None] for arm in LOSS], axis=1)


def obstacle_to(
    fit: LogisticFit, gradients: Array, hessians: Array, sums: WorkSums
) -> Obstacle | None:
    """What is wrong with a fit that has stopped, given its last scan."""
    fitted, free = fit.arms.estimand.fitted, fit.regressors.free
    if fit.folds.models[0].penalty_c is None:
        certain = over_arms(sums, "certain")
        for (fold, dual), arm in itertools.product(enumerate(fit.solver.dual), fitted):
            at = (dual, gradients[fold], hessians[fold])
            if obstacle := separation.by_many_features(arm, certain[fold, arm], *at, free):
                return obstacle
    return None if fit.solved.all() else Obstacle(fitted[0], [])


def _feedback(fit: LogisticFit, probed: Sums, sensitivity: Array) -> ScoreFeedback:
    assert probed.hessian is not None
    problem, duals, adjoints = fit.solver.problem, fit.solver.dual, np.zeros_like(sensitivity)
    for fold, dual in enumerate(duals):
        if not adjoints.size:  # there are no outcomes
            break
        # A coefficient that the lasso holds at 0 does not respond to a small change in the data.
        moves = problem.free & ((problem.slack[fold] == 0) | (dual != 0))
        hessian = probed.hessian[fold] + np.diag(problem.ridge[fold])
        adjoints[fold] = solve_on(hessian, moves, sensitivity[fold])
    center = np.einsum("fmp,fp->m", adjoints, probed.total[:, 0]) / fit.arms.masses.sum()
    return ScoreFeedback(duals, adjoints, training_masses(fit.arms, fit.folds), center)


def _facts(model: Model) -> dict[str, Any]:
    return {
        "penalty_c": model.penalty_c,
        "l1_ratio": None if model.penalty_c is None else model.l1_ratio,
        "folds": model.folds if model.folds > 1 else None,
    }


def _check_size(plan: Plan, model: Model, tune: bool) -> None:
    groups, width = len(plan.groups), len(plan.design.names)
    folds = max(point.folds for point in (GRID if tune else [model]))
    members = folds * (plan.settings.bootstrap or 1)
    if tune:
        members = max(members, sum(point.folds for point in GRID))
    if groups * members * width > _MOST_DUALS or groups * folds * width**2 > _MOST_HESSIAN_CELLS:
        raise InputError(
            f"--method ipw would fit {groups * members:,} models of {width:,} features at once. "
            f"The limits are {_MOST_DUALS:,} coefficients, and {_MOST_HESSIAN_CELLS:,} for groups "
            "x folds x features^2: use fewer groups, folds, replicates or features."
        )
