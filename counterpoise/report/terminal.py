"""A result as a short table for a terminal."""

import textwrap
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import pandas as pd

from counterpoise.diagnostics.scorecard import MEASURES
from counterpoise.report import panel_checks
from counterpoise.report.answer import additions, moved_by_additions, readings
from counterpoise.report.data import Record, ReportData
from counterpoise.report.quantity import Quantity, policy_change
from counterpoise.report.segments import MOST_GROUPS, arm_finding, arm_means, group_finding
from counterpoise.report.wording import listing
from counterpoise.results import Findings

_LABELS = ("group", "outcome", "arm", "method", "window", "horizon")
BRIEF = ("max_abs_smd", "ess_share", "max_weight")
_MOST_OUTCOMES = 12  # that get sentences below the table
_LEAST_P = 1e-16  # smaller ones say no more, and underflow to 0


def result_text(summary: dict[str, Any]) -> str:
    reading = ReportData(Findings(summary, {}))
    arms = ("\n" if reading.joint else "; ").join(
        f"{_printable(name)}: {arm['rows']:,} rows, effective {arm['ess']:,.1f}"
        for name, arm in summary["arms"].items()
    )
    footer = (
        arms
        + ("\n" if reading.joint else "; ")
        + f"worst imbalance {summary['max_abs_smd']:.1e} SD"
    )
    if left_out := summary.get("events", {}).get("left_out"):
        end = summary["events"]["log_end"]
        footer += f"\n{left_out:,} events left out: their windows pass the log's end ({end})"
    if "population" in summary:
        footer += "\n" + _paragraph(summary["population"]["description"])
    diagnosed = summary["study"] == "balance" and summary["diagnostics"]
    lines = [*_diagnostic_lines(summary["diagnostics"]), ""] if diagnosed else []
    lines += _estimate_table(reading)
    alarms = [
        f"RED {verdict.topic}: {verdict.label.lower()}. {' '.join(verdict.sentences)}"
        for verdict in panel_checks.verdicts(reading)
        if verdict.status == "bad"
    ]
    return "\n".join(
        [*lines, *map(_paragraph, _findings(reading)), footer, *map(_paragraph, alarms)]
    )


def _estimate_table(reading: ReportData) -> list[str]:
    """Of the whole study, and of the largest groups."""
    groups = list(dict.fromkeys(record.get("group") for record in reading.records))
    shown = set(groups[: 1 + MOST_GROUPS])
    records = [record for record in reading.records if record.get("group") in shown]
    points = {r["outcome"] for r in reading.headlines if Quantity.of(r, reading).points}
    lines = _record_lines(
        records, reading.level, dict.fromkeys(points, " pp" if reading.compares else "%")
    )
    if left := len(groups) - len(shown):
        lines.append(f"The {left:,} smallest groups are only in estimates.csv.")
    return lines


def _findings(reading: ReportData) -> list[str]:
    """The units of estimates that are no plain difference in means, and what the tests found."""
    found, headlines = [], reading.headlines[:_MOST_OUTCOMES]
    if headlines and reading.study == "mpe":
        unit = Quantity.of({"outcome": "the outcome"}, reading).unit
        summed = ", summed up to its horizon" if "horizon" in headlines[0] else ""
        found.append(f"Each estimate is the change {unit}{summed}, {policy_change(reading)}.")
    if headlines and reading.study == "synth":
        found.append(
            "Each estimate is per treated unit and, unless it is a ratio's, summed over its window."
        )
    if added := additions(reading):
        moves = [
            f"{reading.title(r)} by {moved}"
            for r in headlines
            if (moved := moved_by_additions(r, reading))
        ]
        found.append(f"{added} That moved {listing(moves)}." if moves else added)
    tests = [own for own in reading.summary.get("arms_differ", []) if own.get("group") is None]
    for test in tests[:_MOST_OUTCOMES]:
        quantity, means = Quantity.of(test, reading), arm_means(test["outcome"], reading)
        each = ", ".join(f"{quantity.level(own.value, own)} with {own.label}" for own in means)
        found.append(
            f"{test['outcome']}: The {quantity.mean} is {each}. {arm_finding(test, reading)}"
        )
    for record in headlines:
        sentences = readings(record), group_finding(record, reading)
        found += [f"{reading.title(record)}: {sentence}" for sentence in sentences if sentence]
    return found + panel_checks.text_lines(reading)


def _paragraph(text: str) -> str:
    return textwrap.fill(
        _printable(text.replace("\N{MINUS SIGN}", "-")), 100, subsequent_indent="  "
    )


def _diagnostic_lines(diagnostics: dict[str, Any]) -> list[str]:
    keys = {
        "before": "before",
        "after": "after",
        "max_after": "worst after",
        "threshold": "threshold",
    }
    sampled = " (sampled)" if diagnostics["sampled_rows"] else ""
    rows = [[f"mean over features{sampled}", *keys.values()]]
    for name, figures in diagnostics["balance"].items():
        rows.append([name, *("-" if figures[k] is None else f"{figures[k]:.3f}" for k in keys)])
    return aligned(rows, 1)


def estimate_lines(summary: dict[str, Any]) -> list[str]:
    points = dict.fromkeys(summary.get("binary_outcomes", []), " pp")
    return _record_lines(summary["estimates"], f"{100 * summary['settings']['level']:g}%", points)


def _record_lines(records: list[Record], level: str, hundredths: dict[str, str]) -> list[str]:
    """`hundredths` has the suffix of each outcome that is shown times 100."""
    labels = [key for key in _LABELS if any(key in record for record in records)]
    lifts = any(record["lift"] is not None for record in records)
    rows = [[*labels, "estimate", "std error", f"{level} interval", "p", *["lift"] * lifts]]
    for r in records:
        row = ["(all)" if r.get(key) is None else _printable(r[key]) for key in labels]
        amount = partial(_number, hundredths=hundredths.get(r["outcome"]))
        row += [amount(r["estimate"]), amount(r["std_error"]), _range(r, "ci", amount)]
        row.append(_p_value(r["p_value"]))
        if lifts:
            bounds = "" if r["lift_ci_low"] is None else f" ({_range(r, 'lift_ci', _percent)})"
            row.append(_percent(r["lift"]) + bounds)
        rows.append(row)
    return aligned(rows, len(labels)) if records else []


def aligned(rows: list[list[str]], left: int) -> list[str]:
    """Lines of a table whose first `left` columns are text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            c.ljust(w) if i < left else c.rjust(w)
            for i, (c, w) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]


def _printable(label: Any) -> str:
    return str(label) if str(label).isprintable() else repr(label)


def _number(value: float | None, hundredths: str | None = None) -> str:
    if value is not None and hundredths is not None:
        return f"{100 * value:,.4g}{hundredths}"
    return (
        "-" if value is None else f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"
    )


def _p_value(value: float | None) -> str:
    if value is None:
        return "-"
    return f"<{_LEAST_P:g}" if value < _LEAST_P else f"{value:.2g}"


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:+.2%}"


def _range(record: dict[str, Any], key: str, shown: Any) -> str:
    low, high = record[f"{key}_low"], record[f"{key}_high"]
    return "-" if low is None else f"{shown(low)} to {shown(high)}"


def shown(value: Any, percent: bool = False) -> str:
    return "-" if pd.isna(value) else f"{value:.2%}" if percent else f"{value:,.4g}"


def measure_cells(values: Mapping[Any, Any], names: Iterable[str]) -> list[str]:
    return [shown(values.get(name), MEASURES[name].percent) for name in names]


def comparison_text(summary: dict[str, Any]) -> str:
    rows = [["method", "status", *(MEASURES[name].label for name in BRIEF)]]
    rows += [
        [own["method"], own["status"], *measure_cells(own["measures"], BRIEF)]
        for own in summary["methods"]
    ]
    failures = [f"\n{m['method']} failed. {m['reason']}" for m in summary["methods"] if m["reason"]]
    return "\n".join([*estimate_lines(summary), "", *aligned(rows, 2), *failures]).lstrip("\n")
