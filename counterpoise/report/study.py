"""A study's report: the answer first, then the verdicts, the evidence and the assumptions."""

from collections import defaultdict

from counterpoise.diagnostics.summary import METRICS
from counterpoise.report import (
    answer,
    balance_charts,
    effect_charts,
    panel_charts,
    panel_checks,
    segments,
)
from counterpoise.report.assumptions import assumptions, question
from counterpoise.report.data import Record, ReportData
from counterpoise.report.figures import Chart, Figure
from counterpoise.report.page import View, render_page
from counterpoise.report.sections import by_name, shown_settings
from counterpoise.report.terminal import result_text
from counterpoise.report.wording import NOTHING, counted, number, share
from counterpoise.results import Findings

_MOST_CARDS = 12
_SECTIONS = {
    "forests": effect_charts.forests,
    "periods": effect_charts.periods,
    "horizons": effect_charts.horizons,
    "love": balance_charts.love_plots,
    "distributions": balance_charts.distributions,
    "weights": balance_charts.weight_histograms,
    "convergence": balance_charts.convergence,
}


def study_figures(findings: Findings) -> dict[str, Figure]:
    return by_name(_charts(ReportData(findings)))


def study_page(findings: Findings) -> str:
    reading = ReportData(findings)
    charts, summary = _charts(reading), reading.summary
    return render_page(
        "study.html",
        question(reading),
        by_name(charts),
        summary=summary,
        facts=_facts(reading) + panel_checks.facts(reading),
        charts=charts,
        answers=[answer.answer(record, reading) for record in reading.headlines[:_MOST_CARDS]],
        additions=answer.additions(reading),
        outcomes=len(reading.headlines),
        estimates=answer.estimate_table(reading),
        breakdowns=_breakdowns(reading),
        verdicts=panel_checks.verdicts(reading),
        arm_balance=_arm_balance(reading),
        diagnostics=reading.diagnostics,
        metrics=_metrics(reading),
        arms=[_arm(name, arm, reading) for name, arm in reading.arms.items()],
        unit=reading.unit,
        assumptions=panel_checks.assumptions(reading, assumptions(reading)),
        settings=shown_settings(reading.settings),
    )


def _charts(reading: ReportData) -> dict[str, list[Chart]]:
    charts = {section: draw(reading) for section, draw in _SECTIONS.items()}
    return charts | {"breakdowns": [own.chart for own in _breakdowns(reading)]}


def _breakdowns(reading: ReportData) -> list[segments.Breakdown]:
    return segments.by_arm(reading) + segments.by_group(reading) + panel_charts.breakdowns(reading)


def _facts(reading: ReportData) -> list[str]:
    summary, unit = reading.summary, reading.unit
    facts = [
        counted(arm["rows"], f"{name} {unit}" if len(reading.arms) > 1 else unit)
        for name, arm in reading.arms.items()
    ]
    if reading.joint:
        rows = sum(arm["rows"] for arm in reading.arms.values())
        facts = [f"{counted(rows, unit)} in {len(reading.arms)} arms"]
    facts.append(counted(summary["features"], "feature"))
    if late := summary.get("events", {}).get("left_out", 0):
        facts.append(f"{counted(late, 'event')} left out, too near the log's end")
    if (dropped := summary["rows"].get("dropped", 0) - late) > 0:
        facts.append(f"{counted(dropped, 'row')} dropped")
    if reading.settings.get("effect_on") == "overlap":
        return [*facts, "overlap weights"]
    if "method" in reading.settings:
        facts.append(f"{reading.settings['method']} weights")
    return facts


def _metrics(reading: ReportData) -> list[Record]:
    return [
        row | {"named": METRICS[row["metric"]]}
        for row in reading.rows("diagnostics")
        if row["after"] is not None
    ]


def _arm(name: str, arm: Record, reading: ReportData) -> list[str]:
    """The weights' figures, as multiples of their mean."""
    size, more = arm["rows"], [NOTHING, NOTHING]
    if reading.diagnostics is not None:
        more = [f"{reading.diagnostics['weights'][name][key] * size:,.2f}" for key in ("sd", "p99")]
    counts = [f"{size:,}", f"{number(arm['ess'], 3)} ({share(arm['ess'] / size)})"]
    return [reading.arm_name(name), *counts, *more, f"{arm['max_weight']:,.2f}"]


def _arm_balance(reading: ReportData) -> list[list[str]]:
    """With several arms, each one's worst gaps from the reference."""
    by_arm = defaultdict(list)
    for row in reading.rows("balance") if reading.joint else []:
        by_arm[row["arm"]].append(row)

    def worst(rows: list[Record], key: str) -> str:
        values = [abs(row[key]) for row in rows if row.get(key) is not None]
        return f"{max(values):.3f}" if values else NOTHING

    keys = ("smd_before", "smd_after", "ks_after")
    return [[arm, *(worst(rows, key) for key in keys)] for arm, rows in by_arm.items()]


VIEW = View(study_page, study_figures, result_text)
