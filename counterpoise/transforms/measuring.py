"""Measuring a scan's tasks on a worker, and counting that work in Beam's metrics."""

import random
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows

from counterpoise import plain
from counterpoise.files import is_local
from counterpoise.scan.loop import Request, Scan
from counterpoise.scan.merging import Fault, merge
from counterpoise.scan.store import FolderStore
from counterpoise.scan.threads import single_threaded_blas
from counterpoise.studies.counting import Counted, counted_measure
from counterpoise.transforms.shelf import BRANCHES, Receipts, Shelf

NAMESPACE = "counterpoise"  # of the counters
LANES = BRANCHES**2  # a scan's most units of work
_TASKS_AT_ONCE = 3  # with a bucket: one computes while the others wait for their rows


class RunningSums:
    """The sums of the tasks that one worker has been given."""

    def __init__(self, store: FolderStore) -> None:
        self.store, self.seconds = store, 0.0
        self._sums: Any = None
        self._started = deque[Future[Counted]]()
        self._pool = None if is_local(store.folder) else ThreadPoolExecutor(_TASKS_AT_ONCE)

    def add(self, request: Request, tasks: Iterable[Any]) -> None:
        start = time.perf_counter()
        for task in tasks:
            if isinstance(self._sums, Fault):  # the study stops, whatever else is found
                break
            if self._pool is None:
                self._take(self._measure(request, task))
            else:
                self._started.append(self._pool.submit(self._measure, request, task))
                self._wait(_TASKS_AT_ONCE)
        self.seconds += time.perf_counter() - start

    def finish(self) -> Any:
        start = time.perf_counter()
        self._wait(0)
        if self._pool is not None:
            self._pool.shutdown()
        self.seconds += time.perf_counter() - start
        return self._sums

    def _measure(self, request: Request, task: Any) -> Counted:
        with single_threaded_blas():
            return counted_measure(request, task, self.store)

    def _wait(self, left: int) -> None:
        try:
            while len(self._started) > left:
                self._take(self._started.popleft().result())
        except BaseException:  # nothing may still be writing when the store is cleared away
            assert self._pool is not None
            self._pool.shutdown(cancel_futures=True)
            raise

    def _take(self, found: Counted) -> None:
        self._sums = merge(self._sums, found.sums)
        for name, count in found.counts.items():  # Beam counts only on the bundle's own thread
            Metrics.counter(NAMESPACE, name).inc(count)


class _MeasureFn(beam.DoFn):
    """Gives the `Receipts` of each bundle's sums, keyed by one of this many branches."""

    def __init__(self, shelf: Shelf, branches: int) -> None:
        self.shelf, self.branches = shelf, branches

    def start_bundle(self) -> None:
        self.running = RunningSums(self.shelf.store)
        self.scans: dict[str, Scan] = {}
        self.number = 0

    def finish_bundle(self) -> Iterator[Any]:
        running, branch = self.running, self.number % self.branches
        self.start_bundle()  # a runner may keep this object, and so its sums, until the job ends
        if (sums := running.finish()) is not None:
            receipts = Receipts(sums=[self.shelf.put(plain.dumps(sums))], seconds=running.seconds)
            yield GlobalWindows.windowed_value_at_end_of_window((branch, receipts))


class MeasureLanes(_MeasureFn):
    """Measures lanes of a scan's tasks: lane i is every `LANES`th task from the ith.

    A bundle's branch is that of its last lane.
    """

    def process(self, group: Any) -> Iterator[Any]:
        lane, items = group
        for item in items:
            if isinstance(item, Receipts):
                yield 0, item
                continue
            if item not in self.scans:
                self.scans[item] = self.shelf.get(item)
            scan, self.number = self.scans[item], lane
            self.running.add(scan.request, scan.tasks[lane::LANES])
            yield lane % self.branches, Receipts(owed={item: -1})


class MeasureBatches(_MeasureFn):
    """Measures `Batch`es for a first scan. They have no numbers, so the branch is random."""

    def process(self, batch: Any, state: Any) -> None:
        if not self.scans:
            self.scans[""] = plain.loads(state).scan()
            self.number = random.SystemRandom().randrange(self.branches)
        self.running.add(self.scans[""].request, [batch])
