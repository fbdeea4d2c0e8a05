"""Charts of the evidence: the love plot, distributions, the weights and the solver's progress."""

from itertools import groupby
from typing import Any

from counterpoise.diagnostics.summary import SMD_THRESHOLD
from counterpoise.report import figures
from counterpoise.report.data import Record, ReportData
from counterpoise.report.figures import ARM_COLOURS, BLUE, GREY, ORANGE, Chart, literal
from counterpoise.report.wording import number

_NAMED, _NAMED_OF_MANY, _MOST_FITS, _MOST_HISTOGRAMS = 30, 15, 40, 4
_TICK_LETTERS = 36  # that fit under a chart on a phone
_TO = "\N{EN DASH}"
_GAP = "Gap in means (SD)"


def love_plots(reading: ReportData) -> list[Chart]:
    """Many features get two: the worst by name, and all of them by rank."""
    ranked = sorted(reading.features, key=lambda row: -abs(row["smd_before"]))
    caption = f"Gaps are in standard deviations. The usual threshold, {SMD_THRESHOLD}, is dashed."
    if reading.joint:
        caption += " Each is of the arm that is furthest from the reference."
    if len(ranked) <= _NAMED:
        return [Chart("love", "Each feature", caption, "balance", _named(ranked))]
    worst = sorted(ranked, key=lambda row: -round(abs(row["smd_after"]), 3))[:_NAMED_OF_MANY]
    named = _named(worst)
    every = figures.figure(
        _dots(ranked, 1, "x", "y", 5),
        named["layout"]["height"],
        xaxis=figures.axis("Features, ranked by their gap before", showgrid=False),
        yaxis=figures.axis(_GAP),
        shapes=[figures.rule("y", SMD_THRESHOLD, dash="dash")],
    )
    return [
        Chart("love_all", f"All {len(ranked):,} features", caption, "balance", every),
        Chart(
            "love", f"The worst {len(worst)}", "By the gap after, then before.", "balance", named
        ),
    ]


def _named(rows: list[Record]) -> figures.Figure:
    links = {
        "type": "scatter",
        "mode": "lines",
        "x": [x for row in rows for x in (abs(row["smd_before"]), abs(row["smd_after"]), None)],
        "y": [y for i in range(len(rows)) for y in (i, i, None)],
        "line": {"color": "#d5dae2", "width": 2},
        "hoverinfo": "skip",
        "showlegend": False,
    }
    return figures.figure(
        [links, *_dots(rows, 0, "y", "x", 10)],
        110 + 22 * len(rows),
        xaxis=figures.axis(_GAP),
        yaxis=figures.row_axis([row["feature"] for row in rows]) | {"showgrid": False},
        shapes=[figures.rule("x", SMD_THRESHOLD, dash="dash")],
    )


def _dots(rows: list[Record], first: int, place: str, gap: str, size: int) -> list[dict[str, Any]]:
    """`place` and `gap` are the axes of a feature's position, from `first`, and of its SMD."""
    placed = list(enumerate(rows, first))
    series = [
        ("Before", "smd_before", GREY, placed),
        ("After weighting", "smd_after", BLUE, [p for p in placed if p[1]["balanced"]]),
        ("After, only diagnosed", "smd_after", ORANGE, [p for p in placed if not p[1]["balanced"]]),
    ]
    return [
        {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            place: [i for i, _ in own],
            gap: [round(abs(row[key]), 5) for _, row in own],
            "text": [literal(row["feature"]) for _, row in own],
            "marker": {"color": colour, "size": size},
            "hovertemplate": f"%{{text}}: %{{{gap}:.3f}}<extra></extra>",
        }
        for name, key, colour, own in series
        if own
    ]


def distributions(reading: ReportData) -> list[Chart]:
    charts, distances = (
        [],
        {(row["feature"], row.get("arm")): row for row in reading.rows("balance")},
    )
    found = groupby(reading.rows("distributions"), lambda row: (row["feature"], row.get("arm")))
    histograms = [(key, list(rows)) for key, rows in found]
    if reading.joint:
        histograms.sort(key=lambda own: -(distances[own[0]]["ks_after"] or 0))
    for (feature, level), rows in histograms[:_MOST_HISTOGRAMS]:
        traces, names = list[dict[str, Any]](), {"treated": "Treated", "control": "Control"}
        if level is not None:
            names = {"treated": literal(level), "control": literal(reading.settings["reference"])}
        labels = [_span(row["low"], row["high"]) for row in rows]
        for arm in (arm for arm in ARM_COLOURS if f"{arm}_after" in rows[0]):
            before, after = ([row[f"{arm}_{s}"] for row in rows] for s in ("before", "after"))
            name = names[arm] if before == after else f"{names[arm]} after"
            traces.append(_bars(labels, after, name, ARM_COLOURS.get(arm, BLUE)))
            if before != after:
                colour = figures.MUTED if arm == "control" else figures.INK
                line = {"color": colour, "width": 2, "dash": "dot" if arm == "control" else "dash"}
                shape = {"type": "scatter", "mode": "lines+markers", "line": line}
                traces.append(_bars(labels, before, f"{names[arm]} before", colour) | shape)
        own, caption = distances.get((feature, level), {}), ""
        if own.get("ks_after") is not None:
            caption = f"KS distance {own['ks_before']:.2f} before, {own['ks_after']:.2f} after."
        figure = _histogram(traces, "", "Share of the arm")
        name, heading = f"distribution:{feature}", feature
        if level is not None:
            name, heading = f"{name}:{level}", f"{feature} in {level}"
        charts.append(Chart(name, heading, caption, "distributions", figure))
    return charts


def weight_histograms(reading: ReportData) -> list[Chart]:
    """Of the arms whose weights are the most uneven."""
    charts, arms = [], reading.weighted_arms
    drawn = sorted(arms, key=lambda name: arms[name]["ess"] / arms[name]["rows"])[:_MOST_HISTOGRAMS]
    for arm, grouped in groupby(reading.rows("weight_histogram"), lambda row: row["arm"]):
        if arm not in drawn:
            continue
        rows, size = list(grouped), reading.arms[arm]["rows"]
        labels = [_multiples(row["low"], row["high"]) for row in rows]
        traces = [
            _bars(labels, [row["rows"] / size for row in rows], f"Share of {reading.unit}s", GREY),
            _bars(
                labels,
                [r["weight_share"] for r in rows],
                "Share of weight",
                ARM_COLOURS.get(arm, BLUE),
            ),
        ]
        figure = _histogram(traces, "Weight, as a multiple of the average", "")
        heading = f"{reading.arm_name(arm)} weights"
        charts.append(Chart(f"weights:{arm}", heading, "", "weight_histogram", figure))
    return charts


def _bars(labels: list[str], shares: list[float], name: str, colour: str) -> dict[str, Any]:
    return {
        "type": "bar",
        "name": name,
        "x": labels,
        "y": shares,
        "marker": {"color": colour},
        "hovertemplate": "%{x}: %{y:.1%}<extra></extra>",
    }


def _histogram(traces: list[dict[str, Any]], across: str, up: str) -> figures.Figure:
    labels = traces[0]["x"]
    ticks = labels[:: len(labels) * (max(map(len, labels)) + 1) // _TICK_LETTERS + 1]
    return figures.figure(
        traces,
        280,
        bargap=0.2,
        xaxis=figures.axis(across, type="category", showgrid=False, tickangle=0, tickvals=ticks),
        yaxis=figures.axis(up, tickformat="~%", rangemode="tozero"),
    )


def _span(low: float | None, high: float | None) -> str:
    if low is None:
        return "all" if high is None else f"&lt; {_edge(high)}"
    if high is None:
        return f"\N{GREATER-THAN OR EQUAL TO} {_edge(low)}"
    return f"{_edge(low)}{_TO if low >= 0 else ' to '}{_edge(high)}"


def _edge(value: float) -> str:
    return f"{value / 1000:,.13g}k" if value and not value % 1000 else f"{value:,.13g}"


def _multiples(low: float, high: float) -> str:
    bottom, top = (f"1/{1 / end:g}" if 0 < end < 1 else f"{end:,.0f}" for end in (low, high))
    return "0" if not high else f"&lt; {top}" if not low else f"{bottom}{_TO}{top}"


def convergence(reading: ReportData) -> list[Chart]:
    rows, traces, seen = reading.rows("convergence", groups=True), [], set()
    for (_, arm), grouped in groupby(rows, lambda row: (row.get("group"), row["arm"])):
        own = [row for row in grouped if row["imbalance"] is not None and row["imbalance"] < 1e300]
        traces.append(
            {
                "type": "scatter",
                "mode": "lines+markers" if len(own) < 40 else "lines",
                "name": literal(reading.arm_name(arm)),
                "legendgroup": arm,
                "showlegend": arm not in seen,
                "x": [row["round"] for row in own],
                "y": [max(row["imbalance"], 1e-16) for row in own],
                "line": {
                    "color": None if reading.joint else ARM_COLOURS.get(arm, BLUE),
                    "width": 2,
                },
                "hovertemplate": "round %{x}: %{y:.1e}<extra></extra>",
            }
        )
        seen.add(arm)
    if not traces:
        return []
    rounds, precision = max(row["round"] for row in rows), reading.summary.get("precision")
    figure = figures.figure(
        traces[:_MOST_FITS],
        280,
        showlegend=1 < len(seen) <= 2 * _MOST_HISTOGRAMS,
        xaxis=figures.axis("Round", showgrid=False, dtick=1 if rounds < 12 else None),
        yaxis=figures.axis("Imbalance left", type="log", tickformat=".0e"),
    )
    caption = f"The solver stops below {number(precision, 1)}." if precision else ""
    if len(traces) > _MOST_FITS:
        caption += f" The first {_MOST_FITS} of {len(traces):,} fits."
    return [Chart("convergence", "Convergence", caption, "convergence", figure)]
