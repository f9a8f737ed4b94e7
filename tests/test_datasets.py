"""Stored datasets, the synthetic one, and downloads from a server on this machine."""

import hashlib
import http.server
import io
import json
import struct
import sys
import threading
import time
import tracemalloc
import zipfile
import zlib
from pathlib import Path
from unittest import mock

import inflate64
import numpy as np
import pytest
import torch
from helpers import make_dataset, random_events, save_dataset

from utils.data import datasets, download
from utils.data.archives import unpack
from utils.data.catalog import load_dataset
from utils.data.events import pair_key
from utils.data.synthetic import synthetic_dataset
from utils.errors import DiffDyGError
from utils.version import VERSION

DATASET = make_dataset(random_events(start=1.7e12 + 0.25), name="reddit")
RECORD, FILE = "/api/records/7213796", "/records/7213796/files/reddit.zip?download=1"
CUT = 100_000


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
def reddit_files():
    return {f"reddit/{file.name}": file.read_bytes() for file in save_dataset(DATASET, "origin").iterdir()}


@pytest.fixture
def reddit_zip(reddit_files):
    raw = np.random.default_rng(0).bytes(2 * CUT)
    extra = {"__MACOSX/reddit/._ml_reddit.csv": b"junk", "../outside.txt": b"junk", "reddit/reddit.csv": raw}
    return archive(extra | reddit_files)


@pytest.fixture
def server(monkeypatch, reddit_zip):
    class Handler(http.server.BaseHTTPRequestHandler):
        content = published = reddit_zip
        cut_at, honours_ranges = None, True
        refusals, requests = {}, []

        def do_GET(self):
            self.requests.append(self.headers)
            if self.refusals.get(self.path):
                self.answer(*self.refusals[self.path].pop(0))
            elif self.path == RECORD:
                files = [{"key": "reddit.zip", "checksum": f"md5:{hashlib.md5(self.published).hexdigest()}"}]
                self.answer(200, {}, json.dumps({"files": files}).encode())
            elif not self.path.endswith((FILE, "/myket.csv")):
                self.answer(404, {})
            elif self.honours_ranges and self.headers["Range"]:
                start, size = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-")), len(self.content)
                if start < size:
                    self.answer(206, {"Content-Range": f"bytes {start}-{size - 1}/{size}"}, self.content[start:])
                else:
                    self.answer(416, {"Content-Range": f"bytes */{size}"})
            else:
                self.answer(200, {}, self.content)

        def answer(self, status, headers, body=b""):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body[: self.cut_at])

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, kwargs={"poll_interval": 0.01}).start()
        monkeypatch.setenv("DIFFDYG_MIRROR", f"http://127.0.0.1:{running.server_port}")
        yield Handler
        running.shutdown()


@pytest.fixture
def waits(monkeypatch):
    """The seconds that would have been slept."""
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


def left_in_data():
    return [path.name for path in Path("data").iterdir() if path.suffix != ".lock"]


def test_a_missing_benchmark_is_downloaded_once_in_our_name(server, reddit_zip):
    with pytest.raises(NotImplementedError):
        zipfile.ZipFile(io.BytesIO(reddit_zip)).read("reddit/ml_reddit.csv")
    assert load().fingerprint == load().fingerprint == DATASET.fingerprint
    assert [(request["User-Agent"], request["Accept-Encoding"]) for request in server.requests] == [
        (f"diffdyg/{VERSION}", "identity")
    ] * 2
    assert left_in_data() == ["reddit"]
    assert sorted(path.name for path in Path("data/reddit").iterdir()) == [
        "ml_reddit.csv",
        "ml_reddit.npy",
        "ml_reddit_node.npy",
    ]
    assert not list(Path().rglob("outside.txt"))


def test_a_terminal_shows_the_progress_of_both_steps(server, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    load()
    shown = capsys.readouterr().err
    assert "Downloading: 100%" in shown
    assert "Unpacking: 100%" in shown


def test_a_busy_server_is_asked_again_when_it_says(server, waits, capsys):
    server.refusals[RECORD] = [(504, {}), (502, {}), (429, {"Retry-After": 7})]
    server.refusals[FILE] = [(429, {"Retry-After": 60}), (503, {"Retry-After": 5})]
    assert load().fingerprint == DATASET.fingerprint
    assert waits == [2, 7, 60, 5]
    assert "The server answered 429. Asking again in 60 s." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("answers", "cause", "asked"),
    [
        ([(503, {})] * 20, "503 Server Error", 7),
        ([(403, {})] * 20, "403 Client Error", 1),
        ([(200, {}, b"<html>")], "not the expected one", 1),
        ([(200, {}, b"[]")], "not the expected one", 1),
        ([(200, {}, b'{"files": []}')], "not the expected one .'reddit.zip'", 1),
    ],
)
def test_a_refusal_or_a_strange_answer_is_named(server, waits, answers, cause, asked):
    server.refusals[RECORD] = list(answers)
    with pytest.raises(DiffDyGError, match=cause):
        load()
    assert len(server.requests) == asked


@pytest.mark.parametrize("meanwhile", ["nothing", "ranges are ignored", "the file changed", "the file shrank"])
def test_a_cut_download_is_continued(server, reddit_files, meanwhile):
    server.cut_at = CUT
    with pytest.raises(DiffDyGError, match=r"was cut off.*continues from there"):
        load()
    assert left_in_data() == ["reddit.zip.partial"]
    kept = Path("data/reddit.zip.partial").stat().st_size
    assert 0 < kept <= CUT

    server.cut_at, server.honours_ranges, server.requests = None, meanwhile != "ranges are ignored", []
    replaced = meanwhile.startswith("the file")
    if replaced:
        raw = np.random.default_rng(1).bytes(2 * CUT if meanwhile == "the file changed" else 1)
        server.content = server.published = archive({"reddit/reddit.csv": raw, **reddit_files})
    assert load().fingerprint == DATASET.fingerprint
    assert [request["Range"] for request in server.requests] == [None, f"bytes={kept}-"] + [None, None] * replaced
    assert left_in_data() == ["reddit"]


def test_a_failure_while_unpacking_keeps_the_download(server, reddit_zip):
    with mock.patch.object(download, "unpack", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        load()
    assert load().fingerprint == DATASET.fingerprint
    assert [request["Range"] for request in server.requests[2:]] == [None, f"bytes={len(reddit_zip)}-"]


def test_a_wrong_download_leaves_nothing_and_can_be_retried(server, reddit_zip):
    server.content = reddit_zip[:-1] + b"x"
    with pytest.raises(DiffDyGError, match="its checksum"):
        load()
    assert left_in_data() == []
    server.content = reddit_zip
    assert load().fingerprint == DATASET.fingerprint


def test_offline_the_error_names_the_file_and_its_place(reddit_zip, waits):
    with pytest.raises(
        DiffDyGError, match=r"cannot be reached.*files/reddit.zip\?download=1 and save it as data/reddit.zip"
    ):
        load()
    assert waits == []
    for content, message in ((reddit_zip[:2000], "damaged or incomplete"), (archive({"a": b"a"}), "not hold ml_")):
        Path("data/reddit.zip").write_bytes(content)
        with pytest.raises(DiffDyGError, match=message):
            load()
    Path("data/reddit.zip").write_bytes(reddit_zip)
    assert load().fingerprint == DATASET.fingerprint
    assert Path("data/reddit.zip").read_bytes() == reddit_zip


def plain_archive(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as opened:
        for name, member in members.items():
            opened.writestr(name, member)
    return content.getvalue()


@pytest.mark.parametrize("pack", [archive, plain_archive])
def test_a_changed_byte_in_a_member_is_noticed(pack):
    packed = pack({"a": np.random.default_rng(0).bytes(5000)})
    for place in (31, 2500):  # in the first block's header, and in bytes that only the CRC covers
        Path("a.zip").write_bytes(packed[:place] + bytes([packed[place] ^ 0b110]) + packed[place + 1 :])
        with pytest.raises(DiffDyGError, match="damaged or incomplete"):
            unpack(Path("a.zip"), [Path("a")])


@pytest.mark.parametrize("pack", [archive, plain_archive])
def test_a_member_is_never_held_in_memory(pack):
    content = np.random.default_rng(0).bytes(2**23)
    Path("a.zip").write_bytes(pack({"a": content}))
    tracemalloc.start()
    unpack(Path("a.zip"), [Path("a")])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert Path("a").read_bytes() == content
    assert peak < len(content) * 0.75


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
