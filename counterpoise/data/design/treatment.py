"""Telling the treated from the controls, without ever guessing."""

from collections import Counter
from collections.abc import Mapping
from unicodedata import normalize

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.columns import MISSING, Column, keys, labels
from counterpoise.data.design.column_names import quoted
from counterpoise.errors import InputError

ANY = "(any)"  # as the treated value: rows with a value are treated, and nulls are the controls
_OBVIOUS = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}
_LISTED = 6


def is_value(label: str, typed: str) -> bool:
    """Whether a cell's label is the value that the user typed."""
    if label.lower() in _OBVIOUS and typed.lower() in _OBVIOUS:
        return _OBVIOUS[label.lower()] == _OBVIOUS[typed.lower()]
    try:
        return label == normalize("NFC", typed) or float(label) == float(typed)
    except ValueError:
        return False


def is_treated(label: str, treated_value: str | None) -> bool:
    if treated_value is None:
        return _OBVIOUS.get(label.lower(), False)
    return is_value(label, treated_value)


def treatment_labels(
    name: str, column: Column, treated_value: str | None
) -> tuple[Array, list[str]]:
    """A code for each row, and the values that the codes stand for."""
    if treated_value == ANY:
        return np.asarray(keys(column).is_valid()).astype(np.uint8), ["null", ANY]
    return labels(name, column)


def treated_rows(
    name: str, column: Column, treated_value: str | None
) -> tuple[Array, Counter[str]]:
    """Whether each row is treated, and the counts for `check_treatment`. Nulls are refused."""
    codes, values = treatment_labels(name, column, treated_value)
    if MISSING in values:
        raise InputError(
            f"The treatment {name!r} has nulls. If they mean untreated, pass --treated-value "
            f"'{ANY}'. Otherwise fill them in, or drop those rows."
        )
    treated = np.array([is_treated(value, treated_value) for value in values])[codes]
    return treated, +Counter(dict(zip(values, np.bincount(codes).tolist(), strict=False)))


def nulls_may_be_controls(counts: Mapping[str, int], treated_value: str | None) -> bool:
    """Whether there are nulls, and no value is known to mean control: a date of adoption, say."""
    values = set(counts) - {MISSING}
    if MISSING not in counts or not values:
        return False
    if treated_value is not None and any(is_value(value, treated_value) for value in values):
        return len(values) == 1
    return not any(is_value(value, "0") for value in values)


def check_treatment(
    column: str, counts: Mapping[str, int], treated_value: str | None, *, many_arms: bool = False
) -> None:
    """Refuse anything but two values of which one is known to mean treated.

    `many_arms` is whether the study would take more with --reference.
    """
    values = sorted(set(counts) - {MISSING}, key=lambda value: (-counts[value], value))
    listing = ", ".join(f"{v!r} ({rows_text(counts[v])})" for v in values[:_LISTED])
    listing += " and more" if len(values) > _LISTED else ""
    if nulls_may_be_controls(counts, treated_value):
        otherwise = " Otherwise name the treated value." if len(values) == 2 else ""
        raise InputError(
            f"The treatment {column!r} is null in {rows_text(counts[MISSING])}, and otherwise "
            f"{listing}. If the nulls are the controls and all other rows are treated, pass "
            f"--treated-value '{ANY}'.{otherwise}"
        )
    if len(values) > _LISTED and counts[values[1]] == 1:  # too few rows for any to be an arm
        raise InputError(
            f"The treatment {column!r} must have two values, but has many, such as "
            f"{quoted(values[:3])}. If it is an amount, use the study `dose`."
        )
    if len(values) > 2:
        how = "--reference" if many_arms else "ate or patt with --reference"
        raise InputError(
            f"The treatment {column!r} must have two values, but has {listing}. If each is an arm, "
            f"name the one to compare the others with: {how} {values[0]!r}. If it is an amount, "
            "use the study `dose`. Otherwise recode or remove the rows of the other values."
        )
    if len(values) < 2:
        raise InputError(
            f"The treatment {column!r} has only {listing or 'nulls'}. A study needs both treated "
            "rows and controls."
        )
    if treated_value is None and any(value.lower() not in _OBVIOUS for value in values):
        raise InputError(
            f"The treatment {column!r} has the values {listing}. Say which is the treated one "
            "with --treated-value."
        )
    if sum(is_treated(value, treated_value) for value in values) != 1:
        raise InputError(
            f"The treated value {treated_value or '1'!r} must be exactly one of the values of "
            f"{column!r}, which are {quoted(values)}."
        )


def rows_text(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
