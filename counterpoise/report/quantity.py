"""What an estimate is a number of, and how it is written."""

from dataclasses import dataclass
from typing import Any

from counterpoise.report.data import Record, ReportData
from counterpoise.report.forest import Interval
from counterpoise.report.wording import NOTHING, counted, number


@dataclass
class Quantity:
    """The unit of one record's effect and means."""

    unit: str  # of the effect, to follow "a difference of 3"
    mean: str = "average"  # what an arm's figure is called
    points: bool = False  # whether means are percentages, and effects percentage points
    periods: Any = 1  # that the effect is a sum over: with several starts, their mean number

    @classmethod
    def of(cls, record: Record, reading: ReportData) -> "Quantity":
        outcome, settings = record["outcome"], reading.settings
        binary = outcome in reading.summary.get("binary_outcomes", [])
        if reading.study == "mpe":
            return cls(
                _marginal_unit(record, reading), points=binary and not settings.get("denominator")
            )
        if outcome in settings.get("ratio", []):
            return cls(f"in the ratio {outcome}", "ratio")
        if reading.study == "synth":
            periods = record.get("periods") or len(reading.summary["panel"][record["window"]])
            summed = counted(round(periods, 1), "period")
            return cls(
                f"in {outcome} per treated unit, summed over {summed}",
                "total",
                periods=periods,
            )
        if binary:
            return cls(f"in the rate of {outcome}", "rate", points=True)
        return cls(f"in {outcome} per {reading.unit}")

    def amount(self, value: float | None, interval: Interval, signed: bool = False) -> str:
        """In points if it has them, and to the precision that the interval's width warrants."""
        factor = 100 if self.points else 1
        value = value and factor * value
        if interval.low is None or interval.high is None:
            return number(value, signed=signed)
        width = factor * (interval.high - interval.low)
        return (
            number(value, 2, signed, min(width, 1))
            if self.points
            else number(value, 3, signed, width)
        )

    def effect(self, interval: Interval, signed: bool = False) -> str:
        shown = self.amount(interval.value, interval, signed)
        return f"{shown} pp" if self.points and interval.value is not None else shown

    def level(self, value: float | None, interval: Interval) -> str:
        """An arm's mean."""
        shown = self.amount(value, interval)
        return f"{shown}%" if self.points and value is not None else shown

    def bounds(self, interval: Interval, of_level: bool = False) -> str:
        if interval.low is None:
            return NOTHING
        shown = self.level if of_level else self.amount
        bounds = f"{shown(interval.low, interval)} to {shown(interval.high, interval)}"
        return f"{bounds} pp" if self.points and not of_level else bounds

    def drawn(self, interval: Interval) -> Interval:
        """For a chart's axis."""
        figures = (interval.value, interval.low, interval.high)
        return Interval(
            interval.label, *(own and own * (100 if self.points else 1) for own in figures)
        )


def policy_change(reading: ReportData) -> str:
    """The change that an MPE is the effect of."""
    derivative = _number_or_column(reading.settings["policy_derivative"])
    if isinstance(derivative, str):
        return f"when each {counted_as(reading)}'s chance of treatment rises by its {derivative}"
    if derivative == 1:
        return "per unit rise in the treatment rate"
    return f"for a {100 * derivative:g}-point rise in the treatment rate"


def counted_as(reading: ReportData) -> str:
    return "event" if reading.settings.get("horizons") else reading.unit


def _marginal_unit(record: Record, reading: ReportData) -> str:
    denominator = _number_or_column(reading.settings.get("denominator"))
    per = f"per {counted_as(reading)}"
    if isinstance(denominator, str):
        per = f"per unit of {denominator}"
    elif denominator is not None:
        per = "in total" if denominator == 1 else f"in total, divided by {denominator:,g}"
    horizon = "" if record.get("horizon") is None else f" at horizon {record['horizon']}"
    return f"in {record['outcome']} {per}{horizon}"


def _number_or_column(setting: Any) -> Any:
    """A number from the command line is recorded as the text that was typed."""
    try:
        return float(setting)
    except (TypeError, ValueError):
        return setting
