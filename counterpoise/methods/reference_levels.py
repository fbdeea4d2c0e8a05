"""Leaving one level of each category out of a model that has an intercept."""

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel import Design


def without_reference_levels(free: Array, design: Design, means: Array) -> Array:
    """`free` (1 + features,) bool, less each category's commonest free level, as the rest imply it.

    `means` (features,) has each level's share of the rows.
    """
    free = free.copy()
    for category in design.categories:
        if not category.times:
            levels = category.features
            commonest = np.argmax(np.where(free[1:][levels], means[levels], -1))
            free[1 + levels.start + commonest] = False
    return free
