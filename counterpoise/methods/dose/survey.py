"""What the search for features needs of a dose's study. It comes before any weights are fitted.

The search looks at what an unweighted regression on the curve's basis and the features leaves of
the outcomes. To it, a feature is out of balance if it is correlated with the powers of the dose.
"""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Group, Rows
from counterpoise.estimands.estimand import TREATED
from counterpoise.methods import Applied, Measure, Method, Weights, Work, WorkSums
from counterpoise.methods.dose.bases import DoseBasis
from counterpoise.methods.dose.plan import DosePlan
from counterpoise.methods.dose.response import Response, ResponseSums
from counterpoise.methods.dose.terms import DoseTerms
from counterpoise.solvers import solve_on


@dataclass
class SurveySums:
    """The normal equations of the dose and of the outcomes, under the rows' shares s of mass."""

    gram: Array  # (P, P)
    with_dose: Array  # (p,): sum s d z
    response: ResponseSums


@dataclass
class SurveyMeasure(Measure):
    """Takes the `SurveySums`, of the outcomes less their plain means."""

    terms: DoseTerms
    basis: DoseBasis
    mass: float
    plain: Array
    products: bool  # whether the dose times the features are regressors too

    def measure(self, rows: Rows) -> SurveySums:
        whole, shares = self.terms.of(rows), rows.masses[None] / self.mass
        if self.products:
            gram = whole.grams(shares)[0]
        else:
            gram = np.pad(whole.plain.grams(shares)[0], (0, 1 + rows.width))
        sums = ResponseSums.of(self.basis, whole, shares[0], rows.outcomes - self.plain[:, None])
        return SurveySums(gram, whole.plain.total(shares * whole.powers[1])[0], sums)


@dataclass
class SurveyWeights(Weights):
    """Each row's own share, with the regression's residuals."""

    survey: SurveyMeasure
    response: Response
    selection: Array  # (p,): the dose's regression on z

    def apply(self, rows: Rows) -> Applied:
        whole, shares = self.survey.terms.of(rows), rows.masses / self.survey.mass
        residuals = self.response.residuals(whole, rows.outcomes - self.survey.plain[:, None])
        target = shares * whole.powers.sum(axis=0)
        return Applied(shares, np.zeros(0), residuals=residuals, target=target)

    def indices(self, arm: int) -> dict[int | None, Array]:
        scale = self.survey.terms.scaler.scale
        lines: dict[int | None, Array] = {None: self.selection}
        lines |= enumerate(self.response.coefficients[:, self.response.size :])
        return {name: line[1 : 1 + len(scale)] / scale for name, line in lines.items()}


@dataclass
class DoseSurvey(Method):
    """One group's unweighted regressions, which take one scan."""

    measure: SurveyMeasure
    independent: Array  # (p,) bool
    result: SurveyWeights | None = None

    @classmethod
    def start(cls, plan: DosePlan, group: Group) -> "DoseSurvey":
        totals = plan.sample(group).totals[TREATED]
        terms = plan.terms(group)
        basis = plan.bases(group)[-1]
        measure = SurveyMeasure(
            terms, basis, totals.mass, totals.outcomes / totals.mass, plan.narrow
        )
        return cls(measure, plan.independent(group))

    def work(self) -> Work:
        return {} if self.result else {TREATED: {"survey": self.measure}}

    def update(self, sums: WorkSums) -> None:
        found: SurveySums = sums[TREATED]["survey"]
        survey, free, width = self.measure, self.independent, len(self.independent)
        used = np.append(free, free & survey.products) & (survey.terms.pairs[1] > 0)
        response = Response.fit(survey.basis, survey.terms, used, found.gram, found.response)
        selection = solve_on(found.gram[:width, :width], free, found.with_dose[None])[0]
        self.result = SurveyWeights(survey, response, selection)

    def weights(self) -> SurveyWeights:
        assert self.result is not None
        return self.result
