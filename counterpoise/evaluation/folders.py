"""The output folder of `simulate`, `evaluate` or `power`, which a marker file shows is theirs."""

import json
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from pyarrow import fs

from counterpoise.errors import InputError
from counterpoise.files import locate, read_bytes, remove_files, write_bytes

_MARKS = {"settings", "input", "version"}


@dataclass
class Folder:
    """A folder, on a disk or in a bucket, that is empty or holds one command's files."""

    location: str

    def marked(self, marker: str) -> Any:
        """The marker's content, or None if the folder is empty. Any other folder is refused."""
        filesystem, path = locate(self.location)
        if filesystem.get_file_info(path).is_file:
            raise InputError(f"--output {self.location} is a file, not a folder.")
        names = self.names("[!.]*")
        content = self.read_json(marker) if marker in names else None
        if names and not (isinstance(content, dict) and content.keys() >= _MARKS):
            raise InputError(
                f"{self.location} holds other files, such as {names[0]}. Choose an empty folder."
            )
        return content

    def names(self, pattern: str) -> list[str]:
        filesystem, path = locate(self.location)
        entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return sorted(e.base_name for e in entries if fnmatchcase(e.base_name, pattern))

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(read_bytes(f"{self.location}/{name}") or b"")
        except ValueError as error:
            raise InputError(f"{self.location}/{name} is damaged ({error}): remove it.") from None

    def write_json(self, name: str, content: Any) -> None:
        text = json.dumps(content, indent=1, allow_nan=False) + "\n"
        write_bytes(f"{self.location}/{name}", text.encode())

    def remove(self, *patterns: str) -> None:
        remove_files([name for pattern in patterns for name in self.names(pattern)], self.location)
