"""`counterpoise report`."""

import click


@click.command()
@click.argument("folder", metavar="DIR")
def report(folder: str) -> None:
    """Rebuild report.html in an output folder, from its summary and tables alone."""
    from counterpoise.output.files import rebuild_report

    click.echo(rebuild_report(folder))
