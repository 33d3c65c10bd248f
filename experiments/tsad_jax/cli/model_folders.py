"""Where each machine's model and results are kept."""

import re
from pathlib import Path

from tsad_common.checkpoint import MANIFEST, require_place
from tsad_common.errors import InputError
from tsad_jax.detector import Detector
from tsad_jax.reading.frames import ONE_SERIES
from tsad_jax.result_files import FILES

_RESERVED = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)  # on Windows


def folder_name(machine: str) -> str:
    """A name that is safe as one folder on any system, and is no other machine's."""
    taken = machine.casefold() in ("model", *FILES) or _RESERVED.fullmatch(machine)
    unsafe = r"[^\w .-]|^[. ]|[. ]$" + ("|^." if taken else "")
    return re.sub(unsafe, lambda m: "".join(f"%{byte:02X}" for byte in m[0].encode()), machine)


def model_folder(models: Path, machine: str) -> Path:
    """Where to save a machine's model. A single model that lay above it would hide it."""
    if machine != ONE_SERIES and (models / MANIFEST).exists():
        raise InputError(f"{models} holds a single model. Remove it, or choose another --out.")
    require_place(folder := models / folder_name(machine))
    return folder


def machines_models(folder: Path) -> list[Path]:
    """The models that `folder` holds for several machines; none if it is one model."""
    inner = [] if (folder / MANIFEST).exists() else sorted(folder.glob(f"*/{MANIFEST}"))
    return [manifest.parent for manifest in inner]


def load_model(folder: Path, machine: str = ONE_SERIES) -> Detector:
    """The machine's own model in `folder`, or the one model that is there."""
    own = folder / folder_name(machine)
    if not (own / MANIFEST).exists() and (models := machines_models(folder)):
        subject = f"has no model for {machine!r}" if machine else "is not a model"
        raise InputError(f"{folder} {subject}. It holds models such as {models[0]}.")
    return Detector.load(own)
