"""One arm's fitted weights, as a formula that any worker can apply to its rows."""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Rows, Scaler
from counterpoise.methods.leverage import Leverage
from counterpoise.methods.masses import ArmMasses
from counterpoise.solvers import ONLY, link_for


@dataclass
class ArmRows:
    """What an arm's fit says of n of its rows."""

    weights: Array  # (n,)
    predicted: Array  # (k, n): z . beta
    total: Array  # (p,): sum w z
    leverage: Array | None  # (n,)
    effective: Array  # (n,): the weights, with what a correction adds to each row's part


@dataclass
class ArmWeights:
    """One arm's duals over p features, with its regression of k outcomes on them."""

    link: str
    scaler: Scaler
    masses: ArmMasses
    dual: Array  # (p,)
    total: Array  # (p,): sum w z, whose first entry the weights are divided by
    target: Array  # (p,)
    beta: Array  # (k, p)
    residual_mean: Array  # (k,): sum w e, which is 0 unless a cap binds
    lever: Array | None  # (p,), if the regression corrects an imbalance
    uncorrected: bool = False  # one is left, but the regression has too few rows to correct it
    leverage: Leverage | None = None  # if the errors are corrected for it
    effective_rows: float = 0.0  # Kish's, if there are outcomes

    @property
    def mean(self) -> Array:
        """Sum w y, as sum w e + (sum w z) . beta, less the bias."""
        return np.asarray(self.residual_mean + self.beta @ self.total / self.total[0] - self.bias)

    @property
    def bias(self) -> Array:
        """(k,): what the imbalance adds to sum w y, if that is corrected."""
        if self.lever is None:
            return np.zeros(len(self.beta))
        return np.asarray(self.beta @ (self.total / self.total[0] - self.target))

    def record(self) -> dict[str, object]:
        """The duals in the columns' own units, for a later warm start."""
        slopes, centers = self.dual[1:] / self.scaler.scale, self.scaler.center
        return {"link": self.link, "intercept": self.dual[0], "centers": centers, "slopes": slopes}

    def predict(self, rows: Rows) -> tuple[Array, Array]:
        """The weights (n,) and z . beta (k, n) alone."""
        indices = rows.scaled(self.scaler).index(np.vstack([self.dual, self.beta]))
        mass = self.masses.of(rows, ONLY)(slice(None)) / self.total[0]
        return link_for(self.link, self.masses.caps(rows)).slope(indices[0]) * mass, indices[1:]

    def apply(self, rows: Rows) -> ArmRows:
        rows = rows.scaled(self.scaler)
        mass_of, caps = self.masses.of(rows, ONLY), self.masses.caps(rows)
        weights, curvature, effective = np.empty((3, rows.size))
        count, levers = len(self.beta), [] if self.lever is None else [self.lever]
        predicted = np.empty((count, rows.size))

        def weigh(span: slice, indices: Array) -> Array:
            link, mass = link_for(self.link, caps, span), mass_of(span) / self.total[0]
            slope = link.slope(indices[0])
            weights[span], predicted[:, span] = slope * mass, indices[1 : 1 + count]
            if self.leverage or levers:
                curvature[span] = link.curvature(indices[0], slope) * mass
            if levers:
                effective[span] = weights[span] + curvature[span] * indices[-1]
            return weights[None, span]

        total = rows.sweep(np.vstack([self.dual, self.beta, *levers]), weigh)[0]
        leverage = None
        if self.leverage:
            leverage = self.leverage.of_rows(rows, self.scaler, weights, curvature)
        return ArmRows(weights, predicted, total, leverage, effective if levers else weights)

    def through_beta(self, rows: Rows) -> Array:
        """(k, n): for each unit of a row's mass, what it adds to the mean by the correction."""
        found, masses = self.apply(rows), rows.masses
        part = np.divide(found.effective - found.weights, masses, where=masses > 0, out=0 * masses)
        return np.asarray(part * (rows.outcomes - found.predicted))
