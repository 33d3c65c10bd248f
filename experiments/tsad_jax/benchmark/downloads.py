"""`tsad data get`: public data sets, from their publishers."""

import dataclasses
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

import pooch

from tsad_common.errors import InputError
from tsad_common.files import replacing
from tsad_common.training import Progress
from tsad_common.validation import refuse_unknown
from tsad_jax.benchmark.datasets import SMD_FOLDERS
from tsad_jax.benchmark.download_checks import Check, lines_like, table, zipped
from tsad_jax.synthetic import write_suite


class Download(NamedTuple):
    """A file that goes to `target` in the data set's folder; a zip file is unpacked there.

    It must have the checksum `sha256` if that is known, and else pass the `check`.
    """

    url: str
    target: str
    sha256: str | None = None
    check: Check = table


_SUMS = Path(__file__).with_name("checksums.txt").read_text("ascii").splitlines()
_SHA256 = {path: digest for digest, path in map(str.split, _SUMS)}
_GITHUB = {
    "tsb-ad-m": "TheDatumOrg/TSB-AD/e7527d853dc44634bc31fc9d2432d4abbcd7b087/Datasets/File_List",
    "smd": "NetManAIOps/OmniAnomaly/7fb0e0acf89ea49908896bcc9f9e80fcfff6baf4/ServerMachineDataset",
    "psm": "eBay/RANSynCoders/948e61eb579815ff2a6bce721332d8220d59ca47/data",
    "skab": "waico/SKAB/b2c0d46c2971dcbfe71e26087b6d231998bb91c2/data",
}


def _github(name: str, target: str, check: Check = table) -> Download:
    url = f"https://raw.githubusercontent.com/{_GITHUB[name]}/{target}"
    return Download(url, target, _SHA256.get(f"{name}/{target}"), check)


_MACHINES = [f"machine-{g}-{i + 1}.txt" for g, n in ((1, 8), (2, 9), (3, 11)) for i in range(n)]
_FILE_LIST, _CAUSES = lines_like(rb"file_name|\w+\.csv"), lines_like(rb"\d+-\d+:[\d,]+")

DATA_SETS = {
    "tsb-ad-m": [
        Download("https://www.thedatum.org/datasets/TSB-AD-M.zip", "TSB-AD-M.zip", check=zipped),
        *(_github("tsb-ad-m", f"TSB-AD-M-{part}.csv", _FILE_LIST) for part in ("Eva", "Tuning")),
    ],
    "smd": [
        _github("smd", f"{part}/{name}", _CAUSES if part == "interpretation_label" else table)
        for part in SMD_FOLDERS
        for name in _MACHINES
    ],
    "psm": [_github("psm", name) for name in ("train.csv", "test.csv", "test_label.csv")],
    "skab": [_github("skab", x.removeprefix("skab/")) for x in _SHA256 if x.startswith("skab/")],
}

_LARGEST_UNPACKED = 20e9
_BYTES_TO_A_READ = 1 << 16


def get(name: str, out: Path, progress: Progress | None = None) -> Path:
    """Put the data set `name` in a folder of its own in `out`. Finished files are kept."""
    name = name.lower().replace("_", "-")
    refuse_unknown("data set", [name], [*DATA_SETS, "swat", "synthetic"])
    if name == "swat":
        raise InputError(
            "SWaT needs its owners' permission. Ask iTrust, Singapore University of Technology and "
            "Design, through the data set request form at itrust.sutd.edu.sg. Then give tsad bench "
            "the folder that holds SWaT_Dataset_Normal_v1 and SWaT_Dataset_Attack_v0."
        )
    folder = out / name
    if name == "synthetic":
        write_suite(folder)
    pooch.get_logger().setLevel("WARNING")
    for done, download in enumerate(downloads := DATA_SETS.get(name, [])):
        _retrieve(
            download, path := folder / download.target, _Meter(progress, done, len(downloads))
        )
        if path.suffix == ".zip" and not path.with_suffix("").exists():
            _unpack(path, path.with_suffix(""))
    return folder


def _retrieve(download: Download, path: Path, meter: _Meter) -> None:
    """Make `path` the publisher's file. What is there is replaced only by a sound reply."""
    url, _, sha256, check = download
    if sha256 is None and path.is_file() and check(path) is None:
        return
    fetch = pooch.HTTPDownloader(progressbar=meter, chunk_size=_BYTES_TO_A_READ)
    try:
        if sha256 is not None:
            pooch.retrieve(url, sha256, path.name, path.parent, downloader=fetch)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:  # `retrieve` would keep any reply
            fetch(url, scratch, None)
            if fault := check(scratch):
                raise ValueError(f"The reply was not kept: {fault}.")
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot get {url}. {error} Check that a browser can open it, and run this again."
        ) from error


def _unpack(archive: Path, folder: Path) -> None:
    """The folder appears whole or not at all."""
    try:
        with (
            zipfile.ZipFile(archive) as file,
            tempfile.TemporaryDirectory(dir=folder.parent) as own,
        ):
            for name in file.namelist():
                if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
                    raise zipfile.BadZipFile(f"{name!r} lies outside its folder")
            if sum(member.file_size for member in file.infolist()) > _LARGEST_UNPACKED:
                raise zipfile.BadZipFile("it is far larger than the data set")
            wanted = [n for n in file.namelist() if PurePosixPath(n).parts[0] != "__MACOSX"]
            file.extractall(Path(own, "files"), wanted)
            shutil.move(Path(own, "files"), folder)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        archive.unlink()
        raise InputError(f"{archive.name} was not unpacked: {error}. Try again later.") from error


@dataclasses.dataclass
class _Meter:
    """The part of tqdm that Pooch calls. It reports thousandths of all files."""

    progress: Progress | None
    done: int
    files: int
    total: int = 0
    received: int = 0

    def update(self, size: int) -> None:
        self.received += size
        if self.progress is not None:
            share = min(self.received / self.total, 1) if self.total else 0
            self.progress(int(1000 * (self.done + share) / self.files), 1000)

    def reset(self) -> None:
        self.received = 0

    def close(self) -> None:
        pass
