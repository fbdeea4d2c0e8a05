"""An evaluation's page: the paper's Figures 1 and 2, and the scores behind them."""

from typing import Any

import pandas as pd

from counterpoise.diagnostics.scorecard import BALANCE, STABILITY, Criterion
from counterpoise.evaluation.text import score_rows
from counterpoise.report.bars import COLOURS, bars
from counterpoise.report.figures import Figure
from counterpoise.report.page import render_page
from counterpoise.settings.compare import weighting_of
from counterpoise.settings.simulation import SPECIFICATIONS

_DRAWN_OUTCOMES = 6


def evaluation_page(
    design: dict[str, Any], repetitions: int, scores: pd.DataFrame, weights: pd.DataFrame
) -> str:
    settings = design["settings"]
    size = max(settings["sizes"])
    hardest = max(settings["specifications"], key=SPECIFICATIONS.index)
    views = {
        f"By specification, at {size:,} rows": ("specification", "rows", size),
        f"By size, in the {hardest} specification": ("rows", "specification", hardest),
    }
    figures: dict[str, Figure] = {}
    sections: dict[str, dict[str, list[tuple[str, str]]]] = {}
    for heading, (along, fixed, value) in views.items():
        view_scores, view_weights = scores[scores[fixed] == value], weights[weights[fixed] == value]
        sections[heading] = {}
        for title, panels in _panels(view_scores, view_weights, settings).items():
            for label, table, name, measure in panels:
                if table[name].notna().any():
                    key = f"figure-{len(figures)}"
                    figures[key] = bars(table, along, name, measure)
                    sections[heading].setdefault(title, []).append((key, label))
    failed = weights[weights["failed"] > 0].to_dict("records")
    return render_page(
        "evaluation.html",
        "The methods over repeated simulations",
        figures,
        design=design,
        repetitions=repetitions,
        colours={m: colour for m, colour in COLOURS.items() if m in settings["methods"]},
        sections=sections,
        undrawn=max(scores["outcome"].nunique() - _DRAWN_OUTCOMES, 0),
        failed=failed,
        scores=score_rows(scores),
    )


def _panels(
    scores: pd.DataFrame, weights: pd.DataFrame, settings: dict[str, Any]
) -> dict[str, list[tuple[str, pd.DataFrame, str, Criterion]]]:
    """For each row of panels: every panel's label, table, column and scale."""
    of_lift = {
        "abs_mean_bias": Criterion("Absolute mean bias of the lift", 0.01, True),
        "noise_free_bias": Criterion(
            "The same bias, from outcomes without their noise", 0.01, True
        ),
        "sd": Criterion("Standard deviation of the lift", 0.01, True),
        "coverage": Criterion("Coverage of the lift's interval", settings["level"], True),
    }
    order = {method: position for position, method in enumerate(COLOURS)}
    scores, weights = (
        table.sort_values("method", key=lambda c: c.map(order), kind="stable")
        for table in (scores, weights)
    )
    # Rows without an outcome are those of methods that always failed. They keep their place.
    lost, outcomes = scores["outcome"].isna(), scores["outcome"].dropna().unique()[:_DRAWN_OUTCOMES]
    panels = {
        measure.label: [
            (o, scores[lost | (scores["outcome"] == o)], name, measure) for o in outcomes
        ]
        for name, measure in of_lift.items()
    }
    methods = settings["methods"]  # a doubly robust one has the weights of its twin
    twins = [m for m in methods if m != weighting_of(m) and weighting_of(m) in methods]
    distinct = weights[~weights["method"].isin(twins)]
    for title, measures in (("Balance", BALANCE), ("Weight stability", STABILITY)):
        panels[title] = [(m.label, distinct, name, m) for name, m in measures.items()]
    return panels
