"""A dose's balance, recomputed from the final weights over every feature."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import pyarrow as pa

from counterpoise.arrays import Array
from counterpoise.data.design.by_feature import tolerances
from counterpoise.data.kernel import Group
from counterpoise.errors import BalanceError
from counterpoise.methods.dose.balancing import NEAR_MISS
from counterpoise.methods.dose.weights import DoseWeights
from counterpoise.studies.dose.weigh import DoseWeighted

_STAGES = ("before", "after")


@dataclass
class DoseBalance:
    """The features' means and correlations with the dose, in one group or averaged over groups.

    Arrays are (2, features): before and after weighting.
    """

    means: Array
    shifts: Array  # of the means, in standard deviations
    correlations: dict[str, Array]  # with each power of the dose, in unweighted standard deviations

    @classmethod
    def of(cls, study: DoseWeighted, group: Group) -> "DoseBalance":
        terms = cast(DoseWeights, study.weights[group]).weighting.terms
        products = study.sums.products[group] / study.sums.products[group][:, :1, :1]
        features, units = products[:, 0, 1:], study.plan.units(group)[1:]
        correlations = (products[..., 1:] - products[..., :1] * features[:, None]) / units
        return cls(
            terms.scaler.center + features * terms.scaler.scale,
            features / units,
            dict(zip(terms.powers.names[1:], correlations.swapaxes(0, 1)[1:], strict=True)),
        )

    @classmethod
    def pool(cls, balances: list["DoseBalance"], shares: list[float]) -> "DoseBalance":
        def average(arrays: list[Array]) -> Array:
            return np.asarray(np.average(arrays, axis=0, weights=shares))

        powers = dict.fromkeys(name for balance in balances for name in balance.correlations)
        return cls(
            average([balance.means for balance in balances]),
            average([balance.shifts for balance in balances]),
            {n: average([b.correlations.get(n, 0 * b.means) for b in balances]) for n in powers},
        )


def checked_balances(study: DoseWeighted) -> dict[Group, DoseBalance]:
    """The whole study's under None, then each group's. Raises if the weights miss balance."""
    plan, balances = study.plan, {group: DoseBalance.of(study, group) for group in study.weights}
    for group, balance in balances.items():
        allowed = tolerances(plan.settings.tolerance, plan.design)
        if cast(DoseWeights, study.weights[group]).missed.any():
            allowed = allowed + 2 * NEAR_MISS
        left = np.maximum(
            np.abs(balance.correlations["dose"][1]) - allowed, np.abs(balance.shifts[1])
        )
        missed = np.flatnonzero(
            plan.design.balanced & plan.design.requested & ~(left <= 10 * plan.settings.stop_at)
        )
        if len(missed):
            listing = ", ".join(f"{plan.design.names[j]} ({left[j]:.2g})" for j in missed[:8])
            raise BalanceError(
                f"The final weights miss balance, so there is no estimate: {listing}."
            )
    whole = DoseBalance.pool(list(balances.values()), list(study.shares.values()))
    return {None: whole} | balances


def balance_table(study: DoseWeighted, balances: dict[Group, DoseBalance]) -> pa.Table:
    plan, design, tables = study.plan, study.plan.design, []
    position = {term.name: i for i, term in enumerate(plan.roles.terms)}
    order = sorted(
        design.shown,
        key=lambda j: position[design.terms[j]] if design.requested[j] else len(position),
    )
    for group, balance in balances.items():
        correlations = dict(balance.correlations)
        figures = {"correlation": correlations.pop("dose"), "mean": balance.means}
        figures |= {f"{name}_correlation": values for name, values in correlations.items()}
        columns = {"feature": np.array(design.names, object)}
        columns |= {
            f"{n}_{s}": values[i] for n, values in figures.items() for i, s in enumerate(_STAGES)
        }
        columns["balanced"] = design.balanced
        table = pa.table(columns).take(order)
        if plan.roles.by is not None:
            table = table.append_column("group", pa.array([plan.group_labels[group]] * len(table)))
        tables.append(table)
    return pa.concat_tables(tables, promote_options="permissive")
