"""What many `--by` groups cost in CPU time, from a DataFrame and from the command line.

python -m benchmarks.groups [--rows 400000] [--groups 2000]
"""

import os
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd

from benchmarks import workloads
from benchmarks.options import from_command, from_frame


def cpu_seconds(call: Callable[[], object]) -> float:
    """Of this process and its children."""
    before = sum(os.times()[:4])
    call()
    return sum(os.times()[:4]) - before


@click.command(help=__doc__)
@click.option("--rows", default=400_000)
@click.option("--groups", default=2_000)
@click.option("--covariates", default=5)
def main(rows: int, groups: int, covariates: int) -> None:
    warnings.simplefilter("ignore")
    population = partial(workloads.gaussian, covariates=covariates)
    workload = replace(workloads.NARROW, population=population, rows=rows)
    table = pd.concat([part.to_pandas() for part in workload.parts()], ignore_index=True)
    table["store"] = np.random.default_rng(0).integers(groups, size=rows)
    from_frame(table.head(5000), "patt", {"refine": "auto"})  # loads the code
    click.echo(f"| CPU seconds | No groups | {groups:,} groups | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        table.to_parquet(path := Path(folder, "rows.parquet"))
        interfaces = {
            "DataFrame": partial(from_frame, table),
            "Command": partial(from_command, path, f"{folder}/output"),
        }
        for name, run in interfaces.items():
            plain = {"refine": "auto"} | ({"overwrite": True} if name == "Command" else {})
            grouped = plain | {"by": "store", "skip_failed_groups": True}
            none, many = (
                cpu_seconds(partial(run, "patt", options)) for options in (plain, grouped)
            )
            click.echo(f"| {name} | {none:.2f} | {many:.1f} | {many / none:.1f} |")


if __name__ == "__main__":
    main()
