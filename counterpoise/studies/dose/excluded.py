"""The dose's correlations with the columns that --exclude left out of the covariates."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from counterpoise.arrays import Array
from counterpoise.data.design.column_names import quoted
from counterpoise.data.design.excluded import MOST_LEVELS, ExcludedColumn
from counterpoise.data.design.magnitudes import LARGEST
from counterpoise.data.design.private_levels import FEWEST_ROWS
from counterpoise.diagnostics.summary import SMD_THRESHOLD
from counterpoise.results import Caveat

_BY_CHANCE = 2.0  # standard errors, within which a correlation says nothing


@dataclass
class ExcludedDoseSums:
    """The sums behind an excluded column's correlation with the standardised dose d.

    The first axis is under the rows' masses, and then under their weights.
    """

    known: Array  # (2, 2): sum (1, d) over the rows that have a value
    features: dict[str | None, Array]  # (2, 4): sum (x, x d, x^2, 1 a row). A number has no level.

    @classmethod
    def of(cls, column: ExcludedColumn, at: Array, doses: Array, both: Array) -> "ExcludedDoseSums":
        """Of the rows at these places in their batch, which have the shares and weights `both`."""
        values = column.values[at].astype(float)
        known = np.abs(values) <= LARGEST
        values, both, doses = values[known], both[:, known], doses[known]
        lines: dict[str | None, Array] = {None: values}
        if column.levels is not None:
            lines = {level: 1.0 * (values == code) for code, level in enumerate(column.levels)}
        features = {
            level: np.column_stack(
                [both @ x, both @ (x * doses), both @ x**2, [np.count_nonzero(x)] * 2]
            )
            for level, x in lines.items()
        }
        return cls(np.column_stack([both.sum(axis=1), both @ doses]), features)


def with_excluded(
    balance: pa.Table, sums: dict[str, ExcludedDoseSums], effective_rows: float
) -> tuple[pa.Table, list[Caveat]]:
    """The balance table with these columns at its end, and a warning of any that are correlated."""
    records, apart = [], dict[str, None]()
    least = max(SMD_THRESHOLD, _BY_CHANCE / np.sqrt(effective_rows))
    for name, column in sums.items():
        if len(column.features) > MOST_LEVELS or not column.known[:, 0].all():
            continue
        for level, found in column.features.items():
            (mean, product, square) = found.T[:3] / column.known[:, 0]
            dose = column.known[:, 1] / column.known[:, 0]
            variance = square[0] - mean[0] ** 2
            if found[0, 3] < FEWEST_ROWS or not variance > 1e-12 * square[0]:
                continue
            before, after = (product - mean * dose) / np.sqrt(variance)
            records.append(
                {"feature": name if level is None else f"{name}={level}", "balanced": False}
                | {"correlation_before": before, "correlation_after": after}
                | {"mean_before": mean[0], "mean_after": mean[1]}
            )
            if abs(after) > least:
                apart[name] = None
    message = (
        f"The dose is still correlated with {quoted(list(apart))}, which --exclude left out. "
        "Leaving out a confounder biases the estimate. It is right only for a column that was "
        "measured after the dose, or that cannot affect the outcome."
    )
    table = pa.concat_tables([balance, pa.Table.from_pylist(records, balance.schema)])
    return table, [Caveat("excluded", message)] if apart else []
