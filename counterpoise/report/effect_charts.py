"""Charts of the answer: forest plots, the effect by horizon, and a synthetic control's periods."""

from itertools import groupby
from typing import Any

from counterpoise.report import figures
from counterpoise.report.answer import effect_of, lift_of
from counterpoise.report.data import Record, ReportData
from counterpoise.report.figures import BLUE, ORANGE, Chart, literal
from counterpoise.report.forest import Interval, forest
from counterpoise.report.quantity import Quantity

_MOST_ROWS, _MOST_OUTCOMES, _TICKS = 50, 8, 5
_FORESTS = {"points": "Percentage points", "lift": "Lift", "effect": "Effect"}
_BAND = "rgba(36,87,197,0.15)"


def forests(reading: ReportData) -> list[Chart]:
    """Lifts share a scale, and so do percentage points. Other outcomes are in their own units."""
    rows: dict[str, list[Interval]] = {name: [] for name in _FORESTS}
    for record in reading.headlines if reading.compares else []:
        label, quantity = reading.title(record), Quantity.of(record, reading)
        if record["lift"] is not None:
            rows["lift"].append(lift_of(record, label))
        if quantity.points or record["lift"] is None:
            effect = quantity.drawn(effect_of(record, label))
            rows["points" if quantity.points else "effect"].append(effect)
    charts = []
    for name, own in rows.items():
        if own:
            bounded = any(row.low is not None for row in own)
            axis = _FORESTS[name] + (f", with {reading.level} interval" if bounded else "")
            caption = _key(reading) + _first(len(own), "estimates")
            figure = forest(own[:_MOST_ROWS], axis, percent=name == "lift")
            charts.append(Chart(name, "", caption, "estimates", figure))
    return charts


def _key(reading: ReportData) -> str:
    bounded = any(record["ci_low"] is not None for record in reading.headlines)
    return "Blue intervals exclude zero; grey ones do not." if bounded else ""


def _first(count: int, what: str) -> str:
    return f" The first {_MOST_ROWS} of {count:,} {what}." if count > _MOST_ROWS else ""


def horizons(reading: ReportData) -> list[Chart]:
    charts = []
    for outcome in [record["outcome"] for record in reading.headlines[:_MOST_OUTCOMES]]:
        own = [r for r in reading.overall if r["outcome"] == outcome and "horizon" in r]
        if not own:
            continue
        labels = [literal(record["horizon"]) for record in own]
        numeric = all(isinstance(record["horizon"], int | float) for record in own)
        x = [record["horizon"] for record in own] if numeric else list(range(len(own)))
        step = len(own) // 10 + 1
        figure = figures.figure(
            _effect_traces(x, own, labels),
            280,
            showlegend=False,
            xaxis=figures.axis("Horizon", tickvals=x[::step], ticktext=labels[::step]),
            yaxis=figures.axis("Effect", rangemode="tozero"),
            shapes=[figures.rule("y", 0, figures.INK)],
        )
        heading, caption = f"{outcome} by horizon", f"With its {reading.level} interval."
        charts.append(Chart(f"horizons:{outcome}", heading, caption, "estimates", figure))
    return charts


def periods(reading: ReportData) -> list[Chart]:
    rows, charts = reading.rows("periods"), []
    for outcome in list(dict.fromkeys(row["outcome"] for row in rows))[:_MOST_OUTCOMES]:
        own = sorted((r for r in rows if r["outcome"] == outcome), key=lambda r: r["position"])
        x, labels = [row["position"] for row in own], [literal(row["period"]) for row in own]
        means = [
            _line(x, [row[key] for row in own], labels, name, colour, dash)
            for key, name, colour, dash in (
                ("treated_mean", "Treated", BLUE, "solid"),
                ("control_mean", "Synthetic control", ORANGE, "dash"),
            )
        ]
        paths = figures.figure(means, 300, **_timeline(own, labels))
        timeline = _timeline(own, labels)
        timeline["shapes"].append(figures.rule("y", 0, figures.INK))
        effect = figures.figure(_effect_traces(x, own, labels), 300, showlegend=False, **timeline)
        charts += [
            Chart(f"periods:{outcome}", outcome, "Mean per treated unit.", "periods", paths),
            Chart(
                f"period_effects:{outcome}",
                f"Effect on {outcome}",
                f"Treated less synthetic, with its {reading.level} interval.",
                "periods",
                effect,
            ),
        ]
    return charts


def _timeline(rows: list[Record], labels: list[str]) -> dict[str, Any]:
    """The x axis, with a labelled line where each later window begins."""
    starts = {name: next(own)["position"] for name, own in groupby(rows, lambda r: r["window"])}
    marks = {"validation": ("validation", "right", "dot"), "post": ("start", "left", "dash")}
    shapes, notes = [], []
    for window in (window for window in marks if window in starts):
        (text, anchor, dash), at = marks[window], starts[window] - 0.5
        shapes.append(figures.rule("x", at, figures.INK, dash))
        place = {"x": at, "xanchor": anchor, "y": 1, "yref": "paper", "yanchor": "bottom"}
        notes.append({"text": text, "showarrow": False, "font": {"size": 12}} | place)
    step = (len(rows) - 1) // (_TICKS if max(map(len, labels)) < 8 else 3) + 1
    ticks = {"tickvals": [row["position"] for row in rows[::step]], "ticktext": labels[::step]}
    return {
        "xaxis": figures.axis("", showgrid=False, tickangle=0, **ticks),
        "shapes": shapes,
        "annotations": notes,
        "margin": {"l": 8, "r": 16, "t": 24, "b": 8},
        "legend": {"orientation": "h", "x": 0, "y": -0.14, "yanchor": "top"},
    }


def _line(
    x: list[Any], y: list[Any], labels: list[str], name: str, colour: str, dash: str = "solid"
) -> dict[str, Any]:
    return {
        "type": "scatter",
        "mode": "lines+markers" if len(x) <= 30 else "lines",
        "name": name,
        "x": x,
        "y": y,
        "text": labels,
        "line": {"color": colour, "width": 2.5, "dash": dash},
        "hovertemplate": "%{text}: %{y:,.5~g}<extra></extra>",
    }


def _effect_traces(x: list[Any], records: list[Record], labels: list[str]) -> list[dict[str, Any]]:
    line = _line(x, [record["estimate"] for record in records], labels, "Effect", BLUE)
    bounded = [(at, r) for at, r in zip(x, records, strict=True) if r["ci_low"] is not None]
    if len(bounded) < 2:
        ends = ([record[key] for record in records] for key in ("ci_low", "ci_high"))
        return [line | {"error_y": figures.whiskers(line["y"], *ends) | {"color": BLUE}}]
    band = {
        "type": "scatter",
        "mode": "none",
        "x": [at for at, _ in bounded + bounded[::-1]],
        "y": [r["ci_high"] for _, r in bounded] + [r["ci_low"] for _, r in bounded[::-1]],
        "fill": "toself",
        "fillcolor": _BAND,
        "hoverinfo": "skip",
    }
    return [band, line]
