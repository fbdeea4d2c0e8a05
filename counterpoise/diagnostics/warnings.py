"""Warnings about a result that is valid but deserves a second look."""

from collections import defaultdict
from typing import Any

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.design.column_names import quoted
from counterpoise.diagnostics.filling import fill_warnings
from counterpoise.diagnostics.summary import SMD_THRESHOLD, THIN
from counterpoise.inference.intervals import fewest_replicates
from counterpoise.methods import Plan
from counterpoise.results import Caveat, Estimate

NO_INTERVAL = "no interval"
_WILD_VARIANCE_RATIO = 25
_AMPLE_PER_PARAMETER = 5


def caveats(
    plan: Plan,
    arms: dict[str, Any],
    estimates: list[Estimate],
    imbalance: float,
    diagnosed: dict[str, Array],
) -> list[Caveat]:
    found: dict[str, list[str]] = defaultdict(list)
    found["extreme weights"] = [
        f"The {name} weights are extreme: the effective sample size is {arm['ess']:,.1f} of "
        f"{arm['rows']:,} rows, and the largest weight is {arm['max_weight']:,.0f} times the mean. "
        "Few of these rows resemble the target."
        for name, arm in arms.items()
        if arm["ess"] < THIN * arm["rows"]
    ]
    if imbalance > SMD_THRESHOLD:
        found["imbalance"].append(
            f"These weights leave an imbalance of {imbalance:.2g} standard deviations, above the "
            f"usual threshold of {SMD_THRESHOLD}."
        )
    found["filled"] = fill_warnings(plan)
    found["unlike spreads"] = _unlike_spreads(plan, diagnosed)
    if plan.settings.variance == "hc0" and any(e.std_error is not None for e in estimates):
        found["crowded"] = _crowded(plan, arms)
    replicates, level = plan.settings.bootstrap, plan.settings.level
    if replicates and estimates and replicates < (enough := fewest_replicates(level)):
        interval = "comes from their standard deviation, as they are too few for percentiles"
        if plan.settings.variance == "hc0":
            interval = f"is only their range, and covers less than {100 * level:g}%"
        found["few replicates"].append(
            f"With {replicates} replicates, an interval {interval}. Use --bootstrap {enough} at "
            "the very least."
        )
    if plan.skipped:
        names = ", ".join(plan.skipped_labels[:20])
        if len(plan.skipped) > 20:
            names += ", ..."
        found["skipped"] = [
            f"Left out, because they cannot be balanced: {plan.roles.by} = {names}."
        ]
    notes = dict.fromkeys((e.labels.get("group"), e.note) for e in estimates if e.note)
    found[NO_INTERVAL] = [("" if g is None else f"Group {g}: ") + note for g, note in notes][:10]
    return [Caveat(kind, message) for kind, messages in found.items() for message in messages]


def _unlike_spreads(plan: Plan, diagnosed: dict[str, Array]) -> list[str]:
    """One stray value can carry a feature's whole mean, and leave the other rows unadjusted."""
    ratios = diagnosed.get("variance_ratio_after")
    if ratios is None:
        return []
    wild = plan.design.balanced & plan.design.requested & (ratios > 0)
    wild &= (ratios > _WILD_VARIANCE_RATIO) | (ratios < 1 / _WILD_VARIANCE_RATIO)
    if not wild.any():
        return []
    names = quoted(plan.design.names[feature] for feature in np.unique(np.nonzero(wild)[-1]))
    return [
        f"After weighting, the arms' variances still differ over {_WILD_VARIANCE_RATIO}-fold for "
        f"{names}, so equal means say little. Look for outliers, or for codes such as 99999."
    ]


def _crowded(plan: Plan, arms: dict[str, Any]) -> list[str]:
    return [
        f"The {plan.estimand.names[arm]} arm has only {rows:.2g} effective rows for each balanced "
        "feature, so the intervals may be too narrow. --variance auto allows for that."
        for arm in plan.estimand.fitted
        if (rows := rows_per_parameter(plan, arms, arm, len(plan.groups))) < _AMPLE_PER_PARAMETER
    ]


def rows_per_parameter(plan: Plan, arms: dict[str, Any], arm: int, groups: int) -> float:
    """The arm's effective rows for each mean or dual that was estimated from them."""
    each = 1 + int(plan.design.balanced.sum()) * (arm in plan.estimand.fitted)
    return float(arms[plan.estimand.names[arm]]["ess"] / (groups * each))
