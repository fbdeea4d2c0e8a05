"""The profile of a study that passes over some rows: the trimmed ones, or those with a null."""

from collections.abc import Callable
from dataclasses import replace

from counterpoise.data.design.profile import Profile, Totals
from counterpoise.data.kernel import Group, Moments
from counterpoise.errors import BalanceError
from counterpoise.methods import Plan

Cell = tuple[Group, int]  # one arm of one group


def kept_profile(
    plan: Plan,
    totals: dict[Cell, Totals],
    moments: dict[Cell, Moments],
    refusal: Callable[[str], str],
) -> Profile:
    """The plan's profile with the kept rows' totals and moments in place of all rows'.

    An arm that is left without rows gets totals of zero, by which the fit names it and skips its
    group. If the group may not be skipped this raises `refusal`, given the words for that arm.
    """
    before = plan.profile
    emptied = [cell for cell in before.moments if cell not in moments]
    failed = [group for group in plan.groups if any(cell[0] == group for cell in emptied)]
    some_left = len(failed) < len(plan.groups)
    if failed and not (some_left and plan.settings.skip_failed_groups):
        message = refusal(_emptied_arm(plan, failed[0]))
        if some_left:
            message += " --skip-failed-groups leaves such groups out."
        raise BalanceError(message)
    zeros = {cell: _without_rows(whole) for cell, whole in before.totals.items()}
    return replace(before, totals=zeros | totals, moments=moments)


def _emptied_arm(plan: Plan, group: Group) -> str:
    one_arm = len(plan.estimand.arms) == 1
    if group is None:
        return "the table" if one_arm else "an arm"
    named = f"group {plan.roles.by}={group}"
    return named if one_arm else f"an arm of {named}"


def _without_rows(totals: Totals) -> Totals:
    return replace(
        totals,
        rows=0,
        observations=0,
        count=0.0,
        fractional=0,
        mass=0.0,
        base_mass=0.0,
        outcomes=0 * totals.outcomes,
        denominator=0.0,
    )
