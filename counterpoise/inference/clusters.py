"""Summing influences within clusters, whose rows may be in any shard: a shuffle by the key's hash.

A record is one arm's part of one cluster in one scope. It has the influences (arms x m), and for
small-sample corrections sum w, sum w^2, sum w h and sum w e (m).
"""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from scipy import sparse

from counterpoise.arrays import Array
from counterpoise.inference.equality import Dependence
from counterpoise.inference.units import ArmUnits
from counterpoise.inference.variance import VarianceEstimator
from counterpoise.scan.loop import Request
from counterpoise.scan.store import Store

MOST_PRODUCTS = 4_000_000  # groups^2 x contrasts x metrics


class ClusterSums:
    """The influences of some rows of one arm, summed within their clusters as they come."""

    def __init__(self, keys: Array, arm: int) -> None:
        self._codes, self._keys = _encoded(keys)
        self._arm, self._scopes = arm, dict[int, Array]()

    def add(self, scope: int, span: slice, influence: Array, rows: ArmUnits | None) -> None:
        lines = list(influence.reshape(-1, influence.shape[-1]))
        if rows is not None:
            lines += [rows.weights, *(rows.weights * [rows.each, rows.leverage, *rows.residuals])]
        if scope not in self._scopes:
            self._scopes[scope] = np.zeros((len(lines), len(self._keys)))
        for sums, line in zip(self._scopes[scope], lines, strict=True):
            np.add.at(sums, self._codes[span], line)

    def records(self) -> list[tuple[Array, Array, Array]]:
        """For each scope: its number over the arm's (2, clusters), the keys, and the sums."""
        return [
            (np.tile(np.array([[scope], [self._arm]], np.int16), len(self._keys)), self._keys, sums)
            for scope, sums in self._scopes.items()
        ]


def scatter_clusters(store: Store, name: str, parts: list[ClusterSums], buckets: int) -> int:
    """Gives the count of the numbers that were scattered."""
    records = (record for part in parts for record in part.records())
    places, keys, sums = (np.concatenate(part, axis=-1) for part in zip(*records, strict=True))
    columns = [*places, keys, *sums]
    rows = pa.record_batch(columns, names=[str(i) for i in range(len(columns))])
    store.scatter(f"clusters-{name}", rows, keys, buckets)
    return len(keys) * len(columns)


@dataclass
class GroupProducts:
    """What the G groups' effects have in common through clusters that are in several groups."""

    squares: Array  # (contrasts, m, G): of the clusters' influences
    clusters: Array  # (G,): how many each group has
    spanning: int  # the clusters that are in several
    # The same for two different groups, (contrasts, m, G, G) and (G, G), unless they are too large.
    products: Array | None = None
    shared: Array | None = None

    @classmethod
    def of(
        cls, found: dict[int, tuple[Array, Array]], shape: tuple[int, int, int]
    ) -> "GroupProducts":
        """From each group's keys, and their influences (contrasts, m, clusters)."""
        sums = cls(np.zeros(shape), np.zeros(shape[-1]), 0)
        for group, (keys, influence) in found.items():
            sums.squares[..., group], sums.clusters[group] = (
                np.vecdot(influence, influence),
                len(keys),
            )
        codes, _ = _encoded(np.concatenate([keys for keys, _ in found.values()]))
        sums.spanning = int(np.count_nonzero(np.bincount(codes) > 1))
        if not sums.spanning or sums.squares.size * shape[-1] > MOST_PRODUCTS:
            return sums
        groups = np.repeat(list(found), [len(keys) for keys, _ in found.values()])

        def between(line: Array) -> Array:
            matrix = sparse.csr_array((line, (groups, codes)), (shape[-1], codes.max() + 1))
            return np.asarray((matrix @ matrix.T).toarray() * (1 - np.eye(shape[-1])))

        lines = np.concatenate([influence for _, influence in found.values()], axis=-1)
        sums.products = np.array([[between(line) for line in own] for own in lines])
        sums.shared = between(np.ones(len(codes)))
        return sums

    def dependence(self, contrast: int, metric: int) -> Dependence | None:
        if self.products is None or self.shared is None:
            return None
        covariance = self.products[contrast, metric] + np.diag(self.squares[contrast, metric])
        return Dependence.of(covariance, self.shared + np.diag(self.clusters))


@dataclass
class ClusterVariances:
    """Each scope's variance from its clusters, and with several groups their covariances."""

    scopes: dict[int, VarianceEstimator] = field(default_factory=dict)
    groups: GroupProducts | None = None


@dataclass
class ClusterRequest(Request):
    """Its tasks are runs of the shuffle's buckets, each of which holds its clusters whole."""

    shards: list[str]
    contrasts: Array  # (contrasts, arms): their gradients
    metrics: int
    groups: int  # whose scopes come first, or 0 if the study has none

    def measure(self, task: tuple[int, int], store: Store) -> ClusterVariances:
        names = [f"clusters-{name}" for name in self.shards]
        table = pa.Table.from_batches(store.slices(names, range(*task)))
        scopes, arms, keys, *lines = (column.to_numpy() for column in table.columns)
        order, sums, by_group = np.argsort(scopes, kind="stable"), ClusterVariances(), {}
        present, starts = np.unique(scopes[order], return_index=True)
        for scope, chosen in zip(present.tolist(), np.split(order, starts[1:]), strict=False):
            codes, clusters = _encoded(keys[chosen])
            own = [line[chosen] for line in lines]
            influence, sums.scopes[scope] = self._variance(arms[chosen], codes, own)
            if scope < self.groups:
                by_group[scope] = clusters, np.tensordot(self.contrasts, influence, 1)
        if by_group:
            shape = len(self.contrasts), self.metrics, self.groups
            sums.groups = GroupProducts.of(by_group, shape)
        return sums

    def _variance(
        self, arms: Array, codes: Array, lines: list[Array]
    ) -> tuple[Array, VarianceEstimator]:
        """The clusters' influences (arms, m, clusters), corrected if asked, and their sums."""
        shape = self.contrasts.shape[1], self.metrics, codes.max() + 1
        count, cells = shape[0] * shape[1], codes + arms.astype(np.intp) * shape[2]
        influence = np.reshape([np.bincount(codes, line) for line in lines[:count]], shape)

        def by_arm(line: Array | None) -> Array:
            return np.bincount(cells, line, shape[0] * shape[2]).reshape(shape[0], -1)

        in_arm = np.count_nonzero(by_arm(None), axis=1)
        if len(lines) == count:
            return influence, VarianceEstimator.of(influence, in_arm)
        sums = np.array([by_arm(line) for line in lines[count:]])
        parts = [_clusters(arm, sums[:, arm]) for arm in np.flatnonzero(in_arm).tolist()]
        return influence, VarianceEstimator.corrected(influence, in_arm, parts)


def _clusters(arm: int, sums: Array) -> ArmUnits:
    weights, squares = sums[:2]
    means = sums[2:] / np.where(weights != 0, weights, 1)
    # Whatever else is fitted, the arm's mean absorbs a cluster's share of the weight.
    return ArmUnits(arm, weights, means[1:], np.maximum(means[0], weights), squares)


def _encoded(keys: Array) -> tuple[Array, Array]:
    """A code for each key, and the key of each code."""
    encoded = pa.array(keys).dictionary_encode()
    return encoded.indices.to_numpy().astype(np.intp), encoded.dictionary.to_numpy()
