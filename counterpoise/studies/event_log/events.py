"""`mpe` on an event log, in three scans before the ordinary fit.

    1. Read the log. Shuffle each event's unit, time and outcomes by unit, and set the rest aside.
    2. Sum each event's windows, and shuffle the sums back to the batch that it came from.
    3. Stage each batch with its sums as the outcomes.

So the covariates are never shuffled, and the weights come out in the order of the input's rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from counterpoise.data import columns
from counterpoise.data.design.checks import check_profile, unnamed_fills
from counterpoise.data.design.profile import Profile
from counterpoise.data.design.roles import resolve
from counterpoise.data.kernel import hash_keys
from counterpoise.data.source import Batch, Source, Split, even_spans
from counterpoise.errors import InputError
from counterpoise.estimands.estimand import Estimand
from counterpoise.methods.calibration import warm_start
from counterpoise.results import Conclusion
from counterpoise.scan.loop import Discard, Phase, Request, Steps, WithSideTasks
from counterpoise.scan.merging import Largest, merge
from counterpoise.scan.store import Store
from counterpoise.settings.fields import changed
from counterpoise.settings.mpe import MpeSettings
from counterpoise.studies.cross_section.phases import PREPARE, Step, estimate
from counterpoise.studies.cross_section.read import ReadPhase, StageRequest
from counterpoise.studies.event_log.log import Log
from counterpoise.studies.event_log.summing import Summed, WindowRequest
from counterpoise.studies.long_form import regroup
from counterpoise.studies.long_form.clock import Clock
from counterpoise.studies.long_form.regroup import BucketRows, RegroupPhase, narrowed
from counterpoise.studies.long_form.restate import restated

_MOST_WINDOWS = 2_000
_STAGED_CELLS = 16_000_000


def start(settings: MpeSettings, estimand: Estimand, source: Source) -> Phase:
    unit, time = regroup.unit_and_time(settings, source.names)
    exclude = settings.exclude + regroup.unnamed(settings, [unit, time])
    roles = resolve(changed(settings, cluster=settings.cluster or unit, exclude=exclude), source)
    if roles.id == unit:
        raise InputError(f"--id must identify an event, and {unit!r} is the unit. Leave --id out.")
    roles.schema = source.schema(list(dict.fromkeys([*roles.schema.names, unit, time])))
    dated = any(text[-1].isalpha() for text in settings.horizons)
    clock = Clock.of(time, roles.schema.field(time).type, dated=dated)
    lengths = {clock.length(text, "--horizons"): text for text in settings.horizons}
    if settings.after_event and 0 in lengths:
        raise InputError("With --after-event, a horizon of 0 holds no time. Leave it out.")
    if (windows := len(lengths) * len(roles.outcomes)) > _MOST_WINDOWS:
        raise InputError(f"Outcomes x horizons is {windows:,}; the limit is {_MOST_WINDOWS:,}.")
    splits = list(source.splits(roles.schema))  # a query's rows are known only after this
    log = Log(
        settings,
        roles,
        unit,
        clock,
        {lengths[length]: length for length in sorted(lengths)},
        None if settings.log_end is None else clock.moment(settings.log_end, "--log-end"),
        source.rows,
    )
    warm = warm_start.load(settings.warm_start)
    return LogReadPhase(LogShuffle(log), splits, estimand, source.identity(), warm)


@dataclass
class LogSums:
    """What reading an event log found."""

    profile: Profile  # the counts of rows, flaws and filled outcomes
    batches: list[int] = field(default_factory=list)  # their first rows
    times: Largest | None = None  # minus the earliest, and the latest


@dataclass
class LogShuffle(Request):
    """Checks a batch of events, sets it aside, and shuffles its outcomes by unit."""

    log: Log

    def measure(self, task: Split | Batch, store: Store) -> LogSums | None:
        # A batch's windows are staged with it, and there may be thousands for each event.
        most = _STAGED_CELLS // len(self.log.windows)
        parts = (
            Batch(batch.table[span], batch.first_row + span.start)
            for batch in regroup.batches(task)
            for span in even_spans(len(batch.table), most)
        )
        return reduce(merge, (self._scatter(part, store) for part in parts), None)

    def _scatter(self, batch: Batch, store: Store) -> LogSums:
        log, table, roles, settings = self.log, batch.table, self.log.roles, self.log.settings
        found = LogSums(Profile(rows=len(table)), [batch.first_row])
        units = columns.keys(table[log.unit])
        times, untimed = log.clock.ticks(table[log.clock.column])
        flaws = {
            (log.unit, "unit", "null"): units.is_null().to_numpy(zero_copy_only=False),
            (log.clock.column, "time", "null"): untimed,
        }
        rows = {"unit": hash_keys(units), "time": times, "row": np.arange(len(table), dtype="u4")}
        if roles.cluster != log.unit:
            clusters = columns.keys(table[roles.cluster])
            rows["cluster"] = hash_keys(clusters)
            flaws[str(roles.cluster), "cluster", "null"] = np.asarray(clusters.is_null())
        for line, name in enumerate(roles.outcomes):
            values = columns.numbers(name, table[name])
            if name in roles.fills and (nulls := np.isnan(values)).any():
                found.profile.filled[name] = int(nulls.sum())
                values = np.where(nulls, roles.fills[name], values.astype(float))
            flaws[name, "outcome", "null"] = np.isnan(values)
            flaws[name, "outcome", "infinite"] = np.isinf(values)
            rows[str(line)] = narrowed(values)
        for flaw, flawed in flaws.items():
            if flawed.any() and not (flaw[2] == "null" and settings.drop_missing):
                found.profile.flaws[flaw] = int(flawed.sum())
        if (unusable := reduce(np.logical_or, flaws.values())).any():
            rows = {name: values[~unusable] for name, values in rows.items()}
        if not untimed.all():
            found.times = Largest(np.array([-times[~untimed].min(), times[~untimed].max()]))
        store.scatter(f"events-{batch.first_row}", pa.record_batch(rows), rows["unit"], log.buckets)
        single = (name for name in vars(roles).values() if isinstance(name, str))
        needed = {*roles.numbers, *chain(*roles.categories), *single}
        spent = {log.clock.column, *roles.outcomes} - needed
        store.put(f"log-{batch.first_row}", table.drop_columns(list(spent)))
        return found


@dataclass
class LogReadPhase(RegroupPhase):
    """Reads the log and shuffles it by unit."""

    request: LogShuffle

    def advance(self, sums: LogSums | None) -> Phase:
        log, found = self.request.log, sums or LogSums(Profile())
        all_null = found.profile.rows in found.profile.filled.values()
        unnamed = unnamed_fills(found.profile.filled, log.settings)
        if found.profile.flaws or all_null or unnamed or not found.profile.rows:
            check_profile(found.profile, log.roles, log.settings, self.estimand)
        if found.times is None:
            raise InputError(f"The time {log.clock.column!r} is null in every row.")
        end = found.times.value[1].item() if log.end is None else log.end
        cells = found.profile.rows * log.width
        runs = regroup.runs_of(log.buckets, cells)
        request = WindowRequest(log, sorted(found.batches), end)
        return WindowPhase(request, runs, self.estimand, self.identity, self.warm, found)

    def progress(self) -> str:
        return "reading the log"


@dataclass
class WindowPhase(RegroupPhase):
    """Sums each event's windows, and shuffles them back to its batch."""

    request: WindowRequest
    found: LogSums

    def advance(self, sums: Summed | None) -> Phase:
        log, read = self.request.log, self.found.profile
        end = log.clock.label(self.request.end)
        if sums is None:
            raise InputError("--drop-missing left no rows.")
        if not sums.kept:
            first = log.clock.label(-self.found.times.value[0])  # type: ignore[union-attr]
            raise InputError(
                f"No event's window of {list(log.horizons)[-1]} fits in the log, which runs from "
                f"{first} to {end}. Use shorter --horizons."
            )
        roles = replace(log.roles, outcomes=list(log.windows), reported=len(log.windows))
        id_buckets = regroup.bucket_count(read.rows, 4) if roles.id else 0
        request = EventStageRequest(log.settings, roles, id_buckets, sorted(sums.parts))
        tasks = list(enumerate(self.request.batches))
        events = {"units": sums.units, "left_out": sums.left_out, "log_end": end}
        reading = EventStagePhase(
            request, tasks, self.estimand, self.identity, read.rows, self.warm
        )
        return EventLogStudy(reading, log.windows, events, read.filled)

    def progress(self) -> str:
        return f"read {self.found.profile.rows:,} events; summing their windows"


@dataclass
class EventStageRequest(StageRequest):
    """Its tasks are the batches that were set aside: their positions and their first rows."""

    parts: list[str] = field(default_factory=list)

    def measure(self, task: Any, store: Store) -> Profile:
        (position, first_row), roles = task, self.roles
        store.discard([f"events-{first_row}"])
        table: pa.Table = store.get(f"log-{first_row}")
        found = BucketRows.of(store, self.parts, (position, position + 1))
        rows = found.numbers("row").astype(np.intp)
        for line, name in enumerate(roles.outcomes):
            sums = np.full(len(table), np.nan)
            sums[rows] = found.numbers(str(line))
            table = table.append_column(name, pa.array(sums))
        # An event that is left out has null sums: dropping it gives it a weight of 0.
        lenient = changed(self.settings, drop_missing=True, fill_outcomes=None)
        profile = StageRequest(lenient, roles, self.id_buckets).measure(
            Batch(table, first_row), store
        )
        if profile.dropped > len(table) - len(rows) and not self.settings.drop_missing:
            strict = StageRequest(changed(lenient, drop_missing=False), roles)
            return strict.measure(Batch(table.take(rows), first_row), store)  # names the nulls
        return profile


@dataclass
class EventStagePhase(ReadPhase):
    """Stages the events with their windows, and frees the spent shuffles."""

    request: EventStageRequest

    def advance(self, sums: Profile | None) -> WithSideTasks:
        spent = [f"log-{first_row}" for _, first_row in self.tasks]
        spent += self.request.parts
        return WithSideTasks(super().advance(sums), [Discard(spent)])


@dataclass
class EventLogStudy(Steps):
    """The cross-section of the events, whose outcomes are their windows."""

    windows: dict[str, dict[str, Any]]
    events: dict[str, Any]
    filled: dict[str, int]

    def steps(self) -> Sequence[Step]:
        return (*PREPARE, estimate, self._restate)

    def _restate(self, found: Conclusion) -> Conclusion:
        rows = found.facts["rows"]
        events = {"kept": rows["read"] - rows["dropped"]} | self.events
        facts = found.facts | {"events": events, "filled_outcomes": self.filled}
        return replace(found, estimates=restated(found.estimates, self.windows), facts=facts)
