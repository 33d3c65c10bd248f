import functools
import hashlib
import http.server
import io
import lzma
import re
import threading
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tsad_jax.benchmark import downloads
from tsad_jax.benchmark.datasets import find_sources


def zipped(member):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        file.writestr(member, "1,2\n")
    return content.getvalue()


LOGIN = b"<!DOCTYPE html>\n<html><body>Please sign in</body></html>\n"
REAL = {download.target: download for files in downloads.DATA_SETS.values() for download in files}
SOUND = {
    "train.csv": b"timestamp_(min),feature_0,feature_1\r\n0.0,,0.5\r\n1.0,1e-05,0.25\r\n",
    "test_label/machine-1-1.txt": b"0\n1\n0\n",
    "interpretation_label/machine-1-1.txt": b"12-20:1,9\n30-41:2\n",
    "TSB-AD-M-Eva.csv": b"file_name\n001_Toy_id_1_Sensor_tr_40_1st_50.csv",
    "TSB-AD-M.zip": zipped("a/b.csv"),
}


class Handler(http.server.SimpleHTTPRequestHandler):
    def copyfile(self, source, output):
        content = source.read()
        output.write(
            content[: content.rindex(b"\n", 0, -1) + 1] if "?cut" in self.path else content
        )


@pytest.fixture
def site(tsad, tmp_path_factory, monkeypatch):
    """Serves the folder `root` on loopback. `offer` makes one file the only data set there is."""
    root = tmp_path_factory.mktemp("site")
    handler = functools.partial(Handler, directory=root)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def offer(download, name):
        url = f"http://127.0.0.1:{server.server_port}/{name}"
        monkeypatch.setattr(downloads, "DATA_SETS", {"toy": [download._replace(url=url)]})

    yield SimpleNamespace(root=root, offer=offer)
    server.shutdown()
    server.server_close()


@pytest.fixture
def publish(site):
    """Offers a zip file with a checksum."""
    root = site.root

    def run(member="a/b.csv", sha256=None, name="set.zip"):
        (root / "set.zip").write_bytes(zipped(member))
        sha256 = sha256 or hashlib.sha256((root / "set.zip").read_bytes()).hexdigest()
        site.offer(downloads.Download("", name, sha256), name)
        return root / "set.zip"

    return run


def files_here():
    return [path for path in Path().rglob("*") if path.is_file()]


def test_a_download_is_unpacked_with_progress_and_not_repeated(publish):
    served, seen = publish(), []
    folder = downloads.get("TOY", Path("data"), lambda *done: seen.append(done))
    assert (folder / "set/a/b.csv").read_text() == "1,2\n" and seen[-1] == (1000, 1000)
    served.unlink()
    assert downloads.get("toy", Path("data")) == folder


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"member": "../outside.csv"}, "outside its folder"),
        ({"sha256": "0" * 64}, "does not match"),
        ({"name": "absent.zip"}, "404"),
    ],
)
def test_a_bad_download_leaves_nothing(tsad, publish, options, message):
    publish(**options)
    result = tsad("data", "get", "toy")
    assert result.status == 2 and message in result.err
    assert not files_here()


@pytest.mark.parametrize("target", SOUND)
def test_without_a_checksum_only_data_is_kept_and_a_kept_login_page_heals(tsad, site, target):
    site.offer(REAL[target], "file")
    served, kept = site.root / "file", Path("data/toy", target)
    for reply in (LOGIN, LOGIN.replace(b"\n", b""), b'{"error": "sign in"}', b""):
        served.write_bytes(reply)
        result = tsad("data", "get", "toy")
        assert result.status == 2 and "login page" in result.err and not files_here()

    kept.write_bytes(LOGIN)
    served.write_bytes(SOUND[target])
    assert tsad("data", "get", "toy").status == 0 and kept.read_bytes() == SOUND[target]
    served.unlink()
    assert tsad("data", "get", "toy").status == 0


@pytest.mark.parametrize(("name", "size"), [("file?cut", None), ("file", -10)])
def test_a_reply_that_is_cut_off_is_not_kept(tsad, site, name, size):
    """First the connection ends after a whole line; then a proxy passes on a part as the whole."""
    (site.root / "file").write_bytes(SOUND["train.csv"][:size])
    site.offer(REAL["train.csv"], name)
    assert tsad("data", "get", "toy").status == 2 and not files_here()


def test_every_address_on_github_names_a_commit():
    loose = [x.target for x in REAL.values() if not re.search("/[0-9a-f]{40}/", x.url)]
    assert loose == ["TSB-AD-M.zip"]


def test_the_publishers_smd_files_have_our_checksums_and_pass_our_checks(shared_data, tmp_path):
    paths = list((shared_data / "smd").glob("*/machine-1-3.*"))
    for path in paths:
        download = REAL[f"{path.parent.name}/{path.name.removesuffix('.xz')}"]
        content = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        (tmp_path / "file").write_bytes(content)
        assert hashlib.sha256(content).hexdigest() == download.sha256
        assert download.check(tmp_path / "file") is None
    assert len(paths) == 4


def test_swat_and_the_synthetic_suite(tsad, publish):
    publish()
    assert "permission" in tsad("data", "get", "swat").err
    assert tsad("data", "get", "synthetic").status == 0
    sources = find_sources([Path("data")])
    assert len(sources) == 6 and len(sources[0].load().causes) == 10
