"""The formulas that a search has chosen, as further features of the design."""

from dataclasses import replace

import numpy as np

from counterpoise.data.design.builder import unused_name
from counterpoise.data.kernel import Design, Moments
from counterpoise.data.kernel.additions import CAP, FLOOR, INDEX
from counterpoise.refine.arm_sample import ArmSample

_MOST_ADDED = 150


def design_with(numbers: list[int], design: Design, overall: Moments, sample: ArmSample) -> Design:
    """`numbers` are the sample's formulas, most wanted first. `overall` is of all the rows."""
    formulas, names, terms = sample.formulas, list(design.names), list(design.terms)
    added = list(dict.fromkeys(_narrower(n, overall, sample) for n in numbers))[:_MOST_ADDED]
    for number in added:
        name, (root, *others) = formulas.name(number), set(formulas.roots(number))
        names.append(unused_name(name, names))
        terms.append(names[-1] if others or formulas.get(root) else terms[root])
    balanced = np.append(design.balanced, np.ones(len(added), bool))
    additions = formulas.compile(added)
    return replace(design, names=names, terms=terms, balanced=balanced, additions=additions)


def _narrower(number: int, overall: Moments, sample: ArmSample) -> int:
    """Beside x itself, min(x, k) and max(x, k) balance alike: this is the one of less range.

    The other keeps any outliers, whose variance would hide from the solver what it adds.
    """
    formulas = sample.formulas
    formula = formulas.get(number)
    if formula is None or formula.kind not in (CAP, FLOOR):
        return number
    (source,), (knot,) = formula.sources, formula.values
    if (inner := formulas.get(source)) is None:
        low, high = overall.low[source], overall.high[source]
    elif inner.kind == INDEX:
        (values,) = sample.evaluate([source])
        low, high = values.min(), values.max()
    else:
        return number
    return formulas.bend(CAP if knot - low <= high - knot else FLOOR, source, knot)
