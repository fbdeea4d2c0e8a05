"""A study as one step of your own Beam pipeline: read, filter, derive a column, balance, go on.

    python examples/own_pipeline.py FOLDER [BEAM'S FLAGS]

It makes up a table in which a treatment raises spend by 2, and estimates that for active users.
"""

import sys
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from counterpoise.pipelines.options import pipeline_options
from counterpoise.settings.patt import PattSettings
from counterpoise.transforms import Balance, ReadParquet


def write_users(path: Path, rows: int = 20_000) -> None:
    rng = np.random.default_rng(0)
    visits, age = rng.poisson(3, rows), rng.integers(18, 70, rows)
    treated = rng.random(rows) < 1 / (1 + np.exp(2 - 0.4 * visits))
    spend = 5 * np.log1p(visits) + 0.1 * age + 2 * treated + rng.normal(size=rows)
    columns = {"visits": visits, "age": age, "treated": treated, "spend": spend}
    pq.write_table(pa.table({"user_id": np.arange(rows)} | columns), path)


def prepare(users: pa.Table) -> pa.Table:
    active = users.filter(pc.field("visits") > 0)
    return active.append_column("log_visits", pc.log1p(active["visits"]))


def headline(summary: dict) -> str:
    (found,) = summary["estimates"]
    return f"{found['outcome']}: {found['estimate']:.3f} +/- {found['std_error']:.3f}"


def main(folder: Path, flags: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_users(folder / "users.parquet")
    settings = PattSettings(
        id="user_id",
        treatment="treated",
        covariates=("log_visits", "age"),
        outcomes=("spend",),
        output=str(folder / "result"),
        overwrite=True,
    )
    read = ReadParquet(folder / "users.parquet")
    with beam.Pipeline(options=pipeline_options(flags)) as pipeline:
        (
            pipeline
            | read
            | beam.Map(prepare)
            # 12 scans are enough for this table. For your own, leave `rounds` at its default.
            | Balance(settings, prepare(read.schema.empty_table()).schema, rounds=12)
            | beam.Map(headline)
            | beam.Map(print)
        )


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
