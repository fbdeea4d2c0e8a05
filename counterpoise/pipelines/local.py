"""The runner for one machine: Beam's own, on threads, without its wait at the end of each step."""

from functools import partialmethod

from apache_beam.runners.worker import statesampler

# DirectRunner would first try to download Prism.
LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"

_SAMPLING_MS = 4
_START = statesampler.StateSampler.__init__


def sample_briskly() -> None:
    """A step ends only when the thread that times it wakes, which by default takes up to 0.2 s.

    No option sets that period. A shorter one only makes this process's timings finer.
    """
    statesampler.StateSampler.__init__ = partialmethod(_START, sampling_period_ms=_SAMPLING_MS)
