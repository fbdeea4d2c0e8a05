"""`power`: from a panel's history alone, what a launch in some of its units would detect."""

import dataclasses
from typing import Any

import pandas as pd
import pyarrow as pa

from counterpoise.api.keywords import keyword_function
from counterpoise.data.sources.inputs import clean_up, opened_sources
from counterpoise.errors import InputError
from counterpoise.evaluation.folders import Folder
from counterpoise.evaluation.launches import Launches
from counterpoise.files import absolute, write_bytes
from counterpoise.output.tables import write_csv
from counterpoise.report.terminal import aligned
from counterpoise.settings.power import PowerSettings
from counterpoise.version import __version__

MARKER, TABLE = "power.json", "power.csv"
_SHOWN = 5  # sets of each size, in a terminal


@dataclasses.dataclass
class LaunchPower:
    """The smallest lifts that some launches would detect, as shares of their units' baselines.

    `table` has a row for each metric, length of test and set of units, the best set first.
    """

    table: pd.DataFrame
    settings: PowerSettings

    def __repr__(self) -> str:
        settings = self.settings
        best = self.table.groupby(["outcome", "test_periods", "size"], sort=False).head(_SHOWN)
        headings = ["outcome", "set", "periods", "detectable lift", "effect a period"]
        if settings.lift is not None:
            headings.append(f"power at {settings.lift:+.1%}")
        rows = [headings, *map(_cells, best.to_dict("records"))]
        footer = (
            f"With such a lift, the {100 * settings.level:g}% interval of {settings.method} "
            f"excludes zero in {settings.power:.0%} of launches."
        )
        if len(best) < len(self.table):
            footer += f"\nThose are the best {_SHOWN} sets of each size; {TABLE} has them all."
        return "\n".join([*aligned(rows, 2), footer])


def _cells(launch: dict[str, Any]) -> list[str]:
    name, lift = launch["set"], launch["detectable_lift"]
    cells = [
        launch["outcome"],
        name if name.isprintable() else repr(name),
        str(launch["test_periods"]),
        "-" if pd.isna(lift) else f"{lift:.1%}",
        f"{launch['detectable_effect']:,.4g}",
    ]
    if "power" in launch:
        cells.append(f"{launch['power']:.0%}")
    return cells


def run_power(data: Any, settings: PowerSettings) -> LaunchPower:
    folder = None if settings.output is None else Folder(absolute(settings.output))
    if folder and folder.marked(MARKER) is not None and not settings.overwrite:
        raise InputError(
            f"{settings.output} already holds a result. Pass --overwrite to replace it."
        )
    with opened_sources() as sources:
        launches = Launches(data, settings)
    clean_up(sources)
    table = launches.table()
    if folder:
        marks = {
            "settings": settings.recorded(),
            "input": launches.identity,
            "version": __version__,
        }
        folder.write_json(MARKER, marks)
        write_csv(pa.Table.from_pandas(table), sink := pa.BufferOutputStream())
        write_bytes(f"{folder.location}/{TABLE}", sink.getvalue().to_pybytes())
    return LaunchPower(table, settings)


power = keyword_function(
    "power",
    PowerSettings,
    run_power,
    """
    data: The history: a DataFrame, an Arrow table, a path or a `bq://` name.""",
)
