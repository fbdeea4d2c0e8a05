"""A study's scans on Beam: fan the tasks out, measure, combine the sums, advance the state.

The graph is one chain, with three shuffles a round. Side inputs would fork it in every round,
and the time that Flink takes to plan a job grows exponentially with its forks.

Only names cross the shuffles: states, requests and sums wait in the store. Flink divides its sort
memory among all of a job's shuffles, which leaves each too little for one Hessian.
"""

import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from counterpoise import plain
from counterpoise.scan.loop import Scan, Study
from counterpoise.scan.store import CHECKPOINT, FolderStore
from counterpoise.scan.threads import single_threaded_blas
from counterpoise.transforms.measuring import LANES, MeasureBatches, MeasureLanes, RunningSums
from counterpoise.transforms.shelf import BRANCHES, Receipts, Shelf, SumInTree

_ROUND_SECONDS = 0.04  # the least that a round costs on any runner, whatever its work
_INLINE_SECONDS = 0.25


class Rounds(beam.PTransform):
    """Advance a state by up to `count` scans. A round that finds the study done opens no file.

    `inline` is for solvers that take thousands of scans. While a scan is less work than a round's
    shuffles, the worker that holds the state then does the next ones itself, many to a round.
    Without `tree`, one worker merges all of a scan's sums, which saves a shuffle if they are few.
    """

    def __init__(
        self, count: int, store: FolderStore, *, inline: bool = False, tree: bool = True
    ) -> None:
        super().__init__()
        self.count, self.store, self.inline, self.levels = count, store, inline, int(tree)

    def expand(self, state: beam.PCollection) -> beam.PCollection:
        if not self.count:
            return state
        shelf = Shelf(self.store)
        flow = state | "Plan" >> beam.FlatMap(_first_lanes, shelf)
        for number in range(1, self.count + 1):
            # Advancing and planning the next scan are one step, which decodes the state once.
            step = _last_state if number == self.count else _next_lanes
            measure = MeasureLanes(shelf, BRANCHES**self.levels)
            flow = (
                flow
                | f"Round {number}: spread" >> beam.GroupByKey()
                | f"Round {number}: measure" >> beam.ParDo(measure)
                | f"Round {number}: sum" >> SumInTree(shelf, self.levels)
                | f"Round {number}: advance" >> beam.FlatMap(step, shelf, self.inline)
            )
        return flow


class Round(Rounds):
    """One scan, from a state to the next."""

    def __init__(self, store: FolderStore) -> None:
        super().__init__(1, store)


class Stage(beam.PTransform):
    """A study's first scan, over a PCollection of `Batch`es that something else has read."""

    def __init__(self, state: beam.PCollection, store: FolderStore) -> None:
        super().__init__()
        self.state, self.store = state, store

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        shelf = Shelf(self.store)
        measure = MeasureBatches(shelf, BRANCHES**2)  # two levels, as nothing limits the bundles
        sums = batches | "Measure" >> beam.ParDo(measure, AsSingleton(self.state))
        return (
            (sums, self.state | "Carry" >> beam.Map(_carry, shelf))
            | beam.Flatten()
            | "Sum" >> SumInTree(shelf, 2)
            | "Advance" >> beam.FlatMap(_last_state, shelf, False)
        )


def _carry(state: bytes, shelf: Shelf) -> Any:
    return 0, Receipts([shelf.put(state)], owed={"": 0})


def _first_lanes(state: bytes, shelf: Shelf) -> Iterator[Any]:
    shelf.clear()  # of the last job, if the same graph is run again
    yield from _lanes(plain.loads(state).scan(), state, shelf)


def _next_lanes(combined: Any, shelf: Shelf, inline: bool) -> Iterator[Any]:
    receipts = _whole(combined)
    if receipts.owed:
        study, state = _advance(receipts, shelf, inline)
        yield from _lanes(study.scan(), state, shelf)
    else:
        yield -1, receipts


def _last_state(combined: Any, shelf: Shelf, inline: bool) -> Iterator[bytes]:
    receipts = _whole(combined)
    if receipts.owed:
        yield _advance(receipts, shelf, inline)[1]
    else:
        yield shelf.encoded(receipts.states[0])


def _lanes(scan: Scan | None, state: bytes, shelf: Shelf) -> Iterator[tuple[int, Any]]:
    """A scan's name under the number of each lane, and the state under a key of its own."""
    owed = {}
    if scan is not None:
        name = shelf.put(plain.dumps(Scan(scan.request, list(scan.tasks))))
        owed[name] = min(len(scan.tasks), LANES)
        yield from ((lane, name) for lane in range(owed[name]))
    yield -1, Receipts([shelf.put(state)], owed=owed)


def _whole(combined: Any) -> Receipts:
    receipts: Receipts = combined[1]
    if len(receipts.states) != 1 or any(receipts.owed.values()):
        raise RuntimeError(
            "The runner lost or repeated part of a scan, so its sums were discarded. Run the same "
            "command again."
        )
    return receipts


def _advance(receipts: Receipts, shelf: Shelf, inline: bool) -> tuple[Study, bytes]:
    """The next state, and the same encoded."""
    study: Study = shelf.get(receipts.states[0])
    with single_threaded_blas():
        study.advance(shelf.merged(receipts.sums))
        seconds, until = receipts.seconds, time.perf_counter() + _INLINE_SECONDS
        while inline and seconds < _ROUND_SECONDS and time.perf_counter() < until:
            if (scan := study.scan()) is None:
                break
            (running := RunningSums(shelf.store)).add(scan.request, scan.tasks)
            study.advance(running.finish())
            seconds = running.seconds
    shelf.store.put_encoded(CHECKPOINT, state := plain.dumps(study))
    return study, state
