"""The search in one arm: passes that propose candidates on the sample, and then test them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel.additions import INDEX, STEP
from counterpoise.data.kernel.blocks import combinations
from counterpoise.refine.arm_sample import ROWS_PER_ADDED, ArmSample, SearchScope
from counterpoise.refine.candidates import Candidates, Families, Knots
from counterpoise.refine.formulas import Formula, Formulas
from counterpoise.refine.sample import SampledRows
from counterpoise.refine.selection import Selection
from counterpoise.refine.stepwise import CrossSums, Stepwise

LARGEST = 1e20  # of a factor's spread or its reciprocal, so that no product's square overflows
_SCREENED_CELLS, _FEWEST_SCREENED, _MOST_SCREENED = 500_000, 32, 100  # covariates times rows
_PARENTS = 24  # of the covariates, that the screen multiplies by every factor
_OUTCOMES = 3  # that one pass looks at
_SCARCE, _FAR_OUT = 0.2, 10.0  # a step's cost, and its textbook t statistic
_REACHES = (4, 2, 1, 1)  # of the knots' moves, in successive passes


class ArmSearch(ArmSample):
    """The candidates on a scope's sample, and the present regression on some of them."""

    def __init__(
        self, scope: SearchScope, sample: SampledRows, features: Array, formulas: Formulas
    ) -> None:
        super().__init__(scope, sample, features, formulas)
        self.knots = Knots(self.rows.frequency)
        self.fit: Stepwise
        self._indices: dict[int, int | None] = {}
        self.tested: Families = {}
        self.numbers: list[int] = []  # of the lines after the intercept
        self.lines = np.ones((1, len(self.signed)))
        self.centers = np.zeros(0)

    @cached_property
    def candidates(self) -> Candidates:
        count = int(np.clip(_SCREENED_CELLS // len(self.signed), _FEWEST_SCREENED, _MOST_SCREENED))
        order = np.argsort(-self._importance(), kind="stable")
        if len(order) > count:
            curved = np.argsort(-self.curvature(), kind="stable")[: count // 3]
            order = np.array(list(dict.fromkeys([*order[: count // 3], *curved, *order]))[:count])
        order = np.array(
            list(dict.fromkeys([*self.line_of[[*self.outlying, *self.scope.suspects]], *order]))
        )
        covariates = self.features[order].tolist()
        self.knots.learn(covariates, self.rows.values[order])
        return Candidates(self.formulas, self.knots, covariates, len(self.features), self.own)

    def outlier_caps(self) -> Families:
        return {n: f for one in self.outlying for n, f in self.candidates.outliers(one).items()}

    def admit_suspects(self) -> None:
        """Choose the covariates again, now that the scope has suspects."""
        vars(self).pop("candidates", None)

    def run(self, known: Families, passes: int) -> None:
        """`known` has what other searches chose, which this one prefers to anything similar."""
        scope = self.scope
        scope.fixed = sorted(self.candidates.covariates)
        self.indices(range(min(len(self.residuals), _OUTCOMES + 1)))
        self.test(self.outlier_caps() | dict.fromkeys(known, 1.0))
        factors = self._standardised(self.evaluate(self.candidates.factors))
        for count in range(passes):
            before, variances = set(scope.chosen), self.fit.variances
            self.test(self._proposals(factors, count))
            gain = self.observations * np.log(variances / self.fit.variances).max()
            if set(scope.chosen) <= before or (count > 1 and gain < 30):
                return

    def _proposals(self, factors: Array, count: int) -> Families:
        scope, candidates = self.scope, self.candidates
        model = [*scope.fixed, *scope.chosen]
        lines = self._standardised(self.evaluate(model))
        intercept = np.float32(np.sqrt(self.rows.frequency / self.observations))
        responses = self._responses()
        found = candidates.screen_bends(factors, np.vstack([intercept, lines]), responses)
        outcomes = self._outcomes(factors, responses[:-1], count)
        parents = [*candidates.covariates[:_PARENTS], *scope.chosen]
        lines = lines[[model.index(parent) for parent in parents]] / np.sqrt(
            self.rows.frequency, dtype=np.float32
        )
        found |= candidates.screen_products(factors, parents, lines, responses[outcomes])
        if count < 2:
            found |= candidates.screen_products(factors, parents, lines, responses[-1:])
        for index in self.indices(outcomes):
            found |= candidates.curves(index)
        return found | candidates.neighbours(scope.chosen, _REACHES[count % len(_REACHES)])

    def _responses(self) -> Array:
        """(k + 1, n): the residuals and the imbalance that are left, as if of unit variance."""
        fitted, own = self.fit.coefficients() @ self.lines[:, : self.own], self.own
        responses, roots = np.zeros((len(fitted), len(self.signed))), np.sqrt(self.rows.frequency)
        responses[:-1, :own] = (self.residuals - fitted[:-1]) / np.sqrt(self.fit.variances)[:, None]
        responses[-1] = self.signed / self.rows.frequency
        responses[-1, :own] -= fitted[-1]
        responses *= roots
        responses[-1] *= np.sqrt(self.observations) / (np.linalg.norm(responses[-1]) + 1e-300)
        return responses.astype(np.float32)

    def _outcomes(self, factors: Array, residuals: Array, count: int) -> list[int]:
        """Those whose residuals look the least like noise, and one more in turn."""
        if len(residuals) <= _OUTCOMES + 1:
            return list(range(len(residuals)))
        order = np.argsort(-np.abs(factors @ residuals.T).max(axis=0).round(2), kind="stable")
        return [*order[:_OUTCOMES], order[_OUTCOMES + count % (len(order) - _OUTCOMES)]]

    def indices(self, outcomes: Sequence[int]) -> list[int]:
        """The selection index and these outcomes' predictions, which join the fixed lines."""
        for outcome in [-1, *outcomes]:
            if outcome not in self._indices:
                self._indices[outcome] = self._index(outcome)
        numbers = [n for own in [-1, *outcomes] if (n := self._indices[own]) is not None]
        self.scope.fixed = list(dict.fromkeys([*self.scope.fixed, *numbers]))
        return numbers

    def _index(self, outcome: int) -> int | None:
        """A prediction is in its outcome's units, and the selection index (-1) is standardised."""
        if self.scope.selection is None or self.scope.predictions is None:
            return None
        slopes = self.scope.selection if outcome < 0 else self.scope.predictions[outcome]
        values = slopes @ self.rows.values
        (mean, level), (spread, _) = self._moments(np.array([values, self.rows.outcomes[outcome]]))
        if not spread > 1e-12 * abs(mean):
            return None
        standardised = outcome < 0 or not 1 / LARGEST < spread < LARGEST
        level, scale = (0, spread) if standardised else (level, 1.0)
        coefficients = np.append(level - mean / scale, slopes / scale).tolist()
        label, sources = self.scope.labels[outcome], tuple(self.features.tolist())
        number = self.formulas.add(Formula(INDEX, sources, tuple(coefficients), label))
        self.knots.learn([number], coefficients[0] + values[None] / scale)
        return number

    def test(self, proposals: Families) -> None:
        """On the sample."""
        families = self.scope.chosen | {
            n: f for n, f in proposals.items() if n not in self.scope.chosen
        }
        self.lay_out([*self.scope.fixed, *families])
        sums = CrossSums.of(self.lines, self.residuals, self.rows.frequency, self.signed)
        self.select(sums, families)

    def runners_up(self, count: int) -> Families:
        """Of the last test."""
        sizes = self.fit.statistics().max(axis=1) * ~self.fit.chosen
        best = np.argsort(-sizes.round(4), kind="stable")[:count]
        return dict(list(self.tested.items())[i] for i in best if sizes[i])

    def lay_out(self, numbers: list[int], centers: Array | None = None) -> None:
        values = self.evaluate(numbers)
        self.numbers = numbers
        self.centers = values[:, : self.own].mean(axis=1) if centers is None else centers
        self.lines = np.empty((1 + len(numbers), len(self.signed)))
        self.lines[0] = 1
        np.subtract(values, self.centers[:, None], out=self.lines[1:])

    def select(self, sums: CrossSums, families: Families, tails: Array | None = None) -> None:
        """From the sums of the lines that are laid out, the last of which are these candidates.

        `tails` is `CensusSums.tails`, if the sums are of more rows than the sample's.
        """
        scope, numbers, self.tested = self.scope, list(families), families
        variances = self._moments(self.rows.outcomes)[1] ** 2
        self.fit = fit = Stepwise(sums, len(self.numbers) - len(numbers), variances)
        for number in scope.chosen:
            fit.include(numbers.index(number))
        trusted = self.outlier_caps()  # outliers are too few for a robust test

        def inflation(feature: int, outcome: int) -> float:
            if numbers[feature] in trusted or self._stands_out(feature, outcome):
                return 1.0
            remainder, fitted = fit.coefficients_without(feature, outcome)
            found = self._inflation(remainder, fitted, outcome)
            if tails is None:
                return found
            outlying = remainder @ tails[outcome % len(tails)] @ remainder
            return max(found, float(outlying / (remainder @ sums.gram @ remainder)))

        sizes = np.array(list(families.values()), float)
        simple = np.array([len(set(self.formulas.roots(n))) == 1 for n in numbers], bool)
        Selection(fit, sizes, simple, inflation).run(
            min(scope.most, int(fit.rows // ROWS_PER_ADDED))
        )
        scope.chosen = {numbers[i]: float(sizes[i]) for i in np.flatnonzero(fit.chosen)}
        scope.shifts = fit.shifts()

    def _stands_out(self, feature: int, outcome: int) -> bool:
        """A step that a few of the arm's rows take, and much of the target, to far other outcomes.

        No robust test can pass on so few rows. But those of a skewed outcome's outliers that
        happen to lie just where the arms hardly overlap are rarer than such steps.
        """
        formula = self.formulas.get(list(self.tested)[feature])
        if formula is None or formula.kind != STEP or self.fit.costs()[feature] < _SCARCE:
            return False
        return bool(self.fit.statistics()[feature, outcome] > _FAR_OUT**2)

    def _inflation(self, remainder: Array, fit: Array, outcome: int) -> float:
        """For noise that is larger where the feature is, or that a cluster's rows share."""
        used, frequency = (
            np.flatnonzero((remainder != 0) | (fit != 0)),
            self.rows.frequency[: self.own],
        )
        coefficients = np.array([remainder, fit])[:, used]
        feature, fitted = combinations(coefficients, self.lines[used, : self.own])
        residual = (self.residuals[outcome] - fitted) / np.sqrt(self.fit.variances[outcome])
        terms = feature * residual
        variance = terms**2 @ frequency
        if self._clusters is not None:
            variance = max(
                variance, np.square(np.bincount(self._clusters, terms * frequency)).sum()
            )
        textbook = (feature**2 @ frequency) * (residual**2 @ frequency) / self.observations
        return float(variance / textbook) if textbook > 0 else 1.0
