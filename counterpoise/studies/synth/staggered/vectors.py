"""A unit as one vector v: 1, its covariates, and each metric in each period, all standardised.

Every feature and outcome of every comparison is linear in v, so sums of v v' are all that the fits
need from a scan.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.source import even_spans
from counterpoise.studies.synth.comparisons import CohortComparison
from counterpoise.studies.synth.grid import Grids, PanelGrid


@dataclass
class Vectors:
    """Where each of M metrics over T periods lies in v, and how it is standardised."""

    covariates: int
    centers: Array  # (M, T)
    scales: Array  # (M,)

    @classmethod
    def of(cls, grids: Grids) -> "Vectors":
        census = grids.census
        centers = census.totals / census.present.clip(1)
        deviation = np.sqrt(census.squares / census.present.sum())
        size = np.abs(centers).max(axis=1)
        scales = np.where(deviation > 1e-12 * size, deviation, size + (size == 0))
        return cls(len(grids.covariate_names), centers, scales)

    @property
    def width(self) -> int:
        return 1 + self.covariates + self.centers.size

    @property
    def places(self) -> Array:
        """(M, T)."""
        return np.arange(1 + self.covariates, self.width).reshape(self.centers.shape)

    def used_by(self, comparison: CohortComparison) -> Array:
        """The places of 1, the covariates, and then each metric's periods."""
        return np.append(np.arange(1 + self.covariates), self.places[:, comparison.periods])

    def blocks(
        self, grid: PanelGrid, covariates: Array, most: int
    ) -> Iterator[tuple[slice, Array]]:
        """Spans of units that have one start, each with their v (width, n). Absent cells hold 0."""
        bounds = [0, *(np.flatnonzero(np.diff(grid.start)) + 1), len(grid.start)]
        for first, end in pairwise(bounds):
            for span in even_spans(end - first, most):
                units = slice(first + span.start, first + span.stop)
                lines = np.empty((self.width, units.stop - units.start))
                lines[0], lines[1 : 1 + self.covariates] = 1, covariates[:, units]
                cells = lines[1 + self.covariates :].reshape(*self.centers.shape, -1)
                np.subtract(grid.values[:, :, units], self.centers[..., None], out=cells)
                cells /= self.scales[:, None, None]
                if (absent := np.isnan(cells[0])).any():
                    cells[:, absent] = 0
                yield units, lines
