"""How far a contrast's t statistic is from normal: its degrees of freedom and its skewness."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from counterpoise.arrays import Array
from counterpoise.inference.margins import EventRates, Margins
from counterpoise.inference.units import UnitSums

_NOTICED = 2.0  # standard errors of normal data's skewness, below which none is allowed for
# Near a skewness of 0.5, Hall's 95% interval doubles its long side and covers too often, and past 1
# it shortens that side again. So the skewness used rests at 0.4, until the estimate is thrice that.
_RESTING_SKEW, _MOST_SKEW = 0.4, 1.0
_LOPSIDED = 0.2  # a contrast's skewness from which an arm may well show no event by chance
_PRIOR_EVENTS = 2.0  # that draw an estimated design effect towards 1
_RATIO_KURTOSIS = 2.0


@dataclass
class SmallSample:
    """What is known of one scope's units, for its m metrics. Gradients (arms,) name a contrast."""

    rows: UnitSums
    clusters: UnitSums | None
    ratios: Array  # (m,) bool
    binary: Array  # (m,) bool: the metric is `scale` times the mean of an outcome of 0 or 1
    eventless: Array  # (arms, m) bool: the outcome is 0 in all the arm's rows
    occurs: Array  # (m,) bool: but not in all the study's
    scale: float = 1.0

    @property
    def units(self) -> UnitSums:
        return self.clusters or self.rows

    @property
    def unseen(self) -> Array:
        """(arms,): the share of the variance in units whose noise the fit absorbs altogether."""
        return _divide(self.units.unseen, self.units.squares)

    def blank(self, gradient: Array) -> Array:
        """(m,) bool: the outcomes of which these rows show neither the size nor the noise."""
        return np.asarray(self.eventless[gradient != 0].all(axis=0) & self.occurs & ~self.binary)

    def unseen_variance(self) -> Array:
        """(arms, m). Those units are taken to be as noisy as the arm's others."""
        return np.asarray(self.units.powers[0] * _divide(self.unseen, 1 - self.unseen)[:, None])

    def understatement(self, gradient: Array) -> float:
        """The corrected error over the large-sample one, were all units equally noisy."""
        total, absorbed = gradient**2 @ self.units.squares, gradient**2 @ self.units.absorbed
        return float(np.sqrt(total / max(total - absorbed, 1e-6 * total)))

    def margins(self, gradient: Array, means: Array, variance: Array) -> Margins:
        """Of the contrast of `means` (arms, m), whose corrected variance is given."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            freedom = self._degrees_of_freedom(gradient)
            skew = self._skewness(gradient, variance, freedom)
            # An arm with no event has no residuals to speak of, so it borrows the others' spread.
            borrowed = (
                (gradient**2 * self.units.squares) @ self.eventless * self._pooled(gradient)[0]
            )
            spread = variance + np.where(np.abs(skew) > _LOPSIDED, borrowed, 0)
            rates = self._rates(gradient, means, variance) if self.binary.any() else None
        return Margins(np.sqrt(spread), freedom, skew, rates)

    def _pooled(self, gradient: Array) -> Array:
        """(2, m): the residuals' second and third moments, over the arms by effective size."""
        sizes = _divide(gradient != 0, self.units.squares)
        return np.asarray(sizes @ self.units.moments / sizes.sum())

    def _skewness(self, gradient: Array, variance: Array, freedom: Array) -> Array:
        """Taking the arms' residuals to have one shape: their own are too seldom extreme."""
        (second, third), units = self._pooled(gradient), self.units
        shape, size = third / second / np.sqrt(second), _divide(gradient != 0, units.squares).sum()
        shape *= np.maximum(1 - _NOTICED**2 * 6 / size / shape**2, 0)
        skew = shape * (gradient**3 @ units.cubes) / (gradient**2 @ units.squares) ** 1.5
        # What the variance has beyond the residuals' comes from the target, and is not skewed.
        skew *= np.fmin(gradient**2 @ units.powers[0] / variance, 1) ** 1.5
        skew = np.where(np.isfinite(skew), skew, 0)
        # The transformation bends by skewness times quantile, so a t quantile lowers the limit.
        most = (np.abs(skew) / 3).clip(_RESTING_SKEW, _MOST_SKEW)
        most *= special.ndtri(0.975) / special.stdtrit(np.fmin(freedom, 1e9), 0.975)
        return np.asarray(skew.clip(-most, most))

    def _degrees_of_freedom(self, gradient: Array) -> Array:
        """The lesser of those with one variance for all arms, and with Welch's one for each."""
        units, squared = self.units, gradient**2
        together = (squared @ units.loads) ** 2 / (squared @ units.products @ squared) - 1
        each = np.maximum(_divide(units.loads**2, units.products.diagonal()) - 1, 1)[:, None]
        variances = squared[:, None] * units.powers[0]
        welch = 1 / ((variances / variances.sum(axis=0)) ** 2 / each).sum(axis=0)
        # A ratio's denominator weighs the units too, which only the residuals' own tails show.
        tails = _RATIO_KURTOSIS * variances.sum(axis=0) ** 2 / (squared**2 @ units.powers[1])
        freedom = np.fmin(np.fmin(together, welch), np.where(self.ratios, tails, np.inf))
        return np.asarray(np.fmax(freedom, 1))

    def _rates(self, gradient: Array, means: Array, variance: Array) -> EventRates:
        """Effective sizes are those of the weights, over the design effect that the data shows."""
        used = np.flatnonzero(gradient)
        rates = (means[used][:, self.binary] / self.scale).clip(0, 1)
        squares, slopes = self.rows.squares[used], gradient[used] * self.scale
        prior = _PRIOR_EVENTS * (slopes**2 @ squares**2)
        binomial = (slopes**2 * squares) @ (rates * (1 - rates))
        design_effect = (variance[self.binary] + prior) / (binomial + prior)
        return EventRates(self.binary, slopes, rates, 1 / np.outer(squares, design_effect))


def _divide(top: Array, bottom: Array) -> Array:
    """0 where there is nothing to divide by."""
    return np.asarray(top / np.where(bottom > 1e-300, bottom, np.inf))
