import functools
import hashlib
import http.server
import threading
import zipfile
from pathlib import Path

import pytest

from tsad_jax.benchmark import downloads
from tsad_jax.benchmark.datasets import find_sources


@pytest.fixture
def publish(tsad, tmp_path_factory, monkeypatch):
    """Serves a zip file on loopback, as the only data set there is."""
    root = tmp_path_factory.mktemp("site")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def run(member="a/b.csv", sha256=None, name="set.zip"):
        with zipfile.ZipFile(root / "set.zip", "w") as file:
            file.writestr(member, "1,2\n")
        sha256 = sha256 or hashlib.sha256((root / "set.zip").read_bytes()).hexdigest()
        url = f"http://127.0.0.1:{server.server_port}/{name}"
        monkeypatch.setattr(
            downloads, "DATA_SETS", {"toy": [downloads.Download(url, name, sha256)]}
        )
        return root / "set.zip"

    yield run
    server.shutdown()
    server.server_close()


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
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_swat_and_the_synthetic_suite(tsad, publish):
    publish()
    assert "permission" in tsad("data", "get", "swat").err
    assert tsad("data", "get", "synthetic").status == 0
    sources = find_sources([Path("data")])
    assert len(sources) == 6 and len(sources[0].load().causes) == 10
