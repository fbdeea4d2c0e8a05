"""How the influences on J averages vary over the independent units, which may be clusters."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from counterpoise.arrays import Array
from counterpoise.errors import InputError
from counterpoise.inference.variance import VarianceEstimator

MOST_LEVERAGE = 0.9
_MOST_CELLS = 4_000_000  # clusters x their sums, in each reading


@dataclass
class InfluenceSpread:
    """The variance of J averages and its degrees of freedom, as sums over independent units."""

    variance: VarianceEstimator
    powers: Array  # (2, J): of their weights' squares and fourth powers, for degrees of freedom
    fewest: Array  # (J,): how many the smaller arm has

    @classmethod
    def of(cls, influence: Array, squares: Array, fewest: Array) -> "InfluenceSpread":
        """From influences (arms, metrics x J, n), and squared weights (J, n)."""
        powers = np.array([squares.sum(axis=1), np.vecdot(squares, squares)])
        return cls(VarianceEstimator.of(influence, np.zeros(2)), powers, fewest)


@dataclass
class ClusterInfluences:
    """For each cluster, the totals of its units' weights (2, J) and of their influences."""

    keys: Array
    totals: Array  # (2, J + metrics x J, clusters)
    averages: int

    @classmethod
    def of(cls, keys: Array, lines: Array, averages: int) -> "ClusterInfluences":
        distinct, codes = np.unique(keys, return_inverse=True)
        if len(distinct) > (most := _MOST_CELLS // lines[..., 0].size):
            raise InputError(
                f"--cluster has over {most:,} clusters, the limit for this many metrics and "
                "periods. Use larger clusters, fewer metrics, or a longer --period."
            )
        members = sparse.csr_array((np.ones(len(keys)), (np.arange(len(keys)), codes)))
        totals = lines.reshape(-1, len(keys)) @ members
        return cls(distinct, totals.reshape(2, -1, len(distinct)), averages)

    def merge(self, other: "ClusterInfluences") -> "ClusterInfluences":
        totals = np.concatenate([self.totals, other.totals], axis=2)
        return self.of(np.append(self.keys, other.keys), totals, self.averages)

    def spread(self, *, corrected: bool) -> InfluenceSpread:
        """A cluster's leverage is taken to be its share of the arm that it has more of."""
        weights, influence = np.split(self.totals, [self.averages], axis=1)
        if corrected:
            inflation = 1 / np.sqrt(1 - weights.max(axis=0).clip(0, MOST_LEVERAGE))
            influence = influence * np.tile(inflation, (influence.shape[1] // self.averages, 1))
        fewest = np.count_nonzero(weights, axis=2).min(axis=0)
        return InfluenceSpread.of(influence, np.sum(weights**2, axis=0), fewest)
