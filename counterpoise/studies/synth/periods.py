"""A panel's periods: its distinct times, or spans counted from the start."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from counterpoise.arrays import Array
from counterpoise.errors import InputError
from counterpoise.scan.merging import Largest
from counterpoise.settings.synth import MONTHS, NAMED_PERIODS
from counterpoise.studies.long_form.clock import Clock, Tick
from counterpoise.studies.long_form.regroup import ranked

MAX_PERIODS = 5_000
_NEGLIGIBLE = 0.01  # of a period: raw events never reach its very edge
_UNEVEN = 0.125  # of a step: months differ by this much, and days when the clocks change

# For each period that has rows, by its time or its position: minus its first time, and its last.
Seen = dict[Tick, Largest]
Span = tuple[int, int]  # periods from the first to before the second, counted from 0


@dataclass
class Periods:
    """A panel's periods in order: for matching, then validation, then after the start."""

    edges: Array  # (periods + 1,): period i holds the times from edges[i] to before edges[i + 1]
    labels: list[str]
    matching: int = 0  # how many are matched. Validation follows, up to `start`.
    start: int = 0  # 0 until it is known, and if each unit has its own
    dropped: list[str] = field(default_factory=list)  # incomplete, at the edges

    def starting(self, start: int, validation: int, most_before: int | None) -> "Periods":
        """With one start for all, and at most so many periods before it."""
        aside = f" (the incomplete {' and '.join(self.dropped)} left out)" if self.dropped else ""
        if start == len(self.labels):
            raise InputError(f"No whole period follows the start{aside}. Use a shorter --period.")
        if start <= validation:
            raise InputError(
                f"Only {start} period{'s' * (start != 1)} before the start{aside}: too few to hold "
                f"out {validation} and match on the rest. Lower --validation-periods, or add "
                "earlier data."
            )
        cut = max(start - (most_before or start), 0)
        start -= cut
        return Periods(self.edges[cut:], self.labels[cut:], start - validation, start, self.dropped)

    def of(self, times: Array) -> Array:
        """The period of each time: -1 before the first, and their count after the last."""
        return np.searchsorted(self.edges, times, "right") - 1

    @property
    def windows(self) -> dict[str, Span]:
        spans = {"validation": (self.matching, self.start), "post": (self.start, len(self.labels))}
        return {window: span for window, span in spans.items() if span[0] < span[1]}

    @property
    def spans(self) -> list[Span]:
        """What gets an estimate: each unmatched period, each sum from the start, each window."""
        single = [(i, i + 1) for i in range(self.matching, len(self.labels))]
        cumulative = [(self.start, i + 1) for i in range(self.start, len(self.labels))]
        return list(dict.fromkeys([*single, *cumulative, *self.windows.values()]))

    def name(self, metric: str, span: Span) -> str:
        """Of the column that holds a metric's sum over a span."""
        first, last = self.labels[span[0]], self.labels[span[1] - 1]
        return f"{metric}@{first}..{last}" if span[1] - span[0] > 1 else f"{metric}@{first}"


@dataclass
class Calendar:
    """How a panel's times become periods."""

    clock: Clock
    origin: Tick  # the start, or the earliest one
    end: Tick | None = None  # the last time that is used
    length: Tick | None = None  # of a period, in ticks. With no `months`, each time is a period.
    months: int | None = None

    def summing(self, period: str | None) -> "Calendar":
        if period is None:
            return self
        if period in MONTHS and self.clock.dated:
            return replace(self, months=MONTHS[period])
        if (spelling := self.clock.spelling) and period.isdecimal():
            if months := spelling.length.get("months"):
                return replace(self, months=months * int(period))
            period = f"{spelling.length['days'] * int(period)}d"
        spelled = "30d" if period in MONTHS else NAMED_PERIODS.get(period, period)
        length = self.clock.length(spelled, "--period")
        if length % 1:
            raise InputError("--period must be a whole number: rescale the time column.")
        return replace(self, length=length)

    @property
    def sums(self) -> bool:
        return bool(self.length or self.months)

    def decoded(self, ticks: Array) -> Array:
        """Ticks as they were read, before it was known whether they are a code such as 202206."""
        if not self.clock.coded:
            return ticks
        codes, distinct = ranked(ticks)
        return np.asarray(self.clock.ticks(pa.array(distinct))[0][codes])

    def see(self, ticks: Array) -> Seen:
        times = np.sort(pd.unique(ticks))
        if not len(times := times if self.end is None else times[times <= self.end]):
            return {}
        keys = self._positions(times) if self.sums else times
        distinct, first = np.unique(keys, return_index=True)
        check_count(self.clock, len(distinct))
        ends = np.column_stack([-times[first], times[np.append(first[1:], len(times)) - 1]])
        return dict(zip(distinct.tolist(), map(Largest, ends), strict=True))

    def _positions(self, times: Array) -> Array:
        if not self.months:
            assert self.length is not None
            return np.asarray((times - self.origin) // self.length).astype(np.int64)
        moments = [self.clock.timestamp(tick) for tick in (times[0], self.origin, times[-1])]
        low, origin, high = (12 * moment.year + moment.month for moment in moments)
        positions = self._range((low - origin) // self.months - 1, (high - origin) // self.months)
        return np.asarray(positions[np.searchsorted(self._edges(positions), times, "right") - 1])

    def _range(self, first: int, last: int) -> Array:
        check_count(self.clock, last - first + 1)
        return np.arange(first, last + 1)

    def _edges(self, positions: Array) -> Array:
        if not self.months:
            return np.asarray(self.origin + positions * self.length)
        origin = self.clock.timestamp(self.origin)
        months = (pd.DateOffset(months=own * self.months) for own in positions.tolist())
        return np.array([self.clock.tick_of(origin + offset) for offset in months])

    def periods(self, seen: Seen, *, started: bool) -> Periods:
        """With no start yet. If the study is `started`, the origin is --start."""
        if not seen:
            raise InputError(f"--end {self.clock.label(self.end)} is before all the data.")
        check_count(self.clock, len(seen))
        keys, label = sorted(seen), self.clock.label
        first, last = (np.array([seen[key].value for key in keys]) * [-1, 1]).T
        if started and not first[0] < self.origin <= last[-1]:
            raise InputError(
                f"--start {label(self.origin)} is outside the data, which runs from "
                f"{label(first[0])} to {label(last[-1])}. It needs times before the start, and "
                "from it on."
            )
        if len(keys) == 1:
            raise InputError(f"The panel has only one period, from {label(first[0])}.")
        if self.sums:
            edges = self._edges(self._range(int(keys[0]), int(keys[-1]) + 1))
            edges, dropped = self._complete(edges, first, last)
        else:
            edges, dropped = np.append(first, last[-1] + 1), list[str]()
        labels = [label(edge) for edge in edges[:-1]]
        if self.end is not None:
            after = self.end + 1 if isinstance(self.end, int) else np.nextafter(self.end, np.inf)
            edges[-1] = min(edges[-1], after)
        return Periods(edges, labels, dropped=dropped)

    def refuse_gaps(self, seen: Seen) -> None:
        """Where each time is a period, one that every unit lacks would pass unseen."""
        times = np.array(sorted(seen))
        if not self.sums and (gap := _gap(np.diff(times))) is not None:
            before, after = map(self.clock.label, times[gap : gap + 2])
            raise InputError(
                f"No unit has a row between {before} and {after}, though most times in "
                f"{self.clock.column!r} are evenly spaced. Add the missing rows or, if no row "
                "means that nothing happened, pass --fill-zero."
            )

    def _complete(self, edges: Array, first: Array, last: Array) -> tuple[Array, list[str]]:
        """The edges without the outer periods, if the data covers only part of them.

        A period is covered if one more of the data's usual steps would leave it. The step is read
        from the gaps between periods, so daily, weekly and monthly rows all work.
        """
        step = np.quantile(first[1:] - last[:-1], 0.75, method="higher")
        step = max(step, _NEGLIGIBLE * (edges[1] - edges[0]))
        late, early = int(first[0] - edges[0] >= step), int(edges[-1] - last[-1] > step)
        dropped = [edges[0]] * late + [edges[-2]] * early
        return edges[late : len(edges) - early], [self.clock.label(edge) for edge in dropped]


def check_count(clock: Clock, periods: int) -> None:
    if periods > MAX_PERIODS:
        raise InputError(
            f"--time {clock.column!r} makes more than {MAX_PERIODS:,} periods. Sum the rows into "
            "longer ones with --period, or keep a shorter stretch of time."
        )


def _gap(steps: Array) -> int | None:
    """The position of a step that skips a period, if the times have a usual step at all."""
    usual = np.quantile(steps, 0.5, method="lower")
    even = np.abs(steps - usual) <= _UNEVEN * usual
    skips = np.flatnonzero(steps > 1.5 * usual)
    # Skips that come round regularly are the calendar's own, such as nights and weekends.
    recurring = len(skips) > 2 and not np.ptp(np.diff(skips))
    if even.mean() <= 0.5 or not len(skips) or recurring:
        return None
    _, first, counts = np.unique(steps[skips], return_index=True, return_counts=True)
    return int(skips[first[counts.argmin()]])  # the rarest length, which is no weekend
