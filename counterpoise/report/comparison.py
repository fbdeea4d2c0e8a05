"""A comparison's page: the methods' estimates, balance and weight stability, side by side."""

from typing import Any

from counterpoise.diagnostics.scorecard import BALANCE, MEASURES, STABILITY
from counterpoise.report.figures import Figure
from counterpoise.report.forest import Interval, forest
from counterpoise.report.page import View, render_page
from counterpoise.report.terminal import comparison_text, measure_cells, shown
from counterpoise.results import Findings

_DRAWN_OUTCOMES = 24


def comparison_figures(findings: Findings) -> dict[str, Figure]:
    """A forest plot of the methods for each of the first outcomes."""
    title = f"Effect, {100 * findings.summary['settings']['level']:g}% interval"
    drawn = list(_by_outcome(findings.summary).items())[:_DRAWN_OUTCOMES]
    return {f"effect on {name}": forest(intervals, title) for name, intervals in drawn}


def _by_outcome(summary: dict[str, Any]) -> dict[str, list[Interval]]:
    by_outcome: dict[str, list[Interval]] = {}
    for r in summary["estimates"]:
        if r.get("group") is None:
            interval = Interval(r["method"], r["estimate"], r["ci_low"], r["ci_high"])
            by_outcome.setdefault(r["outcome"], []).append(interval)
    return by_outcome


def comparison_page(findings: Findings) -> str:
    summary, figures = findings.summary, comparison_figures(findings)
    by_outcome = _by_outcome(summary)
    done = [own for own in summary["methods"] if own["status"] == "done"]
    failed = [own for own in summary["methods"] if own["status"] == "failed"]
    return render_page(
        "comparison.html",
        "The methods side by side",
        figures,
        summary=summary,
        outcomes=dict(zip(figures, by_outcome.items(), strict=False)),
        undrawn=len(by_outcome) - len(figures),
        failed=failed,
        warnings=summary["warnings"][len(failed) :],
        methods=[own["method"] for own in done],
        sampled=max((own.get("diagnostics") or {}).get("sampled_rows") or 0 for own in done),
        balance=_rows(done, list(BALANCE)),
        stability=_rows(done, list(STABILITY)),
    )


def _rows(done: list[dict[str, Any]], names: list[str]) -> list[list[str]]:
    """A row for each measure that was taken, and a column for each method."""
    rows = []
    for name in names:
        measure, values = MEASURES[name], [own["measures"][name] for own in done]
        if any(value is not None for value in values):
            cells = [measure_cells(own["measures"], [name])[0] for own in done]
            if limit := measure.threshold:
                marks = [" \N{WARNING SIGN}" if (value or 0) > limit else "" for value in values]
                cells = [shown(limit), *map(str.__add__, cells, marks)]
            rows.append([measure.label, *cells])
    return rows


VIEW = View(comparison_page, comparison_figures, comparison_text)
