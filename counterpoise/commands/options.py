"""A settings class as command-line options, and its values from flags and a config file."""

import dataclasses
import tomllib
from pathlib import Path
from typing import Any

import click

from counterpoise.data.design.column_names import suggestion
from counterpoise.errors import InputError
from counterpoise.settings.fields import REQUIRED, Parsed, flag, spelled_default
from counterpoise.settings.running import RunSettings

_FIRST = ("treatment", "unit", "time", "start", "metrics", "covariates", "outcomes", "output")
_BY_COLUMN = ("tolerance", "fill_outcomes")


def options_of(kind: type[Parsed]) -> list[click.Parameter]:
    """The settings parse the values and hold the defaults, so the options only collect text."""
    options: list[click.Parameter] = []
    for field in sorted(dataclasses.fields(kind), key=_place_in_help):
        text, metavar = field.metadata["help"], field.metadata["metavar"]
        if field.default is REQUIRED or field.name == "output":
            text += "  [required]"
        elif default := spelled_default(field):
            text += f"  [default: {default}]"
        shape = {"metavar": metavar, "multiple": True} if metavar else {"is_flag": True}
        options.append(click.Option([flag(field.name)], help=text, **shape))
    config = "A TOML file of these settings, and `input`. Flags win over it."
    return [*options, click.Option(["--config"], metavar="FILE", help=config)]


def _place_in_help(field: dataclasses.Field[Any]) -> int:
    """What every call needs, then what shapes the answer, then where and how it runs."""
    if field.name in _FIRST:
        return _FIRST.index(field.name)
    return len(_FIRST) + (field.name in RunSettings.__dataclass_fields__)


def given_values(kind: type[Parsed], flags: dict[str, Any]) -> dict[str, Any]:
    """Every field's value, or None, and the config file's `input` if it has one."""
    fields = {field.name: field for field in dataclasses.fields(kind)}
    values: dict[str, Any] = dict.fromkeys(fields)
    if flags.get("config"):
        values |= _read_config(flags["config"], [*fields, "input"])
    for name, field in fields.items():
        given = flags[name]
        listed = field.metadata["metavar"] in ("LIST", "A/B") or name in _BY_COLUMN
        if isinstance(given, tuple) and len(given) > 1 and not listed:
            raise InputError(f"{flag(name)} was given more than once.")
        if given:
            values[name] = ",".join(given) if isinstance(given, tuple) else given
    return values


def input_and_settings(
    kind: type[Parsed], values: dict[str, Any], location: str | None
) -> tuple[Any, Any]:
    """INPUT, from the command line or else the config file, and settings that have an output."""
    settings = kind(**{name: value for name, value in values.items() if name != "input"})
    if values["output"] is None:
        raise InputError("--output is required.")
    return location or values.get("input"), settings


def _read_config(path: str, known: list[str]) -> dict[str, Any]:
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"--config {path} cannot be read: {error}") from None
    values = {key.replace("-", "_"): value for key, value in table.items()}
    for key in sorted(values.keys() - set(known)):
        raise InputError(f"No such setting in {path}: {key}. {suggestion(key, known)}")
    return values
