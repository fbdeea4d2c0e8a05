"""How much of the Hessian to compute in each round.

The Hessian only picks the direction, so it may be approximate. A whole one costs about
`2 + features / 60` gradient scans, and the policies differ in what they trade for it:

    exact         whole, in float64, every round: small or narrow problems, and tolerances
    updated       whole once, then the sampled change in curvature, and whole again near the
                  optimum: the fewest scans, and accurate enough at the end for standard errors
    late          the same, with samples in place of the first whole one, which an exponential
                  link's steps would soon put out of date
    quasi-newton  L-BFGS, with a sampled Hessian whenever that beats the present rate of progress:
                  the least arithmetic, for weights alone in memory
    sampled       the same, and a larger sample near the optimum, by which a regression is solved
                  in a few more scans: for long, wide tables in memory
    borrowed      a similar problem's Hessian, corrected by BFGS: resampling
"""

import math
from dataclasses import dataclass, replace

from counterpoise.solvers.hessian import Curvature
from counterpoise.solvers.sums import HessianRequest

_OWN_HESSIAN_CELLS = 50_000_000
_NATS_A_ROUND = 2.0  # how fast the error falls with a sampled Hessian
# From these errors on, the steps that are left change the Hessian by less than a small sample's
# noise, by less than a regression would notice, and not at all.
_FAR, _NEAR, _STILL = 2e-2, 3e-3, 1e-5
_NEAR_SHARE = 0.04  # of the rows, from which the change since a near Hessian is measured
_LONG, _WIDE = 0.2, 5  # the largest share, and the least cost of the whole, at which samples pay
_PATIENCE = 14  # rounds before an approximate policy counts as struggling


@dataclass
class HessianPolicy:
    """One of the kinds above, with the size of the problem that it is for."""

    kind: str
    rows: int
    features: int
    members: int = 1
    sampled: float = 0.0  # the share of the rows in the last sample
    sampled_at: int = 0
    stale: bool = False  # whether the steps since that sample have yet to be added to it

    @classmethod
    def choose(
        cls, kind: str, rows: int, features: int, members: int = 1, *, in_memory: bool = False
    ) -> "HessianPolicy":
        """The given kind, unless exact Hessians cost too little to be worth avoiding.

        They may save a scan, which is worth more on Beam than in memory.
        """
        policy = cls(kind, rows, features, members)
        work = members * rows * features * policy.whole_cost
        cheap = work < (5e5 if kind == "quasi-newton" else 1e7 if in_memory else 1e8)
        return policy.exact_if(cheap or (kind == "updated" and features <= 30))

    def sampling_as(self, kind: str) -> "HessianPolicy":
        """That kind instead of "updated", if a sample is far cheaper than a whole Hessian."""
        pays = self._least_share <= _LONG and self.whole_cost >= _WIDE
        return replace(self, kind=kind) if pays and self.kind == "updated" else self

    def exact_if(self, wanted: object) -> "HessianPolicy":
        return replace(self, kind="exact") if wanted and self.fits_memory else self

    @property
    def whole_cost(self) -> float:
        return 2 + self.features / 60

    @property
    def suits_regressions(self) -> bool:
        """Whether its Hessian is approximate, but ends near enough for a regression's steps."""
        return self.kind in ("updated", "late", "sampled")

    @property
    def fits_memory(self) -> bool:
        return self.members == 1 or self.members * self.features**2 <= _OWN_HESSIAN_CELLS

    def request(
        self, curvature: Curvature, imbalances: list[float], precision: float
    ) -> HessianRequest | None:
        """What to measure next, given the error after each round so far."""
        rounds, error = len(imbalances), imbalances[-1] if imbalances else math.inf
        patience = _PATIENCE * {"quasi-newton": 4, "sampled": 2}.get(self.kind, 1)
        if rounds >= patience and self.fits_memory:
            self.kind = "exact"
        if self.kind == "exact":
            return HessianRequest()
        if (self.kind == "late" and error > _NEAR) or (self.kind == "sampled" and not rounds):
            return self._sample(self._least_share, curvature.single, rounds)
        if self.kind in ("updated", "late"):
            return self._update(curvature, imbalances)
        larger = min(3 * self._least_share, 1)
        if self.kind == "sampled" and error <= _FAR and self.sampled < larger:
            self.stale = True
            return self._sample(larger, curvature.single, rounds)
        if self.stale and error <= _NEAR and curvature.anchor is not None:
            self.stale = False  # leverages need the heaviest rows at their final weights
            return HessianRequest(_NEAR_SHARE, curvature.anchor, curvature.single, rounds)
        return None if self.kind == "borrowed" else self._resample(curvature, imbalances, precision)

    def first_sample(self) -> HessianRequest | None:
        """For a problem that is known to need a Hessian, unless one is too dear."""
        return self._sample(self._least_share, True, 0) if self._affordable else None

    @property
    def _least_share(self) -> float:
        """50 rows a feature, and up to three times as many while they cost less than a scan."""
        share = 50 * self.features / self.rows
        return max(share, min(3 * share, 0.9 / self.whole_cost), 0.03)

    @property
    def _affordable(self) -> bool:
        return self._cost(self._least_share) < 12

    def _sample(self, share: float, single: bool, rounds: int) -> HessianRequest:
        self.sampled, self.sampled_at = 1.0 if share > 0.8 else share, rounds
        return HessianRequest(self.sampled, None, single, rounds)

    def _update(self, curvature: Curvature, imbalances: list[float]) -> HessianRequest | None:
        noise_allowed = 1e-3 if imbalances and imbalances[-1] <= _NEAR else 0.3
        if curvature.anchor is None or curvature.noise > noise_allowed:
            return HessianRequest(single=curvature.single)
        if imbalances[-1] < _STILL:
            return None
        far = imbalances[-1] > _NEAR
        share = min(max(0.25 if far else _NEAR_SHARE, 20 * self.features / self.rows), 1.0)
        return HessianRequest(share, curvature.anchor, curvature.single, len(imbalances))

    def _resample(
        self, curvature: Curvature, imbalances: list[float], precision: float
    ) -> HessianRequest | None:
        share = self._least_share
        cheap, far = self._cost(share) < 1, not imbalances or imbalances[-1] > _FAR
        if not (self.sampled and cheap and far):
            if far and curvature.anchor is not None and len(imbalances) - self.sampled_at < 4:
                share = min(2 / self.whole_cost, self.sampled)
                return HessianRequest(share, curvature.anchor, curvature.single, len(imbalances))
            share = max(share, 3 * self.sampled)
            if not self._pays(share, imbalances, precision):
                return None
        return self._sample(share, curvature.single, len(imbalances))

    def _cost(self, share: float) -> float:
        """Of measuring and factoring a sample, in gradient scans."""
        return min(share, 1) * self.whole_cost + self.features**2 / (30 * self.rows)

    def _pays(self, share: float, imbalances: list[float], precision: float) -> bool:
        window = min(len(imbalances) - self.sampled_at - 1, 3)
        # A first step that fails outright says enough, if the sample is not too dear.
        if window < (1 if not self.sampled and self._affordable else 3):
            return False
        rate = math.log(imbalances[-1 - window] / imbalances[-1]) / window
        needed = math.log(imbalances[-1] / precision)
        if not self.sampled and window == 1:
            return rate < 0.3  # a first step is slow anyway, before any correction
        return needed > rate * (self._cost(share) + needed / _NATS_A_ROUND)
