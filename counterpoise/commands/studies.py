"""A command for each study."""

import gc
from typing import Any

import click

from counterpoise.commands.options import given_values, input_and_settings, options_of
from counterpoise.commands.progress import progress
from counterpoise.data.design.column_names import suggestion
from counterpoise.errors import InputError
from counterpoise.logs import log
from counterpoise.registry import STUDIES

_EPILOG = (
    "INPUT is a Parquet file, folder or glob; a Delta Lake folder; a CSV, JSON lines, Excel, "
    "Stata, SPSS or Feather file; any of these in gs://; or bq://project.dataset.table. Beam's own "
    "options, such as --runner, pass through."
)


def split_arguments(
    arguments: tuple[str, ...], context: click.Context
) -> tuple[str | None, list[str]]:
    """INPUT and Beam's flags, from the arguments that were none of the command's own."""
    flags, others = list[str](), list(arguments)
    if any(argument.startswith("-") for argument in arguments):
        from counterpoise.pipelines.options import split_flags

        flags, others = split_flags(arguments)
    for other in others:
        if other.startswith("-"):
            known = (name for parameter in context.command.params for name in parameter.opts)
            option = other.split("=")[0]
            raise InputError(f"No such option: {option}. {suggestion(option, known)}")
    if len(others) > 1:
        raise InputError(
            f"There can be one INPUT, but there are {others[0]!r} and {others[1]!r}. Quote a glob "
            "or a pattern, and leave no space after a comma."
        )
    return next(iter(others), None), flags


def show(result: Any) -> None:
    from tqdm import tqdm

    for warning in result.summary["warnings"]:
        log.warning(warning)
    with tqdm.external_write_mode():  # clears the status line first
        click.echo(repr(result))


def study_command(name: str) -> click.Command:
    kind = STUDIES[name].settings

    def run(arguments: tuple[str, ...], **flags: Any) -> None:
        values = given_values(kind, flags)
        with progress(values["log_format"]):
            location, beam_flags = split_arguments(arguments, click.get_current_context())
            data, settings = input_and_settings(kind, values, location)
            from counterpoise.pipelines.driver import run_on_beam

            gc.freeze()
            show(run_on_beam(data, settings, beam_flags))

    return click.Command(
        name,
        callback=run,
        params=[
            click.Argument(["arguments"], nargs=-1, type=click.UNPROCESSED, metavar="INPUT"),
            *options_of(kind),
        ],
        help=kind.__doc__,
        epilog=_EPILOG,
        context_settings={"ignore_unknown_options": True},
    )
