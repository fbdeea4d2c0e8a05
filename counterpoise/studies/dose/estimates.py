"""The slope and the curve of the whole study and of each group, from the last scan's sums."""

from dataclasses import asdict, dataclass
from typing import Any, cast

import numpy as np
import pyarrow as pa
from scipy import special

from counterpoise.arrays import Array
from counterpoise.data.kernel import Group
from counterpoise.inference.comparisons import Record, untested
from counterpoise.inference.equality import SCORES, equality_test
from counterpoise.inference.intervals import MOST_FAILED, false_discovery_adjusted, finite
from counterpoise.inference.margins import SIDES, Margins
from counterpoise.methods.dose.weights import DoseWeights
from counterpoise.results import Estimate
from counterpoise.solvers import solve_symmetric
from counterpoise.studies.dose.weigh import DoseWeighted

_FEWEST_CARRIERS = 4  # rows that carry a point of the curve, in effect, or it is left out
_MOST_ABSORBED = 0.4  # of those rows' noise, likewise
_FEWEST_UNITS = 10  # rows or clusters, for an interval
_FEWEST_PER_TERM = 2  # rows
_CURVE = ("dose", "estimate", "ci_low", "ci_high", "std_error")


@dataclass
class DoseFigures:
    """The estimates and intervals of one group, or of the whole study, for k outcomes.

    Arrays are (c, k): the slope, in outcome per unit of dose, then the mean at each grid dose.
    """

    values: Array
    errors: Array
    bounds: Array  # (2, c, k)
    p_values: Array
    freedom: Array
    supported: Array  # (c,) bool
    note: str | None  # why there are no intervals


def all_figures(study: DoseWeighted) -> dict[Group, DoseFigures]:
    """The whole study's under None, then each group's."""
    if not study.plan.roles.outcomes:
        return {}
    found: dict[Group, DoseFigures] = {
        None: _figures(study, len(study.scopes) - 1, list(study.weights))
    }
    if study.plan.roles.by is not None:
        found |= {group: _figures(study, at, [group]) for at, group in enumerate(study.weights)}
    return found


def _figures(study: DoseWeighted, at: int, groups: list[Group]) -> DoseFigures:
    settings, contrasts, rows = study.plan.settings, study.contrasts, study.sums.of_rows[at]
    units = rows if study.of_clusters is None else study.of_clusters[at]
    values, errors = contrasts @ study.scopes[at].means, units.errors(contrasts)
    freedom, note = np.full(values.shape, np.inf), _too_few(study, units.variance.units, groups)
    if settings.variance == "auto":
        freedom[:] = np.maximum(units.carriers, 2)[:, None]
        if study.of_clusters is not None:  # the fit absorbs part of what a cluster's rows share
            errors /= np.sqrt(1 - 2 / max(units.variance.units, 3))
    # An outcome that the features determine has a slope and an error of pure rounding.
    rounding = 1e-13 * np.abs(study.scopes[at].means[0])
    errors = np.maximum(errors, rounding * np.sqrt(rows.loads[0] * rows.variance.units)[:, None])
    margins = Margins(errors.ravel(), freedom.ravel(), np.zeros(errors.size))
    bounds = values + (SIDES * margins.at(settings.level)).reshape(2, *values.shape)
    if study.replicates is not None:
        replicates = contrasts @ study.replicates[at].means
        kept = replicates[~np.isnan(replicates).any(axis=(1, 2))]
        if (failed := len(replicates) - len(kept)) > MOST_FAILED * len(replicates):
            note = note or (
                f"{failed} of {len(replicates)} bootstrap replicates could not be balanced, so "
                "there is no interval. Leave out --bootstrap for the analytic one."
            )
        else:
            errors, freedom = kept.std(axis=0, ddof=1), freedom + np.inf
            tails = 0.5 + SIDES.ravel() * settings.level / 2
            bounds = np.quantile(kept, tails, 0, method="weibull")
            margins = Margins.normal(errors.ravel())
    p_values = margins.p_values(values.ravel()).reshape(values.shape)
    known = 1.0 if note is None else np.nan
    supported = (rows.carriers >= _FEWEST_CARRIERS) & (rows.absorbed <= _MOST_ABSORBED)
    supported &= _determined(study, groups)
    return DoseFigures(
        values, errors * known, bounds * known, p_values * known, freedom * known, supported, note
    )


def _too_few(study: DoseWeighted, units: float, groups: list[Group]) -> str | None:
    plan = study.plan
    if units < _FEWEST_UNITS:
        what = "clusters" if plan.roles.cluster else "rows"
        return f"There are {units:.0f} {what}, and an interval needs at least {_FEWEST_UNITS}."
    sums = [study.sums.arms[group, arm] for group in groups for arm in plan.estimand.arms]
    effective = sum(arm_sums.weight**2 / arm_sums.squares for arm_sums in sums) / len(groups)
    features = int((plan.design.balanced & plan.design.requested).sum())
    if effective < _FEWEST_PER_TERM * (features + 2):
        return (
            f"There are {effective:.3g} effective rows{' in a group' if len(groups) > 1 else ''} "
            f"for {features:,} features, which leaves too little to measure the noise by. An "
            "interval needs more rows or fewer features."
        )
    return None


def _determined(study: DoseWeighted, groups: list[Group]) -> Array:
    """(c,) bool: whether each of these groups has rows near the dose."""
    determined = np.ones(len(study.contrasts), bool)
    if (spline := study.plan.spline) is not None:
        values = spline.at(spline.grid)
        for group in groups:
            gram = cast(DoseWeights, study.weights[group]).responses[-1].basis_gram
            variances = np.vecdot(values.T, solve_symmetric(gram, values.T))
            rows = study.plan.sample(group).totals[study.plan.estimand.arms[0]].observations
            determined[1:] &= variances < rows
    return determined


def slopes(study: DoseWeighted, figures: dict[Group, DoseFigures]) -> list[Estimate]:
    estimates = []
    for group, found in figures.items():
        adjusted = false_discovery_adjusted(found.p_values[0])
        for i, outcome in enumerate(study.plan.roles.metrics):
            estimates.append(
                Estimate(
                    outcome,
                    estimate=finite(found.values[0, i]),
                    std_error=finite(found.errors[0, i]),
                    ci_low=finite(found.bounds[0, 0, i]),
                    ci_high=finite(found.bounds[1, 0, i]),
                    p_value=finite(found.p_values[0, i]),
                    treated_mean=None,
                    control_mean=None,
                    lift=None,
                    lift_ci_low=None,
                    lift_ci_high=None,
                    p_value_adjusted=finite(adjusted[i]),
                    note=found.note,
                    labels=_labels(study, group),
                    degrees_of_freedom=finite(found.freedom[0, i]),
                    heterogeneity=_heterogeneity(study, figures, i) if group is None else None,
                )
            )
    return estimates


def _heterogeneity(
    study: DoseWeighted, figures: dict[Group, DoseFigures], outcome: int
) -> Record | None:
    """The test that all groups have one slope."""
    if study.plan.roles.by is None:
        return None
    groups = [found for group, found in figures.items() if group is not None and found.note is None]
    count = {"groups": len(groups)}
    if len(groups) < 2:
        return count | untested("Fewer than two groups have an interval.")
    if study.of_clusters is not None:
        units = [clusters.variance.units for clusters in study.of_clusters.values()]
        if sum(units) > 2 * study.of_clusters[len(study.scopes) - 1].variance.units:
            return count | untested("Slopes are compared only among groups that share no clusters.")
    stacked = np.array([[group.values, group.errors, group.freedom] for group in groups])
    values, errors, freedom = stacked[:, :, 0, outcome].T
    margins = Margins(errors + 1e-300, freedom, 0 * errors)
    reach = np.array([margins.at(2 * special.ndtr(score) - 1) for score in SCORES])
    return count | asdict(equality_test(values, reach, freedom, None)) | {"note": None}


def curve_table(study: DoseWeighted, figures: dict[Group, DoseFigures]) -> pa.Table:
    """The mean outcome if every row had the dose, at the doses that the data supports."""
    plan, records = study.plan, []
    grid = [] if plan.spline is None else plan.spline.grid.tolist()
    for group, found in figures.items():
        columns = dict(zip(_CURVE[1:], [found.values, *found.bounds, found.errors], strict=True))
        for i, outcome in enumerate(plan.roles.metrics):
            records += [
                _labels(study, group)
                | {"outcome": outcome, "dose": dose}
                | {name: finite(column[at, i]) for name, column in columns.items()}
                for at, dose in enumerate(grid, 1)
                if found.supported[at]
            ]
    schema = pa.schema({"outcome": pa.string()} | dict.fromkeys(_CURVE, pa.float64()))
    table = pa.Table.from_pylist(records, schema)
    if plan.roles.by is None:
        return table
    kind = pa.array([plan.group_labels[group] for group in study.weights]).type
    return table.append_column("group", pa.array([record["group"] for record in records], kind))


def _labels(study: DoseWeighted, group: Group) -> dict[str, Any]:
    return {} if study.plan.roles.by is None else {"group": study.plan.group_labels[group]}
