"""The regression behind the standard errors: Hessian . beta = sum q G'' z y.

Weights that were fitted to balance z remove the part of an outcome that z explains, so only the
residual e = y - z . beta adds variance. An approximate Hessian cannot give beta in one solve, so
beta is refined in the scans that the solver's last rounds make anyway.
"""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.features import Frame
from counterpoise.data.rows import Rows
from counterpoise.solvers.problem import ONLY
from counterpoise.solvers.sums import link_for
from counterpoise.studies.masses import ArmMasses
from counterpoise.studies.plan import Measure


@dataclass
class Residuals:
    moment: Array  # (k, p): sum q G'' z e, which is 0 at the solution
    squares: Array  # (k,): sum q G'' e^2
    weighted: Array  # (k,): sum w e


@dataclass
class Projecting(Measure):
    link: str
    dual: Array  # (p,)
    beta: Array  # (k, p)
    frame: Frame
    masses: ArmMasses

    def measure(self, rows: Rows) -> Residuals:
        rows = rows.framed(self.frame)
        mass_of, caps, outcomes = self.masses.of(rows, ONLY), self.masses.caps(rows), rows.outcomes
        squares, weighted = np.zeros(len(self.beta)), np.zeros(len(self.beta))

        def weigh(span: slice, indices: Array) -> Array:
            link, mass = link_for(self.link, caps, span), mass_of(span)
            slope, residual = link.slope(indices[0]), outcomes[:, span] - indices[1:]
            curved = residual * (link.curvature(indices[0], slope) * mass)
            squares[:] += np.vecdot(curved, residual)
            weighted[:] += residual @ (slope * mass)
            return np.asarray(curved)

        with np.errstate(over="ignore", invalid="ignore"):
            moment = rows.sweep(np.vstack([self.dual, self.beta]), weigh)
        return Residuals(moment, squares, weighted)
