"""What one search is about, and what the sample says of each covariate there."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel.blocks import weighted_sums
from counterpoise.refine.candidates import Families
from counterpoise.refine.formulas import Formulas
from counterpoise.refine.sample import SampledRows

ROWS_PER_ADDED = 15
_OUTLYING, _MOST_OUTLYING = 5.0, 4  # a spread this many times the trimmed one is mostly outliers'


@dataclass
class BendSums:
    """Sums of k residuals e, for q features x and a knot m in each."""

    total: Array  # (k,): of e
    squares: Array  # (k,): of e^2
    straight: Array  # (k, q): of e x
    bent: Array  # (k, q): of e max(x, m)

    @classmethod
    def of(cls, values: Array, knots: Array, residuals: Array, frequency: Array) -> "BendSums":
        counted = residuals * frequency
        straight = weighted_sums(counted, values)
        bent = weighted_sums(counted, np.maximum(values, knots[:, None]))
        return cls(counted.sum(axis=1), np.vecdot(counted, residuals), straight, bent)


@dataclass
class SearchScope:
    """The rows that one search is about: an arm's, in one large group or in all groups."""

    arm: int
    stratum: int | None
    selection: Array | None  # (searched features,): the slopes of the weights' index
    predictions: Array | None  # (k, searched features): those of the outcomes' regression
    labels: list[str]  # of the k predictions, and then of the selection index
    deviations: Array  # (searched features,): in the whole arm
    most: int  # features that it may choose
    chosen: Families = field(default_factory=dict)
    shifts: Array = field(default_factory=lambda: np.zeros(0))  # (k,), in standard errors
    fixed: list[int] = field(default_factory=list)  # the covariates and indices in its regression
    suspects: list[int] = field(default_factory=list)  # features that the whole table points to


class ArmSample:
    """A scope's rows of the sample: first its arm's `own`, then the rest of the target."""

    def __init__(
        self, scope: SearchScope, sample: SampledRows, features: Array, formulas: Formulas
    ) -> None:
        self.scope, self.features, self.formulas = scope, features, formulas
        within = np.ones(len(sample.arm), bool)
        if scope.stratum is not None:
            within = sample.stratum == scope.stratum
        own = within & (sample.arm == scope.arm)
        others = within & ~own & (sample.target != 0)
        self.rows = sample.take(np.append(np.flatnonzero(own), np.flatnonzero(others)))
        self.own = int(own.sum())
        self.signed = self.rows.target - self.rows.weight * (self.rows.arm == scope.arm)
        self.residuals = self.rows.residuals[:, : self.own]
        self.line_of = np.zeros(len(formulas.features), int)
        self.line_of[features] = np.arange(len(features))
        self.observations = float(self.rows.frequency[: self.own].sum())

    @property
    def possible(self) -> bool:
        """With fewer rows the residuals say little, and the weights have no room."""
        fewest = max(3 * len(self.features), 2 * ROWS_PER_ADDED)
        return self.observations > fewest and self.own > 1

    def evaluate(self, numbers: list[int]) -> Array:
        return self.formulas.compile(numbers).evaluate(self.rows.values, self.line_of)

    def _moments(self, values: Array) -> tuple[Array, Array]:
        """Each line's mean and standard deviation in the arm."""
        own, shares = values[:, : self.own], self.rows.frequency[: self.own] / self.observations
        means = own @ shares
        return means, np.sqrt(np.square(own - means[:, None]) @ shares)

    @cached_property
    def means(self) -> Array:
        return self._moments(self.rows.values)[0]

    def _importance(self) -> Array:
        """How much each feature counts for the weights, or for any outcome."""
        scope, spread = self.scope, self._moments(self.rows.values)[1]
        if scope.selection is None or scope.predictions is None:
            return np.zeros(len(spread))
        sizes = np.abs(np.vstack([scope.selection, scope.predictions])) * spread
        sizes /= np.maximum(np.linalg.norm(sizes, axis=1, keepdims=True), 1e-300)
        return np.asarray(np.round(sizes[0] + 2 * sizes[1:].max(axis=0), 4))

    @cached_property
    def outlying(self) -> list[int]:
        """The features whose variance is nearly all that of a few rows, such as codes for null."""
        own, few = self.rows.values[:, : self.own], self.own // 500 + 3
        ends = np.partition(own, [min(few, self.own - 1), -min(few + 1, self.own)], axis=1)
        low, high = ends[:, min(few, self.own - 1), None], ends[:, -min(few + 1, self.own), None]
        spread = self._moments(own.clip(low, high))[1]
        ratios = self.scope.deviations / np.where(
            spread > 1e-9 * np.abs(high[:, 0]), spread, np.inf
        )
        worst = np.argsort(-ratios, kind="stable")[:_MOST_OUTLYING]
        return list(self.features[worst[ratios[worst] > _OUTLYING]].tolist())

    def curvature(self, whole: BendSums | None = None) -> Array:
        """Roughly, each feature's largest t statistic for a bend at its mean.

        It is the sample's, unless the sums of the whole table are given.
        """
        values, frequency = self.rows.values[:, : self.own], self.rows.frequency[: self.own]
        sums, shares = (
            whole or BendSums.of(values, self.means, self.residuals, frequency),
            frequency / self.observations,
        )
        centred = values - self.means[:, None]
        bent, variance = np.maximum(centred, 0), np.square(centred) @ shares + 1e-300
        level, square = bent @ shares, np.square(bent) @ shares
        slope = square / variance
        left = np.maximum(square - level**2 - slope * square, 0) + 1e-5 * variance
        at_means = sums.total[:, None] * (level + (1 - slope) * self.means)
        sizes = np.abs(sums.bent - slope * sums.straight - at_means)
        sizes /= np.sqrt(sums.squares[:, None] + 1e-300)
        return np.asarray(np.round(sizes.max(axis=0) / np.sqrt(left), 4))

    def _standardised(self, values: Array) -> Array:
        """Centred lines of unit length over the arm's rows, which count by their frequency."""
        means, spread = self._moments(values)
        spread = np.where(spread > 1e-9 * np.abs(means), spread, np.inf) + 1e-300
        values -= means[:, None]
        values *= 1 / (spread[:, None] * np.sqrt(self.observations))
        if self.observations > self.own:
            values *= np.sqrt(self.rows.frequency)
        return values.clip(-1e6, 1e6).astype(np.float32)

    @property
    def units(self) -> int:
        """The arm's clusters in the sample, or else its rows."""
        return self.own if self._clusters is None else int(self._clusters.max()) + 1

    @cached_property
    def _clusters(self) -> Array | None:
        keys, codes = np.unique(self.rows.cluster[: self.own], return_inverse=True)
        return codes if len(keys) < self.own else None
