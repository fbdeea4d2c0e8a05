"""The commands `simulate` and `evaluate`. `compare` is a study, and has a study's command."""

from collections.abc import Callable
from typing import Any

import click

from counterpoise.commands.options import given_values, input_and_settings, options_of
from counterpoise.commands.progress import progress
from counterpoise.settings.simulation import EvaluateSettings, SimulateSettings, WorldSettings

_EPILOG = (
    "INPUT is a table as for patt, and needs --treatment, --covariates and --outcomes. Without it, "
    "the data is built in: weekly engagement counts and attributes, 487 covariates in all."
)


def _simulate(data: str | None, settings: Any) -> str:
    from counterpoise.evaluation.simulation import Simulation

    simulation = Simulation(data, settings)
    folder = simulation.write(settings.output)
    return f"Wrote {simulation.rows:,} rows to {folder}. The true effect is 0."


def _evaluate(data: str | None, settings: Any) -> str:
    from counterpoise.evaluation.evaluating import run_evaluation

    return repr(run_evaluation(data, settings))


def _command(
    name: str, kind: type[WorldSettings], work: Callable[[str | None, Any], str]
) -> click.Command:
    def run(location: str | None, **flags: Any) -> None:
        data, settings = input_and_settings(kind, given_values(kind, flags), location)
        with progress():
            text = work(data, settings)
        click.echo(text)

    location = click.Argument(["location"], required=False, metavar="[INPUT]")
    params = [location, *options_of(kind)]
    return click.Command(name, callback=run, params=params, help=kind.__doc__, epilog=_EPILOG)


simulate = _command("simulate", SimulateSettings, _simulate)
evaluate = _command("evaluate", EvaluateSettings, _evaluate)
