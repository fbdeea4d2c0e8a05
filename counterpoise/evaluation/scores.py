"""The balancing paper's meta metrics (Section 4.2) over repetitions. The true lift is 0."""

from typing import Any

import numpy as np
import pandas as pd

from counterpoise.diagnostics.scorecard import MEASURES

CELL = ["specification", "rows", "method"]
_OF_OUTCOME = ["lift", "lift_ci_low", "lift_ci_high", "noise_free_lift"]


def score_tables(records: list[dict[str, Any]]) -> dict[str, pd.DataFrame]:
    """Each `_error` column is a Monte Carlo standard error. Failed fits are counted, not scored."""
    keys = [*CELL, "repetition"]
    fits = pd.DataFrame([r | r.get("measures", {}) for r in records])
    fits = fits.reindex(columns=[*keys, *MEASURES, "reason"]).astype(dict.fromkeys(MEASURES, float))
    lifts = pd.DataFrame(
        [r | outcome for r in records for outcome in r.get("outcomes", ())],
        columns=[*keys, "outcome", *_OF_OUTCOME],
    ).astype(dict.fromkeys(_OF_OUTCOME, float) | {"rows": int})
    weights = _weights(fits)
    scores = weights[[*CELL, "fits", "failed"]].merge(_scores(lifts), "left", CELL)
    return {"scores": scores, "weights": weights, "lifts": lifts, "fits": fits}


def _scores(lifts: pd.DataFrame) -> pd.DataFrame:
    covers = (lifts["lift_ci_low"] <= 0) & (lifts["lift_ci_high"] >= 0)
    cells = lifts.assign(covers=covers.astype(float).where(lifts["lift_ci_low"].notna()))
    grouped = cells.groupby([*CELL, "outcome"], sort=False)
    lift, noise_free, covered = grouped["lift"], grouped["noise_free_lift"], grouped["covers"]
    # Agresti and Coull's adjustment, or a few repetitions that all cover would show no error.
    adjusted = (covered.sum() + 2) / (covered.count() + 4)
    columns = {
        "abs_mean_bias": lift.mean().abs(),
        "abs_mean_bias_error": lift.sem(),
        "noise_free_bias": noise_free.mean().abs(),
        "noise_free_bias_error": noise_free.sem(),
        "sd": lift.std(),
        "sd_error": lift.std() / np.sqrt(2 * (lift.count() - 1)),  # if the lifts are normal
        "intervals": covered.count(),
        "coverage": covered.mean(),
        "coverage_error": np.sqrt(adjusted * (1 - adjusted) / covered.count().replace(0, np.nan)),
    }
    return pd.DataFrame(columns).reset_index()


def _weights(fits: pd.DataFrame) -> pd.DataFrame:
    grouped = fits.groupby(CELL, sort=False)
    failed = grouped["reason"].count()
    columns = {"fits": grouped.size() - failed, "failed": failed}
    for name in MEASURES:
        columns |= {name: grouped[name].mean(), f"{name}_error": grouped[name].sem()}
    return pd.DataFrame(columns).reset_index()
