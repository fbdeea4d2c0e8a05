"""The scans of the fits. Each gives Gram matrices, sum c v v', over the part of v that a fit uses.

For MicroSynth c is 1 where a donor has weight and 0 elsewhere. Most have, so a block's Gram matrix
is taken once for all fits, and each subtracts that of its few other rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.scan.loop import Request
from counterpoise.scan.merging import Largest
from counterpoise.scan.store import Store
from counterpoise.solvers import LINKS
from counterpoise.studies.synth.comparisons import Casting, CohortComparison, any_of
from counterpoise.studies.synth.grid import Grids
from counterpoise.studies.synth.staggered.vectors import Vectors

_BLOCK_CELLS, _FEWEST_UNITS = 500_000, 2_000
_TRIALS_AT_ONCE = 32


class _GramBlock:
    """The vectors (width, n) of some units, and those times the root of each one's mass."""

    def __init__(self, vectors: Array, masses: Array | None) -> None:
        self.vectors, self.lines = vectors, vectors if masses is None else vectors * np.sqrt(masses)
        self._gram: Array | None = None
        self._rows: Array | None = None

    def gram(self, chosen: Array, places: Array) -> Array:
        """Over the chosen units (n,)."""
        count = np.count_nonzero(chosen)
        if 2 * count < len(chosen):
            return self._gram_of(np.flatnonzero(chosen), places)
        if self._gram is None:
            self._gram = np.dot(self.lines, self.lines.T)
        whole = self._gram.take(places, axis=0).take(places, axis=1)
        if count == len(chosen):
            return whole
        return whole - self._gram_of(np.flatnonzero(~chosen), places)

    def _gram_of(self, units: Array, places: Array) -> Array:
        if self._rows is None:
            self._rows = np.ascontiguousarray(self.lines.T)
        rows = self._rows.take(units, axis=0)
        if 2 * len(places) < len(self.lines):
            rows = rows.take(places, axis=1)
            return np.asarray(np.dot(rows.T, rows))
        return np.asarray(np.dot(rows.T, rows).take(places, axis=0).take(places, axis=1))

    def weighted_gram(self, weights: Array, places: Array) -> Array:
        lines = self.lines.take(places, axis=0)
        lines *= np.sqrt(weights)
        return np.asarray(np.dot(lines, lines.T))


@dataclass
class _GridScan(Request):
    """A scan of the units' vectors v, in blocks that have one start."""

    grids: Grids
    vectors: Vectors
    comparisons: list[CohortComparison]

    def _blocks(self, name: str, store: Store) -> Iterator[tuple[_GramBlock, Array, Array]]:
        """Each with the treated and the donors (K, n) of the comparisons."""
        grid, covariates = self.grids.read(name, store)
        casting, most = Casting(self.comparisons, grid), _BLOCK_CELLS // self.vectors.width
        for units, lines in self.vectors.blocks(grid, covariates, max(most, _FEWEST_UNITS)):
            masses = None if grid.masses is None else grid.masses[units]
            yield _GramBlock(lines, masses), *casting.of(units)


@dataclass
class ArmSizes:
    """By comparison: its two arms' Gram matrices (2, q, q), and their numbers of units (K, 2)."""

    grams: dict[int, Array]
    units: Array


@dataclass
class ArmGrams(_GridScan):
    """Takes the Gram matrices of each comparison's two arms, before any weighting."""

    def measure(self, task: str, store: Store) -> ArmSizes:
        places = [self.vectors.used_by(comparison) for comparison in self.comparisons]
        grams = {k: np.zeros((2, len(used), len(used))) for k, used in enumerate(places)}
        sums = ArmSizes(grams, np.zeros((len(places), 2), int))
        for block, treated, donors in self._blocks(task, store):
            for arm, members in enumerate((donors, treated)):
                for k in np.flatnonzero(any_of(members)).tolist():
                    chosen = np.ascontiguousarray(members[k])
                    grams[k][arm] += block.gram(chosen, places[k])
                    sums.units[k, arm] += np.count_nonzero(chosen)
        return sums


@dataclass
class TrialSums:
    """For each of L trials: its Gram matrix, and the largest index among its donors."""

    grams: dict[int, Array]
    peaks: Largest  # (L,)


@dataclass
class TrialGrams(_GridScan):
    """Takes the `TrialSums`, with c the link's curvature at each trial's index."""

    link: str
    comparison: Array  # (L,)
    duals: Array  # (L, width)

    def measure(self, task: str, store: Store) -> TrialSums:
        places = {
            k: self.vectors.used_by(self.comparisons[k]) for k in set(self.comparison.tolist())
        }
        sums = TrialSums({}, Largest(np.full(len(self.duals), -np.inf)))
        for block, _, donors in self._blocks(task, store):
            trials = np.flatnonzero(any_of(donors)[self.comparison])
            for first in range(0, len(trials), _TRIALS_AT_ONCE):
                some = trials[first : first + _TRIALS_AT_ONCE]
                indices = np.dot(self.duals[some], block.vectors)
                for trial, index in zip(some.tolist(), indices, strict=True):
                    k = self.comparison[trial]
                    if donors.strides[1]:  # otherwise all the block's units are alike
                        index[~donors[k]] = -np.inf
                    sums.peaks.value[trial] = max(sums.peaks.value[trial], index.max())
                    if self.link == "entropy":
                        gram = block.weighted_gram(LINKS[self.link].slope(index), places[k])
                    else:
                        gram = block.gram(index > -1, places[k])
                    sums.grams[trial] = sums.grams.get(trial, 0) + gram
        return sums
