"""One repetition: a simulated table for each specification and size, analysed by every method."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from counterpoise.data.sources.dataframe import FrameSource
from counterpoise.errors import BalanceError, InputError
from counterpoise.evaluation.models import Models, Truth
from counterpoise.evaluation.populations import Population
from counterpoise.evaluation.simulation import simulated
from counterpoise.logs import log
from counterpoise.registry import start_study
from counterpoise.scan.in_process import run_in_process
from counterpoise.scan.store import MemoryStore
from counterpoise.settings.simulation import SPECIFICATIONS, EvaluateSettings

Record = dict[str, Any]

_POOL_CELLS = 1_000_000_000
_NOISE_FREE = " (noise-free)"


def pool_size(population: Population, settings: EvaluateSettings) -> int:
    largest, most = max(settings.sizes), _POOL_CELLS // len(population.covariates)
    usual = max(min(4 * largest, population.spare_rows or most, most), largest)
    rows = settings.pool_rows or usual
    population.require(largest, "--sizes")
    population.require(rows, "--pool-rows")
    if rows < largest:
        raise InputError(f"--pool-rows must be at least the largest size, {largest:,}.")
    if rows > most:
        raise InputError(
            f"An evaluation holds its rows in memory, at most {most:,} with these covariates. "
            "Use smaller --sizes or --pool-rows."
        )
    return rows


class Pool:
    """The rows that tables are drawn from, and what each specification's models say of them."""

    def __init__(self, population: Population, settings: EvaluateSettings) -> None:
        self.population, self.settings = population, settings
        rows, training = pool_size(population, settings), population.training()
        models = {s: Models(population, training, s, settings) for s in settings.specifications}
        log.info(f"drawing a pool of {rows:,} rows")
        self.table = pa.concat_tables(population.held_out(rows)).select(population.covariates)
        self.truths = {name: model.truth(self.table) for name, model in models.items()}
        for truth in self.truths.values():
            if len(without_lift := np.flatnonzero(truth.propensity @ truth.expected <= 0)):
                outcome = population.roles.outcomes[without_lift[0]]
                raise InputError(
                    f"The outcome {outcome!r} has no positive mean among the treated, so it has no "
                    "lift to evaluate. Shift it, or leave it out."
                )

    def repeat(self, repetition: int) -> Iterator[Record]:
        """A record for each specification, size and method. The draws depend on nothing else."""
        seed = [self.settings.seed, 3, repetition]
        for size in self.settings.sizes:
            rng = np.random.default_rng([*seed, size])
            rows = np.sort(rng.choice(len(self.table), size, replace=False))
            covariates = self.table.take(rows)
            for name, truth in self.truths.items():
                log.info(
                    f"repetition {repetition} of {self.settings.repetitions}: {name}, {size:,}"
                )
                rng = np.random.default_rng([*seed, size, 1 + SPECIFICATIONS.index(name)])
                cell = {"specification": name, "rows": size, "repetition": repetition}
                yield from (cell | r for r in self._analyse(covariates, truth.of(rows), name, rng))

    def _analyse(
        self, covariates: pa.Table, truth: Truth, name: str, rng: Generator
    ) -> list[Record]:
        population, roles = self.population, self.population.roles
        table = simulated(population, covariates, *truth.draw(rng))
        # Weights never see the errors, which average 0. So the estimate for g(x) alone has the same
        # bias, with far less Monte Carlo error.
        for outcome, expected in zip(roles.outcomes, truth.expected.T, strict=True):
            table = table.append_column(outcome + _NOISE_FREE, pa.array(expected))
        settings = self.settings.comparison(
            name,
            treatment=roles.treatment,
            covariates=population.covariates,
            categorical=[term.name for term in roles.terms if term.categories],
            outcomes=table.column_names[-2 * len(roles.outcomes) :],
        )
        study = start_study(settings, FrameSource(table))
        try:
            summary = run_in_process(study, MemoryStore()).summary
        except (BalanceError, InputError) as error:  # a small table may lack an arm, for one
            return [{"method": method, "reason": str(error)} for method in settings.methods]
        estimates = {(r["method"], r["outcome"]): r for r in summary["estimates"]}
        records = []
        for fit in summary["methods"]:
            records.append({"method": fit["method"], "reason": fit["reason"]})
            if fit["reason"] is None:
                records[-1]["measures"] = fit["measures"]
                records[-1]["outcomes"] = [
                    _outcome(estimates[fit["method"], o], estimates[fit["method"], o + _NOISE_FREE])
                    for o in roles.outcomes
                ]
        return records


def _outcome(estimate: Record, noise_free: Record) -> Record:
    # A study withholds a lift whose denominator is uncertain. Dropping those would flatter it.
    return {
        "outcome": estimate["outcome"],
        "lift": estimate["estimate"] / estimate["control_mean"],
        "lift_ci_low": estimate["lift_ci_low"],
        "lift_ci_high": estimate["lift_ci_high"],
        "noise_free_lift": noise_free["estimate"] / noise_free["control_mean"],
    }
