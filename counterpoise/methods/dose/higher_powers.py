"""Which features are still correlated with a higher power of the dose, once weighted."""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.design.profile import or_one
from counterpoise.data.kernel.expansion import spans_of
from counterpoise.methods.dose.measures import DoseWeighting, PartsMeasure
from counterpoise.methods.dose.terms import DoseRows, DoseTerms, standardised

_NOTICED = 0.02  # the least correlation that is worth removing
_FEWEST_TERMS, _MOST_TERMS, _TERM_CELLS = 16, 64, 6_000  # wide tables get fewer
_CELLS = 350_000


@dataclass
class PowerCorrelations:
    """The correlation of each power b with each feature z, under weights w that sum to 1."""

    means: Array  # (powers, p): sum w b z
    variances: Array  # (powers, p): sum (w b z)^2, which the means would have by chance

    def needed(self, terms: DoseTerms, balanced: Array) -> Array:
        """(2, m): more terms, for the clearest correlations with the features that are `balanced`.

        A term brings the lower powers of its feature with it, and each of them by itself.
        """
        tested = max(self.means[2:].size, 2)
        clear = self.means**2 > (1 + np.sqrt(2 * np.log(tested))) ** 2 * self.variances
        sizes = np.abs(self.means) * (clear & balanced)
        sizes[:2] = 0
        most = np.clip(_TERM_CELLS // len(balanced), _FEWEST_TERMS, _MOST_TERMS)
        chosen = dict.fromkeys(map(tuple, terms.higher.T.tolist()))
        for at in np.argsort(-sizes, axis=None)[: np.count_nonzero(sizes > _NOTICED)].tolist():
            power, feature = divmod(at, len(balanced))
            more = dict.fromkeys(
                (j, factor) for j in range(2, power + 1) for factor in (0, feature)
            )
            if len(chosen | more) <= most:
                chosen |= more
        return np.array(list(chosen), int).reshape(-1, 2).T[:, terms.higher.shape[1] :]


@dataclass
class WeightReview:
    """What some weights cost in effective rows and in spread of doses, and any correlations."""

    squares: float  # sum w^2
    dose_variance: float  # sum w d^2, of the standardised dose
    correlations: PowerCorrelations | None


@dataclass
class ReviewWeights(PartsMeasure):
    """Takes a `WeightReview`."""

    weighting: DoseWeighting
    correlates: bool

    def of_part(self, rows: DoseRows) -> WeightReview:
        lines = self.weighting.of(rows)[0] * rows.powers
        squares, found = lines**2 / or_one(rows.plain.frequency), None
        if self.correlates:
            means = rows.plain.total(lines)
            found = PowerCorrelations(means, 0 * means)
            for span in spans_of(rows.size, max(_CELLS // means.shape[1], 256)):
                features = standardised(rows.plain.subset(span), self.weighting.terms.scaler)
                found.variances += squares[:, span] @ np.square(features, out=features).T
        return WeightReview(float(squares[0].sum()), float(lines[1] @ rows.powers[1]), found)
