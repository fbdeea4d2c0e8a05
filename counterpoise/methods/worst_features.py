"""Which features a refusal names, when many are at fault to different degrees."""

import numpy as np

from counterpoise.arrays import Array

_LEAST_SHARE = 0.2  # of the worst one's size


def worst_features(sizes: Array, most: int = 8) -> list[int]:
    """The positions of the largest `sizes` (features,), none of which is negative, worst first."""
    notable = np.count_nonzero(sizes >= _LEAST_SHARE * sizes.max())
    return list(np.argsort(-sizes)[: min(most, notable)].tolist())
