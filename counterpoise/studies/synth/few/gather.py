"""Bringing a panel of few treated units together in one place, and writing its weights."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from counterpoise.arrays import Array
from counterpoise.data.kernel import hash_keys, mix
from counterpoise.errors import InputError
from counterpoise.scan.loop import Request
from counterpoise.scan.store import Store
from counterpoise.studies.synth.effects import weights_table
from counterpoise.studies.synth.grid import Grids, PanelGrid

MOST_DONORS = 2_000  # beside the noise of few treated units, more would add nothing
_MOST_TREATED, _MOST_CELLS = 10_000, 20_000_000


@dataclass
class GatherUnits(Request):
    """Takes the treated units, and a random `share` of the others, with their covariates."""

    grids: Grids
    share: float

    @classmethod
    def of(cls, grids: Grids) -> "GatherUnits":
        counts, width = grids.counts, grids.census.totals.size + len(grids.covariate_names)
        if counts.treated > min(_MOST_TREATED, _MOST_CELLS // width):
            raise InputError(
                f"{counts.treated:,} treated units are too many for a method that is meant for "
                f"few: the limit here is {min(_MOST_TREATED, _MOST_CELLS // width):,}. Use "
                "--method microsynth."
            )
        return cls(grids, min(MOST_DONORS / max(counts.donors, 1), 1.0))

    def measure(self, task: str, store: Store) -> list[tuple[PanelGrid, Array]]:
        grid, covariates = self.grids.read(task, store)
        tickets = mix(hash_keys(grid.ids) ^ np.uint64(self.grids.layout.settings.seed)) / 2.0**64
        kept = (tickets <= self.share) | (grid.start < len(self.grids.labels))
        part = PanelGrid(grid.ids.filter(kept), grid.start[kept], grid.values[:, :, kept])
        return [(part, covariates[:, kept])]


def joined(parts: list[tuple[PanelGrid, Array]]) -> tuple[PanelGrid, Array]:
    """In the order of their starts and then of their ids, however the panel was split."""
    ids = pa.concat_arrays([grid.ids for grid, _ in parts])
    start = np.concatenate([grid.start for grid, _ in parts])
    order = pc.sort_indices(ids).to_numpy()
    order = order[np.argsort(start[order], kind="stable")]
    values = np.concatenate([grid.values for grid, _ in parts], axis=2, dtype=float)
    covariates = np.hstack([values for _, values in parts])
    return PanelGrid(ids.take(order), start[order], values[:, :, order]), covariates[:, order]


def spelled(unit: object) -> str:
    """An id as text. Whole numbers that were saved as floats read as they were typed."""
    return str(int(unit) if isinstance(unit, float) and unit.is_integer() else unit)


@dataclass
class WriteUnitWeights(Request):
    """Writes each unit's weights. One that was not gathered gets none."""

    grids: Grids
    ids: pa.Array
    weights: Array  # (2, units): as treated units and as donors

    def measure(self, task: str, store: Store) -> None:
        grid, _ = self.grids.read(task, store)
        at = pc.index_in(grid.ids, self.ids).fill_null(len(self.ids)).to_numpy()
        weights = np.pad(self.weights, [(0, 0), (0, 1)])[:, at]
        store.put_weights(task, weights_table(self.grids, grid, *weights))
