"""Two synthetic controls for few treated units, each fitted for K groups at once.

`classic` is the mix of donors whose past is nearest to the group's (Abadie, Diamond and Hainmueller
2010, with every period counting alike).

`sdid` is synthetic difference in differences (Arkhangelsky, Athey, Hirshberg, Imbens and Wager
2021). The mix need only run parallel to the group, and a ridge spreads it over more donors. The gap
that it leaves is measured in those earlier periods which best predict the later ones.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.studies.synth.few.simplex import sparse_weights, spread_weights

_TIME_RIDGE = 1e-6  # of the noise: it only breaks ties
_LEAST_NOISE = 1e-4  # of the paths' spread, for data without any


@dataclass
class Paths:
    """One metric of n units, and K ways to cast some as a group and others as its donors."""

    before: Array  # (n, periods matched)
    after: Array  # (n, periods compared)
    covariates: Array  # (n, c), standardised
    groups: Array  # (K, n): each member's share of its group
    donors: Array  # (K, n) bool


@dataclass
class Synthetic:
    """K groups' synthetic controls."""

    weights: Array  # (K, n)
    before: Array  # (K, periods matched): each group less its synthetic control
    after: Array  # (K, periods compared)
    # (3, K): measures of how far each gap strays before the start. They are of single periods; of
    # runs of them, in which persistent noise shows; and of its units' noise, which no fit hides.
    scales: Array


def classic(paths: Paths) -> Synthetic:
    rows = _with_covariates(paths.before, paths)
    weights = np.zeros(paths.groups.shape)
    for line, target, donors in zip(weights, paths.groups @ rows, paths.donors, strict=True):
        line[donors] = sparse_weights(rows[donors], target)
    before, after = ((paths.groups - weights) @ values for values in (paths.before, paths.after))
    # Each donor beyond the first takes up a degree of freedom, and many can fit any noise.
    spent = np.minimum(np.count_nonzero(weights, axis=1) - 1, before.shape[1])
    return Synthetic(weights, before, after, _scales(paths, weights, before, spent, 2.0))


def sdid(paths: Paths) -> Synthetic:
    rows = _with_covariates(paths.before - paths.before.mean(axis=1, keepdims=True), paths)
    noise = np.maximum(_step_deviation(paths), _LEAST_NOISE * (rows.std() or 1))
    cells = np.count_nonzero(paths.groups, axis=1) * paths.after.shape[1]
    ridges = np.sqrt(cells) * noise**2 * paths.before.shape[1]
    weights, used = np.zeros(paths.groups.shape), paths.donors.any(axis=0)
    weights[:, used] = spread_weights(
        rows[used], paths.groups @ rows, ridges, paths.donors[:, used]
    )
    periods = np.array(
        [_time_weights(paths, *problem) for problem in zip(paths.donors, noise, strict=True)]
    )
    before, after = ((paths.groups - weights) @ values for values in (paths.before, paths.after))
    offset = np.vecdot(before, periods)[:, None]
    centred = before - before.mean(axis=1, keepdims=True)
    return Synthetic(
        weights, before - offset, after - offset, _scales(paths, weights, centred, 1, 0.5)
    )


ESTIMATORS: dict[str, Callable[[Paths], Synthetic]] = {"sdid": sdid, "classic": classic}


def _with_covariates(history: Array, paths: Paths) -> Array:
    """Centred. A covariate counts as much as one period."""
    centred = history - history.mean(axis=0)
    return np.hstack([centred, paths.covariates * (centred.std() or 1)])


def _step_deviation(paths: Paths) -> Array:
    """(K,): the standard deviation of the donors' changes from one period to the next."""
    steps = np.diff(paths.before)
    if not steps.size:
        return np.zeros(len(paths.donors))
    steps, count = steps - steps.mean(), paths.donors.sum(axis=1) * steps.shape[1]
    total, squares = paths.donors @ steps.sum(axis=1), paths.donors @ np.vecdot(steps, steps)
    return np.asarray(np.sqrt(np.maximum(squares - total**2 / count, 0) / np.maximum(count - 1, 1)))


def _time_weights(paths: Paths, donors: Array, noise: float) -> Array:
    before, after = paths.before[donors], paths.after[donors].mean(axis=1)
    ridge = (_TIME_RIDGE * noise) ** 2 * len(after)
    return sparse_weights((before - before.mean(axis=0)).T, after - after.mean(), ridge)


def _scales(paths: Paths, weights: Array, gaps: Array, spent: Array | int, prior: float) -> Array:
    """The gaps' own sizes, drawn towards what the units' noise implies as if by `prior` periods."""
    count, implied = gaps.shape[1], (paths.groups - weights) ** 2 @ _unit_noise(paths.before)
    run = min(max(count // 4, 2), count)
    sums = np.cumsum(np.pad(gaps, [(0, 0), (1, 0)]), axis=1)
    squares = [gaps**2, (sums[:, run:] - sums[:, :-run]) ** 2 / run]
    variances = np.array([square.mean(axis=1) for square in squares])
    return np.sqrt([*((count * variances + prior * implied) / (count - spent + prior)), implied])


def _unit_noise(history: Array) -> Array:
    """(n,): the variance of each unit's noise, from the changes that others do not share."""
    steps = np.diff(history)
    if steps.shape[1] > 2:
        steps = steps - steps.mean(axis=1, keepdims=True)
        sizes = np.linalg.norm(steps, axis=1, keepdims=True)
        shared = (steps / np.where(sizes > 0, sizes, 1)).mean(axis=0)
        steps = steps - np.outer(steps @ shared, shared) / (shared @ shared or 1)
    variances = np.vecdot(steps, steps) / max(2 * steps.shape[1], 1)
    seen = variances[variances > 1e-20 * np.mean(history**2)]
    return np.asarray(np.maximum(variances, seen.min() if len(seen) else 1))
