"""What a launch would detect, from a rehearsal in which the history's last periods are the test.

The rehearsal gives the standard error that the study would have had. The real one will differ, the
more so the shorter the history, so it is taken to be lognormal about that.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from counterpoise.arrays import Array
from counterpoise.studies.synth.few.estimators import ESTIMATORS, Paths
from counterpoise.studies.synth.few.placebo_errors import DRAWS, StandIns

# The rehearsal's own miss counts for this share of the variance. It is the one measure that a
# lucky fit does not lower, and a ranking is drawn to lucky fits.
_OWN_MISS = 0.2
# The variance of the logarithm of the real error over the rehearsal's: a + b / periods matched.
_DRIFT, _DRIFT_BY_PERIODS = 0.04, 0.65
_NODES = special.ndtri((np.arange(64) + 0.5) / 64)[:, None]
_AT_ONCE = 500


@dataclass
class Rehearsal:
    """The errors that launches in K sets of units would have had, in the metric's units."""

    baseline: Array  # (K,): each set's mean per unit and period
    error: Array  # (K,): the standard error of its effect in one period
    spread: float  # of the logarithm of the real study's error
    freedom: int

    @classmethod
    def of(
        cls, method: str, before: Array, after: Array, covariates: Array, sets: Array, seed: int
    ) -> "Rehearsal":
        """Of n units' paths (n, periods), and sets (K, size) of their positions."""
        units, size = len(before), sets.shape[1]
        placebos = StandIns.draw(np.arange(units), size, DRAWS, seed)
        misses, scales = [], []
        for members in (placebos.units, *np.split(sets, range(_AT_ONCE, len(sets), _AT_ONCE))):
            groups = np.zeros((len(members), units))
            np.put_along_axis(groups, members, 1 / members.shape[1], axis=1)
            found = ESTIMATORS[method](Paths(before, after, covariates, groups, groups == 0))
            misses.append(found.after.mean(axis=1))
            scales.append(found.scales)
        typical = np.sqrt(np.mean((misses[0] / scales[0]) ** 2, axis=1, keepdims=True))
        error = (typical * np.hstack(scales[1:])).max(axis=0)
        error = np.sqrt((1 - _OWN_MISS) * error**2 + _OWN_MISS * np.concatenate(misses[1:]) ** 2)
        spread = np.sqrt(_DRIFT + _DRIFT_BY_PERIODS / before.shape[1])
        freedom = max(min(units - size, DRAWS) - 1, 1)
        return cls(after.mean(axis=1)[sets].mean(axis=1), error, float(spread), freedom)

    def chance(self, effect: Array, level: float) -> Array:
        """(K,): that the interval excludes zero, if these are the effects in one period."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._chance(np.nan_to_num(np.abs(effect) / self.error), level)

    def _chance(self, errors: Array, level: float) -> Array:
        shift = errors / np.exp(self.spread * _NODES)
        needed = special.stdtrit(self.freedom, 0.5 + level / 2)
        return np.asarray(
            (special.ndtr(shift - needed) + special.ndtr(-shift - needed)).mean(axis=0)
        )

    def detectable(self, power: float, level: float) -> Array:
        """(K,): the effects in one period that have this chance."""
        errors = np.append(0, np.geomspace(0.01, 1_000, 2_000))
        return np.asarray(np.interp(power, self._chance(errors, level), errors) * self.error)
