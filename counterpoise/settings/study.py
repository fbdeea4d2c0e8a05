"""The settings that all studies share, and the pieces that several of them add."""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar

from counterpoise.settings import fields as parse
from counterpoise.settings.fields import REQUIRED, Names, setting, switch
from counterpoise.settings.running import RunSettings

# The worst standardised imbalance at which each solver stops.
_PRECISION = {"newton": 1e-8, "momentum": 1e-6}


def treated_value_setting() -> Any:
    return setting(
        parse.label,
        "VALUE",
        "The treated rows' value, unless it is 1 or true. '(any)' is any but null.",
    )


class AbsentSettings:
    """What shared code reads of the settings that only some studies have."""

    method: str
    treatment: str | None = None
    treated_value: str | None = None
    reference: str | None = None
    dosed: bool = False  # whether the treatment is an amount, so that all rows are one arm
    base_weight: str | None = None
    base_weight_setting = "base_weight"  # the name that the user gave it by
    max_weight: float | None = None
    targets: dict[str, float] | None = None
    doubly_robust: bool = False
    policy_derivative: float | str = 1.0
    denominator: float | str | None = None
    missing: str = "informative"


@dataclass(frozen=True, kw_only=True)
class StudySettings(RunSettings, AbsentSettings):
    """What every study is told: the columns' roles, the balance wanted, and the intervals."""

    study: ClassVar[str]
    no_interval: ClassVar[str | None] = None  # why the study can never have one
    answers_near_misses: ClassVar[bool] = True

    covariates: Names = setting(
        parse.names, "LIST", "Columns to balance. 'x_*' is a pattern, a:b a product.", REQUIRED
    )
    outcomes: Names = setting(parse.names, "LIST", "Columns whose effects to estimate.", ())
    ratio: Names = setting(parse.names, "A/B", "Ratio metrics, such as clicks/views.", ())
    encoding: str | None = setting(parse.text, "NAME", "A text file's encoding, if not UTF-8.")
    id: str | None = setting(parse.text, "COL", "The key written beside each weight.")
    exclude: Names = setting(parse.names, "LIST", "Columns to leave out of the covariates.", ())
    categorical: Names = setting(parse.names, "LIST", "Covariates to treat as categories.", ())
    moments: int = setting(parse.integer(1, 8), "N", "Balance powers up to this one.", 1)
    quantiles: tuple[float, ...] = setting(
        parse.each(parse.number(0, 1)), "LIST", "Balance these quantiles, such as 0.25,0.75.", ()
    )
    min_category_rows: int = setting(
        parse.integer(1), "N", "Pool a category's levels that have fewer rows.", 1
    )
    distinct_levels: bool = switch("Accept levels that look alike, such as Red and red.")
    fill_outcomes: float | dict[str, float] | None = setting(
        parse.fills, "COL=NUMBER", "The value of a null outcome, by column or pattern: revenue=0."
    )
    drop_missing: bool = switch("Drop rows with a null outcome, treatment, weight or key.")
    by: str | None = setting(
        parse.joined_names, "LIST", "Run a study in each group of these columns, and pool them."
    )
    min_group_rows: int = setting(
        parse.integer(1), "N", "Make one group of all those that have fewer rows.", 1
    )
    skip_failed_groups: bool = switch("Leave out groups that cannot be balanced.")
    sample_weight: str | None = setting(parse.text, "COL", "Survey or other sampling weights.")
    frequency_weight: str | None = setting(parse.text, "COL", "Counts of identical rows.")
    tolerance: dict[str, float] | None = setting(
        parse.per_column,
        "SMD",
        "Imbalance allowed, and corrected for: 0.05,age=0.01. 0 insists on exact balance.",
    )
    refine: str = setting(
        parse.choice("auto", "off"),
        "auto|off",
        "In patt, ate, mpe and dose: also balance the caps, steps and products of covariates that "
        "predict an outcome.",
        "auto",
    )
    solver: str = setting(
        parse.choice(*_PRECISION), "newton|momentum", "Newton, or the paper's algorithms.", "newton"
    )
    precision: float | None = setting(
        parse.number(0, 0.1), "SMD", "Where the solver stops (newton: 1e-8, momentum: 1e-6)."
    )
    cluster: str | None = setting(parse.text, "COL", "Rows that share a value are not independent.")
    bootstrap: int | None = setting(
        parse.integer(20, 10_000), "N", "Percentile intervals from N refitted replicates."
    )
    variance: str = setting(
        parse.choice("auto", "hc0"),
        "auto|hc0",
        "Errors corrected for small samples, or the large-sample ones that other packages print.",
        "auto",
    )
    seed: int = setting(parse.integer(0), "N", "Seed of the bootstrap and of any sampling.", 0)
    level: float = setting(parse.number(0, 1), "0.95", "Confidence level.", 0.95)
    diagnostics: str = setting(
        parse.choice("sampled", "exact", "none"),
        "sampled|exact|none",
        "Distribution, interaction and sensitivity diagnostics: from a sample if the data is "
        "large, from every row, or not at all.",
        "sampled",
    )
    diagnose: Names = setting(
        parse.names, "LIST", "Columns whose balance to report without balancing them.", ()
    )

    def check(self) -> None:
        super().check()
        if self.by is None:
            self.refuse(["skip_failed_groups", "min_group_rows"], "without --by")
        if self.solver == "momentum":
            self.refuse(["tolerance", "warm_start"], "with --solver momentum")

    @property
    def stop_at(self) -> float:
        return self.precision or _PRECISION[self.solver]

    @property
    def relaxes(self) -> bool:
        """Whether balance that is only just out of reach is relaxed by as much."""
        return self.answers_near_misses and self.tolerance is None and self.solver == "newton"

    def recorded(self) -> dict[str, Any]:
        """The settings that determine the answer, as JSON data."""
        return self.as_json([field.name for field in dataclasses.fields(RunSettings)])


@dataclass(frozen=True, kw_only=True)
class TwoArmSettings(StudySettings):
    """Settings of a study with a treatment column."""

    treatment: str = setting(parse.text, "COL", "The column that says who was treated.", REQUIRED)
    treated_value: str | None = treated_value_setting()


def reference_setting() -> Any:
    return setting(
        parse.label, "LEVEL", "Allow any number of arms, and compare each with this one."
    )


@dataclass(frozen=True, kw_only=True)
class ConfoundingSettings(StudySettings):
    """Settings of a study that looks for confounding which equal means leave."""

    missing: str = setting(
        parse.choice("unknown", "informative", "random"),
        "unknown|informative|random",
        "What a null covariate means: a state of its own, a value lost by chance, or either.",
        "unknown",
    )


@dataclass(frozen=True, kw_only=True)
class BalancingSettings(StudySettings):
    """Settings of a study that offers a choice among balancing weights."""

    method: str = setting(
        parse.choice("microsynth", "entropy"),
        "microsynth|entropy",
        "Which weights to choose among those that balance.",
        "microsynth",
    )
    base_weight: str | None = setting(parse.text, "COL", "Weights to stay close to.")
    max_weight: float | None = setting(
        parse.number(1), "MULTIPLE_OF_MEAN", "Cap the weights, keeping balance."
    )

    def check(self) -> None:
        super().check()
        if self.solver == "momentum":
            self.refuse(["max_weight"], "with --solver momentum")
