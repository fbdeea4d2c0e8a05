"""The quick version of `benchmarks.coverage`. It fails on intervals too narrow, and too wide."""

import numpy as np
import pytest

from benchmarks.coverage import interval_strains, simulate
from benchmarks.coverage_designs import INTERVALS

STUDIES = 90
CHOSEN = ("Entropy", "MPE", "5 treated rows", "20 and 20", "Revenue", "A 1%", "A ratio")


@pytest.fixture(scope="module")
def strains():
    """For each design, each study's error as a share of its interval's margin."""
    designs = {name: own for name, own in INTERVALS.items() if name.startswith(CHOSEN)}
    assert len(designs) == len(CHOSEN)
    designs["5 and 5 clusters"] = INTERVALS["5 and 5 clusters"]
    return {
        name: np.array([interval_strains(*study)[0] for study in simulate(design, STUDIES)])
        for name, design in designs.items()
    }


def faults(strains):
    """All designs together must cover about 95%. Half of each one's margin covers 67 to 80%."""
    found = [name for name, own in strains.items() if not 0.54 < np.mean(own <= 0.5) < 0.9]
    found += [name for name, own in strains.items() if np.sum(own <= 1) < 0.87 * STUDIES]
    every = np.concatenate(list(strains.values()))
    # A normal error is on average 0.407 of its margin, and one with 4 degrees of freedom 0.360.
    if not 0.36 < np.nanmean(every) < 0.43:
        found.append(f"the mean error is {np.nanmean(every):.3f} of its margin")
    covered = np.mean(every <= 1)
    return found + ([] if 0.935 <= covered <= 0.975 else [f"together: {covered:.1%}"])


def test_intervals_cover_as_they_claim(strains):
    assert faults(strains) == []


@pytest.mark.parametrize("width", [0.87, 1.15])
def test_intervals_of_the_wrong_width_would_fail(strains, width):
    assert faults({name: own / width for name, own in strains.items()})
