"""Estimates with their intervals and p-values, as the records of summary.json."""

import math
from dataclasses import dataclass, replace

import numpy as np

from counterpoise.arrays import Array
from counterpoise.estimands.estimand import Contrast
from counterpoise.inference.margins import SIDES, Margins, beyond_bias, widened
from counterpoise.inference.small_sample import SmallSample
from counterpoise.inference.variance import VarianceEstimator
from counterpoise.results import Estimate

FEWEST_UNITS = 20  # below this, in an arm, large-sample intervals cover far too seldom
MOST_FAILED = 0.01
_UNDEFINED = "A ratio has no estimate, because its denominator's mean is 0 in an arm."
_BLANK = "An outcome is 0 in every one of these rows, which gives no measure of its noise."
_CLEARLY = 1.959964  # standard errors above zero, for a lift to be reported
# A percentile interval that is this much too narrow, or misses this much skew, covers about 93%.
_TOO_NARROW, _TOO_SKEWED = 1.08, 0.25


@dataclass
class Evidence:
    """All that is known about the m metrics of one scope."""

    names: list[str]
    means: Array  # (arms, m)
    variance: VarianceEstimator
    allowance: Array | None = None  # (arms, m): a bias of the means that widens the intervals
    replicates: Array | None = None  # (K, arms, m)
    too_few: str | None = None  # why there can be no interval
    small: SmallSample | None = None  # None for large-sample intervals

    def covariance(self, gradients: Array) -> Array:
        """(c, c, m), of the functions that have these gradients (c, arms) in the arms' means."""
        covariance = self.variance.covariance(gradients)
        if self.small is not None:
            covariance += (gradients[:, None] * gradients) @ self.small.unseen_variance()
        return covariance

    def margins(self, gradient: Array) -> Margins:
        variance = np.maximum(self.covariance(gradient[None])[0, 0], 0)
        if self.small is None:
            return Margins.normal(np.sqrt(variance))
        return self.small.margins(gradient, self.means, variance)

    def rounding(self, error: Array) -> Array:
        """(m,). An outcome that the features determine has an effect and an error of just this."""
        own = self.covariance(np.eye(len(self.means))[:1])[0, 0]
        rounding = 1e-14 * np.abs(self.means).max(axis=0) + 1e-4 * np.sqrt(np.maximum(own, 0))
        return np.asarray(rounding * (error < rounding))

    def notes(self, gradient: Array) -> list[str | None]:
        """For each metric, why this contrast of it has no interval, if it has none."""
        if self.too_few or self.small is None:
            return [self.too_few] * len(self.names)
        return [_BLANK if blank else None for blank in self.small.blank(gradient)]


@dataclass
class _Intervals:
    """One contrast's errors (m,), and the intervals (2, m) of its effects and lifts."""

    error: Array
    effect: Array
    lift: Array
    margins: Margins
    notes: list[str | None]  # why each is not to be reported


def estimates_of(
    evidence: Evidence, contrast: Contrast, level: Array | float, lifts: bool
) -> list[Estimate]:
    arms = len(evidence.means)
    # The reference arm's mean, and the contrast.
    gradients = np.array([np.arange(arms) == contrast.reference, contrast.gradient(arms)], float)
    control, effect = applied(gradients, evidence.means)
    covariance = evidence.covariance(gradients)
    control_error = np.sqrt(np.maximum(covariance[0, 0], 0))
    bias = 0 * gradients[:, :1] if evidence.allowance is None else gradients @ evidence.allowance
    with np.errstate(divide="ignore", invalid="ignore"):
        lift = np.where(lifts & (control > _CLEARLY * control_error), effect / control, np.nan)
        margins, notes = evidence.margins(gradients[1]), evidence.notes(gradients[1])
        found = _by_margins(evidence, gradients, margins, covariance, level, notes)
        if evidence.replicates is not None:
            found = _resampled(evidence, gradients, found, level)
        rounding = evidence.rounding(found.error)
        interval = effect + SIDES * (widened(SIDES * (found.effect - effect), bias[1]) + rounding)
        lift_margins = widened(SIDES * (found.lift - lift), (bias[1] - lift * bias[0]) / control)
        lift_interval = lift + SIDES * (lift_margins + rounding / np.abs(control))
        clear = np.maximum(beyond_bias(effect, bias[1]) - rounding, 0)
        p_values = found.margins.p_values(np.sign(effect) * clear)
    known = np.where([note is None for note in found.notes] & np.isfinite(effect), 1, np.nan)
    columns = {
        "estimate": effect,
        "std_error": found.error * known,
        "ci_low": interval[0] * known,
        "ci_high": interval[1] * known,
        "p_value": p_values * known,
        "treated_mean": evidence.means[contrast.arm],
        "control_mean": control * np.nan if contrast.reference is None else control,
        "lift": lift,
        "lift_ci_low": lift_interval[0] * known,
        "lift_ci_high": lift_interval[1] * known,
        "p_value_adjusted": false_discovery_adjusted(p_values * known),
        "degrees_of_freedom": found.margins.freedom * known,
    }
    return [
        Estimate(
            name,
            **{key: finite(column[i]) for key, column in columns.items()},  # type: ignore[arg-type]
            note=found.notes[i] if math.isfinite(effect[i]) else _UNDEFINED,
            details={} if evidence.allowance is None else {"imbalance_bias": finite(bias[1, i])},
        )
        for i, name in enumerate(evidence.names)
    ]


def _by_margins(
    evidence: Evidence,
    gradients: Array,
    margins: Margins,
    covariance: Array,
    level: Array | float,
    notes: list[str | None],
) -> _Intervals:
    """`covariance` (2, 2, m) is of the control mean and the effect."""
    control, effect = applied(gradients, evidence.means)
    (control_variance, both), (_, variance) = covariance
    reach, scale = margins.at(level), (margins.quantile(level) / control) ** 2
    noise = (scale * np.maximum(control_variance, 0), (reach / control) ** 2, scale * both)
    error, lift = np.sqrt(np.maximum(variance, 0)), _fieller(effect / control, *noise)
    return _Intervals(error, effect + SIDES * reach, lift, margins, notes)


def _resampled(
    evidence: Evidence, gradients: Array, analytic: _Intervals, level: Array | float
) -> _Intervals:
    """Percentile intervals where the replicates can be trusted, or Student's if they are few."""
    replicates = evidence.replicates
    assert replicates is not None
    kept = replicates[~np.isnan(replicates[:, gradients[1].argmax()]).all(axis=1)]
    if (failed := len(replicates) - len(kept)) > MOST_FAILED * len(replicates):
        note = evidence.too_few or (
            f"{failed} of {len(replicates)} bootstrap replicates could not be balanced, so there "
            "is no interval. Leave out --bootstrap for the analytic one."
        )
        return replace(analytic, notes=[note] * len(analytic.notes))
    controls, effects = applied(gradients, kept.swapaxes(0, 1))
    error, notes = effects.std(axis=0, ddof=1), analytic.notes
    if evidence.small is not None and evidence.too_few is None:
        failures = _bootstrap_failures(evidence.small, gradients[1], analytic.margins)
        notes = [note or failure for note, failure in zip(notes, failures, strict=True)]
        if len(kept) < fewest_replicates(float(np.max(level))):
            margins = Margins(error, np.full(len(error), len(kept) - 1.0), np.zeros(len(error)))
            pairs = np.array([controls, effects]) - np.mean([controls, effects], axis=1)[:, None]
            covariance = np.einsum("akm,bkm->abm", pairs, pairs) / (len(kept) - 1)
            return _by_margins(evidence, gradients, margins, covariance, level, notes)
    lift = _percentiles(effects / controls, level)
    return _Intervals(error, _percentiles(effects, level), lift, Margins.normal(error), notes)


def fewest_replicates(level: float) -> int:
    """The N from which an interval's ends, at positions (N + 1) p, lie among the replicates."""
    return math.ceil(2 / (1 - level) - 1 - 1e-9)


def _bootstrap_failures(small: SmallSample, gradient: Array, margins: Margins) -> list[str | None]:
    """Percentiles share the large-sample interval's faults, which the corrections measure."""
    narrow = small.understatement(gradient) * margins.quantile(0.95) / _CLEARLY > _TOO_NARROW
    skewed = (np.abs(margins.skew) > _TOO_SKEWED) | small.eventless[gradient != 0].any(axis=0)
    advice = (
        "so the bootstrap's interval would cover too seldom. Leave out --bootstrap for one that "
        "allows for that."
    )
    notes = np.full(len(narrow), None)
    notes[skewed] = f"An outcome is too skewed or too rare for this many units, {advice}"
    notes[narrow] = f"Too few units carry the estimate, for the features fitted, {advice}"
    return list(notes)


def applied(gradients: Array, means: Array) -> list[Array]:
    """Each gradient times the means (arms, ...). An arm that it leaves out may be undefined."""
    with np.errstate(invalid="ignore"):  # a ratio may be infinite in both arms
        return [(means[line != 0].T * line[line != 0]).T.sum(axis=0) for line in gradients]


def _fieller(lift: Array, control: Array, effect: Array, both: Array) -> Array:
    """(2, m): the lifts L at which effect - L control is just within its margin of zero.

    The other arguments are the squared margins of the control mean and of the effect (2, m), and
    their covariance's, over control^2. Unlike the delta method's, this interval holds zero exactly
    when the effect's does.
    """
    variance = effect - 2 * lift * both + lift**2 * control
    half = np.sqrt(np.maximum(variance - (effect * control - both**2), 0))
    return np.asarray((lift - both + SIDES * half) / np.where(control < 1, 1 - control, np.nan))


def _percentiles(replicates: Array, level: Array | float) -> Array:
    """(2, m). These positions, (K + 1) p, give the interval its level at any K."""
    tails = 0.5 + SIDES * np.broadcast_to(level, replicates.shape[1]) / 2
    pairs = zip(replicates.T, tails.T, strict=True)
    return np.reshape([np.quantile(*pair, method="weibull") for pair in pairs], (-1, 2)).T


def false_discovery_adjusted(p_values: Array) -> Array:
    """Benjamini and Hochberg's adjustment. NaN stays NaN and does not count as a test."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    scaled = p_values[order] * len(order) / np.arange(1, len(order) + 1)
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return adjusted


def finite(value: float) -> float | None:
    """Strict JSON has no NaN or infinity."""
    return float(value) if math.isfinite(value) else None
