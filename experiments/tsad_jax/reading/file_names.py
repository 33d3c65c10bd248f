"""What the name of a file says."""

import re
from pathlib import Path


def train_rows_in_name(path: Path) -> int | None:
    """The N of a TSB-AD file name such as `..._tr_N_...`."""
    match = re.search(r"_tr_(\d+)_", path.name)
    return int(match[1]) if match else None


def plain_name(name: str) -> str:
    """A file's name without the suffix of its compression."""
    return re.sub(r"\.(gz|bz2|xz|zip|zst)$", "", name)
