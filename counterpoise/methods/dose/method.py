"""The method for a dose: fit the weights, then the slope and the curve under them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Group
from counterpoise.estimands.estimand import TREATED
from counterpoise.methods import Failure, Method, Plan, Refit, Work, WorkSums
from counterpoise.methods.dose.balancing import DoseBalancing
from counterpoise.methods.dose.bases import DoseBasis
from counterpoise.methods.dose.measures import DoseWeighting, PartsMeasure
from counterpoise.methods.dose.plan import DosePlan
from counterpoise.methods.dose.refit import DoseRefit
from counterpoise.methods.dose.response import Response, ResponseSums
from counterpoise.methods.dose.terms import DoseRows
from counterpoise.methods.dose.weights import DoseWeights, part_size
from counterpoise.methods.replicates import Multipliers, Tally
from counterpoise.solvers import solve_on

_SINGLE_FROM = 5e10  # rows x terms^2, from which the Gram matrix is taken in float32
_SINGLE_ROUNDING = 1e-6


@dataclass
class NormalSums:
    """The terms' Gram matrices under the weights and under the curvatures, and the regressions'."""

    grams: Array  # (1 or 2, P, P)
    responses: dict[int, ResponseSums]


@dataclass
class MeasureResponses(PartsMeasure):
    """Takes the `NormalSums`, of the outcomes less their plain means."""

    weighting: DoseWeighting
    bases: list[DoseBasis]
    plain: Array
    single: bool

    def of_part(self, rows: DoseRows) -> NormalSums:
        both, outcomes = np.vstack(self.weighting.of(rows)), rows.outcomes - self.plain[:, None]
        grams = rows.grams(both[: 1 if self.weighting.exponential else 2], single=self.single)
        sums = [ResponseSums.of(basis, rows, both[0], outcomes) for basis in self.bases]
        return NormalSums(grams.astype(float), dict(enumerate(sums)))


@dataclass
class MeasureResiduals(PartsMeasure):
    """For each regression: sum w e (B, terms), which refines it, and sum q G'' L e terms."""

    weighting: DoseWeighting
    responses: list[Response]
    plain: Array

    @property
    def size(self) -> int:
        return part_size(self.responses)

    def of_part(self, rows: DoseRows) -> dict[tuple[int, str], Array]:
        (weights, curvatures), sums = self.weighting.of(rows), {}
        for i, response in enumerate(self.responses):
            found = response.at(rows, rows.outcomes - self.plain[:, None])
            weighted = found.residuals * weights
            lines = np.vstack([weighted, found.direct.reshape(-1, rows.size) * curvatures])
            moment, sums[i, "gradient"] = np.split(rows.total(lines), [len(weighted)])
            sums[i, "moment"] = np.hstack([weighted @ found.basis.T, moment])
        return sums


@dataclass
class DoseMethod(Method):
    """One group's weights, slope and curve.

    After the weights' own scans it takes one for the regressions and one for their errors.
    """

    balancing: DoseBalancing
    bases: list[DoseBasis]  # the line, then any spline
    mass: float
    plain: Array  # (k,): the mean outcomes
    independent: Array  # (p,) bool
    hessian: Array | None = None
    responses: list[Response] = field(default_factory=list)
    done: bool = False

    @classmethod
    def start(cls, plan: DosePlan, group: Group) -> "DoseMethod":
        totals, balancing = plan.sample(group).totals[TREATED], DoseBalancing.start(plan, group)
        plain = totals.outcomes / totals.mass
        return cls(balancing, plan.bases(group), totals.mass, plain, plan.independent(group))

    @property
    def failed(self) -> bool:
        return self.balancing.failed

    @property
    def _single(self) -> bool:
        solver = self.balancing.solver
        return solver.curvature.single and solver.policy.rows * solver.dual.size**2 > _SINGLE_FROM

    def work(self) -> Work:
        if measures := self.balancing.measures():
            return {TREATED: measures}
        if self.failed or self.done or not len(self.plain):
            return {}
        weighting = self.balancing.weighting
        if self.responses:
            return {TREATED: {"residuals": MeasureResiduals(weighting, self.responses, self.plain)}}
        return {
            TREATED: {"normal": MeasureResponses(weighting, self.bases, self.plain, self._single)}
        }

    def update(self, sums: WorkSums) -> None:
        found: dict[str, Any] = sums[TREATED]
        if "normal" in found:
            self._regress(found["normal"])
        elif "residuals" in found:
            self._finish(found["residuals"])
        else:
            self.balancing.update(found)

    def _regress(self, sums: NormalSums) -> None:
        """Products with the dose would change what the line's slope means, so it has none."""
        terms, regressors = self.balancing.terms, np.tile(self.independent, 2)
        (power, feature), grams = terms.pairs, sums.grams
        if self._single:
            grams = grams * (1 + _SINGLE_ROUNDING * np.eye(len(power)))
        used = np.pad(regressors, (0, terms.higher.shape[1]), constant_values=True) & (feature > 0)
        self.hessian = grams[-1]
        self.responses = [
            Response.fit(
                basis, terms, used & (power == 0) if i == 0 else used, grams[0], sums.responses[i]
            )
            for i, basis in enumerate(self.bases)
        ]

    def _finish(self, sums: dict[tuple[int, str], Array]) -> None:
        hessian = self.hessian + np.diag(self.balancing.solver.problem.ridge[0])
        for i, response in enumerate(self.responses):
            response.coefficients = response.coefficients + sums[i, "moment"] @ response.inverse
            response.adjoints = solve_on(hessian, self.balancing.binding, sums[i, "gradient"])
        self.done = True

    def imbalances(self) -> dict[int, list[float]]:
        return {TREATED: self.balancing.solver.imbalances}

    def failures(self, plan: Plan) -> list[Failure]:
        return [self.balancing.failure(plan)] if self.failed else []

    def weights(self) -> DoseWeights:
        balancing = self.balancing
        return DoseWeights(
            balancing.weighting,
            self.responses,
            self.mass,
            self.plain,
            balancing.missed,
        )

    def refit(self, multipliers: Multipliers, tallies: dict[int, Tally]) -> Refit:
        assert self.hessian is not None
        return DoseRefit(
            self.weights(), self.balancing.solver, self.hessian, multipliers, tallies[TREATED]
        )
