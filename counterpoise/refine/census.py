"""The test of a short list of candidates on every row, in a table that is larger than the sample.

An interval shrinks with the rows, so a bend that the sample cannot see may still bias the estimate
by many standard errors. The list has what the sample chose or nearly chose, and bends of the
indices and of the covariates that matter most. Every other covariate is screened for one bend.
"""

import itertools
from dataclasses import dataclass
from functools import reduce

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Additions, Rows, Shard
from counterpoise.refine.arm_sample import BendSums
from counterpoise.refine.candidates import Families
from counterpoise.refine.search import ArmSearch
from counterpoise.refine.stepwise import CrossSums
from counterpoise.refine.strata import FittedRows, StrataRequest
from counterpoise.scan.merging import merge
from counterpoise.scan.store import Store

LISTED = 80  # candidates, besides those that are chosen
_RUNNERS_UP, _OUTCOMES, _INTERACTING = 8, 3, 5
_BETWEEN = (0.005, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 0.995)  # the knots of a second list
_CELLS = 1_000_000
_TAILS, _OUTLYING = 4, 3.0  # outcomes beyond the fourth share; standard deviations


@dataclass
class CensusSums:
    """One arm's part, in one stratum, of its own search and of the other arms'."""

    own: CrossSums | None
    as_target: CrossSums
    bends: BendSums | None = None
    # (outcomes or fewer, 1 + m, 1 + m): sum (e / sd)^2 u u' over the rows whose residual e is
    # outlying. They make most of a skewed outcome's noise, and the sample has too few of them.
    tails: Array | None = None


@dataclass
class Searched:
    """What the sample showed of an arm that is searched."""

    features: Array  # that are screened for a bend
    means: Array  # at which
    deviations: Array  # (k,): of the residuals


@dataclass
class CensusRequest(StrataRequest):
    """Takes the `CensusSums`, by arm and stratum, of a program's lines less their centers."""

    program: Additions
    centers: Array
    searched: dict[int, Searched]  # by arm

    def chosen(self, rows: Rows) -> Array:
        return rows.masses > 0

    def measure(self, task: Shard, store: Store) -> dict[int, dict[int, CensusSums]]:
        parts = self.parts(task, store, max(_CELLS // (1 + len(self.centers)), 1))
        sums = ({part.rows.arm: {part.stratum: self._measure(part)}} for part in parts)
        return reduce(merge, sums, {})

    def _measure(self, part: FittedRows) -> CensusSums:
        rows, residuals, arm = part.rows, part.residuals, self.searched.get(part.rows.arm)
        frequency = np.ones(rows.size) if rows.frequency is None else rows.frequency
        lines, bends = np.empty((1 + len(self.centers), rows.size)), None
        lines[0], knots = 1, np.zeros(rows.width)
        screened = rows.line_of[arm.features if arm else []]
        knots[screened] = arm.means if arm else []
        for span, block in rows.blocks():
            values = self.program.evaluate(block.dense, rows.line_of)
            np.subtract(values, self.centers[:, None], out=lines[1:, span])
            if len(screened):
                own = knots[: len(block.dense)], residuals[:, span], frequency[span]
                bends = merge(bends, BendSums.of(block.dense, *own))
        if bends is not None:
            bends.straight, bends.bent = bends.straight[:, screened], bends.bent[:, screened]
        sums = CensusSums(None, CrossSums.of_target(lines, frequency, part.target), bends)
        if arm:
            sums.own = CrossSums.of(lines, residuals, frequency, part.target - part.weight)
            sums.tails = _tails(lines, residuals / arm.deviations[:, None], frequency)
        return sums


def _tails(lines: Array, residuals: Array, frequency: Array) -> Array:
    grams = []
    for first in range(min(len(residuals), _TAILS)):
        sizes = np.abs(residuals[first::_TAILS]).max(axis=0)
        outlying = np.flatnonzero(sizes > _OUTLYING)
        rooted = lines[:, outlying] * (sizes[outlying] * np.sqrt(frequency[outlying]))
        grams.append(rooted @ rooted.T)
    return np.array(grams)


def sums_for(search: ArmSearch, sums: dict[int, dict[int, CensusSums]]) -> CensusSums:
    """One scope's, from those of each arm and stratum."""
    scope, parts = search.scope, []
    for arm, strata in sums.items():
        for stratum, own in strata.items():
            if scope.stratum in (None, stratum):
                parts.append(own if arm == scope.arm else CensusSums(own.as_target, own.as_target))
    return reduce(merge, parts)


def short_list(search: ArmSearch, length: int, *, again: bool) -> Families:
    """The chosen formulas and this many more. A second list goes further where the first led."""
    scope, candidates, formulas = search.scope, search.candidates, search.formulas
    strongest = search.fit.statistics().max(axis=0, initial=0)
    indices = search.indices(np.argsort(-strongest.round(4), kind="stable")[:_OUTCOMES].tolist())
    leading = candidates.covariates[:_INTERACTING]
    lists = [search.outlier_caps(), *map(candidates.curves, scope.suspects)]
    if again:
        roots = dict.fromkeys(root for number in scope.chosen for root in formulas.roots(number))
        bent = [*indices, *(root for root in roots if root in candidates.covariates)]
        lists += [candidates.curves(number, _BETWEEN) for number in bent[:6]]
        lists += [candidates.interactions([*leading[:3], *list(scope.chosen)[:5]])]
    else:
        lists += [*map(candidates.curves, indices), search.runners_up(_RUNNERS_UP)]
        lists += [candidates.interactions(leading)]
    lists += map(candidates.curves, candidates.covariates[:length])
    listed: Families = {}
    for number, family in itertools.chain.from_iterable(own.items() for own in lists):
        if len(listed) < length and number not in scope.chosen:
            listed.setdefault(number, family)
    # On every row, these are all the tests that are made.
    return scope.chosen | {number: min(family, length) for number, family in listed.items()}
