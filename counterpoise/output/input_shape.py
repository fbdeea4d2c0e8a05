"""A study's input as its findings show it: the arms' sizes, the nulls, and what varies."""

import math
import operator
import re
from dataclasses import dataclass, field
from typing import Any

from counterpoise.data.columns import MISSING
from counterpoise.results import Findings

# Figures of the balance table that a constant leaves at zero, or within this much rounding of it.
_SPREAD = {"treated_sd_before": 0, "control_sd_before": 0, "smd_before": 1e-11}
_SPREAD |= {"correlation_before": 1e-11}
DROPPED_ROWS = ""  # in place of a column: the rows that were dropped

_NULL = f"={MISSING}"  # ends the name of a column's indicator of nulls
_QUANTILE = re.compile(r"<=q[^=]+$")
_Records = list[dict[str, Any]]  # one feature's rows of the balance table


def arm_rows(summary: dict[str, Any]) -> dict[str, int]:
    """Each arm's rows. The methods of a comparison share theirs."""
    holders = [summary, *summary.get("methods", [])]
    arms: dict[str, Any] = next((holder["arms"] for holder in holders if holder.get("arms")), {})
    return {name: arm["rows"] for name, arm in arms.items()}


@dataclass
class InputShape:
    """What a result tells of the table that it came from."""

    treatment: str | None
    outcomes: list[str]
    arms: dict[str, int]  # rows
    # By column: the share of rows in which it is null, in each arm and under None in all.
    nulls: dict[str, dict[str | None, float]] = field(default_factory=dict)
    # By column that varies: the share of rows without its commonest value, or 1/2 if not known.
    varying: dict[str, float] = field(default_factory=dict)
    constant: list[str] = field(default_factory=list)
    # Names and patterns of covariates that are in the result only if they vary, as with cohorts.
    listed_if_varying: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, findings: Findings) -> "InputShape":
        summary, balance = findings.summary, findings.tables.get("balance")
        settings, rows = summary.get("settings", {}), summary.get("rows", {})
        shape = cls(settings.get("treatment"), settings.get("outcomes", []), arm_rows(summary))
        stored = max(summary.get("input", {}).get("rows") or 0, read := rows.get("read") or 1)
        null_counts = summary.get("filled_outcomes", {}) | summary.get("dropped_for", {})
        for name, count in null_counts.items():
            shape.nulls[name] = {None: count / stored}  # a panel has more rows than units
        shape.nulls[DROPPED_ROWS] = {None: rows.get("dropped", 0) / read}
        if balance is not None and "cohort" in balance.column_names:
            shape.listed_if_varying = settings.get("covariates", [])
        features: dict[str, _Records] = {}
        for record in [] if balance is None else balance.to_pylist():
            if record.get("group") is None:
                features.setdefault(record["feature"], []).append(record)
        for name in summary.get("added_features", []):
            features.pop(name, None)
        for column, of_column in _by_column(features, settings.get("covariates") or []).items():
            shape._add(column, of_column, summary.get("constant_features"))
        return shape

    def _add(self, column: str, features: dict[str, _Records], constant: list[str] | None) -> None:
        """A column's features are itself or its levels, and perhaps an indicator of its nulls."""
        null = 0.0
        if missing := features.pop(column + _NULL, None):
            null, by_arm = self._mean(missing), self._means(missing)
            self.nulls[column] = {None: null} | {a: m for a, m in by_arm.items() if a in self.arms}
        means = {name: self._mean(records) for name, records in features.items()}
        if means and column not in means and math.isclose(sum(means.values()) + null, 1):
            self._note(column, 1 - null - max(means.values()))
            return
        for name, records in features.items():
            spread = (abs(r.get(k) or 0) > least for r in records for k, least in _SPREAD.items())
            varies = any(spread) if constant is None else name not in constant
            rarer = min(means[name], 1 - means[name]) if _is_indicator(records[0]) else 0.5
            self._note(name, rarer if varies else 0)

    def _note(self, column: str, unusual_share: float) -> None:
        if unusual_share > 1e-12:
            self.varying[column] = unusual_share
        else:
            self.constant.append(column)

    def _mean(self, records: _Records) -> float:
        means = self._means(records)
        sizes = [self.arms.get(arm, 1) for arm in means]
        return sum(map(operator.mul, sizes, means.values())) / max(sum(sizes), 1)

    def _means(self, records: _Records) -> dict[str, float]:
        """By arm. With more than two, each has a record whose control is the one that has none."""
        if "mean_before" in records[0]:  # of a dose, whose rows are all one arm
            return dict.fromkeys(self.arms, float(records[0]["mean_before"]))
        means: dict[str, Any] = {
            str(r.get("arm", "treated")): r.get("treated_mean_before") for r in records
        }
        if len(others := self.arms.keys() - means.keys()) == 1 and len(self.arms) > 1:
            means[others.pop()] = records[0].get("control_mean_before")
        return {arm: mean for arm, mean in means.items() if mean is not None}


def _by_column(
    features: dict[str, _Records], covariates: list[str]
) -> dict[str, dict[str, _Records]]:
    """A level's feature is called `column=level`, but a column's own name may hold a `=` too.

    The names of the covariates and of their indicators of nulls show where it does.
    """
    with_nulls = (name.removesuffix(_NULL) for name in features if name.endswith(_NULL))
    known = {*covariates, *with_nulls}
    columns: dict[str, dict[str, _Records]] = {}
    for name, records in features.items():
        if name not in known and _QUANTILE.search(name):
            continue  # its indicator says nothing of its own
        prefixes = [name[:at] for at, letter in enumerate(f"{name}=") if letter == "="]
        column = next((prefix for prefix in reversed(prefixes) if prefix in known), prefixes[0])
        columns.setdefault(column, {})[name] = records
    return columns


def _is_indicator(record: dict[str, Any]) -> bool:
    """Whether the variance behind its standardised difference is that of zeros and ones."""
    if "smd_before" not in record:
        return bool(0 < record["mean_before"] < 1)
    means = record["treated_mean_before"], record["control_mean_before"]
    if None in means or not record["smd_before"] or not 0 <= min(means) <= max(means) <= 1:
        return False
    variance = ((means[0] - means[1]) / record["smd_before"]) ** 2
    return math.isclose(variance, sum(mean * (1 - mean) for mean in means) / 2, rel_tol=0.1)
