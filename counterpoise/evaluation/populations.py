"""Step 1 of Algorithm 3: a population's rows, split into those that train and those to simulate."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from counterpoise.data.design.levels import check_levels
from counterpoise.data.design.roles import Roles, resolve
from counterpoise.data.source import even_spans
from counterpoise.data.sources.dataframe import FrameSource
from counterpoise.data.sources.inputs import open_source
from counterpoise.errors import InputError
from counterpoise.evaluation.encoding import level_counts
from counterpoise.evaluation.engagement import WEEKS, draw_part, engagement
from counterpoise.settings.patt import PattSettings
from counterpoise.settings.simulation import (
    BUILT_IN_SETTINGS,
    FEWEST_ROWS,
    TABLE_SETTINGS,
    WorldSettings,
)

_PART_CELLS = 12_000_000


class Population(ABC):
    """Rows to train the models on, and others to simulate from."""

    roles: Roles
    identity: dict[str, Any]
    interact: tuple[str, ...]
    training_rows: int
    spare_rows: int | None  # how many rows do not train, if there is an end to them

    @abstractmethod
    def training(self) -> pa.Table: ...

    @abstractmethod
    def held_out(self, rows: int) -> Iterator[pa.Table]:
        """This many other rows, in parts of bounded size."""

    def require(self, rows: int, flag: str) -> None:
        if self.spare_rows is not None and rows > self.spare_rows:
            raise InputError(
                f"{flag} asks for {rows:,} rows, but INPUT has {self.spare_rows:,} besides the "
                f"{self.training_rows:,} that train the models. Ask for fewer."
            )

    @property
    def covariates(self) -> list[str]:
        return [term.name for term in self.roles.terms]


def open_population(data: Any, settings: WorldSettings) -> Population:
    return BuiltIn(settings) if data is None else UserTable(data, settings)


class BuiltIn(Population):
    """The engagement-like population."""

    def __init__(self, settings: WorldSettings) -> None:
        settings.refuse(TABLE_SETTINGS, "without INPUT")
        shaped = partial(engagement, metrics=settings.metrics, attributes=settings.attributes)
        self._draw = partial(draw_part, shaped, settings.seed)
        self._most = _PART_CELLS // (WEEKS * settings.metrics + settings.attributes)
        study = PattSettings(treatment="treated", covariates=("x_*",), outcomes=("y*",))
        self.roles = resolve(study, FrameSource(self._part(0, 1)))
        self.identity, self.interact = {"kind": "built-in"}, settings.interact or ("x_a0", "x_a1")
        self.training_rows, self.spare_rows = settings.training_rows, None

    def training(self) -> pa.Table:
        return pa.concat_tables(self._parts(self.training_rows, 0))

    def held_out(self, rows: int) -> Iterator[pa.Table]:
        return self._parts(rows, 1)

    def _parts(self, rows: int, parity: int) -> Iterator[pa.Table]:
        for part, span in enumerate(even_spans(rows, self._most)):
            yield self._part(2 * part + parity, span.stop - span.start)

    def _part(self, part: int, rows: int) -> pa.Table:
        columns = self._draw(part, rows).items()
        return pa.table({n: c.astype(np.int32) if c.dtype == np.int64 else c for n, c in columns})


class UserTable(Population):
    """A user's table as the population."""

    def __init__(self, data: Any, settings: WorldSettings) -> None:
        settings.refuse(BUILT_IN_SETTINGS, "with INPUT")
        for name in ("treatment", "covariates", "outcomes"):
            if not getattr(settings, name):
                raise InputError(f"--{name} is required with INPUT.")
        study = PattSettings(
            **{name: getattr(settings, name) for name in (*TABLE_SETTINGS, "output")}
        )
        self._study, source = study, open_source(data, study)
        source.ordered = True  # no weights are written, so the rows need no key
        self.roles = resolve(study, source)
        for term in self.roles.terms:
            if len(term.numbers + term.categories) > 1:
                raise InputError(
                    f"A simulation's covariates are columns, but {term.name!r} is a product. "
                    "Use --interact."
                )
        self._splits, self._seed = source.splits(self.roles.schema), settings.seed
        self._rows = sum(map(len, self._tables())) if source.rows is None else source.rows
        if self._rows < 2 * FEWEST_ROWS:
            raise InputError(
                f"INPUT has {self._rows} rows, and a simulation needs at least {2 * FEWEST_ROWS}."
            )
        self.identity, self.interact = source.identity(), settings.interact
        if self.identity["kind"] == "memory":  # whose own identity is just its length
            self.identity["fingerprint"] = self._fingerprint()
        self.training_rows = min(settings.training_rows, self._rows // 2)
        self.spare_rows = self._rows - self.training_rows

    def training(self) -> pa.Table:
        sampler = _Sampler(self.training_rows, self._rows, [self._seed, 0])
        table = pa.concat_tables(t.filter(sampler.next(len(t))) for t in self._tables())
        for name in self.roles.undeclared:
            check_levels({(name,): level_counts(table, name)}, self.roles, self._study)
        return table

    def held_out(self, rows: int) -> Iterator[pa.Table]:
        spare = self._rows - self.training_rows
        trains = _Sampler(self.training_rows, self._rows, [self._seed, 0])
        kept = _Sampler(rows, spare, [self._seed, 1])
        for table in self._tables():
            others = np.flatnonzero(~trains.next(len(table)))
            if len(chosen := others[kept.next(len(others))]):
                yield table.take(chosen)

    def _fingerprint(self) -> str:
        digest = hashlib.sha256(repr(self.roles.schema.names).encode())
        for table in self._tables():
            digest.update(pd.util.hash_pandas_object(table.to_pandas(), index=False).to_numpy())
        return digest.hexdigest()

    def _tables(self) -> Iterator[pa.Table]:
        return (batch.table for split in self._splits for batch in split.read())


class _Sampler:
    """A simple random sample of exactly `wanted` of `rows` rows, chosen as they stream past."""

    def __init__(self, wanted: int, rows: int, seed: list[int]) -> None:
        self.wanted, self.rows, self.rng = wanted, rows, np.random.default_rng(seed)

    def next(self, rows: int) -> np.ndarray:
        count = self.rng.hypergeometric(self.wanted, self.rows - self.wanted, rows) if rows else 0
        self.wanted, self.rows = self.wanted - count, self.rows - rows
        return self.rng.permutation(rows) < count
