"""The rows that the search holds in memory: all of a small table, and a hashed share of a large.

A feature f's imbalance in an arm is the sum of target * f over all rows, less that of weight * f
over the arm's own.
"""

from dataclasses import dataclass, fields

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Rows, Shard, mix
from counterpoise.refine.strata import FittedRows, StrataRequest
from counterpoise.scan.store import Store

_CELLS = 1_000_000  # of features expanded at once


@dataclass
class SampledRows:
    """n rows. Weights and targets are scaled up to stand for the rows that were not drawn."""

    identity: Array
    arm: Array
    stratum: Array
    cluster: Array
    frequency: Array
    weight: Array
    target: Array
    values: Array  # (searched features, n)
    outcomes: Array  # (k, n)
    residuals: Array  # (k, n): what the requested features leave of them

    @classmethod
    def joined(cls, parts: list["SampledRows"]) -> "SampledRows":
        """In an order that does not depend on how the table was split."""
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        rows = cls(*(np.concatenate(column, axis=-1) for column in columns))
        return rows.take(np.lexsort([rows.identity, rows.arm]))

    def take(self, chosen: Array) -> "SampledRows":
        return SampledRows(*(getattr(self, own.name).take(chosen, axis=-1) for own in fields(self)))


@dataclass
class SampleRequest(StrataRequest):
    """Draws a share of each arm's rows by their hash, so that every runner draws the same ones."""

    features: Array
    shares: dict[int, float]
    seed: int

    def chosen(self, rows: Rows) -> Array:
        drawn, share = rows.masses > 0, self.shares[rows.arm]
        if share < 1:
            drawn &= mix(rows.identity ^ mix(np.array([self.seed]))) < share * 2.0**64
        return drawn

    def measure(self, task: Shard, store: Store) -> list[SampledRows]:
        length = max(_CELLS // len(self.design.names), 1)
        return list(map(self._sampled, self.parts(task, store, length)))

    def _sampled(self, part: FittedRows) -> SampledRows:
        rows, share = part.rows, self.shares[part.rows.arm]
        return SampledRows(
            rows.identity,
            np.full(rows.size, rows.arm),
            np.full(rows.size, part.stratum),
            rows.key,
            np.ones(rows.size) if rows.frequency is None else rows.frequency,
            part.weight / share,
            part.target / share,
            rows.values()[self.features],
            rows.outcomes,
            part.residuals,
        )
