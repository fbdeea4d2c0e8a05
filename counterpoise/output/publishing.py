"""One run's place in an output folder: claiming it, resuming in it, publishing and cleaning up."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from counterpoise.data.source import Source
from counterpoise.errors import CounterpoiseError, InputError, ServiceError
from counterpoise.files import absolute, is_local, move_files, remove_if_empty, remove_tree
from counterpoise.logs import log
from counterpoise.output import files, ownership
from counterpoise.output.bigquery import Dataset
from counterpoise.output.claim import (
    WORK,
    Claim,
    locked,
    missing_folders,
    remove_orphans,
    remove_work,
)
from counterpoise.output.ownership import Published
from counterpoise.output.swap import Swap
from counterpoise.results import Findings
from counterpoise.scan.inventory import is_intact
from counterpoise.scan.loop import Stopped, Study
from counterpoise.scan.scratch import Scratch, remove_abandoned
from counterpoise.scan.store import CHECKPOINT, FolderStore
from counterpoise.settings.study import StudySettings
from counterpoise.version import __version__

# Looked for before the study runs. The rest are known, and looked for, only when it is published.
_USUAL_FILES = (files.SUMMARY, "estimates.csv", "balance.csv", files.REPORT)
_NOT_IN_A_CHECKPOINT = (
    "overwrite", "warm_start", "log_format", "output_dataset", "previous", "max_null_rise",
    "max_row_loss",
)  # fmt: skip


class JobLostError(CounterpoiseError, RuntimeError):
    """A cluster's job died. Like a kill, that says nothing against the study, which can resume."""


@dataclass
class Run:
    """One run of a study in its output folder, from its claim to its publication.

    Every step may be repeated, by a retry or after a kill, and on any machine.
    """

    output: str
    claim: Claim
    overwrite: bool
    run_date: str | None
    dataset: Dataset | None
    made: list[str]  # folders that were not there before
    cleanups: Sequence[Callable[[], None]] = ()

    @classmethod
    def plan(cls, settings: StudySettings) -> "Run":
        """A new run, if nothing stands in its way. This writes nothing."""
        if settings.output is None:
            raise InputError("--output is required.")
        output = absolute(settings.output)
        staging = None if settings.staging is None else absolute(settings.staging)
        made = []
        for flag, location in ("--output", output), ("--staging", staging):
            if location is not None:
                made += missing_folders(flag, location)
        if is_local(output) and os.path.islink(f"{output}/{WORK}"):
            raise InputError(f"{output}/{WORK} is a link. Remove it, or choose another --output.")
        dataset = Dataset.checked(settings) if settings.output_dataset else None
        claim = Claim(
            uuid4().hex[:12], uuid4().hex, uuid4().hex, staging, Published.read(output).run
        )
        made.sort(key=len, reverse=True)
        run = cls(output, claim, settings.overwrite, settings.run_date, dataset, made)
        if Claim.read(output) is None:  # otherwise what is there is known only once it is settled
            run._require_room(_USUAL_FILES)
        return run

    def read_from(self, sources: Sequence[Source], settings: StudySettings) -> None:
        """Become the run that was cut short here, if it had this input, settings and version."""
        self.cleanups = [cleanup for source in sources for cleanup in source.cleanups]
        identities = [source.identity() for source in sources]
        if any("fingerprint" not in identity for identity in identities):
            return  # nothing tells whether such an input has changed
        kept = {k: v for k, v in vars(settings).items() if k not in _NOT_IN_A_CHECKPOINT}
        kept |= {"output": self.output, "staging": self.claim.staging, "study": settings.study}
        # A setting that is not JSON data cannot be compared, so it counts as changed.
        described = json.dumps([identities, kept, __version__], default=lambda _: uuid4().hex)
        self.claim.fingerprint = ownership.digest(described.encode())
        earlier = Claim.read(self.output)
        if earlier is not None and earlier.fingerprint == self.claim.fingerprint:
            resumed = dataclasses.replace(self, claim=dataclasses.replace(self.claim))
            resumed.claim.run = earlier.run
            if resumed.published or resumed.checkpoint() is not None:
                self.claim = resumed.claim

    @property
    def name(self) -> str:
        return self.claim.run

    @property
    def store(self) -> FolderStore:
        return FolderStore(
            self.claim.staged_rows(self.output),
            f"{self.output}/{WORK}/{self.name}/weights",
            ownership.weights_suffix(self.name),
        )

    @property
    def published(self) -> bool:
        return Published.read(self.output).run == self.name

    def checkpoint(self) -> Study | None:
        """The state after the latest scan, if there is one worth carrying on from."""
        with suppress(OSError, ValueError, TypeError, ImportError):
            study: Study = self.store.get(CHECKPOINT)
            published = f"{self.output}/{ownership.weights_folder(self.name)}"
            if (
                study.scans
                and not isinstance(study.state, Stopped)
                and is_intact(self.store.folder, self.store.weights_folder, published)
            ):
                return study
        return None

    def begin(self) -> None:
        """Take the folder over from any earlier run, and clear away what that one left."""
        self._swap.settle()
        earlier, current = Claim.read(self.output), Published.read(self.output).run
        if current != self.name:
            self._require_room(_USUAL_FILES)
        self.claim.replaces = current
        self.claim.write(self.output)
        if earlier is not None and (earlier.run != self.name or current == self.name):
            self._remove_remains(earlier)
        remove_abandoned()  # first, as a temporary output may hold a claim on rows under --staging
        if self.claim.staging is not None:
            remove_orphans(self.claim.staging)

    def require_claim(self) -> None:
        if not self._holds_claim():
            raise CounterpoiseError(
                f"Another run has taken over {self.output}, so this one published nothing."
            )

    def require_not_superseded(self) -> None:
        """Before its first step a run has no claim to lose, and that is no fault."""
        if (
            Claim.read(self.output) is not None
            or Published.read(self.output).run != self.claim.replaces
        ):
            self.require_claim()

    def publish(self, findings: Findings) -> None:
        """Nothing that a reader can see changes until every new file is written."""
        if self._holds_claim():
            self._swap.settle()
        if self.published:
            return
        self.require_claim()
        day = self.run_date if self.dataset is None else self.dataset.day
        rendered, weights = files.render(findings, day), ownership.weights_folder(self.name)
        stamps: dict[str, Any] = {
            "run_id": self.name,
            "run_date": day,
            "files": {name: ownership.digest(content) for name, content in rendered.items()},
        }
        drafts, final = self.store.weights_folder, f"{self.output}/{weights}"
        unmoved = ownership.weight_parts(drafts, self.name)
        stamps["weight_parts"] = len({*unmoved, *ownership.weight_parts(final, self.name)})
        rendered[files.SUMMARY] = files.render_summary(findings, weights, **stamps)
        self._require_room(rendered)
        self._swap.prepare(rendered)
        move_files(unmoved, drafts, final)
        if self.dataset is not None:
            log.info(f"loading the tables in {self.dataset.name}")
            self.dataset.write(self.name, findings, final)
        self.require_claim()
        self._swap.commit(self._require_room(rendered))

    def clean(self) -> None:
        """Remove all that this run made, apart from a result that it published."""
        standing = Claim.read(self.output)
        if self._holds_claim():
            assert standing is not None
            self._swap.settle()
            self._remove_remains(standing)
            remove_work(self.output)
        elif standing is None or standing.run != self.name:  # or a later attempt is using it all
            self._remove_remains(dataclasses.replace(self.claim, replaces=None))
        remove_if_empty([f"{self.output}/{WORK}", *self.made])
        for cleanup in self.cleanups:
            cleanup()

    @property
    def _swap(self) -> Swap:
        return Swap(self.output, f"{WORK}/swap")

    def _holds_claim(self) -> bool:
        standing = Claim.read(self.output)
        return standing is not None and standing.attempt == self.claim.attempt

    def _require_room(self, names: Iterable[str]) -> set[str]:
        return Published.read(self.output).require_room(names, overwrite=self.overwrite)

    def _remove_remains(self, claim: Claim) -> None:
        current = Published.read(self.output).run
        remove_tree(claim.staged_rows(self.output))
        remove_tree(f"{self.output}/{WORK}/{claim.run}")
        if current != claim.run:
            ownership.remove_weights(self.output, claim.run)
        elif claim.replaces not in (None, current):
            ownership.remove_weights(self.output, str(claim.replaces))


@contextmanager
def claimed(run: Run) -> Iterator[None]:
    """Hold the folder for a run in this process. Its checkpoint stays only if it is cut short."""
    with locked(run.output):
        try:
            run.begin()
            yield
        except (KeyboardInterrupt, JobLostError, ServiceError):
            if run.checkpoint() is None:
                run.clean()
            else:
                log.warning(f"Run the same command again to resume from {run.store.folder}.")
            raise
        except BaseException:
            run.clean()
            raise
        run.clean()


@contextmanager
def some_output(settings: StudySettings) -> Iterator[StudySettings]:
    """The settings, with a temporary output folder if they name none."""
    if settings.output is not None:
        yield settings
        return
    with Scratch() as folder:
        yield dataclasses.replace(settings, output=folder)
