"""Numbers and lists as a reader wants them."""

import math
from collections.abc import Sequence

NOTHING = "\N{EN DASH}"
_MINUS = "\N{MINUS SIGN}"


def number(
    value: float | None, digits: int = 4, signed: bool = False, scale: float | None = None
) -> str:
    """With the decimals that give `scale`, or else the value, `digits` significant digits."""
    if value is None:
        return NOTHING
    sign = "+" if signed and value else ""
    size = abs(value) if not scale or abs(value) > 1e6 * scale else scale
    if size and not 1e-4 <= size < 1e15:
        return f"{value:{sign}.{min(digits, 3) - 1}e}".replace("-", _MINUS)
    decimals = max(digits - 1 - math.floor(math.log10(size)), 0) if size else 0
    return f"{value:{sign},.{decimals}f}".replace("-", _MINUS)


def percent(value: float | None) -> str:
    """A change, with its sign."""
    if value is None:
        return NOTHING
    return f"{value:+,.{1 if abs(value) >= 0.01 else 2}%}".replace("-", _MINUS)


def share(value: float | None) -> str:
    if value is None:
        return NOTHING
    if 0.995 <= value < 1:
        return "over 99%"
    return "under 0.1%" if 0 < value < 0.001 else f"{value:.{0 if value >= 0.1 else 1}%}"


def p_value(value: float | None) -> str:
    return NOTHING if value is None else "< 0.001" if value < 0.001 else f"{value:.3f}"


def p_statement(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Sequence[str], most: int = 3) -> str:
    """`a`, `a and b`, or `a, b, c and 4 more`."""
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most else [*names]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
