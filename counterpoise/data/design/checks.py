"""Refusing input that would give a wrong answer, once the whole of it has been profiled."""

import shlex
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from counterpoise.data.columns import MISSING
from counterpoise.data.design.arms import settle_arms
from counterpoise.data.design.column_names import quoted
from counterpoise.data.design.groups import check_group_count, group_limit
from counterpoise.data.design.levels import level_mistakes
from counterpoise.data.design.magnitudes import misscaled
from counterpoise.data.design.mistakes import Mistakes
from counterpoise.data.design.profile import Profile
from counterpoise.data.design.roles import Roles
from counterpoise.data.design.treatment import check_treatment, nulls_may_be_controls, rows_text
from counterpoise.errors import InputError
from counterpoise.estimands.estimand import Estimand
from counterpoise.settings.study import StudySettings


def check_profile(
    profile: Profile, roles: Roles, settings: StudySettings, estimand: Estimand
) -> None:
    profile_mistakes(profile, roles, settings, estimand).refuse()


def profile_mistakes(
    profile: Profile, roles: Roles, settings: StudySettings, estimand: Estimand
) -> Mistakes:
    """All that is wrong with the rows, apart from repeated ids."""
    if not profile.rows:
        return Mistakes(["The input has no rows."])
    kept = sum(shard.rows for shard in profile.shards)
    if profile.shards and not (kept or profile.totals or profile.flaws):
        if profile.dropped:
            name, nulls = max(profile.dropped_for.items(), key=lambda pair: pair[1])
            return Mistakes([f"--drop-missing left no rows: {name!r} is null in {nulls:,}."])
        return Mistakes([f"The frequency weight {roles.frequency_weight!r} is 0 in every row."])
    mistakes = Mistakes(min(reasons) for _, reasons in sorted(profile.unreadable.items()))
    mistakes += _flaws(profile, roles, settings)
    mistakes += _empty_columns(profile, roles)
    mistakes += unnamed_fills(profile.filled, settings)
    mistakes += misscaled(profile, roles)
    mistakes += level_mistakes(profile, roles, settings)
    with mistakes.noted():
        check_group_count(len(profile.groups), roles, group_limit(settings))
    with mistakes.noted():
        if profile.treatment and settings.reference is not None:
            profile, estimand = settle_arms(profile, roles, settings, estimand)
        elif profile.treatment:
            many_arms = "reference" in settings.recorded()
            column, counts = str(roles.treatment), profile.treatment
            check_treatment(column, counts, settings.treated_value, many_arms=many_arms)
        if not (profile.flaws or profile.unreadable):  # or else some totals are missing
            mistakes += _weightless(profile, roles, estimand)
            mistakes += _empty_in_an_arm(profile, roles, estimand)
    return mistakes


def _flaws(profile: Profile, roles: Roles, settings: StudySettings) -> Iterator[str]:
    flaws = profile.flaws | {(c, "covariate", "infinite"): n for c, n in profile.infinities.items()}
    if settings.reference is None and nulls_may_be_controls(
        profile.treatment, settings.treated_value
    ):
        flaws.pop((str(roles.treatment), "treatment", "null"), None)  # it has its own advice
    null_outcomes = {}
    for (column, role, flaw), count in sorted(flaws.items()):
        found = f"The {role} {column!r} is {flaw} in {rows_text(count)}"
        if flaw == "no whole number":
            yield f"{found}. For weights that are no counts of rows, use --sample-weight."
        elif flaw != "null":
            yield f"{found}. Correct these values."
        elif count == profile.rows:
            yield f"{found}, which is all of them. Check how the table was made."
        elif role == "outcome":
            null_outcomes[column] = f"{found}."
        elif role == "treatment" and settings.reference is not None:
            yield (
                f"{found}. If those rows are an arm, give them a value, or make them the reference "
                f"with --reference '{MISSING}'. Otherwise --drop-missing drops them."
            )
        else:
            yield f"{found}. Correct these values, or pass --drop-missing to drop those rows."
    if null_outcomes:
        yield _null_outcomes(null_outcomes)


def _null_outcomes(sentences: dict[str, str]) -> str:
    found, first = list(sentences.values())[:10], next(iter(sentences))
    if len(sentences) > len(found):
        found.append(f"So are {len(sentences) - len(found):,} more outcomes.")
    fill = f"fill that column: --fill-outcomes {shlex.quote(f'{first}=0')}"
    if len(sentences) > 1:
        fill += ", and likewise for others after a comma"
    return (
        f"{' '.join(found)} If a null means that nothing happened, as after a left join, {fill}. "
        "If it means not yet known, do not fill it: --drop-missing drops these rows from the whole "
        "study, which selects on the outcome and can bias the effect."
    )


def unnamed_fills(filled: dict[str, int], settings: StudySettings) -> list[str]:
    """A bare number may be meant for just one of the outcomes, whose nulls `filled` counts."""
    fill = settings.fill_outcomes
    if not isinstance(fill, float) or len(filled) < 2:
        return []
    names = sorted(filled)
    listing = ", ".join(f"{name!r} in {rows_text(filled[name])}" for name in names[:10])
    if len(names) > 10:
        listing += f", and {len(names) - 10:,} more"
    number = repr(fill).removesuffix(".0")
    return [
        f"Several outcomes are null: {listing}. --fill-outcomes {number} does not say which it is "
        "for, and filling one whose null means not yet known would make up an effect. Name each "
        f"that it is right for, as in --fill-outcomes {shlex.quote(f'{names[0]}={number}')}, or "
        f"all of them with --fill-outcomes '*={number}'."
    ]


def _empty_columns(profile: Profile, roles: Roles) -> Iterator[str]:
    """A column without a value adjusts for nothing, and would look perfectly balanced."""
    kept = sum(shard.rows for shard in profile.shards) or profile.rows
    empty = {name for name, nulls in profile.nulls.items() if nulls == kept}
    for crossed, levels in profile.levels.items():
        blank = {MISSING, ""}
        parts = (level.split(":") for level in levels) if len(crossed) > 1 else zip(levels)
        for name, own in zip(crossed, zip(*parts, strict=False), strict=False):
            if all(level.strip() in blank for level in own):
                empty.add(name)
    if names := sorted(empty & roles.balanced):
        subject = (
            f"covariate {names[0]!r} is" if len(names) == 1 else f"covariates {quoted(names)} are"
        )
        yield (
            f"The {subject} null or blank in every row, so nothing would be adjusted for. Check "
            f"how the table was made; or, if it is no confounder, pass --exclude "
            f"{shlex.quote(','.join(names[:50]))}."
        )
    for name, filled in sorted(profile.filled.items()):
        if filled == profile.rows:
            yield (
                f"The outcome {name!r} is null in every row, so --fill-outcomes would make all of "
                "it up. Check how the table was made."
            )


def _empty_in_an_arm(profile: Profile, roles: Roles, estimand: Estimand) -> Iterator[str]:
    """If another arm has nulls too, its weight could all go to those, and look balanced."""
    kept = sum(own.rows for own in profile.totals.values())
    gappy = [name for name, nulls in profile.nulls.items() if nulls < kept]
    for arm in sorted({arm for _, arm in profile.moments}) if gappy else ():
        rows = sum(own.rows for (_, of), own in profile.totals.items() if of == arm)
        lows = np.fmin.reduce([own.low for (_, of), own in profile.moments.items() if of == arm])
        empty = {name for name, low in zip(roles.numbers, lows, strict=True) if np.isnan(low)}
        for name in sorted(empty & roles.balanced & {*gappy}):
            if profile.nulls[name] > rows:
                yield (
                    f"The covariate {name!r} is null in every {estimand.names[arm]} row, so it "
                    "cannot be adjusted for. Check how the table was made; or, if it is no "
                    f"confounder, pass --exclude {shlex.quote(name)}."
                )


def _weightless(profile: Profile, roles: Roles, estimand: Estimand) -> Iterator[str]:
    for arm in sorted({arm for _, arm in profile.totals}):
        totals = [total for (_, own), total in profile.totals.items() if own == arm]
        for column, mass in (roles.sample_weight, "mass"), (roles.base_weight, "base_mass"):
            if not any(getattr(total, mass) for total in totals):
                yield f"The weight {column!r} is 0 in every {estimand.names[arm]} row."
                break


def check_unique_ids(rows: pa.Table, column: str, *, clustered: bool) -> None:
    """`rows` holds every id in one bucket of a shuffle, with its hash."""
    hashes = np.sort(rows["hash"].to_numpy())
    suspects = np.unique(hashes[1:][hashes[1:] == hashes[:-1]])
    ids = rows["id"].filter(np.isin(rows["hash"].to_numpy(), suspects[:100])).drop_null()
    other = f"or, if one unit has several rows, pass --cluster {column}"
    for entry in ids.value_counts().to_pylist():
        if entry["counts"] > 1:
            raise InputError(
                f"--id {column!r} is not unique: {entry['values']!r} is repeated in "
                f"{entry['counts']:,} rows. Remove the duplicates "
                f"{'or leave --id out' if clustered else other}."
            )
