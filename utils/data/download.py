"""Fetching the benchmark datasets from where their authors publish them."""

import hashlib
import os
import sys
from pathlib import Path, PurePosixPath

import numpy as np
from filelock import FileLock

from utils.data.datasets import processed_files, read_dyglib_raw, write_dataset
from utils.errors import DiffDyGError
from utils.files import staged_folder

BIPARTITE = ("wikipedia", "reddit", "mooc", "lastfm", "myket")
BENCHMARKS = (
    *BIPARTITE, "enron", "SocialEvo", "uci", "Flights", "CanParl", "USLegis", "UNtrade", "UNvote", "Contacts",
)  # fmt: skip

_RECORD = "7213796"
_MYKET_PATH = "yule-BUAA/DyGLib/3aacc36b94b8d2d8293d70a74fdf6d39089b4163/DG_data/myket/myket.csv"
# No checksum is published for myket. This is the file's Git object id in that commit.
MYKET_BLOB_ID = "1d71af9b12da24e1444a9351153765533c2b65ed"
_TIMEOUT_SECONDS = 30


def download_benchmark(name: str, data_dir: Path) -> None:
    data_dir.mkdir(parents=True, exist_ok=True)
    with FileLock(data_dir / f".{name}.lock"):
        if not processed_files(data_dir / name, name)[0].exists():  # else another process was first
            with staged_folder(data_dir / name) as staging:
                fetch_benchmark(name, staging)


def fetch_benchmark(name: str, folder: Path) -> None:
    """Write the three files, from a download that the user has put beside the folder or else from the network."""
    by_hand = folder.with_name(f"{name}.csv" if name == "myket" else f"{name}.zip")
    file = by_hand if by_hand.exists() else _fetch(name, folder / by_hand.name, by_hand)
    if name == "myket":
        events, labels, features = read_dyglib_raw(file, bipartite=True)
        write_dataset(folder, name, events, labels, np.zeros((int(events.dst.max()), 1)), features)
    else:
        _unpack(file, processed_files(folder, name))
    (folder / by_hand.name).unlink(missing_ok=True)


def _fetch(name: str, target: Path, by_hand: Path) -> Path:
    import pooch
    import requests

    mirror = os.environ.get("DIFFDYG_MIRROR", "").rstrip("/")
    zenodo = mirror or "https://zenodo.org"
    url = f"{zenodo}/records/{_RECORD}/files/{name}.zip?download=1"
    if name == "myket":
        url = f"{mirror or 'https://raw.githubusercontent.com'}/{_MYKET_PATH}"
    print(f"Downloading {url}", file=sys.stderr)
    pooch.get_logger().setLevel("ERROR")
    try:
        checksum = None
        if name != "myket":
            record = requests.get(f"{zenodo}/api/records/{_RECORD}", timeout=_TIMEOUT_SECONDS)
            record.raise_for_status()
            checksum = {file["key"]: file["checksum"] for file in record.json()["files"]}[target.name]
        downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=2**16, timeout=_TIMEOUT_SECONDS)
        pooch.retrieve(url, checksum, fname=target.name, path=target.parent, downloader=downloader)
        if name == "myket":
            content = target.read_bytes()
            if hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() != MYKET_BLOB_ID:
                raise ValueError("hash mismatch")
    except (requests.RequestException, ValueError, KeyError) as error:
        if isinstance(error, requests.exceptions.ChunkedEncodingError):
            cause = "the download was cut off"
        elif isinstance(error, requests.HTTPError | requests.JSONDecodeError | KeyError):
            cause = f"the server's answer was not the expected one ({error})"
        elif isinstance(error, requests.RequestException):
            cause = "the server cannot be reached"
        else:
            cause = "the file does not match its checksum"
        raise DiffDyGError(
            f"Could not download {name}: {cause}. Try again, or get {url} and save it as {by_hand}."
        ) from error
    return target


def _unpack(archive: Path, wanted: tuple[Path, ...]) -> None:
    # reddit.zip uses Deflate64, which the standard zipfile module cannot read.
    from stream_unzip import UnzipError, stream_unzip

    targets = {path.name: path for path in wanted}
    try:
        with archive.open("rb") as file:
            for member, _, chunks in stream_unzip(iter(lambda: file.read(2**16), b"")):
                # Only our own three paths are ever written, whatever the archive calls its members.
                target = targets.pop(PurePosixPath(member.decode(errors="replace")).name, os.devnull)
                with open(target, "wb") as output:
                    output.writelines(chunks)
                if not targets:
                    return
    except UnzipError as error:
        raise DiffDyGError(f"{archive} is damaged or incomplete ({type(error).__name__}). Get it again.") from error
    raise DiffDyGError(f"{archive} does not hold {', '.join(targets)}.")
