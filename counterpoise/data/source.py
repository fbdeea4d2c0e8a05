"""What every input offers: its columns, and its rows as splits that can be read apart."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from counterpoise.scan.threads import cores

# Tall enough that NumPy's cost for each column vanishes, small enough for a core to hold in 200 MB.
# A wide table gets more, so that a shard's Hessian takes longer to compute than to merge.
_FEWEST_CELLS, _USUAL_CELLS, _MOST_CELLS = 500_000, 16_000_000, 24_000_000
_WIDE_ROWS, _MOST_ROWS = 16_000, 500_000
_SHARES = 16


@dataclass
class Batch:
    """Rows of the input. `first_row` numbers the first, and no two batches share a number."""

    table: pa.Table
    first_row: int


class Split(ABC):
    """A small, plain description of some rows. Reading it again gives the same batches."""

    @abstractmethod
    def read(self) -> Iterator[Batch]: ...


class Source(ABC):
    """A table to be read."""

    names: Sequence[str]
    rows: int | None  # in all, if known before reading
    ordered = True  # whether row numbers mean anything to the user, who otherwise needs --id
    shares = _SHARES  # the fewest batches to cut it into, if it has enough rows
    # Remove what was made in order to read it. They may run on a worker, and more than once.
    cleanups: Sequence[Callable[[], None]] = ()

    @abstractmethod
    def schema(self, columns: Sequence[str]) -> pa.Schema:
        """The types of these columns, reconciled over all of the input's files."""

    @abstractmethod
    def splits(self, schema: pa.Schema) -> Sequence[Split]:
        """Splits that give these columns with these types."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """JSON data that changes whenever the input does."""

    def period_frequency(self, column: str) -> str | None:
        """If the column holds pandas periods, which Arrow keeps as bare ordinals."""
        return getattr(self.schema([column]).field(0).type, "freq", None)


def batch_rows(rows: int, columns: int, shares: int = _SHARES) -> int:
    """The most rows in a batch: sized from the data, so that this many workers have some."""
    most = min(max(_USUAL_CELLS, _WIDE_ROWS * columns), _MOST_CELLS)
    cells = min(max(rows * columns // shares, _FEWEST_CELLS, 8 * columns**2), most)
    return max(min(cells // columns, _MOST_ROWS), 1024)


def spans_for_threads(rows: int, columns: int) -> list[slice]:
    """For rows that are in memory already: as few equal spans as keep every core busy."""
    if rows * columns < _FEWEST_CELLS:
        return [slice(0, rows)]
    most = min(_MOST_CELLS // columns, _MOST_ROWS)
    return even_spans(rows, -(-rows // (cores() * -(-rows // (most * cores())))))


def even_spans(rows: int, most: int) -> list[slice]:
    count = -(-rows // most)
    return [slice(rows * i // count, rows * (i + 1) // count) for i in range(count)]


def bucket_runs(buckets: int, cells: int, cells_per_task: int) -> list[tuple[int, int]]:
    """Runs of a shuffle's buckets that each make one task, now that its size is known."""
    most = -(-buckets // (cells // cells_per_task + 1))
    return [(span.start, span.stop) for span in even_spans(buckets, most)]
