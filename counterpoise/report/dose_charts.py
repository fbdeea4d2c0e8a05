"""A dose's charts: the curve with its band, the groups' slopes, and the correlations."""

from itertools import groupby
from typing import Any

from counterpoise.diagnostics.summary import SMD_THRESHOLD
from counterpoise.report import figures
from counterpoise.report.data import Record, ReportData
from counterpoise.report.figures import BLUE, GREY, Chart, literal
from counterpoise.report.forest import Interval, forest

_MOST_OUTCOMES, _MOST_GROUPS, _MOST_FEATURES = 8, 40, 30
_FEW_DOSES = 11  # that are drawn as points
_BAND = "rgba(36,87,197,0.15)"


def curves(reading: ReportData) -> list[Chart]:
    charts, dose = [], reading.settings["treatment"]
    for outcome, grouped in groupby(reading.rows("curve"), lambda row: row["outcome"]):
        rows = list(grouped)
        apart = [r for r in rows if reading.summary["dose"]["zero_apart"] and r["dose"] == 0]
        joined = [row for row in rows if row not in apart]
        traces = [_points(rows)] if len(rows) <= _FEW_DOSES else [*_band(joined), _points(apart)]
        figure = figures.figure(
            [trace for trace in traces if trace["x"]],
            380,
            showlegend=False,
            xaxis=figures.axis(literal(dose)),
            yaxis=figures.axis(literal(f"Mean {outcome}")),
        )
        caption = "The mean if every row had that dose"
        if rows[0]["ci_low"] is not None:
            caption += f", with a {reading.level} interval at each"
        caption += ". It ends where too few rows are left."
        charts.append(Chart(f"curve:{outcome}", f"{outcome} by {dose}", caption, "curve", figure))
    return charts[:_MOST_OUTCOMES]


def _band(rows: list[Record]) -> list[dict[str, Any]]:
    edge = {"mode": "lines", "line": {"width": 0}, "hoverinfo": "skip"}
    return [
        _trace(rows, "ci_low") | edge,
        _trace(rows, "ci_high") | edge | {"fill": "tonexty", "fillcolor": _BAND},
        _trace(rows, "estimate") | {"mode": "lines", "line": {"color": BLUE, "width": 3}},
    ]


def _points(rows: list[Record]) -> dict[str, Any]:
    ends = ([row[key] for row in rows] for key in ("estimate", "ci_low", "ci_high"))
    return _trace(rows, "estimate") | {
        "mode": "markers",
        "marker": {"color": BLUE, "size": 10},
        "error_y": figures.whiskers(*ends) | {"color": BLUE, "thickness": 2},
    }


def _trace(rows: list[Record], key: str) -> dict[str, Any]:
    return {
        "type": "scatter",
        "x": [row["dose"] for row in rows],
        "y": [row[key] for row in rows],
        "hovertemplate": "%{x:,.4~g}: %{y:,.5~g}<extra></extra>",
    }


def group_slopes(reading: ReportData) -> list[Chart]:
    if not reading.settings.get("by"):
        return []
    charts = []
    for whole in reading.headlines[:_MOST_OUTCOMES]:
        outcome = whole["outcome"]
        records = [r for r in reading.summary["estimates"] if r["outcome"] == outcome]
        rows = [
            Interval(
                "All" if r["group"] is None else str(r["group"]),
                r["estimate"],
                r["ci_low"],
                r["ci_high"],
            )
            for r in records[:_MOST_GROUPS]
        ]
        caption = f"The first {len(rows)} of {len(records):,}." if len(rows) < len(records) else ""
        heading, figure = f"{outcome} by {reading.settings['by']}", forest(rows, "Slope")
        charts.append(Chart(f"groups:{outcome}", heading, caption, "estimates", figure))
    return charts


def correlations(reading: ReportData) -> list[Chart]:
    """Of many features, those that are the most correlated after weighting, and then before."""
    rows = sorted(reading.rows("balance"), key=lambda row: -abs(row["correlation_before"]))
    shown = sorted(rows, key=lambda row: -round(abs(row["correlation_after"]), 2))[:_MOST_FEATURES]
    traces = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            "x": [round(row[key], 5) for row in shown],
            "y": list(range(len(shown))),
            "text": [literal(row["feature"]) for row in shown],
            "marker": {"color": colour, "size": 10},
            "hovertemplate": "%{text}: %{x:.3f}<extra></extra>",
        }
        for name, key, colour in (
            ("Before", "correlation_before", GREY),
            ("After weighting", "correlation_after", BLUE),
        )
    ]
    figure = figures.figure(
        traces,
        110 + 22 * len(shown),
        xaxis=figures.axis(literal(f"Correlation with {reading.settings['treatment']}")),
        yaxis=figures.row_axis([row["feature"] for row in shown]),
        shapes=[figures.rule("x", side * SMD_THRESHOLD, dash="dash") for side in (-1, 1)],
    )
    heading = (
        "Each feature" if len(shown) == len(rows) else f"The worst {len(shown)} of {len(rows):,}"
    )
    caption = f"The usual threshold, {SMD_THRESHOLD}, is dashed."
    return [Chart("correlations", heading, caption, "balance", figure)]
