"""Simulated studies on which large-sample intervals fail, though the estimate has no bias."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

import counterpoise as cp


@dataclass
class Trial:
    """One simulated table, how to study it, and the truth."""

    table: pd.DataFrame
    effect: float
    lift: float | None = None
    study: str = "patt"
    options: dict[str, Any] = field(default_factory=dict)
    roles: dict[str, Any] = field(default_factory=lambda: {"covariates": "x*", "outcomes": "y"})

    def run(self, **more: Any) -> dict[str, Any]:
        settings = {"treatment": "t", "diagnostics": "none"} | self.roles | self.options | more
        return getattr(cp, self.study)(self.table, **settings).summary


def _arms(rng: Generator, treated: np.ndarray, covariates: int, apart: float) -> pd.DataFrame:
    """Normal covariates whose means are `apart` SDs apart, all along `index`."""
    direction = np.full(covariates, covariates**-0.5)
    x = rng.standard_normal((len(treated), covariates)) + np.outer(apart * treated, direction)
    table = pd.DataFrame(x, columns=[f"x{i}" for i in range(covariates)])
    return table.assign(t=treated, index=x @ direction)


def _first(treated: int, controls: int) -> np.ndarray:
    return np.repeat([1, 0], [treated, controls])


def normal(
    rng: Generator,
    treated: int,
    controls: int,
    covariates: int = 5,
    apart: float = 0.5,
    study: str = "patt",
    **options: Any,
) -> Trial:
    table = _arms(rng, _first(treated, controls), covariates, apart)
    table["y"] = rng.normal(6 + table["index"] + table.t)
    lift = 1 / (6 + apart * (1 if study == "patt" else table.t.mean()))
    return Trial(table, 1, None if study == "mpe" else lift, study, options)


def varied_effect(rng: Generator, rows: int, study: str, **options: Any) -> Trial:
    """The effect grows with the covariates, so the target's own noise counts."""
    table = _arms(rng, rng.binomial(1, 0.4, rows), 3, 0.5)
    table["y"] = rng.normal(6 + table["index"] + table.t * (1 + table["index"]))
    index = 0.5 if study == "patt" else 0.2
    return Trial(table, 1 + index, (1 + index) / (6 + index), study, options)


def stores(
    rng: Generator, treated: int, controls: int, spread: float, shared: bool = False
) -> Trial:
    """Whole stores are treated. Their sizes are lognormal, and they hold a fifth of the noise.

    With `shared`, one covariate is the store's own.
    """
    count = treated + controls
    shares = np.exp(rng.normal(0, spread, count))
    store = np.repeat(range(count), 2 + rng.multinomial(28 * count, shares / shares.sum()))
    table = _arms(rng, _first(treated, controls)[store], 3, 0.35).assign(store=store)
    shock, feature = rng.standard_normal((2, count))[:, store]
    table["y"] = rng.normal(6 + table["index"] + table.t + 0.5 * (shock + shared * feature))
    return Trial(
        table.assign(x3=feature) if shared else table, 1, 1 / 6.35, options={"cluster": "store"}
    )


def _members(rng: Generator, treated: int) -> pd.DataFrame:
    """Ten controls for each treated row. Their `appetite` averages 1 among the treated."""
    t = _first(treated, 10 * treated)
    flags = rng.binomial(1, np.where(t, 0.5, 0.38), (4, len(t)))
    table = pd.DataFrame({f"x{i}": flag for i, flag in enumerate(flags)})
    return table.assign(t=t, appetite=0.5 + flags.mean(axis=0))


def spending(rng: Generator, treated: int) -> Trial:
    """A tenth pay a lognormal amount (sigma 1.5), which treatment raises by a tenth."""
    table = _members(rng, treated)
    amount = np.exp(rng.normal(-(1.5**2) / 2, 1.5, len(table)))
    table["y"] = rng.binomial(1, table.appetite / 10) * amount * (10 + table.t)
    return Trial(table, 0.1, 0.1)


def conversions(rng: Generator, treated: int, rate: float = 0.01) -> Trial:
    table = _members(rng, treated)
    table["y"] = rng.binomial(1, rate * table.appetite * (1 + table.t / 10))
    return Trial(table, rate / 10, 0.1)


def click_rate(rng: Generator, treated: int) -> Trial:
    """Views are lognormal (sigma 1.5), and each user has a rate of their own."""
    table = _arms(rng, _first(treated, 4 * treated), 3, 0.4)
    table["views"] = np.ceil(np.exp(rng.normal(2, 1.5, len(table))))
    rate = rng.beta(4, 16, len(table)) + 0.02 * table.t
    table["clicks"] = rng.binomial(table.views.astype(int), rate)
    return Trial(table, 0.02, 0.1, roles={"covariates": "x*", "ratio": "clicks/views"})


def in_groups(rng: Generator, trial: Callable[[Generator], Trial], shares: list[float]) -> Trial:
    """Any design, split at random. A store's rows fall in several groups."""
    whole = trial(rng)
    table = whole.table.assign(
        g=rng.choice(len(shares), len(whole.table), p=np.divide(shares, sum(shares)))
    )
    return replace(
        whole, table=table, options=whole.options | {"by": "g", "skip_failed_groups": True}
    )


def panel(rng: Generator, treated: int) -> Trial:
    """Units are treated at random, and gain 1 in each of their last four periods of ten."""
    noise = rng.standard_normal((treated + 200, 10))
    t = _first(treated, 200)[:, None]
    y = (
        10
        + rng.standard_normal(t.shape)
        + noise
        + 0.3 * noise.cumsum(axis=1)
        + t * (np.arange(10) > 5)
    )
    unit, period = np.divmod(np.arange(y.size), 10)
    table = pd.DataFrame({"unit": unit, "period": period, "t": t[unit, 0], "y": y.ravel()})
    roles = {"unit": "unit", "time": "period", "start": 6, "metrics": "y"}
    return Trial(table, 4, 0.1, "synth", roles=roles)


def event_log(rng: Generator, users: int) -> Trial:
    """Thirty events a user. A treated one adds 1 to its own outcome and 0.5 to the next one's."""
    user, day = np.divmod(np.arange(30 * users), 30)
    table = _arms(rng, rng.binomial(1, 0.3, len(user)), 2, 0.4).assign(user=user, day=day)
    carried = 0.5 * np.roll(table.t, 1) * (day > 0)
    table["y"] = rng.normal(table["index"] + table.t + carried + rng.standard_normal(users)[user])
    return Trial(table, 1.5, None, "mpe", {"unit": "user", "time": "day", "horizons": [3]})


def tiers(rng: Generator, sizes: list[int]) -> Trial:
    """Higher tiers have higher covariates, and no effect."""
    table = _arms(rng, np.repeat(range(len(sizes)), sizes), 3, 0.6 / len(sizes))
    table["y"] = rng.normal(6 + table["index"], 1 + table.t % 2)
    return Trial(table, 0, 0, "ate", {"reference": 0})


def _design(
    function: Callable[..., Trial], *values: Any, **options: Any
) -> Callable[[Generator], Trial]:
    return lambda rng: function(rng, *values, **options)


INTERVALS = {
    "Entropy weights under strain: 500 and 500 rows, 1.5 SD apart": _design(
        normal, 500, 500, 10, 1.5, method="entropy"
    ),
    "MPE with 100 treated rows and 20 covariates": _design(normal, 100, 400, 20, study="mpe"),
    "5 treated rows": _design(normal, 5, 800),
    "10 treated rows": _design(normal, 10, 800),
    "20 treated rows": _design(normal, 20, 800),
    "ATE of an effect that varies, 300 rows": _design(varied_effect, 300, "ate"),
    "20 and 20 clusters of very unequal size, with a covariate of their own": _design(
        stores, 20, 20, 1, shared=True
    ),
    "10 and 10 clusters of very unequal size": _design(stores, 10, 10, 1),
    "5 and 5 clusters": _design(stores, 5, 5, 0.5),
    "5 and 5 clusters, with a covariate of their own": _design(stores, 5, 5, 0.5, shared=True),
    "5 treated clusters and 40 controls": _design(stores, 5, 40, 0.5, shared=True),
    "Revenue from a tenth of the users, 200 treated rows": _design(spending, 200),
    "A 1% event, 200 treated rows": _design(conversions, 200),
    "A ratio with a lognormal denominator, 200 treated rows": _design(click_rate, 200),
    "8 pooled groups of about 15 treated rows": _design(
        in_groups, _design(normal, 120, 320, 2), [1] * 8
    ),
    "A panel with 12 treated units": _design(panel, 12),
    "An event log of 15 users": _design(event_log, 15),
    "IPW, arms 1.5 SD apart": _design(normal, 500, 500, 5, 1.5, method="ipw"),
    "CBPS, arms 1.5 SD apart": _design(normal, 500, 500, 5, 1.5, method="cbps"),
    "Bootstrap, 199 replicates, 1,200 rows": _design(varied_effect, 1200, "patt", bootstrap=199),
}
GROUPS = {
    "4 groups of 100 to 1,000 rows": _design(
        in_groups, _design(normal, 600, 1100, 2), [10, 4, 2, 1]
    ),
    "12 groups of about 100 rows": _design(in_groups, _design(normal, 400, 800, 2), [1] * 12),
    "4 groups, a 10% event": _design(in_groups, _design(conversions, 600, 0.1), [4, 3, 2, 1]),
    "4 groups, revenue from a tenth": _design(in_groups, _design(spending, 600), [4, 3, 2, 1]),
    "3 groups that share 40 clusters": _design(in_groups, _design(stores, 20, 20, 0.5), [3, 2, 1]),
}
ARMS = {
    "3 arms of 600, 300 and 100 rows": _design(tiers, [600, 300, 100]),
    "8 arms of 60 rows": _design(tiers, [60] * 8),
}
