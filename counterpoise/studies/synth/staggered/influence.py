"""The last scan: write the weights, and sum each unit's influence on every average.

With r a unit's residual in a cell, which has n treated units, its influence on an average is the
sum over that one's cells of

    share (r - effect)   where it is treated,   and   -share n w r   where it is a donor.

A unit's parts are added before they are squared, so the errors count the donors that cohorts share,
units that are first donors and then treated, and any correlation over time.
"""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.design.profile import or_one
from counterpoise.estimands.estimand import CONTROL, TREATED
from counterpoise.scan.loop import Request
from counterpoise.scan.merging import merge
from counterpoise.scan.store import Store
from counterpoise.solvers import LINKS
from counterpoise.studies.synth.comparisons import Averages, Casting, CohortComparison, any_of
from counterpoise.studies.synth.effects import ArmMeans, ArmTotals, weights_table
from counterpoise.studies.synth.grid import Grids
from counterpoise.studies.synth.staggered.fit import LINEAR, CohortFit
from counterpoise.studies.synth.staggered.spread import (
    MOST_LEVERAGE,
    ClusterInfluences,
    InfluenceSpread,
)
from counterpoise.studies.synth.staggered.vectors import Vectors

_BLOCK_CELLS, _FEWEST_UNITS = 250_000, 256
_FEW_DONORS = 5_000  # above this, no donor's leverage matters


@dataclass
class ReadingWeights:
    """One reading's fits for K comparisons, as functions of v, for M metrics in C cells."""

    duals: Array  # (K, width)
    signed: Array  # (K,) bool: the weights are a regression's
    per_donor: Array  # (K,): the treated units' mass over the donors'
    residuals: Array  # (M, C, width), in the metrics' units
    means: ArmMeans
    effects: Array  # (M, J)
    treated_means: Array  # (M, J)
    roots: dict[int, Array]  # by comparison, (p, width): a donor's leverage is c |root v|^2

    @classmethod
    def of(cls, fits: list[CohortFit], scan: "InfluenceScan") -> "ReadingWeights":
        vectors, averages, comparisons = scan.vectors, scan.averages, scan.comparisons
        duals, roots = np.zeros((len(fits), vectors.width)), {}
        residuals = np.zeros((len(vectors.scales), len(averages.period), vectors.width))
        treated, gaps = np.zeros((2, len(fits), vectors.width))
        for k, (fit, comparison) in enumerate(zip(fits, comparisons, strict=True)):
            used, cells = vectors.used_by(comparison), np.flatnonzero(averages.comparison == k)
            duals[k, used], treated[k, used] = fit.dual @ fit.features, fit.arms[TREATED, 0]
            gaps[k, used] = fit.arms[TREATED, 0] - fit.weighted_means
            residuals[:, cells[:, None], used] = fit.residuals() * vectors.scales[:, None, None]
            if scan.corrects_units and fit.units[CONTROL] <= _FEW_DONORS:
                values, directions = np.linalg.eigh(fit.hessian * fit.masses[CONTROL])
                kept = values > 1e-10 * values[-1]
                roots[k] = np.zeros((kept.sum(), vectors.width))
                roots[k][:, used] = (directions[:, kept] / np.sqrt(values[kept])).T @ fit.features
        sizes = np.array([fit.masses for fit in fits])
        shares = averages.shares * sizes[averages.comparison, TREATED]
        effects = np.vecdot(residuals, gaps[averages.comparison]) @ shares.T
        standard = treated[averages.comparison, vectors.places[:, averages.period]]
        raw = (vectors.centers[:, averages.period] + vectors.scales[:, None] * standard) @ shares.T
        means = ArmMeans.of(np.array([raw - effects, raw]), scan.grids)
        signed = np.array([fit.link == LINEAR for fit in fits])
        per_donor = sizes[:, TREATED] / sizes[:, CONTROL]
        return cls(duals, signed, per_donor, residuals, means, effects, raw, roots)


@dataclass
class InfluenceSums:
    """Each reading's spread, and the published one's weights."""

    spreads: dict[str, InfluenceSpread | ClusterInfluences]
    arms: dict[str, ArmTotals]


@dataclass
class InfluenceScan(Request):
    """Takes the `InfluenceSums`. The first reading's weights are written."""

    grids: Grids
    vectors: Vectors
    comparisons: list[CohortComparison]
    averages: Averages
    link: str
    readings: dict[str, ReadingWeights]

    @property
    def corrects_units(self) -> bool:
        """For their leverage. Clusters are corrected once they are summed."""
        layout = self.grids.layout
        return layout.settings.variance == "auto" and layout.roles.cluster is None

    def measure(self, task: str, store: Store) -> InfluenceSums:
        (grid, covariates), averages = self.grids.read(task, store), self.averages
        casting, sums = Casting(self.comparisons, grid), InfluenceSums({}, {})
        as_treated, as_donor, donated = np.zeros((3, len(grid.start)))
        after = np.array([not comparison.lead for comparison in self.comparisons])
        width = len(self.vectors.scales) * len(averages.keys) + len(averages.period)
        most = max(_BLOCK_CELLS // width, _FEWEST_UNITS)
        for units, lines in self.vectors.blocks(grid, covariates, most):
            treated, donors = casting.of(units)
            masses = None if grid.masses is None else grid.masses[units]
            treated_part = _Treated(self, treated, lines, masses)
            as_treated[units] = treated_part.weights[averages.post]
            if donors.strides[1]:
                donated[units] = donors[after].any(axis=0)
            else:  # all these units are alike
                donated[units] = donors[after, 0].any()
            for name, reading in reversed(self.readings.items()):
                weights, influence = self._of_donors(reading, donors, lines, masses)
                as_donor[units] = weights[averages.post]
                influence = reading.means.of_metrics(treated_part.added_to(influence, reading))
                spread: InfluenceSpread | ClusterInfluences
                if grid.clusters is None:
                    weights -= treated_part.weights
                    spread = InfluenceSpread.of(
                        influence, np.square(weights, out=weights), treated_part.units
                    )
                else:
                    totals = np.concatenate([[weights, treated_part.weights], influence], axis=1)
                    spread = ClusterInfluences.of(grid.clusters[units], totals, len(weights))
                sums.spreads[name] = merge(sums.spreads.get(name), spread)
        store.put_weights(task, weights_table(self.grids, grid, as_treated, as_donor))
        sums.arms["treated"] = ArmTotals.of(as_treated, as_treated > 0)
        sums.arms["control"] = ArmTotals.of(as_donor, donated)
        return sums

    def _of_donors(
        self, reading: ReadingWeights, donors: Array, lines: Array, masses: Array | None
    ) -> tuple[Array, Array]:
        """Their weights (J, n), and their influences (arms, M, J, n)."""
        averages, live = self.averages, any_of(donors)
        fits, cells = np.flatnonzero(live), np.flatnonzero(live[averages.comparison])
        index, link = np.dot(reading.duals[fits], lines), LINKS[self.link]
        slopes = link.slope(index)
        slopes[reading.signed[fits]] = 1 + index[reading.signed[fits]]
        if donors.strides[1]:
            slopes *= donors[fits]
        if masses is not None:
            slopes *= masses
        of_cell = np.searchsorted(fits, averages.comparison[cells])
        shares = averages.shares[:, cells]
        shares = shares * reading.per_donor[fits][of_cell]
        weights = np.dot(shares @ (of_cell[:, None] == np.arange(len(fits))), slopes)
        for line, k in enumerate(fits.tolist()):
            if k in reading.roots:  # HC2
                curvature = slopes[line]
                if link.quadratic or reading.signed[k]:
                    curvature = (curvature != 0) * or_one(masses)
                leverage = curvature * np.square(reading.roots[k] @ lines).sum(axis=0)
                slopes[line] /= np.sqrt(1 - np.minimum(leverage, MOST_LEVERAGE))
        influence = np.zeros((2, len(reading.residuals), *weights.shape))
        slopes = slopes.take(of_cell, axis=0)
        for m, residuals in enumerate(reading.residuals):
            moved = np.dot(residuals[cells], lines)
            moved *= slopes
            np.dot(shares, moved, out=influence[CONTROL, m])
        return weights, influence


class _Treated:
    """The part of some units' influences that they have as treated ones."""

    def __init__(
        self, scan: InfluenceScan, treated: Array, lines: Array, masses: Array | None
    ) -> None:
        averages, vectors = scan.averages, scan.vectors
        self._cells = cells = np.flatnonzero(any_of(treated)[averages.comparison])
        self._lines = lines
        self._shares = averages.shares[:, cells]
        periods = averages.period[cells]
        self._members = treated[averages.comparison[cells]] * or_one(masses)
        self.weights = np.dot(self._shares, self._members)  # (J, n)
        self.units = np.zeros(len(self.weights), int)
        if not len(cells):
            return
        self.units = np.count_nonzero(self.weights, axis=1)
        raw = lines[vectors.places[:, periods]] * vectors.scales[:, None, None]
        raw += vectors.centers[:, periods, None]
        self._totals = self._shares @ (raw * self._members)
        self._inflation: Array | float = 1.0
        if scan.corrects_units:
            self._inflation = 1 / np.sqrt(1 - np.minimum(self.weights, MOST_LEVERAGE))

    def added_to(self, influence: Array, reading: ReadingWeights) -> Array:
        if not len(self._cells):
            return influence
        residuals = (reading.residuals[:, self._cells] @ self._lines) * self._members
        on_effect = self._shares @ residuals - reading.effects[..., None] * self.weights
        on_mean = self._totals - reading.treated_means[..., None] * self.weights
        influence[TREATED] = on_mean * self._inflation
        influence[CONTROL] += (on_mean - on_effect) * self._inflation
        return influence
