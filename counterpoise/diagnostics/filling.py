"""Warnings about nulls that were filled, where that may have made up the answer."""

from collections import Counter

from counterpoise.data.columns import MISSING
from counterpoise.data.design.column_names import quoted
from counterpoise.methods import Plan

_NAMED = 5


def fill_warnings(plan: Plan) -> list[str]:
    return _whole_arms(plan)[:_NAMED] + _unseen_covariates(plan)[:_NAMED]


def _unseen_covariates(plan: Plan) -> list[str]:
    """Those that are null throughout an arm of a group, which its balance does not show."""
    design, warnings = plan.design, []
    for feature, term in enumerate(design.terms):
        if design.names[feature] != f"{term}={MISSING}" or not design.balanced[feature]:
            continue
        cells = (cell for cell, own in plan.profile.moments.items() if own.low[feature] == 1)
        if groups := {group for group, _ in cells if group not in plan.skipped}:
            labels = (plan.group_labels[group] for group in plan.groups if group in groups)
            where = "" if plan.roles.by is None else f" of {plan.roles.by} = {quoted(labels)}"
            warnings.append(
                f"The covariate {term!r} is null in a whole arm{where}, so it is not adjusted for."
            )
    return warnings


def _whole_arms(plan: Plan) -> list[str]:
    if not plan.profile.filled_by_arm:
        return []
    rows = Counter[int]()
    for (_, arm), totals in plan.profile.totals.items():
        rows[arm] += totals.rows
    return [
        f"The outcome {outcome!r} was null in every {plan.estimand.names[arm]} row, so that arm's "
        "mean is only the value of --fill-outcomes. Check that it was measured there."
        for (outcome, arm), filled in sorted(plan.profile.filled_by_arm.items())
        if filled >= rows[arm]
    ]
