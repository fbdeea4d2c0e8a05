"""The first scan: read the source once, check it, and stage it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from counterpoise.data import columns
from counterpoise.data.design.arms import MAX_ARMS, settle_arms
from counterpoise.data.design.builder import build_design
from counterpoise.data.design.checks import check_unique_ids, profile_mistakes
from counterpoise.data.design.excluded import readable_fields
from counterpoise.data.design.groups import PoolGroups, check_group_count
from counterpoise.data.design.levels import check_levels, level_limit
from counterpoise.data.design.mistakes import Mistakes
from counterpoise.data.design.profile import Profile
from counterpoise.data.design.roles import Roles, resolve
from counterpoise.data.design.staging import stage
from counterpoise.data.kernel import DROPPED, Shard, hash_keys
from counterpoise.data.source import Batch, Source, Split, even_spans
from counterpoise.errors import InputError
from counterpoise.estimands.estimand import Estimand
from counterpoise.methods import Plan
from counterpoise.methods.calibration import warm_start
from counterpoise.scan.loop import Discard, Phase, Request, Scan, SideTask, WithSideTasks
from counterpoise.scan.merging import merge
from counterpoise.scan.store import Store
from counterpoise.settings.study import StudySettings
from counterpoise.studies.cross_section.limits import check_size

_IDS_PER_BUCKET = 2_000_000
_GLANCED, _MANY_GROUPS, _ONE_BATCH_CELLS = 10_000, 100, 24_000_000
_QUICK_CELLS = 5_000_000  # that one core measures about as soon as two would
_CLUSTERED_CELLS = 3_000_000
_ROWS_IF_UNKNOWN = 100_000_000


def start(settings: StudySettings, estimand: Estimand, source: Source) -> Phase:
    roles = resolve(settings, source)
    if roles.by is not None:  # each group costs something in every batch that has a row of it
        quick = source.rows is not None and source.rows * len(roles.schema) <= _QUICK_CELLS
        source.shares = 1 if quick else 2
    excluded = [] if settings.treatment is None else readable_fields(roles, source)
    splits: Sequence[Any] = source.splits(roles.schema)  # a query's rows are known only after this
    spare = splits if excluded else []
    if excluded:
        splits = source.splits(pa.schema([*roles.schema, *excluded]))
    identity = source.identity()
    if roles.by is not None and identity.get("kind") == "memory":
        splits = _as_one_if_many_groups(splits, roles)
    rows = _ROWS_IF_UNKNOWN if source.rows is None else source.rows
    buckets = rows // _IDS_PER_BUCKET + 1 if roles.id and not roles.cluster else 0
    return ReadPhase(
        StageRequest(settings, roles, buckets, tentative=bool(spare)),
        splits,
        estimand,
        identity,
        source.rows,
        warm_start.load(settings.warm_start),
        spare,
    )


def _as_one_if_many_groups(splits: Sequence[Split], roles: Roles) -> Sequence[Any]:
    """Small groups' time goes to Python, which threads cannot share and each batch repeats."""
    tables = [batch.table for split in splits for batch in split.read()]
    if len(tables) < 2 or sum(map(len, tables)) * len(roles.schema) > _ONE_BATCH_CELLS:
        return splits
    seen = [columns.labels(name, tables[0][name][:_GLANCED])[0] for name in roles.group_columns]
    if np.unique(seen, axis=1).shape[1] < _MANY_GROUPS:
        return splits
    return [Batch(pa.concat_tables(tables), 0)]


@dataclass
class StageRequest(Request):
    """Its tasks are splits to read, or batches that something else has read."""

    settings: StudySettings
    roles: Roles
    id_buckets: int = 0  # of the shuffle that finds repeated ids, if they must be unique
    # Whether the splits also have excluded columns, without which they might yet be readable.
    tentative: bool = field(default=False, kw_only=True)

    def measure(self, task: Split | Batch, store: Store) -> Profile:
        try:
            return self._measure(task, store)
        except InputError:
            if self.tentative:
                return Profile(unread=1)
            raise

    def _measure(self, task: Split | Batch, store: Store) -> Profile:
        batches = [task] if isinstance(task, Batch) else task.read()
        parts = (part for batch in batches for part in self._parts(batch))
        return reduce(merge, (self._stage(part, store) for part in parts), Profile())

    def _parts(self, batch: Batch) -> list[Batch]:
        """With clusters, a shard's influences on every arm's means are all held at once."""
        roles, table, arms = self.roles, batch.table, 2
        if roles.cluster is None or not roles.outcomes or not len(table):
            return [batch]
        if self.settings.reference is not None:
            arms = min(len(columns.keys(table[roles.treatment]).unique()), MAX_ARMS)
        cells = (1 + arms) * len(roles.outcomes) * (2 if roles.by else 1)
        spans = even_spans(len(table), max(_CLUSTERED_CELLS // cells, 256))
        return [Batch(table[span], batch.first_row + span.start) for span in spans]

    def _stage(self, batch: Batch, store: Store) -> Profile:
        profile = stage(batch, self.roles, self.settings, store)
        if any(len(levels) > level_limit(self.settings) for levels in profile.levels.values()):
            check_levels(profile.levels, self.roles, self.settings)
        if self.id_buckets and profile.shards:
            ids = columns.keys(batch.table[self.roles.id])
            hashes = hash_keys(ids)
            rows = pa.record_batch({"hash": hashes, "id": ids})
            store.scatter(f"ids-{profile.shards[0].name}", rows, hashes, self.id_buckets)
        return profile


@dataclass
class UniqueIds(SideTask):
    """Refuses an id that is repeated within one bucket of their shuffle."""

    column: str
    clustered: bool
    shards: list[str]
    bucket: int

    def run(self, store: Store) -> None:
        rows = store.gather([f"ids-{name}" for name in self.shards], self.bucket)
        check_unique_ids(rows, self.column, clustered=self.clustered)


@dataclass
class ReadPhase(Phase):
    """Stages the input, and ends with the `Plan` of the study."""

    request: StageRequest
    tasks: Sequence[Any]
    estimand: Estimand
    identity: dict[str, Any] = field(default_factory=dict)
    rows: int | None = None
    warm: pa.Table | None = None
    spare_tasks: Sequence[Any] = ()  # the same rows without the excluded columns

    def scan(self) -> Scan:
        return Scan(self.request, self.tasks)

    def advance(self, sums: Profile | None) -> WithSideTasks | Phase:
        settings, roles, profile = self.request.settings, self.request.roles, sums or Profile()
        if profile.unread:
            request = replace(self.request, tentative=False)
            return replace(self, request=request, tasks=self.spare_tasks, spare_tasks=())
        estimand, names = self.estimand, [shard.name for shard in profile.shards]
        buckets = range(self.request.id_buckets if names else 0)
        checks = [UniqueIds(str(roles.id), roles.cluster is not None, names, i) for i in buckets]
        mistakes = profile_mistakes(profile, roles, settings, estimand)
        if mistakes and checks:
            return RefusalPhase(list(mistakes), checks)
        mistakes.refuse()
        if settings.reference is not None:
            profile, estimand = settle_arms(profile, roles, settings, estimand)
        profile.shards.sort(key=_dealing_order)
        design = build_design(roles, settings, profile, {})
        plan = Plan(settings, estimand, roles, self.identity, profile, design, self.warm)
        read = check_size(plan) if settings.min_group_rows == 1 else _pool(plan)
        return WithSideTasks(read, list(checks))

    def progress(self) -> str:
        return "reading" + ("" if self.rows is None else f" {self.rows:,} rows")


@dataclass
class RepeatedIds(Request):
    """Its tasks are the checks of the ids, and its sums what they would have raised."""

    checks: list[UniqueIds]

    def measure(self, task: int, store: Store) -> list[str]:
        mistakes = Mistakes()
        with mistakes.noted():
            self.checks[task].run(store)
        return list(mistakes)


@dataclass
class RefusalPhase(Phase):
    """Looks for repeated ids in a table that has other mistakes, to report them all together."""

    mistakes: list[str]
    checks: list[UniqueIds]
    doing = "checking the ids"

    def scan(self) -> Scan:
        return Scan(RepeatedIds(self.checks), list(range(len(self.checks))))

    def advance(self, sums: list[str]) -> None:
        Mistakes(self.mistakes + sorted(sums)[:1]).refuse()


def _dealing_order(shard: Shard) -> tuple[int, str]:
    """Runners deal tasks out in turn, which is fair only if neighbours are alike in size."""
    return -shard.rows, shard.name


def _pool(plan: Plan) -> Phase:
    sizes = plan.profile.groups
    kept = sorted(group for group, rows in sizes.items() if rows >= plan.settings.min_group_rows)
    check_group_count(len(kept) + (len(kept) < len(sizes)), plan.roles)
    return PoolingPhase(plan, PoolGroups(plan.roles, kept))


@dataclass
class PoolingPhase(Phase):
    """Makes one group of the small ones, and ends with a `Plan` whose groups are described."""

    plan: Plan
    request: PoolGroups
    doing = "pooling the small groups"

    def scan(self) -> Scan:
        return Scan(self.request, self.plan.profile.shards)

    def advance(self, sums: Profile) -> WithSideTasks:
        read = self.plan.profile
        profile = replace(
            read,
            shards=sorted(sums.shards, key=_dealing_order),
            groups={group: read.groups[group] for group in self.request.kept},
            totals=sums.totals,
            moments=sums.moments,
        )
        spent = [shard.part(arm) for shard in read.shards for arm in shard.arms if arm != DROPPED]
        return WithSideTasks(check_size(replace(self.plan, profile=profile)), [Discard(spent)])
