"""Who is writing to an output folder.

On a disk a process holds a lock, which the system releases if it dies, and a second run is refused.
A bucket and Windows have no such lock, and a job on a cluster has no process to hold one. So every
run also writes a claim. The latest claim stands, and a run that finds its own gone stops without
publishing.
"""

import dataclasses
import json
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pyarrow import fs

from counterpoise.errors import CounterpoiseError, InputError
from counterpoise.files import (
    is_local,
    locate,
    remove_files,
    remove_if_empty,
    remove_tree,
    write_bytes,
    writing,
)
from counterpoise.output.ownership import RUN_ID, read_record, run_id
from counterpoise.scan.scratch import FolderLock

WORK = ".counterpoise"  # in the output folder, while a run is under way or after a kill
_STAGING = f"{WORK}-staging-"
_OWNER = "owner.json"  # among the rows under --staging: where their claim is
_CLAIM_FILES = re.compile(r"claim\.json|\.claim\.json\.[0-9a-f]{32}")  # and its drafts


@dataclass
class Claim:
    """Which run, and which attempt at it, is writing to a folder."""

    run: str  # the same for every attempt that carries on from a checkpoint
    attempt: str
    fingerprint: str  # of the input, the settings and the version
    staging: str | None  # the folder that --staging named
    replaces: str | None  # the run whose result the folder held

    @classmethod
    def read(cls, output: str) -> "Claim | None":
        record = read_record(f"{output}/{WORK}/claim.json")
        if record.keys() != {f.name for f in dataclasses.fields(cls)} or not run_id(record["run"]):
            return None
        record["replaces"] = run_id(record["replaces"])
        return cls(**record)

    def write(self, output: str) -> None:
        write_bytes(f"{output}/{WORK}/claim.json", json.dumps(vars(self)).encode())
        if self.staging is not None:
            folder = self.staged_rows(output)
            if is_local(folder):
                with writing(folder):
                    os.makedirs(folder, mode=0o700, exist_ok=True)
            owner = {"output": output, "host": _host(output)}
            write_bytes(f"{folder}/{_OWNER}", json.dumps(owner).encode())

    def staged_rows(self, output: str) -> str:
        """The last part is always of our making, so removing it can harm nothing of the user's."""
        if self.staging is None:
            return f"{output}/{WORK}/{self.run}/staging"
        return f"{self.staging}/{_STAGING}{self.run}"


def remove_work(output: str) -> None:
    """Remove what runs keep in `WORK`, the claim last. Anything else there is the user's."""
    work = f"{output}/{WORK}"
    names = _children(work)
    for name in filter(RUN_ID.fullmatch, names):
        remove_tree(f"{work}/{name}")
    remove_files(filter(_CLAIM_FILES.fullmatch, names), work)


def remove_orphans(staging: str) -> None:
    """Remove the staged rows that no run can resume from, because their claim is gone."""
    for name in _children(staging):
        if name.startswith(_STAGING) and (run := run_id(name.removeprefix(_STAGING))):
            with suppress(OSError, CounterpoiseError):  # they may be another user's
                if _is_orphan(f"{staging}/{name}", run):
                    remove_tree(f"{staging}/{name}")


def _is_orphan(rows: str, run: str) -> bool:
    owner = read_record(f"{rows}/{_OWNER}")
    output = owner.get("output")
    if not isinstance(output, str) or owner.get("host") != _host(output):
        return False
    claim = Claim.read(output)
    return claim is None or claim.run != run


def _host(output: str) -> str | None:
    """A folder on a disk can be looked at only from its own machine."""
    return socket.gethostname() if is_local(output) else None


def _children(folder: str) -> list[str]:
    filesystem, path = locate(folder)
    return [info.base_name for info in filesystem.get_file_info(fs.FileSelector(path, True))]


def missing_folders(flag: str, location: str) -> list[str]:
    """The folders that writing to `location` would make, the deepest first."""
    if not is_local(location):
        return []
    chain = [Path(location), *Path(location).parents]
    missing = [str(path) for path in chain if not os.path.lexists(path)]
    if not (found := chain[len(missing)]).is_dir():
        raise InputError(f"{flag} must be a folder, but {found} is a file.")
    return missing


@contextmanager
def locked(output: str) -> Iterator[None]:
    """Keep other processes out of a folder on a disk. If it is made for nothing, it is removed."""
    if not is_local(output):
        yield
        return
    made = missing_folders("--output", output)
    with writing(output):
        os.makedirs(output, exist_ok=True)
        try:
            lock = FolderLock(output)
        except BlockingIOError:
            raise InputError(
                f"Another run is writing to {output}. Wait for it, or choose another --output."
            ) from None
    try:
        yield
    finally:
        remove_if_empty(made)
        lock.release()
