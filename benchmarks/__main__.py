"""The benchmark command. Markdown goes to stdout and progress to stderr."""

import argparse
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks import report
from benchmarks.cache import DEFAULT_ROOT, materialise
from benchmarks.contenders import CONTENDERS, METHODS
from benchmarks.measure import measure
from benchmarks.process import Limits, environment
from benchmarks.suites import SUITES, Suite
from benchmarks.trial import GB, Result, Results, Status, Trial

MAX_MEMORY = 18 * GB
_FIRST_GUESS_GB = 8  # of the memory that a trial will take, which is touched before it
RUN_ONCE = 30  # seconds, beyond which a trial is not repeated
# Suites with a peer or a check of their own. Each is also `python -m benchmarks.NAME --help`.
PROGRAMS = {
    "options": "Every study and option, from a DataFrame and the command line",
    "over_time": "synth and event logs against pandas and SciPy",
    "groups": "2,000 groups against none, in CPU time",
    "panel_coverage": "How often synth's intervals cover, and power's predictions (no timings)",
    "table1": "The balancing paper's Table 1",
    "production": "The unrolled graph, and BigQuery if run under the emulators",
    "coverage": "How often the intervals cover (no timings)",
}
# These take arguments: see `python -m benchmarks.NAME --help`.
OTHERS = "accuracy, arms, dose, bucket, merging"
TRIALS = [trial for suite in SUITES.values() for trial in suite.trials()]
FILTERS = (set(CONTENDERS), set(METHODS), {trial.workload.name for trial in TRIALS})
GROUPS = {
    "ours": {name for name, contender in CONTENDERS.items() if contender.ours},
    "peers": {name for name, contender in CONTENDERS.items() if not contender.ours},
}


def positive(text: str) -> int:
    if int(text) <= 0:
        raise argparse.ArgumentTypeError(f"must be positive, not {text}")
    return int(text)


def names(text: str) -> set[str]:
    chosen = {name for word in text.split(",") for name in GROUPS.get(word, {word})}
    known = set(GROUPS).union(*FILTERS)
    if unknown := chosen - known:
        raise argparse.ArgumentTypeError(f"unknown {sorted(unknown)}; choose from {sorted(known)}")
    return chosen


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time counterpoise beside its peers. Exits 1 if one of our own runs fails.",
        epilog="suites:\n"
        + "\n".join(f"  {name:19}{s.about}" for name, s in SUITES.items())
        + "".join(f"\n  {name:19}{about}" for name, about in PROGRAMS.items())
        + f"\nand, as python -m benchmarks.NAME: {OTHERS}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", default=["100k"], help="listed below (default: 100k)")
    add("--rows", type=positive, help="resize every workload")
    add(
        "--only",
        type=names,
        default=set(),
        metavar="LIST",
        help="comma-separated contenders (or ours, peers), methods and workloads",
    )
    add("--timeout", type=positive, metavar="S", help="for each call (default: the suite's)")
    add("--repeats", type=positive, default=3, help="the fastest is reported (default: 3)")
    add("--cores", type=positive, help="pin each run to this many cores")
    add(
        "--data",
        type=Path,
        default=DEFAULT_ROOT,
        metavar="DIR",
        help="where workloads are cached (default: %(default)s)",
    )
    options = parser.parse_args()
    if unknown := [name for name in options.suites if name not in (*SUITES, *PROGRAMS)]:
        parser.error(f"unknown suites {unknown}; choose from {[*SUITES, *PROGRAMS]}")
    return options


def selected(trial: Trial, only: set[str]) -> bool:
    """Names of one kind widen the choice, and names of different kinds narrow it."""
    labels = (trial.contender, trial.method, trial.workload.name)
    return all(
        label in only or not only & kind for label, kind in zip(labels, FILTERS, strict=True)
    )


def run(suite: Suite, options: argparse.Namespace) -> Results:
    """Each trial's fastest run. The trials take turns, so that a slow spell costs them alike."""
    results: Results = {}
    trials = [trial for trial in suite.trials() if selected(trial, options.only)]
    for _ in range(options.repeats):
        for trial in trials:
            result = run_once(trial, suite, options, results.get(trial))
            best = results.setdefault(trial, result)
            if result.status is not Status.OK or result.seconds < best.seconds:
                results[trial] = result
        done = {trial: results[trial] for trial in trials}
        trials = [t for t, r in done.items() if r.status is Status.OK and r.seconds < RUN_ONCE]
    return results


def run_once(
    trial: Trial, suite: Suite, options: argparse.Namespace, last: Result | None
) -> Result:
    print(f"{trial.case}: {trial.runner} ... ", end="", file=sys.stderr, flush=True)
    workload = replace(trial.workload, rows=options.rows or trial.workload.rows)
    folder = materialise(workload, options.data.resolve())
    # Some peers take all the memory there is, and the machine down with it.
    memory = int(min(MAX_MEMORY, 0.85 * psutil.virtual_memory().available))
    limits = Limits(options.timeout or suite.timeout, memory, trial.cores or options.cores)
    touched = (last and last.peak_gb) or _FIRST_GUESS_GB
    result = measure(trial, folder, limits, touched)
    seconds = f", {result.seconds:.3g} s" if result.seconds else ""
    print(result.status.value + seconds, result.detail, file=sys.stderr)
    return result


def main() -> int:
    options = parse()
    print(report.hardware(options.cores))
    failed = False
    for name in options.suites:
        if name in PROGRAMS:
            print(f"\n## {PROGRAMS[name]}\n", flush=True)
            program = [sys.executable, "-m", f"benchmarks.{name}"]
            failed |= subprocess.run(program, env=environment(), check=False).returncode != 0
            continue
        suite = SUITES[name]
        results = run(suite, options)
        print(f"\n## {suite.about}\n\n{report.timings(results)}\n")
        if options.rows:
            print(f"Resized to {options.rows:,} rows, so the verdicts are only a guide.\n")
        print(report.verdicts(suite.targets(), results), flush=True)
        failed |= any(
            CONTENDERS[trial.contender].ours and result.status is not Status.OK
            for trial, result in results.items()
        )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
