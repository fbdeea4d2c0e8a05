"""The errors of a synthetic control, from placebos: donors that stand in for the treated.

A large market's error is not a small one's, so each placebo's effect is divided by how far its own
gap strayed before the start, and multiplied by how far the real one did. That is done with each
measure of straying, and the widest result is kept. All cohorts' stand-ins are drawn together and
leave the donors together, so errors that shared donors cause add up as they do in the real study.
"""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.studies.synth.few.estimators import ESTIMATORS, Paths, Synthetic

DRAWS, MEASURES = 200, 3
FEWEST_DONORS = 4  # for an interval


@dataclass
class StandIns:
    """B draws of k units from the donors that are never treated."""

    units: Array  # (B, k)
    pool: int

    @classmethod
    def draw(cls, pool: Array, treated: int, draws: int, seed: int) -> "StandIns":
        """At most half of the pool, so with many treated units some cohorts share stand-ins."""
        rng, size = np.random.default_rng(seed), min(treated, len(pool) // 2)
        if len(pool) < FEWEST_DONORS:
            return cls(np.zeros((0, 1), int), len(pool))
        if size == 1:
            return cls(rng.permutation(pool)[:draws, None], len(pool))
        return cls(
            np.array([rng.choice(pool, size, replace=False) for _ in range(draws)]), len(pool)
        )

    @property
    def degrees_of_freedom(self) -> int:
        return max(min(self.pool, len(self.units)) - 1, 1)

    def cast(self, treated: Array, donors: Array, skipped: int = 0) -> tuple[Array, Array]:
        """The groups and donors (1 + B, n) of the real study (n,) and then of each placebo.

        Earlier cohorts have taken the first `skipped` stand-ins.
        """
        (draws, size), count = self.units.shape, int(treated.sum())
        stand_ins = self.units[:, (skipped + np.arange(min(count, size))) % size]
        groups, allowed = np.zeros((1 + draws, len(treated))), np.tile(donors, (1 + draws, 1))
        groups[0] = treated / count
        np.put_along_axis(groups[1:], stand_ins, 1 / stand_ins.shape[1], axis=1)
        np.put_along_axis(allowed[1:], self.units, False, axis=1)
        return groups, allowed


def with_errors(method: str, paths: Paths) -> tuple[Synthetic, Array]:
    """The fits, and the errors (measures, periods, B) that the placebos imply for the first."""
    found = ESTIMATORS[method](paths)
    ratios = found.scales[:, :1] / found.scales[:, 1:]
    return found, found.after[1:].T * ratios[:, None]


def widest(errors: Array) -> Array:
    """(..., B), of errors (measures, ..., B)."""
    best = np.vecdot(errors, errors).argmax(axis=0)
    return np.asarray(np.take_along_axis(errors, best[None, ..., None], axis=0)[0])
