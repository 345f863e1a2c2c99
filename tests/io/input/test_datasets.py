"""`paddle.dataset` against Paddle's own readers on miniature archives, and its downloads from a loopback server."""

import hashlib
import http.server
import json
import pickle
import threading
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from input import miniature_datasets as miniature

from fluid_on_torch.io import datasets
from fluid_on_torch.io.datasets import common

CONTENT = b"0123456789" * 1000
MD5 = hashlib.md5(CONTENT).hexdigest()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, and no network beyond loopback."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def loopback_only(url, timeout):
        if not url.startswith("http://127.0.0.1:"):
            raise urllib.error.URLError("offline")
        return opener.open(url, timeout=timeout)

    monkeypatch.setattr(urllib.request, "urlopen", loopback_only)
    monkeypatch.setattr(common, "DATA_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture
def server():
    """Serves `server.bodies` in turn, always announcing the full length."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(self.server.bodies.pop(0))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/files/data.bin"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("case", miniature.CASES, ids=lambda case: case.__name__)
def test_readers_give_paddles_samples(case, monkeypatch):
    if case is miniature.flowers:
        pytest.importorskip("cv2")
    expected = json.loads(Path(miniature.RECORDING).read_text())[case.__name__]
    assert miniature.summarize(case, datasets, monkeypatch.setattr) == expected


def test_voc_pairs_images_with_their_masks(monkeypatch):
    # Paddle's reader fails on Python 3, so there is nothing to record.
    voc, rng = datasets.voc2012, np.random.RandomState(0)
    image, mask = rng.randint(0, 256, (4, 5, 3)), rng.randint(0, 21, (4, 5))
    files = {voc.DATA_FILE.format("a"): miniature.png(image), voc.LABEL_FILE.format("a"): miniature.png(mask)}
    put = miniature.putter(datasets, voc, monkeypatch.setattr)
    put("VOC_", miniature.tar({voc.SET_FILE.format("val"): "a\n", **files}))
    [sample] = voc.val()()
    np.testing.assert_equal(sample, (image, mask))


def test_a_download_is_retried_checked_and_cached(server, cache):
    server.bodies = [CONTENT[:500], CONTENT[::-1], CONTENT]
    for _ in range(2):
        assert common.download(server.url, "things", MD5) == str(cache / "things/data.bin")
    assert [(path.name, path.read_bytes()) for path in (cache / "things").iterdir()] == [("data.bin", CONTENT)]


def test_a_bad_download_leaves_the_cache_as_it_was(server, cache):
    (cache / "things").mkdir(parents=True)
    (cache / "things/mine").write_bytes(b"older")
    server.bodies = [CONTENT[::-1]] * 3
    with pytest.raises(
        RuntimeError, match=f"(?s)what arrived has MD5.*there now has MD5 {hashlib.md5(b'older').hexdigest()}"
    ):
        common.download(server.url, "things", MD5, "mine")
    assert [path.read_bytes() for path in (cache / "things").iterdir()] == [b"older"]


def test_offline_the_error_says_which_file_to_put_where(cache):
    with pytest.raises(RuntimeError) as caught:
        datasets.uci_housing.train()
    for part in (datasets.uci_housing.URL, datasets.uci_housing.MD5, str(cache / "uci_housing/housing.data")):
        assert part in str(caught.value)


@pytest.mark.parametrize("codec", [pickle, json])
def test_split_files_are_shared_between_trainers(codec):
    common.split(lambda: range(10), 3, "part%d", codec.dump)
    shares = [list(common.cluster_files_reader("part*", 2, rank, codec.load)()) for rank in range(2)]
    assert shares == [[0, 1, 2, 3, 7, 8, 9], [4, 5, 6]]


def test_images_are_batched_from_an_archive():
    Path("images.tar").write_bytes(miniature.tar({name: name for name in "abcd"}))
    listing = datasets.image.batch_images_from_tar("images.tar", "train", {"a": 1, "c": 2, "d": 3}, 2)
    batches = [pickle.loads(Path(line).read_bytes()) for line in Path(listing).read_text().splitlines()]
    assert batches == [{"data": [b"a", b"c"], "label": [1, 2]}, {"data": [b"d"], "label": [3]}]
