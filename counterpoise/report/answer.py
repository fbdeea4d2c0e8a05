"""The estimates in words, and as a table."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from counterpoise.report import wording
from counterpoise.report.data import Record, ReportData
from counterpoise.report.forest import Interval
from counterpoise.report.quantity import Quantity, policy_change
from counterpoise.report.wording import NOTHING, counted, listing, number, percent, share

Table = tuple[list[str], list[list[str]], int]  # headings, rows, and how many columns are labels
MOST_ROWS = 200
_DRIFT = (
    "Units that stand out by chance drift back afterwards, and the data cannot tell whether these "
    "were chosen for such a run or for a lasting level."
)
_LABELS = ("group", "outcome", "arm", "window", "horizon")


@dataclass
class Answer:
    """One outcome's card at the top of the page."""

    outcome: str
    status: str  # a badge's
    badge: str
    figure: str
    kind: str  # what the figure is
    interval: str
    sentences: list[str]
    sensitivity: str


def effect_of(record: Record, label: str) -> Interval:
    return Interval(label, record["estimate"], record["ci_low"], record["ci_high"])


def lift_of(record: Record, label: str) -> Interval:
    return Interval(label, record["lift"], record["lift_ci_low"], record["lift_ci_high"])


def lift_bounds(record: Record) -> str:
    low, high = record["lift_ci_low"], record["lift_ci_high"]
    return NOTHING if low is None else f"{percent(low)} to {percent(high)}"


def answer(record: Record, reading: ReportData) -> Answer:
    effect, quantity = effect_of(record, ""), Quantity.of(record, reading)
    if not reading.compares:
        return _mean(record, reading, quantity)
    clear = effect.excludes(0)
    badge = "No clear effect" if not clear else "Increase" if record["ci_low"] > 0 else "Decrease"
    if record["lift"] is not None and lift_of(record, "").excludes(0) != clear:
        clear, badge = False, "Borderline"
    figure, kind, bounds, sentences = _headline(record, reading, quantity)
    sentences += _context(record, reading, quantity)
    if moved := moved_by_additions(record, reading):
        sentences.append(f"Added features moved the difference by {moved}.")
    adjusted = record.get("p_value_adjusted")
    if clear and (adjusted or 0) > 1 - reading.settings["level"]:
        sentences.append(
            f"Among this many outcomes it could be chance (adjusted p = {adjusted:.2g})."
        )
    if record.get("placebo_p_value") is not None:
        sentences.append(f"Against placebo studies, p = {record['placebo_p_value']:.2g}.")
    status = "clear" if clear else "plain"
    if effect.low is None:
        badge = "No interval"
    elif reading.summary.get("validation") == "failed":
        status, badge = "bad", "Failed validation"
    interval = _interval(record, reading, bounds)
    return Answer(
        reading.title(record), status, badge, figure, kind, interval, sentences, sensitivity(record)
    )


def _mean(record: Record, reading: ReportData, quantity: Quantity) -> Answer:
    """The card of a study with one arm."""
    mean = effect_of(record, "")
    interval = _interval(record, reading, quantity.bounds(mean, of_level=True))
    figure = quantity.level(mean.value, mean)
    return Answer(record["outcome"], "plain", "", figure, "weighted mean", interval, [], "")


def _interval(record: Record, reading: ReportData, bounds: str) -> str:
    if record["ci_low"] is None:
        return record.get("note") or ""
    return f"{reading.level} interval: {bounds}"


def _headline(
    record: Record, reading: ReportData, quantity: Quantity
) -> tuple[str, str, str, list[str]]:
    """The large figure, what it is, its bounds, and a sentence that completes it."""
    effect = effect_of(record, "")
    amount, bounds = quantity.amount(effect.value, effect, signed=True), quantity.bounds(effect)
    if reading.study == "mpe":
        kind = "percentage points" if quantity.points else quantity.unit
        summed = "" if record.get("horizon") is None else ", summed from each event to the horizon"
        change = f"That is the change in {record['outcome']}{summed}, {policy_change(reading)}."
        return amount, kind, bounds, [change]
    if quantity.points:
        within = "" if record["lift_ci_low"] is None else f" ({lift_bounds(record)})"
        lifts = [] if record["lift"] is None else [f"A lift of {percent(record['lift'])}{within}."]
        return amount, "percentage points", bounds, lifts
    if record["lift"] is None:
        amounts = _spanned(record, "estimate", lambda own: quantity.amount(own, effect, True))
        return amounts, quantity.unit, bounds, []
    within = "" if effect.low is None else f" ({bounds})"
    sentence = f"A difference of {amount}{within} {quantity.unit}."
    return _spanned(record, "lift", percent), "lift", lift_bounds(record), [sentence]


def _spanned(record: Record, key: str, shown: Callable[[float], str]) -> str:
    """A figure, or its range over the readings of why a panel's units were treated."""
    found = (record.get(prefix + key) for prefix in ("", "history_", "level_"))
    values = sorted(value for value in found if value is not None)
    return " to ".join(dict.fromkeys(map(shown, values[:1] + values[-1:]))) or NOTHING


def additions(reading: ReportData) -> str:
    """Which features the study added to those requested, if any."""
    if not (names := reading.summary.get("added_features")):
        return ""
    return (
        f"Equal means could have left a bias, so the study added {counted(len(names), 'feature')}: "
        f"{listing(names, 4)}."
    )


def moved_by_additions(record: Record, reading: ReportData) -> str:
    if (moved := record.get("moved_by_added_features")) is None:
        return ""
    return Quantity.of(record, reading).effect(replace(effect_of(record, ""), value=moved), True)


def readings(record: Record) -> str:
    """A panel's effect under each reason for which its units may have been treated."""
    if record.get("history_estimate") is None or record.get("level_estimate") is None:
        return ""
    history, level = (number(record[f"{own}_estimate"], 3, True) for own in ("history", "level"))
    return (
        f"The effect is {history} if recent history decided who was treated, and {level} if a "
        "lasting level did; --selection states which."
    )


def _context(record: Record, reading: ReportData, quantity: Quantity) -> list[str]:
    """What puts the figure in proportion."""
    effect, sentences = effect_of(record, ""), []
    if effect.value is None:
        return []
    if reading.study == "mpe":
        if reading.settings["policy_derivative"] != 1:
            return []
        point = number(effect.value * (1 if quantity.points else 0.01), 3, signed=True)
        suffix = " pp" if quantity.points else ""
        return [f"A rise of one percentage point changes it by {point}{suffix}."]
    if quantity.periods > 1:
        each = record.get("estimate_per_period", effect.value / quantity.periods)
        sentences.append(f"That is {number(each, 3, signed=True)} a period.")
    treated, control = (
        quantity.level(record[f"{arm}_mean"], effect) for arm in ("treated", "control")
    )
    arms = f"{treated} with treatment and {control} without"
    if record.get("arm") is not None:
        arms = f"{treated} with {record['arm']} and {control} with {reading.settings['reference']}"
    sentences.append(f"The {quantity.mean} is {arms}.")
    if either := readings(record):
        sentences += [_DRIFT, either]
    return sentences


def sensitivity(record: Record) -> str:
    if record.get("robustness_value") is None:
        return ""
    sentence = (
        "To bring this estimate to zero, an unmeasured confounder would have to explain "
        f"{share(record['robustness_value'])} of the remaining variation in both the treatment and "
        f"{record['outcome']}"
    )
    if record["strongest_covariate"] is None:
        return sentence + "."
    return (
        f"{sentence}; the strongest measured covariate, {record['strongest_covariate']}, explains "
        f"{share(record['strongest_partial_r2'])} of it in {record['outcome']}."
    )


def estimate_table(reading: ReportData) -> Table:
    records = reading.records[:MOST_ROWS]
    labels = {
        key.capitalize(): ["All" if r.get(key) is None else str(r[key]) for r in records]
        for key in _LABELS
        if any(key in record for record in records)
    }
    pairs = [(Quantity.of(record, reading), effect_of(record, "")) for record in records]
    figures = {
        "Lift": [percent(r["lift"]) for r in records],
        "Lift's interval": [lift_bounds(r) for r in records],
        "Estimate": [
            q.effect(own) if reading.compares else q.level(own.value, own) for q, own in pairs
        ],
        f"{reading.level} interval": [q.bounds(own, not reading.compares) for q, own in pairs],
        "p": [wording.p_value(r["p_value"]) for r in records],
    }
    if len({record["outcome"] for record in reading.headlines}) > 1 and not reading.joint:
        figures["Adjusted p"] = [wording.p_value(r.get("p_value_adjusted")) for r in records]
    figures["Robustness"] = [share(r.get("robustness_value")) for r in records]
    return table_of(labels, figures)


def table_of(labels: dict[str, list[str]], figures: dict[str, list[str]]) -> Table:
    """From columns by their headings. One of figures that is empty is left out."""
    columns = labels | {name: own for name, own in figures.items() if set(own) - {NOTHING}}
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)], len(labels)
