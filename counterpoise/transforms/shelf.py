"""What a round's steps hand to each other: files in the store, and a tally of their names."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any
from uuid import uuid4

import apache_beam as beam

from counterpoise import plain
from counterpoise.files import remove_tree
from counterpoise.scan.merging import merge
from counterpoise.scan.store import FolderStore

BRANCHES = 32  # of the tree that combines a scan's sums, and so the most that one worker merges
_FETCHED_AT_ONCE = 8


@dataclass
class Shelf:
    """A folder in the store, where one transform's steps leave states, scans and sums.

    Every name is new, so a retry never changes a file under a worker that is reading it.
    """

    store: FolderStore
    folder: str = field(default_factory=lambda: f"rounds-{uuid4().hex[:12]}")

    def put(self, encoded: bytes) -> str:
        name = uuid4().hex
        self.store.put_encoded(f"{self.folder}/{name}", encoded)
        return name

    def encoded(self, name: str) -> bytes:
        return self.store.get_encoded(f"{self.folder}/{name}")

    def get(self, name: str) -> Any:
        return plain.loads(self.encoded(name))

    def merged(self, names: list[str]) -> Any:
        total = None
        with ThreadPoolExecutor(_FETCHED_AT_ONCE) as pool:
            for at in range(0, len(names), _FETCHED_AT_ONCE):
                total = reduce(merge, pool.map(self.get, names[at : at + _FETCHED_AT_ONCE]), total)
        return total

    def clear(self) -> None:
        remove_tree(f"{self.store.folder}/{self.folder}")


@dataclass
class Receipts:
    """What a round combines: the names of the state that it began with, and of its sums."""

    states: list[str] = field(default_factory=list)
    sums: list[str] = field(default_factory=list)
    # By scan: lanes planned less lanes measured. Empty if the study was done, so had no scan.
    owed: dict[str, int] = field(default_factory=dict)
    seconds: float = 0.0  # spent measuring, by all workers together


class SumInTree(beam.PTransform):
    """From `Receipts` keyed by branch, below `BRANCHES ** levels`, to those of the whole scan.

    Each level is a shuffle, after which every branch merges its sums into one, apart from the rest.
    """

    def __init__(self, shelf: Shelf, levels: int) -> None:
        super().__init__()
        self.shelf, self.levels = shelf, levels

    def expand(self, receipts: beam.PCollection) -> beam.PCollection:
        for level in range(self.levels, 0, -1):
            receipts = (
                receipts
                | f"Level {level}" >> beam.CombinePerKey(_JoinReceipts())
                | f"Merge {level}" >> beam.Map(merge_branch, self.shelf, BRANCHES ** (level - 1))
            )
        return receipts | "Root" >> beam.CombinePerKey(_JoinReceipts())


def merge_branch(branch: Any, shelf: Shelf, parents: int) -> Any:
    """A branch's receipts with one sum in place of its many, keyed by its parent."""
    number, receipts = branch
    if len(receipts.sums) > 1:
        receipts = replace(receipts, sums=[shelf.put(plain.dumps(shelf.merged(receipts.sums)))])
    return number % parents, receipts


class _JoinReceipts(beam.CombineFn):
    def create_accumulator(self) -> Any:
        return None

    def add_input(self, accumulator: Any, receipts: Any) -> Any:
        return merge(accumulator, receipts)

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        return reduce(merge, accumulators, None)

    def extract_output(self, accumulator: Any) -> Any:
        return accumulator
