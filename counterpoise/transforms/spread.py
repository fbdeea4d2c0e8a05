"""Handing tasks out to workers."""

from collections.abc import Iterable
from typing import Any

import apache_beam as beam


class Spread(beam.PTransform):
    """From (number, task) pairs to tasks, regrouped so that each may go to a different worker.

    `beam.Reshuffle` does the same with three times the steps.
    """

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        return tasks | beam.GroupByKey() | beam.FlatMap(_values)


def _values(pair: Any) -> Iterable[Any]:
    return pair[1]
