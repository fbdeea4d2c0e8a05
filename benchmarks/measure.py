"""Run one trial in a process of its own, and check its answer."""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.balance import worst_imbalance
from benchmarks.contenders import CONTENDERS
from benchmarks.dataset import Dataset
from benchmarks.process import Limits, supervise
from benchmarks.trial import GB, Result, Status, Trial
from benchmarks.worker import REPORT, WEIGHTS


def measure(trial: Trial, folder: Path, limits: Limits, peak_gb: float = 0) -> Result:
    """`peak_gb`, which an earlier run of the trial took, is touched first."""
    data, contender = Dataset(folder, trial.layout), CONTENDERS[trial.contender]
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        scratch = Path(name)
        arguments = [sys.executable, "-m", "benchmarks.worker", name, str(folder), trial.contender]
        arguments += [trial.method, trial.layout, "warm" if trial.warm else "cold", str(peak_gb)]
        end = supervise(arguments, scratch, limits)
        result = Result(end.status, len(data.treated), data.width(), detail=end.message)
        if end.status is not Status.OK:
            seconds = limits.seconds if end.status is Status.TIMED_OUT else None
            return replace(result, seconds=seconds, peak_gb=end.peak_bytes / GB or None)

        report = json.loads((scratch / REPORT).read_text())
        result = replace(result, seconds=report["seconds"], scans=report["scans"])
        # A call shorter than the sampling interval leaves no figure for memory.
        if end.peak_bytes:
            extra = max(0, end.peak_bytes - report["bytes_before"])
            result = replace(
                result,
                peak_gb=(extra if contender.external else end.peak_bytes) / GB,
                extra_memory=extra / report["input_bytes"] if report["input_bytes"] else None,
            )
        if not (scratch / WEIGHTS).exists():
            return result
        imbalance = worst_imbalance(data, trial.method, np.load(scratch / WEIGHTS))
    status = Status.OK if imbalance <= contender.tolerance else Status.UNBALANCED
    return replace(result, status=status, imbalance=imbalance)
