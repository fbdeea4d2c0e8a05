"""What panels and event logs share on the way in: their roles, and the shuffle by unit."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from counterpoise.arrays import Array
from counterpoise.data.design.column_names import Lookup
from counterpoise.data.kernel import pack
from counterpoise.data.source import Batch, Split, bucket_runs
from counterpoise.errors import InputError
from counterpoise.estimands.estimand import Estimand
from counterpoise.scan.loop import Phase, Scan
from counterpoise.scan.store import Store
from counterpoise.settings.study import StudySettings

CELLS_PER_TASK = 8_000_000
_MOST_BUCKETS, _BUCKETS_IF_UNKNOWN = 4096, 256


@dataclasses.dataclass
class RegroupPhase(Phase):
    """A scan before the ordinary phases, which carries what they will need to start."""

    request: Any
    tasks: Sequence[Any]
    estimand: Estimand
    identity: dict[str, Any]
    warm: pa.Table | None

    def scan(self) -> Scan:
        return Scan(self.request, self.tasks)


def unit_and_time(settings: StudySettings, names: Sequence[str]) -> tuple[str, str]:
    unit, time = (Lookup(names).column(getattr(settings, role), role) for role in ("unit", "time"))
    if unit == time:
        raise InputError(f"--unit and --time cannot both be {unit!r}.")
    return unit, time


def unnamed(settings: StudySettings, keys: Iterable[str]) -> tuple[str, ...]:
    """Those keys that no covariate names outright. Excluding them keeps them out of patterns."""
    named = {part.strip() for item in settings.covariates for part in [item, *item.split(":")]}
    return tuple(key for key in keys if key not in named)


def fresh(name: str, taken: Collection[str]) -> str:
    """A name for a column of our own."""
    return fresh(name + "'", taken) if name in taken else name


def batches(task: Split | Batch) -> Iterator[Batch]:
    return (b for b in ([task] if isinstance(task, Batch) else task.read()) if len(b.table))


def bucket_count(rows: int | None, width: int) -> int:
    if rows is None:
        return _BUCKETS_IF_UNKNOWN
    return min(rows * width // CELLS_PER_TASK + 1, _MOST_BUCKETS)


def runs_of(buckets: int, cells: int) -> list[tuple[int, int]]:
    return bucket_runs(buckets, cells, CELLS_PER_TASK)


def narrowed(values: Array) -> Array:
    """The same numbers in the fewest bytes, for the shuffle."""
    ((matrix,),), _ = pack([values], [np.arange(len(values))])
    return np.asarray(matrix[0])


@dataclasses.dataclass
class BucketRows:
    """Some buckets' rows. Each batch was narrowed apart, so the slices' types may differ."""

    slices: list[pa.RecordBatch]

    @classmethod
    def of(cls, store: Store, names: Sequence[str], run: tuple[int, int]) -> "BucketRows":
        return cls(store.slices(names, range(*run)))

    def __len__(self) -> int:
        return sum(map(len, self.slices))

    def numbers(self, name: str) -> Array:
        return np.concatenate([part[name].to_numpy(zero_copy_only=False) for part in self.slices])

    def column(self, name: str) -> pa.Array:
        return pa.concat_arrays([part[name] for part in self.slices])


def ranked(values: Any) -> tuple[Array, pa.Array]:
    """Each value's rank among the distinct values, and those in order."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "i" and len(values):
        low = int(values.min())
        if int(values.max()) - low < len(values):  # as periods are: counting beats hashing
            offsets = values.astype(np.int64, copy=False) - low
            present = np.bincount(offsets) > 0
            distinct = (np.flatnonzero(present) + low).astype(values.dtype)
            return (present.cumsum() - 1)[offsets], pa.array(distinct)
    encoded = (pa.array(values) if isinstance(values, np.ndarray) else values).dictionary_encode()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order))
    return ranks.take(encoded.indices.to_numpy()), encoded.dictionary.take(order)
