"""The driver loop: a scan or a few at a time, with the state saved after each.

Only the driver publishes, so a job that outlives it cannot change what a reader sees. Beam is slow
to import, so that is done only if it is to run.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from counterpoise import plain
from counterpoise.data.source import Source
from counterpoise.files import is_local
from counterpoise.logs import formatted, log
from counterpoise.output.publishing import Run, claimed, some_output
from counterpoise.output.result import Result
from counterpoise.pipelines.start import opened
from counterpoise.scan.in_process import scanner
from counterpoise.scan.loop import Study
from counterpoise.scan.store import CHECKPOINT
from counterpoise.settings.study import StudySettings
from counterpoise.studies.counting import Counted, counted_measure

# Local input up to this size runs in process, unless Beam is asked for. It takes a few seconds, to
# which starting Beam and its jobs would add half.
SMALL_CELLS = 150_000_000
_SECONDS_UNSAVED = 0.25  # of work in process, for a solver that takes thousands of scans
# Thousands of groups make a state slow to save. It then waits for this many times as much work.
_SLOW_SAVE, _WORK_PER_SAVE = 0.2, 10

Advance = Callable[[Study, Counter[str]], Study]


def run_on_beam(data: Any, settings: StudySettings, flags: Any = None) -> Result:
    """`flags` are Beam's options, as a list or `PipelineOptions`. With any, Beam always runs."""
    options = None
    with formatted(settings.log_format), some_output(settings) as placed:
        if flags:
            from counterpoise.pipelines.launch import for_runner
            from counterpoise.pipelines.options import pipeline_options

            placed = for_runner(data, placed, options := pipeline_options(flags))
        with opened(data, placed) as (study, run, sources), claimed(run):
            if not run.published:
                with _engine(run, placed, sources, options) as advance:
                    study = _finished(study, run, advance)
                run.publish(study.findings())
            result = Result.load(run.output)
            if settings.output is None:
                result.weights_table  # noqa: B018  Read them while they are there.
            _report(f"done, in {result.summary['scans']} scans", run, result.summary["scans"])
    return result


def _finished(study: Study, run: Run, advance: Advance) -> Study:
    if (saved := run.checkpoint()) is None:
        run.store.put(CHECKPOINT, study)
    else:
        # A copy, as a stored state's arrays are read-only.
        study = plain.loads(plain.dumps(replace(saved, gate=study.gate)))
        _report(f"resuming after scan {study.scans}", run, study.scans)
    counts = Counter[str]()
    while not study.done:
        _report(study.progress(), run, study.scans, **counts)
        study = advance(study, counts)
    return study


def _engine(
    run: Run, settings: StudySettings, sources: Sequence[Source], options: Any
) -> AbstractContextManager[Advance]:
    if options is None and is_local(run.store.folder) and all(map(_is_small, sources)):
        return _in_process(run, _SECONDS_UNSAVED if settings.solver == "momentum" else 0)
    from counterpoise.pipelines.jobs import in_jobs
    from counterpoise.pipelines.options import pipeline_options

    return in_jobs(run, settings, options or pipeline_options(None))


def _is_small(source: Source) -> bool:
    small = source.rows is not None and source.rows * len(source.names) <= SMALL_CELLS
    return small and is_local(source.identity().get("location", ""))


@contextmanager
def _in_process(run: Run, seconds: float) -> Iterator[Advance]:
    store, saving = replace(run.store, discards=True), 0.0
    with scanner(store, counted_measure) as measured:

        def advance(study: Study, counts: Counter[str]) -> Study:
            nonlocal saving
            wait = _WORK_PER_SAVE * saving if saving > _SLOW_SAVE else seconds
            until = time.perf_counter() + wait
            while (scan := study.scan()) is not None:
                found = measured(scan) or Counted()
                study.advance(found.sums)
                counts.update(found.counts)
                if time.perf_counter() >= until:
                    break
            began = time.perf_counter()
            store.put(CHECKPOINT, study)
            saving = time.perf_counter() - began
            return study

        yield advance


def _report(message: str, run: Run, scans: int, **counters: int) -> None:
    log.info(message, extra={"data": {"run_id": run.name, "scans": scans} | counters})
