"""A dose's fitted weights and regressions, and each row's influence on their coefficients.

In place of a line for each arm, `means` and the influences have a line for each coefficient: the
mean outcome, the slope for one unit of dose, and then the spline's.
"""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Rows
from counterpoise.methods import Applied, Weights
from counterpoise.methods.dose.measures import DoseWeighting
from counterpoise.methods.dose.response import Response
from counterpoise.methods.dose.terms import DoseRows

SLOPE, SPLINE = 1, slice(2, None)  # among the coefficients
_CELLS = 500_000  # of influences, held at once
_MOST_LEVERAGE = 0.9


@dataclass(kw_only=True)
class DoseApplied(Applied):
    """The weights of some rows, and what is needed for the errors."""

    levers: Array  # (coefficients, n): each is the sum of these times the outcomes


@dataclass
class DoseWeights(Weights):
    """One group's weights, with the line's regression and then any spline's."""

    weighting: DoseWeighting
    responses: list[Response]
    total_mass: float
    plain: Array  # (k,): the mean outcomes, which the regressions are taken less
    missed: Array  # (p,): correlations that were out of reach

    def __post_init__(self) -> None:
        self.means = self.reported([response.alpha for response in self.responses])

    @property
    def units(self) -> Array:
        """(coefficients,): what the regressions' own are multiplied by."""
        units = np.ones(sum(response.size for response in self.responses))
        units[SLOPE : SLOPE + 1] = 1 / self.weighting.terms.powers.deviation
        return units

    def reported(self, alphas: list[Array]) -> Array:
        """(..., coefficients, k), from each regression's alpha (..., J, k)."""
        if not alphas:
            return np.zeros((0, 0))
        levels = np.arange(len(self.units)) != SLOPE
        return np.concatenate(alphas, axis=-2) * self.units[:, None] + np.outer(levels, self.plain)

    def apply(self, rows: Rows) -> Applied:
        return self.with_influences(self.weighting.terms.of(rows), corrected=False)

    def with_influences(self, rows: DoseRows, *, corrected: bool) -> DoseApplied:
        """If `corrected`, each residual is what it would be had its row been left out (HC3)."""
        weights, shares = self.weighting.of(rows)[0][0], rows.plain.masses / self.total_mass
        influences, levers = [np.zeros((0, len(self.plain), rows.size))], [np.zeros((0, rows.size))]
        leverage = np.zeros(rows.size)  # in the end, that in the last regression
        for response in self.responses:
            found = response.at(rows, rows.outcomes - self.plain[:, None])
            if corrected:
                leverage = response.leverage(rows, found, weights).clip(0, _MOST_LEVERAGE)
            direct = weights / (1 - leverage)
            influences.append(found.direct * direct + response.influence(rows, weights, shares))
            levers.append(found.levers * weights)
        units = self.units[:, None]
        return DoseApplied(
            weights,
            np.vstack(influences) * units[..., None],
            leverage=leverage,
            levers=np.vstack(levers) * units,
        )


def part_size(responses: list[Response], beside: int = 1) -> int:
    """Rows whose influences, or `beside` other vectors, stay small."""
    lines = sum(response.alpha.size for response in responses)
    return max(_CELLS // max(lines, beside, 20), 512)
