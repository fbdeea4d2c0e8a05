"""A dose's weights fitted again in every replicate, with the slope and the curve under them.

The coefficients of the dose are solved for again, and the features' take one Newton step. Under
exact balance the slope does not depend on those, so it is the replicate's own.
"""

from dataclasses import dataclass, replace

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Rows
from counterpoise.estimands.estimand import TREATED
from counterpoise.methods import Measure, Refit, Work, WorkSums
from counterpoise.methods.dose.distribution import doses_of
from counterpoise.methods.dose.measures import DoseProbe, DoseWeighting, PartsMeasure
from counterpoise.methods.dose.terms import DosePowers, DoseRows
from counterpoise.methods.dose.weights import DoseWeights, part_size
from counterpoise.methods.doubly_robust.regression import WithOutcomes
from counterpoise.methods.replicates import Multipliers, Tally, TallyMeasure
from counterpoise.solvers import SOLVED, HessianPolicy, Newton

_PRECISION, _ROUNDS = 1e-6, 60
_AMPLE = 300  # rows for each term, from which the fit's Hessian serves every replicate
_NARROW = 50  # terms, up to which each can afford its own otherwise


@dataclass
class TallyPowers(Measure):
    """A `Tally` whose outcomes are the powers of the dose."""

    powers: DosePowers
    multipliers: Multipliers

    def measure(self, rows: Rows) -> Tally:
        changed = WithOutcomes(rows, lambda part: self.powers.at(doses_of(part)))
        return TallyMeasure(self.multipliers, None).measure(changed)


@dataclass
class TallyResponses(PartsMeasure):
    """For each regression, sum w L (B, e) in every replicate: (replicates, J, J + k)."""

    fitted: DoseWeights
    weighting: DoseWeighting

    @property
    def size(self) -> int:
        responses = self.fitted.responses
        return part_size(responses, max(len(self.weighting.duals), responses[-1].size ** 2))

    def of_part(self, rows: DoseRows) -> dict[int, Array]:
        weights, sums = self.weighting.of(rows)[0], {}
        for i, response in enumerate(self.fitted.responses):
            found = response.at(rows, rows.outcomes - self.fitted.plain[:, None])
            products = found.levers[:, None] * np.vstack([found.basis, found.residuals])
            total = weights @ products.reshape(-1, rows.size).T
            sums[i] = total.reshape(len(weights), response.size, -1)
        return sums


@dataclass
class DoseRefit(Refit):
    """A dose's bootstrap: a scan for the targets, the solver's, and one for the regressions."""

    fitted: DoseWeights
    solver: Newton  # the fit's own, until the targets are known
    hessian: Array
    multipliers: Multipliers
    tally: Tally
    weighting: DoseWeighting | None = None
    found: Array | None = None

    def work(self) -> Work:
        weighting = self.weighting
        measure: Measure
        if weighting is None:
            measure = TallyPowers(self.fitted.weighting.terms.powers, self.multipliers)
            return {TREATED: {"powers": measure}}
        if len(self.solver.members):
            measure = DoseProbe(self.solver.probe(), weighting.terms, weighting.masses)
            return {TREATED: {"probe": measure}}
        if self.found is None:
            measure = TallyResponses(self.fitted, replace(weighting, duals=self.solver.dual))
            return {TREATED: {"responses": measure}}
        return {}

    def update(self, sums: WorkSums) -> None:
        ((name, found),) = sums[TREATED].items()
        if name == "powers":
            self._start_solver(found.outcomes / found.mass[:, None])
        elif name == "probe":
            self.solver.update(found)
        else:
            self._regress(found)

    @property
    def _features(self) -> Array:
        """(replicates, p): the means of z."""
        assert self.tally.total is not None
        return np.asarray(self.tally.total / self.tally.total[:, :1])

    def _start_solver(self, powers: Array) -> None:
        fit, problem, count = self.fitted.weighting, self.solver.problem, self.multipliers.count
        power, feature = fit.terms.pairs
        problem = replace(
            problem,
            target=powers[:, power] * self._features[:, feature],
            slack=np.tile(problem.slack, (count, 1)),
            ridge=np.tile(problem.ridge, (count, 1)),
            precision=_PRECISION,
            floor=-np.inf,
        )
        rows, width = self.solver.policy.rows, len(power)
        policy = HessianPolicy("borrowed", rows, width, count)
        policy = policy.exact_if(rows < _AMPLE * width and width <= _NARROW)
        self.solver = Newton.start(
            problem, policy, fit.duals[0], hessian=self.hessian, max_rounds=_ROUNDS
        )
        norm = fit.masses.norm * self.tally.mass / self.fitted.total_mass
        self.weighting = replace(
            fit, masses=replace(fit.masses, norm=norm, multipliers=self.multipliers)
        )

    def _regress(self, sums: dict[int, Array]) -> None:
        alphas, solved = [], self.solver.status == SOLVED
        for i, response in enumerate(self.fitted.responses):
            totals = np.where(solved[:, None, None], sums[i], 0)
            change = (
                np.linalg.pinv(totals[..., : response.size], 1e-8) @ totals[..., response.size :]
            )
            change += np.moveaxis(
                response.through_means(lambda duals: duals @ self._features.T), 2, 0
            )
            alphas.append(response.alpha + change)
        self.found = np.where(solved[:, None, None], self.fitted.reported(alphas), np.nan)

    def means(self) -> Array:
        assert self.found is not None
        return self.found
