"""The `counterpoise` command: it gathers the subcommands and turns errors into exit statuses."""

import gc
import os
import sys

import click

from counterpoise.commands.evaluation import evaluate, simulate
from counterpoise.commands.history import history
from counterpoise.commands.power import power
from counterpoise.commands.report import report
from counterpoise.commands.studies import study_command
from counterpoise.errors import CounterpoiseError
from counterpoise.registry import STUDIES
from counterpoise.version import __version__


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except CounterpoiseError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_status)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Each with its whole description, which click would cut to one line."""
        with formatter.section("Commands"):
            formatter.write_dl(sorted((name, c.help or "") for name, c in self.commands.items()))


@click.group(
    cls=_Commands,
    commands=[*map(study_command, STUDIES), power, simulate, evaluate, report, history],
    context_settings={"max_content_width": 100, "help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="counterpoise")
def cli() -> None:
    """Causal effects from observational data, by covariate balancing.

    Exit status: 0 done, 2 bad usage or input, 3 balance or a gate not reached, 1 anything else.
    """


def main() -> None:
    # Importing Beam makes a million long-lived objects, and each collection would walk them all.
    gc.set_threshold(100_000, 50, 1000)
    # Arrow's allocator would give each batch's memory back, only to have it cleared for the next.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "5000")
    try:
        cli(sys.argv[1:], prog_name="counterpoise")
    finally:
        gc.freeze()
