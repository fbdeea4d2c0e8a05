"""From a dose's last scan to the findings, if balance and the gates allow."""

from functools import reduce
from typing import Any, cast

import numpy as np
import pyarrow as pa

from counterpoise.arrays import Array
from counterpoise.data.design.column_names import quoted
from counterpoise.diagnostics.warnings import caveats
from counterpoise.estimands.estimand import TREATED
from counterpoise.methods.dose.weights import DoseWeights
from counterpoise.methods.worst_features import worst_features
from counterpoise.results import Caveat, Conclusion
from counterpoise.scan.merging import merge
from counterpoise.studies.cross_section.gates import check_gates
from counterpoise.studies.cross_section.tables import convergence_table
from counterpoise.studies.cross_section.weighted import arm_records
from counterpoise.studies.dose.balance import balance_table, checked_balances
from counterpoise.studies.dose.estimates import all_figures, curve_table, slopes
from counterpoise.studies.dose.excluded import with_excluded
from counterpoise.studies.dose.weigh import DoseWeighted
from counterpoise.version import __version__


def conclude(study: DoseWeighted) -> Conclusion:
    plan, settings, design = study.plan, study.plan.settings, study.plan.design
    balanced = design.balanced & design.requested
    balances, arms = checked_balances(study), arm_records(study, study.shares)
    check_gates(settings, arms)
    figures = all_figures(study)
    estimates, curve = slopes(study, figures), curve_table(study, figures)
    constant = plan.sample(*study.weights).moments[TREATED].constant
    summary = {
        "study": settings.study,
        "arms": arms,
        "max_abs_correlation": _worst(
            [group_balance.correlations["dose"] for group_balance in balances.values()], balanced
        ),
        "max_abs_smd": _worst(
            [group_balance.shifts for group_balance in balances.values()], balanced
        ),
        "precision": settings.stop_at,
        "dose": _doses(study, figures[None].supported[1:] if figures else None),
        "features": int(balanced.sum()),
        "added_features": np.array(design.names)[~design.requested].tolist(),
        "constant_features": [design.names[j] for j in design.shown if constant[j]],
        "rows": {"read": plan.profile.rows, "dropped": plan.profile.dropped},
        "dropped_for": plan.profile.dropped_for,
        "filled_outcomes": plan.profile.filled,
        "settings": settings.recorded(),
        "input": plan.identity,
        "version": __version__,
    }
    if plan.roles.by is not None:
        labels = plan.group_labels
        summary["groups"] = [
            {"group": labels[g], "share": share, "arms": arm_records(study, {g: 1.0})}
            for g, share in study.shares.items()
        ]
        summary["skipped_groups"] = [
            {"group": labels[g], "reason": r} for g, r in plan.skipped.items()
        ]
    if study.replicates is not None:
        failed = np.asarray(np.isnan(study.replicates[-1].means).any(axis=(1, 2)))
        summary["bootstrap"] = {"replicates": len(failed), "failed": int(failed.sum())}
    assert study.sums.counts is not None
    bins = [
        {"arm": plan.estimand.names[TREATED]} | record for record in study.sums.counts.histogram()
    ]
    effective_rows = arms[plan.estimand.names[TREATED]]["ess"]
    balance, left_out = with_excluded(
        balance_table(study, balances), study.sums.left_out, effective_rows
    )
    tables = {
        "curve": curve,
        "balance": balance,
        "convergence": convergence_table(study),
        "weight_histogram": pa.Table.from_pylist(bins),
    }
    warnings = (
        caveats(plan, arms, estimates, 0, {}) + _near_miss(study) + left_out + _stray_dose(study)
    )
    if figures and summary["dose"]["supported"] is None:
        where = "" if plan.roles.by is None else " in every group"
        warnings.append(
            Caveat("no curve", f"No range of doses has enough rows{where} for a curve.")
        )
    return Conclusion(estimates, warnings, summary, tables)


def _worst(figures: list[Array], balanced: Array) -> float:
    return max(float(np.abs(figure[1, balanced]).max()) for figure in figures)


def _doses(study: DoseWeighted, supported: Array | None) -> dict[str, Any]:
    """The doses' distribution, the curve's range, and the features balanced with each power."""
    plan, names = study.plan, study.plan.design.names
    doses = reduce(merge, (plan.doses[group] for group in study.weights))
    powers: dict[str, dict[str, None]] = {}
    for weights in study.weights.values():
        terms = cast(DoseWeights, weights).weighting.terms
        for power, feature in terms.higher.T.tolist():
            balanced = powers.setdefault(terms.powers.names[power], {})
            if feature:
                balanced[names[feature - 1]] = None
    grid = [] if plan.spline is None or supported is None else plan.spline.grid[supported].tolist()
    return {
        "mean": doses.mean,
        "sd": doses.deviation,
        "zero_share": doses.histogram.zeros / float(doses.histogram.rows.sum()),
        "supported": [grid[0], grid[-1]] if grid else None,
        "zero_apart": plan.spline is not None and plan.spline.zero_apart,
        "higher_powers": {power: list(features) for power, features in powers.items()},
    }


def _near_miss(study: DoseWeighted) -> list[Caveat]:
    missed = np.max(
        [cast(DoseWeights, weights).missed for weights in study.weights.values()], axis=0
    )[1:]
    if not missed.any():
        return []
    names = quoted(study.plan.design.names[j] for j in sorted(worst_features(missed, len(missed))))
    message = (
        f"No weights make the dose quite uncorrelated with {names}: up to {missed.max():.2g} is "
        "left, and the estimates are corrected for that by regression. --tolerance 0 insists."
    )
    return [Caveat("near miss", message)]


def _stray_dose(study: DoseWeighted) -> list[Caveat]:
    """One row far enough out decides a straight line, whatever the others say."""
    doses = reduce(merge, (study.plan.doses[group] for group in study.weights))
    reach = max(doses.moments.high[0] - doses.mean, doses.mean - doses.moments.low[0])
    if not 2 * reach**2 > doses.histogram.rows.sum() * doses.deviation**2:
        return []
    message = (
        f"One value of {study.plan.roles.dose!r} makes most of its variance, so that row decides "
        "the slope. Look for a code such as 99999, or cap the dose. The curve leaves it out."
    )
    return [Caveat("stray dose", message)]
