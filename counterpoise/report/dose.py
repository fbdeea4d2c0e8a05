"""A dose's report and terminal text: the curve first, then the slope and the evidence."""

from itertools import groupby
from typing import Any

from counterpoise.diagnostics.summary import SMD_THRESHOLD, THIN
from counterpoise.report import balance_charts, dose_charts, wording
from counterpoise.report.data import Record, ReportData
from counterpoise.report.figures import Chart, Figure
from counterpoise.report.page import View, render_page
from counterpoise.report.sections import by_name, shown_settings
from counterpoise.report.segments import group_finding
from counterpoise.report.terminal import estimate_lines
from counterpoise.report.verdicts import Verdict
from counterpoise.report.wording import NOTHING, counted, listing, number, share
from counterpoise.results import Findings

_MOST_ROWS, _MOST_OUTCOMES, _POINTS = 200, 8, 11
_POWERS = {
    "zero": "whether the dose is 0",
    "square": "the dose's square",
    "cube": "the dose's cube",
}
_SECTIONS = {
    "curves": dose_charts.curves,
    "groups": dose_charts.group_slopes,
    "correlations": dose_charts.correlations,
    "weights": balance_charts.weight_histograms,
    "convergence": balance_charts.convergence,
}


def dose_figures(findings: Findings) -> dict[str, Figure]:
    return by_name(_charts(ReportData(findings)))


def dose_page(findings: Findings) -> str:
    reading = ReportData(findings)
    charts, summary = _charts(reading), reading.summary
    return render_page(
        "dose.html",
        f"Response to \u201c{reading.settings['treatment']}\u201d",
        by_name(charts),
        summary=summary,
        facts=_facts(reading),
        charts=charts,
        points=_points(reading),
        slopes=_slopes(reading),
        findings=[
            f"{whole['outcome']}: {finding}"
            for whole in reading.headlines[:_MOST_OUTCOMES]
            if (finding := group_finding(whole, reading))
        ],
        verdicts=[_balance(reading), _overlap(reading)],
        settings=shown_settings(reading.settings),
    )


def dose_text(summary: dict[str, Any]) -> str:
    (arm,), supported = summary["arms"].values(), summary["dose"]["supported"]
    lines = estimate_lines(summary)
    if lines:
        lines.append(
            f"Each estimate is the slope for one unit of {summary['settings']['treatment']!r}."
        )
    if supported:
        lines[-1] += (
            f" The curve, from {supported[0]:,.4g} to {supported[1]:,.4g}, is in curve.csv."
        )
    footer = f"{arm['rows']:,} rows, effective {arm['ess']:,.1f}"
    return "\n".join([*lines, f"{footer}; worst correlation {summary['max_abs_correlation']:.1e}"])


def _charts(reading: ReportData) -> dict[str, list[Chart]]:
    return {section: draw(reading) for section, draw in _SECTIONS.items()}


def _facts(reading: ReportData) -> list[str]:
    summary, (arm,) = reading.summary, reading.arms.values()
    facts = [counted(arm["rows"], "row"), f"mean dose {number(summary['dose']['mean'], 3)}"]
    if summary["dose"]["zero_share"]:
        facts.append(f"{share(summary['dose']['zero_share'])} with none")
    facts.append(counted(summary["features"], "feature"))
    if summary["rows"]["dropped"]:
        facts.append(f"{counted(summary['rows']['dropped'], 'row')} dropped")
    return [*facts, f"{reading.settings['method']} weights"]


def _points(reading: ReportData) -> tuple[list[str], list[list[str]], int]:
    """Some points of each curve, as a table."""
    rows = []
    for outcome, grouped in groupby(reading.rows("curve"), lambda row: row["outcome"]):
        curve = list(grouped)
        for row in curve[:: (len(curve) - 1) // _POINTS + 1]:
            rows.append([outcome, f"{row['dose']:,.10g}", *_figures(row)])
    return ["Outcome", "Dose", "Mean", f"{reading.level} interval"], rows[:_MOST_ROWS], 1


def _slopes(reading: ReportData) -> tuple[list[str], list[list[str]], int]:
    """Headings, rows, and how many of the columns are labels."""
    labels = ["group", "outcome"] if reading.settings.get("by") else ["outcome"]
    rows = [
        ["All" if record[key] is None else str(record[key]) for key in labels]
        + [*_figures(record), wording.p_value(record["p_value"])]
        for record in reading.summary["estimates"][:_MOST_ROWS]
    ]
    return (
        [*map(str.capitalize, labels), "Slope", f"{reading.level} interval", "p"],
        rows,
        len(labels),
    )


def _figures(record: Record) -> list[str]:
    if record["ci_low"] is None:
        return [number(record["estimate"]), NOTHING]
    width = record["ci_high"] - record["ci_low"]
    value, low, high = (
        number(record[key], 3, scale=width) for key in ("estimate", "ci_low", "ci_high")
    )
    return [value, f"{low} to {high}"]


def _balance(reading: ReportData) -> Verdict:
    summary, rows = reading.summary, reading.rows("balance")
    before, after = max(abs(r["correlation_before"]) for r in rows), summary["max_abs_correlation"]
    sentences = [
        f"The dose's largest correlation with a feature was {before:.2f} before weighting, and "
        + ("is now zero." if after < 1e-5 else f"is now {number(after, 2)}.")
    ]
    if added := summary["added_features"]:
        sentences.append(f"Added, as they predict an outcome: {listing(added)}.")
    sentences += [
        f"Also balanced: {_POWERS[power]} with {listing(features)}."
        for power, features in summary["dose"]["higher_powers"].items()
        if features
    ]
    keys = ["correlation_after", *(f"{power}_correlation_after" for power in _POWERS)]
    left = [
        r["feature"]
        for r in rows
        if max(abs(r.get(key) or 0) for key in keys) > SMD_THRESHOLD * 1.001
    ]
    if left:
        sentences.append(
            f"The dose or a power still correlates above {SMD_THRESHOLD} with {listing(left)}."
        )
        return Verdict("Balance", "caution", "Partly balanced", sentences)
    return Verdict("Balance", "good", "Balanced", sentences)


def _overlap(reading: ReportData) -> Verdict:
    (arm,) = reading.arms.values()
    kept = arm["ess"] / arm["rows"]
    sentences = [
        f"The weighted rows are worth {number(arm['ess'], 3)} equal ones, {share(kept)} of all. "
        f"The largest weight is {number(arm['max_weight'], 3)} times the mean."
    ]
    if kept < THIN:
        sentences.append("The covariates nearly fix the dose, so few rows tell its effect.")
        return Verdict("Overlap", "caution", "Thin", sentences)
    return Verdict("Overlap", "good", "Good", sentences)


VIEW = View(dose_page, dose_figures, dose_text)
