"""Noticing a broken night: a study's input beside the previous result's, as their findings show it.

The weights can balance whatever arrives, so a column that broke upstream would otherwise pass every
other check while it no longer adjusts for anything.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from counterpoise.errors import GateError, InputError
from counterpoise.files import absolute, exists
from counterpoise.logs import log
from counterpoise.output.files import SUMMARY, read_findings
from counterpoise.output.input_shape import DROPPED_ROWS, InputShape
from counterpoise.results import Findings
from counterpoise.scan.loop import Gate
from counterpoise.settings.running import RunSettings

_DAYS_BACK = 30
_CHANCE = 4  # standard errors: in one arm alone, a smaller rise in nulls may be the luck of the day
_RARE_ROWS = 10  # an indicator expected in fewer rows may well be in none
_NAMED = 20


def previous_result(settings: RunSettings) -> "PreviousResult | None":
    """A night that failed left no result, so the next one is held to the last that passed."""
    if settings.previous in (None, "none"):
        return None
    days = range(_DAYS_BACK)
    folders = list(dict.fromkeys(settings.dated(str(settings.previous), back) for back in days))
    for folder in map(absolute, folders):
        if exists(f"{folder}/{SUMMARY}"):
            try:
                before = InputShape.of(read_findings(folder))
            except InputError as error:
                raise InputError(
                    f"The previous result cannot be read: {error} `--previous none` does without."
                ) from None
            limits = settings.max_null_rise, settings.max_row_loss, settings.may_be_constant
            return PreviousResult(folder, before, *limits)
    if settings.run_date is not None:
        log.warning(f"There is no previous result, as in {folders[0]}, to check the input against.")
    elif settings.previous != settings.warm_start:
        raise InputError(f"--previous {folders[0]} holds no result: it has no {SUMMARY}.")
    return None


@dataclass
class PreviousResult(Gate):
    """The check against an earlier result: the input may have drifted since, but not broken."""

    folder: str
    before: InputShape
    max_null_rise: float
    max_row_loss: float
    may_be_constant: tuple[str, ...]

    def check(self, findings: Findings) -> None:
        now = InputShape.of(findings)
        signs = [*self._lost_rows(now), *self._more_nulls(now), *self._constants(now)]
        if signs:
            if len(signs) > _NAMED:
                signs[_NAMED:] = [f"And {len(signs) - _NAMED:,} more."]
            heading = f"The input looks broken beside that of {self.folder}. Nothing was published."
            advice = "If the change is meant, run once with --previous none, or relax that setting."
            raise GateError("\n".join([heading, *(f"  - {sign}" for sign in signs), advice]))

    def _lost_rows(self, now: InputShape) -> Iterator[str]:
        before, limit = self.before.arms, f"(--max-row-loss {self.max_row_loss:g})"
        if now.treatment != self.before.treatment or self.max_row_loss == 1:
            return
        of = "" if now.treatment is None else f" of {now.treatment!r}"
        if not now.arms.keys() & before.keys():  # two arms are not named for their levels
            if len(now.arms) < len(before):
                yield f"Only {len(now.arms)} arms{of} are left of {', '.join(before)} {limit}."
            return
        for arm, rows in before.items():
            if (left := now.arms.get(arm, 0)) < (1 - self.max_row_loss) * rows:
                yield f"The {arm} arm{of} has {left:,} rows, down from {rows:,} {limit}."

    def _more_nulls(self, now: InputShape) -> Iterator[str]:
        for column, shares in now.nulls.items():
            earlier = self.before.nulls.get(column, {})
            if not (earlier or self._had(column)):
                continue
            for arm, share in shares.items():
                was = earlier.get(arm, earlier.get(None, 0))
                if share - was > max(self.max_null_rise, self._chance(now, arm, (share + was) / 2)):
                    yield (
                        f"{_nulls_in(column, now)} {share:.1%} of "
                        f"{'rows' if arm is None else f'the {arm} rows'}, up from {was:.1%} "
                        f"(--max-null-rise {self.max_null_rise:g})."
                    )
                    break

    def _had(self, column: str) -> bool:
        before = self.before
        return column in before.varying or column in before.constant or column in before.outcomes

    def _chance(self, now: InputShape, arm: str | None, share: float) -> float:
        if arm is None:
            return 0
        inverse_rows = 1 / max(now.arms[arm], 1) + 1 / max(self.before.arms.get(arm, 1), 1)
        return _CHANCE * math.sqrt(max(share * (1 - share), 0) * inverse_rows)

    def _constants(self, now: InputShape) -> Iterator[str]:
        gone = [c for c in self.before.varying if c not in now.varying and c not in now.constant]
        for column in now.constant + [c for c in gone if _matches(c, now.listed_if_varying)]:
            expected = self.before.varying.get(column, 0) * sum(now.arms.values())
            if expected >= _RARE_ROWS and not _matches(column, self.may_be_constant):
                yield f"{column!r} is constant, and it varied before (--may-be-constant)."


def _matches(column: str, patterns: Iterable[str]) -> bool:
    return any(column == pattern or fnmatchcase(column, pattern) for pattern in patterns)


def _nulls_in(column: str, shape: InputShape) -> str:
    if column != DROPPED_ROWS:
        return f"{column!r} is null in"
    # With --missing random, a covariate that had nulls keeps their indicator, now all zeros.
    suspects = [repr(name) for name, shares in shape.nulls.items() if name and not shares[None]]
    cause = f", for nulls in {', '.join(suspects[:_NAMED])}," if suspects else ""
    return f"The study dropped{cause}"
