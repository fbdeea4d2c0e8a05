"""Which files in an output folder are an earlier result's, and so ours to replace or remove.

A summary is only a file that anyone may have edited. A name in it counts if it has the form of one
of our names, and the file's content is what the summary says was written.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from counterpoise.errors import InputError
from counterpoise.files import (
    exists,
    is_local,
    names_under,
    read_bytes,
    remove_files,
    remove_if_empty,
)

SUMMARY = "summary.json"
RUN_ID = re.compile(r"[0-9a-f]{12}")
FILE_NAME = re.compile(r"\w[\w-]*\.(?:csv|html|json|parquet)")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_record(location: str) -> dict[str, Any]:
    """A JSON object, or an empty one if the file is missing or holds anything else."""
    try:
        record = json.loads(read_bytes(location) or b"")
    except ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def run_id(value: Any) -> str | None:
    return value if isinstance(value, str) and RUN_ID.fullmatch(value) else None


@dataclass
class Published:
    """The result that a folder holds. `run` is None if it holds none."""

    folder: str
    run: str | None = None
    digests: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: str) -> "Published":
        summary = read_record(f"{folder}/{SUMMARY}")
        run, digests = run_id(summary.get("run_id")), summary.get("files")
        if run is None or not isinstance(digests, dict):
            return cls(folder)
        return cls(folder, run, {k: v for k, v in digests.items() if FILE_NAME.fullmatch(k)})

    def unchanged_files(self) -> set[str]:
        """Those still as they were written."""
        unchanged = {
            name
            for name, written in self.digests.items()
            if (content := read_bytes(f"{self.folder}/{name}")) is not None
            and digest(content) == written
        }
        return unchanged | {SUMMARY} if self.run else unchanged

    def require_room(self, names: Iterable[str], *, overwrite: bool) -> set[str]:
        """Refuse to write these names over anything but our own files, which this returns."""
        if self.run and not overwrite:
            raise InputError(
                f"{self.folder} already holds a result. Pass --overwrite to replace it."
            )
        ours = self.unchanged_files()
        for name in sorted(set(names) - ours):
            if exists(f"{self.folder}/{name}"):
                why = "was changed after it was written" if name in self.digests else "is not ours"
                raise InputError(
                    f"{self.folder}/{name} {why}, and this run would replace it. Move it away, or "
                    "choose another --output."
                )
        return ours


def weights_folder(run: str) -> str:
    return f"weights-{run}"


def weights_suffix(run: str) -> str:
    """Every part's name has the run's id in it, which tells it from a file that a user added."""
    return f"-{run}.parquet"


def weight_parts(folder: str, run: str) -> list[str]:
    part = re.compile(rf"part-[^/]+{re.escape(weights_suffix(run))}")
    return list(filter(part.fullmatch, names_under(folder)))


def remove_weights(output: str, run: str) -> None:
    folder = f"{output}/{weights_folder(run)}"
    if not is_local(folder) or (os.path.isdir(folder) and not os.path.islink(folder)):
        remove_files(weight_parts(folder, run), folder)
        remove_if_empty([folder])
