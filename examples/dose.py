"""How ad load changes time spent, when the ad server gives heavy users more ads.

python examples/dose.py FOLDER   writes FOLDER/users.parquet and the study FOLDER/result
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import counterpoise as cp


def true_minutes(ads: pd.Series) -> pd.Series:
    """The mean minutes if everyone saw this many ads an hour. The first few cost the most."""
    return 60 - 6 * np.log1p(ads)


def users(rows: int = 50_000, seed: int = 0) -> pd.DataFrame:
    """A third see no ads, and a few see very many."""
    rng = np.random.default_rng(seed)
    activity, age = rng.normal(size=rows), rng.integers(18, 70, rows)
    plan = rng.choice(["free", "trial"], rows)
    shown = rng.logistic(size=rows) < 0.5 + 0.5 * activity + 0.5 * (plan == "free")
    ads = pd.Series(shown * rng.lognormal(1 + 0.3 * activity, 0.7))
    minutes = true_minutes(ads) + 12 * activity - 0.1 * (age - 43.5) + rng.normal(0, 10, rows)
    return pd.DataFrame(
        {"activity": activity, "age": age, "plan": plan, "ads": ads, "minutes": minutes}
    )


def main(folder: Path) -> cp.Result:
    folder.mkdir(parents=True, exist_ok=True)
    table = users()
    table.to_parquet(folder / "users.parquet")
    result = cp.dose(
        table,
        treatment="ads",
        covariates=["activity", "age", "plan"],
        outcomes="minutes",
        output=folder / "result",
        overwrite=True,
    )
    curve = result.tables["curve"][["dose", "estimate", "ci_low", "ci_high"]][::20]
    print(
        f"Unadjusted slope: {np.polyfit(table['ads'], table['minutes'], 1)[0]:+.2f}\n\n{result}\n"
    )
    print(curve.assign(truth=true_minutes(curve["dose"])).round(2).to_string(index=False))
    return result


if __name__ == "__main__":
    if len(sys.argv) > 2 or sys.argv[-1].startswith("-"):
        sys.exit(__doc__)
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "dose-output"))
