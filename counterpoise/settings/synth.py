"""Settings of `synth`."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any, ClassVar

from counterpoise.errors import InputError
from counterpoise.settings import fields as parse
from counterpoise.settings.fields import REQUIRED, Names, setting, switch
from counterpoise.settings.mpe import LENGTH
from counterpoise.settings.study import BalancingSettings, treated_value_setting

TABLES = ("treated_ids", "donor_ids", "attributes")
NAMED_PERIODS = {"day": "1d", "week": "1w"}
MONTHS = {"month": 1, "quarter": 3, "year": 12}
FOR_FEW = ("sdid", "classic")
# These change whom the effect is on, or its errors, and only a study of balance can do that.
_OF_BALANCE = ("by", "cluster", "sample_weight", "frequency_weight", "base_weight", "bootstrap")


class InMemory:
    """A frame or a list given as a setting. It keeps their elementwise `==` out of comparisons."""

    def __init__(self, data: Any) -> None:
        self.data = data


def table(value: Any) -> str | InMemory:
    if isinstance(value, str | os.PathLike):
        return parse.text(value)
    if not isinstance(value, InMemory) and not hasattr(value, "__len__"):
        raise TypeError("it must be a path, a frame or a list")
    kinds = {str(getattr(value, "dtype", "")).lower()}
    if isinstance(value, list | tuple):
        kinds |= {type(item).__name__ for item in value[:1]}
    if kinds & {"bool", "boolean"}:
        raise TypeError("it must list ids, not be a mask")
    return value if isinstance(value, InMemory) else InMemory(value)


def period(value: Any) -> str:
    found = LENGTH.fullmatch(str(value))
    if value not in (*NAMED_PERIODS, *MONTHS) and not (found and float(found[1]) > 0):
        raise ValueError(
            "it must be day, week, month, quarter, year, a duration such as 14d, or a number"
        )
    return str(value)


@dataclass(frozen=True, kw_only=True)
class SynthSettings(BalancingSettings):
    """Estimate an effect over time, against donors weighted to share the treated units' past."""

    study = "synth"
    answers_near_misses = False
    treats: ClassVar[bool] = True  # `power` reads a panel in which nobody is treated yet

    unit: str = setting(parse.text, "COL", "The id of the unit that a row is about.", REQUIRED)
    time: str = setting(parse.text, "COL", "Numbers, dates, months or timestamps.", REQUIRED)
    start: str | None = setting(
        parse.label, "TIME", "When the treatment began (default: each unit has its own start)."
    )
    end: str | None = setting(parse.label, "TIME", "The last time to use. Later rows are left out.")
    metrics: Names = setting(
        parse.names, "LIST", "Columns to match before the start and to compare after it.", REQUIRED
    )
    covariates: Names = setting(parse.names, "LIST", "Attributes of the units, to balance too.", ())
    treatment: str | None = setting(parse.text, "COL", "A column that is 1 once a unit is treated.")
    adopted: str | None = setting(parse.text, "COL", "Each unit's start, or null if it has none.")
    treated_value: str | None = treated_value_setting()
    treated_ids: str | InMemory | None = setting(table, "INPUT", "A table of the treated units.")
    donor_ids: str | InMemory | None = setting(
        table, "INPUT", "A table of the donors (default: every other unit)."
    )
    donors: str = setting(
        parse.choice("not-yet", "never"),
        "not-yet|never",
        "With several starts: whether a unit may be a donor until its own.",
        "not-yet",
    )
    attributes: str | InMemory | None = setting(
        table, "INPUT", "A table with a row for each unit, whose columns join the panel's."
    )
    period: str | None = setting(
        period, "day|week|month", "Sum the rows into periods, counted from the start."
    )
    validation_periods: int = setting(
        parse.integer(0), "N", "Periods just before the start to hold out as an A/A test.", 1
    )
    match_periods: int | None = setting(
        parse.integer(1), "N", "Use only the last N periods before a start, held-out ones included."
    )
    selection: str = setting(
        parse.choice("unknown", "history", "level", "matched"),
        "unknown|history|level|matched",
        "What decided who was treated: their outcomes before the start, a lasting level, or only "
        "the periods before validation. With unknown, the interval spans the first two.",
        "unknown",
    )
    method: str = setting(
        parse.choice("auto", "microsynth", "entropy", *FOR_FEW),
        "auto|microsynth|entropy|sdid|classic",
        "Balancing weights, synthetic difference in differences, or the best fit on the simplex. "
        "auto is sdid for fewer than 20 treated units, and otherwise microsynth.",
        "auto",
    )
    allow_gaps: bool = switch(
        "Without --start: a unit may lack periods between its first and last."
    )
    fill_zero: bool = switch("Count an absent unit-period, or a null metric, as zero.")
    placebos: int | None = setting(
        parse.integer(1, 10_000), "N", "Permutation p-values from N placebo groups."
    )

    def check(self) -> None:
        super().check()
        self.refuse(["outcomes"], "by synth: use --metrics")
        self.refuse(["id"], "by synth: the weights' key is --unit")
        self.refuse(["drop_missing"], "by synth: remove those units, or pass --fill-zero")
        if self.treats and [self.treatment, self.treated_ids, self.adopted].count(None) != 2:
            raise InputError(
                "Say who was treated with one of --treatment and --treated-ids, or with --adopted."
            )
        if self.start is None and self.treated_ids is not None:
            raise InputError("--treated-ids needs --start. For several starts, use --adopted.")
        if self.start is not None:
            self.refuse(["adopted", "allow_gaps"], "with --start")
        if self.fill_zero:
            self.refuse(["allow_gaps"], "with --fill-zero")
        if self.match_periods and self.match_periods <= self.validation_periods:
            raise InputError(
                f"--match-periods {self.match_periods} leaves nothing to match once "
                f"{self.validation_periods} is held out. Raise it, or lower --validation-periods."
            )
        if self.method in FOR_FEW:
            unused = ["selection", "tolerance", "max_weight", "solver", *_OF_BALANCE]
            self.refuse(unused, f"with --method {self.method}")
        if self.treatment is None:
            self.refuse(["treated_value"], "without --treatment")
        if self.placebos:
            unused = ["by", "cluster", "sample_weight", "frequency_weight", "solver"]
            self.refuse(unused, "with --placebos")

    @property
    def own_starts(self) -> bool:
        """Whether each unit has its own start, and so may enter and leave the panel."""
        return self.start is None and self.treats

    def method_for(self, *, few: bool) -> str:
        """The method, once it is known whether few units start together."""
        if self.method != "auto":
            return self.method
        balancing = any(map(self.given, ["selection", *_OF_BALANCE]))
        return "sdid" if few and not balancing else "microsynth"

    def without_frames(self) -> "SynthSettings":
        """These settings as plain data, which holds nobody's ids."""
        held = [name for name in TABLES if isinstance(getattr(self, name), InMemory)]
        return dataclasses.replace(self, **dict.fromkeys(held, "(in memory)"))  # type: ignore[arg-type]

    def recorded(self) -> dict[str, Any]:
        return BalancingSettings.recorded(self.without_frames())
