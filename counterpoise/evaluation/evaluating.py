"""`evaluate`: repetitions, each kept as it ends, and then the tables and the page."""

import time
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from counterpoise.errors import InputError
from counterpoise.evaluation.evaluation_page import evaluation_page
from counterpoise.evaluation.folders import Folder
from counterpoise.evaluation.models import require_models
from counterpoise.evaluation.populations import open_population
from counterpoise.evaluation.repetitions import Pool, Record, pool_size
from counterpoise.evaluation.scores import score_tables
from counterpoise.evaluation.text import evaluation_text
from counterpoise.files import absolute, create, write_bytes
from counterpoise.logs import log
from counterpoise.output.tables import write_csv
from counterpoise.settings.fields import flag
from counterpoise.settings.simulation import EvaluateSettings
from counterpoise.version import __version__

MARKER, PAGE = "evaluation.json", "report.html"
_REPETITION = "repetition-{:06}.json"
_TABLES = ("scores", "weights", "lifts", "fits")


@dataclass(repr=False)
class Evaluation:
    """The methods' bias, spread and coverage over repeated simulations whose true lift is 0.

    `scores` has a row for each specification, size, method and outcome, and `weights` one for each
    of the first three. `lifts` and `fits` have the same for every repetition. Lifts are shares.
    """

    design: dict[str, Any]  # the content of evaluation.json
    repetitions: int
    scores: pd.DataFrame
    weights: pd.DataFrame
    lifts: pd.DataFrame
    fits: pd.DataFrame

    def __repr__(self) -> str:
        return evaluation_text(self.scores, self.weights, self.repetitions)


def run_evaluation(data: Any, settings: EvaluateSettings) -> Evaluation:
    began, population = time.monotonic(), open_population(data, settings)
    require_models(population, settings.specifications)
    design = {
        # More repetitions, or more time, extend a run without changing what it has done.
        "settings": settings.recorded("repetitions", "minutes"),
        "pool_rows": pool_size(population, settings),
        "covariates": len(population.covariates),
        "input": population.identity,
        "version": __version__,
    }
    folder = None if settings.output is None else Folder(absolute(settings.output))
    done = {} if folder is None else _resume(folder, design, settings)
    missing = [number for number in range(1, settings.repetitions + 1) if number not in done]
    pool = Pool(population, settings) if missing else None
    last = 0.0  # seconds that the latest repetition took
    for number in missing:
        now = time.monotonic()
        if done and settings.minutes and now + last > began + 60 * settings.minutes:
            log.warning(f"--minutes ran out after {len(done)} repetitions. Run again for more.")
            break
        assert pool is not None
        done[number] = list(pool.repeat(number))
        last = time.monotonic() - now
        if folder is not None:
            folder.write_json(_REPETITION.format(number), done[number])
    tables = score_tables([record for number in sorted(done) for record in done[number]])
    evaluation = Evaluation(design, len(done), **tables)
    if folder is not None:
        _publish(folder, evaluation)
    return evaluation


def _resume(
    folder: Folder, design: dict[str, Any], settings: EvaluateSettings
) -> dict[int, list[Record]]:
    earlier = folder.marked(MARKER)
    if earlier is not None and settings.overwrite:
        folder.remove("repetition-*.json", PAGE, *(f"{name}.csv" for name in _TABLES))
    # Until a repetition is kept there is nothing to mix up, and a mistaken setting may be mended.
    kept = set(folder.names("repetition-*.json"))
    if kept and earlier != design:
        before, now = earlier["settings"], design["settings"]
        changed = [flag(name) for name in now if before.get(name) != now[name]]
        what = ", ".join(changed) or ("INPUT" if earlier["input"] != design["input"] else "version")
        raise InputError(
            f"{folder.location} holds an evaluation with a different {what}, so this one cannot "
            "continue it. Choose another folder, or pass --overwrite to start again."
        )
    folder.write_json(MARKER, design)
    names = {n: _REPETITION.format(n) for n in range(1, settings.repetitions + 1)}
    done = {number: folder.read_json(name) for number, name in names.items() if name in kept}
    if done:
        log.info(f"resuming after {len(done)} repetitions")
    return done


def _publish(folder: Folder, evaluation: Evaluation) -> None:
    for name in _TABLES:
        with create(f"{folder.location}/{name}.csv") as sink:
            write_csv(pa.Table.from_pandas(getattr(evaluation, name), preserve_index=False), sink)
    page = evaluation_page(
        evaluation.design, evaluation.repetitions, evaluation.scores, evaluation.weights
    )
    write_bytes(f"{folder.location}/{PAGE}", page.encode())
