"""The record by which a folder's results are told from a user's files, and from edited results."""

import dataclasses
from pathlib import Path
from typing import Self

import msgspec

from tsad_common.files import checksum
from tsad_jax.outputs.unrecorded import looks_like_ours, machine_folders

RECORD = ".tsad-results.json"


@dataclasses.dataclass
class Record:
    """What was written into one folder.

    Attributes:
        files: By each file's name, the checksums that it had after and before the last change.
            Both count, so that a change that was killed halfway leaves nothing unknown.
        machines: The folders in this one that hold the results of its machines.
    """

    files: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    machines: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, folder: Path) -> Self:
        """The record in `folder`; an empty one if there is none that can be read."""
        try:
            return msgspec.json.decode((folder / RECORD).read_bytes(), type=cls)
        except OSError, msgspec.DecodeError:
            return cls()

    def write(self, path: Path) -> None:
        path.write_bytes(msgspec.json.encode(self, order="sorted"))


def is_ours(path: Path) -> bool:
    """Whether `path` is a file of results that nobody has changed."""
    if path.is_symlink() or not path.is_file():
        return False
    known = Record.of(path.parent).files.get(path.name)
    return checksum(path) in known if known else looks_like_ours(path)


def earlier_machines(out: Path) -> list[str]:
    """The folders in `out` to which the last run there wrote the results of its machines."""
    record = Record.of(out)
    named = record.machines if "events.csv" in record.files else machine_folders(out)
    return sorted({path.name for path in out.glob("*/")}.intersection(named))
