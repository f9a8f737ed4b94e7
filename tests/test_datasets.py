"""Stored datasets, the synthetic one, and downloads from a server on this machine."""

import hashlib
import http.server
import io
import json
import struct
import threading
import zipfile
import zlib
from pathlib import Path

import inflate64
import numpy as np
import pytest
import torch
from helpers import make_dataset, random_events, save_dataset

from utils.data import datasets, download
from utils.data.catalog import load_dataset
from utils.data.events import pair_key
from utils.data.synthetic import synthetic_dataset
from utils.errors import DiffDyGError

DATASET = make_dataset(random_events(start=1.7e12 + 0.25), name="reddit")


def load(name="reddit"):
    return load_dataset(name, Path("data"), Path("out"))


def test_files_load_exactly_with_any_width_and_edge_order(monkeypatch):
    monkeypatch.setattr(datasets, "_CELLS_PER_READ", 3000)
    dataset = make_dataset(DATASET.events, name="wide", node_width=300, edge_width=200)
    dataset.edge_features[:, 150:], dataset.edge_features[:100, 40:] = 0, 0
    folder = save_dataset(dataset, "data")
    loaded = load("wide")
    assert torch.equal(loaded.events.time, dataset.events.time)
    assert torch.equal(loaded.node_features, dataset.node_features)
    assert torch.equal(loaded.edge_features, dataset.edge_features[:, :150])

    header, *rows = (folder / "ml_wide.csv").read_text().splitlines()
    (folder / "ml_wide.csv").write_text(
        "\n".join([header, *(f"{row.rpartition(',')[0]},{300 - k}" for k, row in enumerate(rows))])
    )
    np.save(folder / "ml_wide.npy", dataset.edge_features[[0, *range(300, 0, -1)]])
    assert load("wide").fingerprint == loaded.fingerprint


def test_synthetic_is_seeded_and_drift_breaks_its_communities_and_repeats():
    assert synthetic_dataset().fingerprint == synthetic_dataset().fingerprint
    late = []
    for drift in (0, 1):
        dataset = synthetic_dataset(drift)
        events, community = dataset.events, dataset.node_features.argmax(1)
        new = np.unique(pair_key(events.src, events.dst), return_index=True)[1] >= 5000
        late.append(((community[events.src] == community[events.dst])[5000:].float().mean(), 1 - new.sum() / 1000))
    assert late[0][0] > 0.6 > 0.3 > late[1][0]
    assert late[0][1] > late[1][1] + 0.2
    assert 0.03 < dataset.labels.mean() < 0.3


def archive(members):
    """A zip whose members use Deflate64, as reddit's do. zipfile cannot write that, so this lays out the format."""
    body = directory = b""
    for name, content in members.items():
        deflater = inflate64.Deflater()
        packed = deflater.deflate(content) + deflater.flush()
        fields = struct.pack("<5H3I2H", 21, 0, 9, 0, 33, zlib.crc32(content), len(packed), len(content), len(name), 0)
        directory += b"PK\1\2\x15\0" + fields + struct.pack("<3H2I", 0, 0, 0, 0, len(body)) + name.encode()
        body += b"PK\3\4" + fields + name.encode() + packed
    return (
        body
        + directory
        + b"PK\5\6"
        + struct.pack("<4H2IH", 0, 0, len(members), len(members), len(directory), len(body), 0)
    )


@pytest.fixture
def reddit_zip():
    files = {f"reddit/{file.name}": file.read_bytes() for file in save_dataset(DATASET, "origin").iterdir()}
    return archive({"__MACOSX/reddit/._ml_reddit.csv": b"junk", "../outside.txt": b"junk", **files})


@pytest.fixture
def server(monkeypatch, reddit_zip):
    class Handler(http.server.BaseHTTPRequestHandler):
        content, sent, requests = reddit_zip, None, 0

        def do_GET(self):
            Handler.requests += 1
            listing = {"files": [{"key": "reddit.zip", "checksum": f"md5:{hashlib.md5(reddit_zip).hexdigest()}"}]}
            is_listing = self.path == "/api/records/7213796"
            known = is_listing or self.path.endswith(("/records/7213796/files/reddit.zip?download=1", "/myket.csv"))
            body = json.dumps(listing).encode() if is_listing else self.content
            self.send_response(200 if known else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if is_listing else body[: self.sent])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, kwargs={"poll_interval": 0.01}).start()
        monkeypatch.setenv("DIFFDYG_MIRROR", f"http://127.0.0.1:{running.server_port}")
        yield Handler
        running.shutdown()


def test_a_missing_benchmark_is_downloaded_once(server, reddit_zip):
    with pytest.raises(NotImplementedError):
        zipfile.ZipFile(io.BytesIO(reddit_zip)).read("reddit/ml_reddit.csv")
    assert load().fingerprint == load().fingerprint == DATASET.fingerprint
    assert server.requests == 2
    assert sorted(path.name for path in Path("data/reddit").iterdir()) == [
        "ml_reddit.csv",
        "ml_reddit.npy",
        "ml_reddit_node.npy",
    ]
    assert not list(Path().rglob("outside.txt"))


def test_a_bad_download_leaves_nothing_and_can_be_retried(server, reddit_zip):
    for content, sent, message in ((reddit_zip, 900, "was cut off"), (reddit_zip[:-1] + b"x", None, "its checksum")):
        server.content, server.sent = content, sent
        with pytest.raises(DiffDyGError, match=message):
            load()
        assert [path for path in Path("data").iterdir() if path.suffix != ".lock"] == []
    server.content = reddit_zip
    assert load().fingerprint == DATASET.fingerprint


def test_offline_the_error_names_the_file_and_its_place(reddit_zip):
    with pytest.raises(
        DiffDyGError, match=r"cannot be reached.*files/reddit.zip\?download=1 and save it as data/reddit.zip"
    ):
        load()
    Path("data/reddit.zip").write_bytes(reddit_zip[:2000])
    with pytest.raises(DiffDyGError, match="damaged or incomplete"):
        load()
    Path("data/reddit.zip").write_bytes(reddit_zip)
    assert load().fingerprint == DATASET.fingerprint


def test_with_a_read_only_data_folder_downloads_go_beside_the_outputs(server):
    Path("data").mkdir(mode=0o555)
    assert load().folder == Path("out/processed_data/reddit")
    assert not any(Path("data").iterdir())


def test_myket_comes_as_a_raw_file(server, monkeypatch):
    server.content = b"user_id,item_id,timestamp,state_label,features\n0,0,1.5,0,7,8\n1,1,2,1,9,10\n"
    with pytest.raises(DiffDyGError, match="its checksum"):
        load("myket")
    monkeypatch.setattr(download, "MYKET_BLOB_ID", "5ba42fd6c72c9e10e5713c97a5b28642469e3055")  # from git hash-object
    myket = load("myket")
    assert (myket.events.src.tolist(), myket.events.dst.tolist(), myket.labels.tolist()) == ([1, 2], [3, 4], [0, 1])
    assert myket.edge_features.tolist() == [[0, 0], [7, 8], [9, 10]]
