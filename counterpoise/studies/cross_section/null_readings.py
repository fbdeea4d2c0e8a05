"""`--missing unknown`: the study under both readings of a null covariate, in shared scans.

Balancing the share of nulls is right if being null is itself what drove the treatment. If the value
was merely lost, it still confounds its row, and only the complete rows are right. The data cannot
tell which, so the first gives the estimate and the weights, and the second widens its interval as
far as the two disagree.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy.special import ndtr, ndtri

from counterpoise.inference.intervals import false_discovery_adjusted, finite
from counterpoise.methods import Plan
from counterpoise.results import Caveat, Conclusion, Estimate
from counterpoise.scan.loop import Phase, Scan, Steps, Stopped, Study
from counterpoise.settings.fields import changed
from counterpoise.studies.cross_section import complete_rows
from counterpoise.studies.shared_scan import SharedScan

_ALL, _COMPLETE = "all", "complete"
_CLEARLY = 2.0  # standard errors of the readings' difference
_FEW = 2.5  # with an error this many times as large, the complete rows count only if they differ so
_QUIET = {"diagnostics": "none", "bootstrap": None, "min_ess": None, "max_weight_gate": None}


def start(plan: Plan, estimation: type[Steps]) -> Phase | Conclusion:
    """`estimation` has the steps from a plan to its `Conclusion`."""
    settings, first = plan.settings, estimation(None).resume(plan)
    if settings.missing != "unknown" or not plan.roles.metrics or not complete_rows.nullable(plan):
        return cast(Phase | Conclusion, first)
    skips = plan.roles.by is not None
    settings = changed(settings, missing="random", skip_failed_groups=skips, **_QUIET)
    second = estimation(complete_rows.start(replace(plan, settings=settings)))
    return NullReadingsPhase({_ALL: Study(first), _COMPLETE: Study(second)})


@dataclass
class NullReadingsPhase(Phase):
    """Advances both readings' studies, and ends with one `Conclusion`."""

    studies: dict[str, Study]

    def _shared(self) -> SharedScan:
        scans = {name: scan for name, study in self.studies.items() if (scan := study.scan())}
        return SharedScan.of(scans, published=_ALL)

    def scan(self) -> Scan:
        return self._shared().scan()

    def advance(self, sums: dict[str, Any]) -> Phase | Conclusion:
        shared = self._shared()
        for name, study in self.studies.items():
            if not study.done:
                study.advance(shared.sums_of(name, sums))
        first, second = (self.studies[name].state for name in (_ALL, _COMPLETE))
        if isinstance(first, Stopped):
            raise first.error()
        if isinstance(first, Phase) or isinstance(second, Phase):
            return self
        return spanning(first, second.estimates if isinstance(second, Conclusion) else [])

    def progress(self) -> str:
        first = self.studies[_ALL]
        if first.done:
            return f"complete rows: {self.studies[_COMPLETE].progress()}"
        return first.progress()


def spanning(found: Conclusion, complete: list[Estimate]) -> Conclusion:
    """`found`, with each interval widened towards the complete rows' as far as they disagree."""
    others = {tuple(estimate.named().items()): estimate for estimate in complete}
    estimates, apart, unchecked = [], [], False
    for estimate in found.estimates:
        other = others.get(tuple(estimate.named().items()))
        overall = estimate.labels.get("group") is None  # only those give caveats
        if estimate.std_error and other and other.std_error:
            distance = _distance(estimate, other)
            vague = other.std_error > _FEW * estimate.std_error
            share = float(distance > _CLEARLY) if vague else min(distance, 1)
            estimate = _widened(estimate, other, share)
            if overall and distance > _CLEARLY:
                apart.append(estimate.outcome)
            elif overall and vague:
                unchecked = True
        elif overall and estimate.std_error:
            unchecked = True
        details = {"complete_rows_estimate": other and other.estimate}
        estimates.append(replace(estimate, details=estimate.details | details))
    caveats = list(found.caveats)
    advice = (
        "Pass --missing informative if a null is a state of its own, such as never having bought"
    )
    if apart:
        message = (
            f"For {', '.join(dict.fromkeys(apart))}, the rows without a null covariate give "
            f"another answer, so the interval spans both. {advice}, or --missing random if it "
            "was just lost."
        )
        caveats.append(Caveat("nulls", message))
    if unchecked:
        message = (
            "Too few rows are without a null covariate to check the answer on them alone. If the "
            f"values were just lost, they still confound it. {advice}."
        )
        caveats.append(Caveat("nulls", message))
    return replace(found, estimates=_adjusted(estimates), caveats=caveats)


def _distance(estimate: Estimate, other: Estimate) -> float:
    """In standard errors. The complete rows are among all, so the variances subtract."""
    assert estimate.std_error and other.std_error and estimate.estimate is not None
    variance = max(other.std_error**2 - estimate.std_error**2, 0.04 * estimate.std_error**2)
    return abs((other.estimate or 0) - estimate.estimate) / math.sqrt(variance)


def _widened(estimate: Estimate, other: Estimate, share: float) -> Estimate:
    """With each end moved outwards by this share of the way to the other's."""
    ends: dict[str, Any] = {}
    for name in ("ci_low", "ci_high", "lift_ci_low", "lift_ci_high"):
        mine, theirs = getattr(estimate, name), getattr(other, name)
        if mine is not None and theirs is not None:
            outermost = min if name.endswith("low") else max
            ends[name] = outermost(mine, mine + share * (theirs - mine))
    if estimate.p_value is not None and other.p_value is not None:
        both, sign = (estimate, other), math.copysign(1, estimate.estimate or 0)
        scores = [-ndtri(max(e.p_value or 0, 1e-300) / 2) * np.sign(e.estimate or 0) for e in both]
        errors = np.array([1 - share, share]) * [e.std_error for e in both]
        score = sign * np.average(scores, weights=errors)
        ends["p_value"] = max(estimate.p_value, min(float(2 * ndtr(-score)), 1.0))
    return replace(estimate, **ends)


def _adjusted(estimates: list[Estimate]) -> list[Estimate]:
    """With the adjusted p-values made again from those that were widened."""
    families: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for i, estimate in enumerate(estimates):
        families[tuple(estimate.labels.items())].append(i)
    adjusted = np.array([estimate.p_value for estimate in estimates], float)
    for members in families.values():
        adjusted[members] = false_discovery_adjusted(adjusted[members])
    return [
        replace(estimate, p_value_adjusted=finite(p))
        for estimate, p in zip(estimates, adjusted, strict=True)
    ]
