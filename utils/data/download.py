"""Fetching the benchmark datasets from where their authors publish them."""

import hashlib
import os
from pathlib import Path

import numpy as np
from filelock import FileLock

from utils.data.archives import unpack
from utils.data.datasets import processed_files, read_dyglib_raw, write_dataset
from utils.errors import DiffDyGError
from utils.files import staged_folder
from utils.progress import note

BIPARTITE = ("wikipedia", "reddit", "mooc", "lastfm", "myket")
BENCHMARKS = (
    *BIPARTITE, "enron", "SocialEvo", "uci", "Flights", "CanParl", "USLegis", "UNtrade", "UNvote", "Contacts",
)  # fmt: skip

_RECORD = "7213796"
_MYKET_PATH = "yule-BUAA/DyGLib/3aacc36b94b8d2d8293d70a74fdf6d39089b4163/DG_data/myket/myket.csv"
# No checksum is published for myket. This is the file's Git object id in that commit.
MYKET_BLOB_ID = "1d71af9b12da24e1444a9351153765533c2b65ed"


def download_benchmark(name: str, data_dir: Path) -> None:
    data_dir.mkdir(parents=True, exist_ok=True)
    with FileLock(data_dir / f".{name}.lock"):
        if not processed_files(data_dir / name, name)[0].exists():  # else another process was first
            with staged_folder(data_dir / name) as staging:
                fetch_benchmark(name, staging)


def fetch_benchmark(name: str, folder: Path) -> None:
    """Write the three files, from a download that the user has put beside the folder or else from the network."""
    by_hand = folder.with_name(f"{name}.csv" if name == "myket" else f"{name}.zip")
    # Beside the folder, which is deleted after a failure, so that the next command can continue it.
    partial = folder.with_name(f"{by_hand.name}.partial")
    file = by_hand if by_hand.exists() else _download(name, partial, by_hand)
    note(f"Unpacking {name}")
    if name == "myket":
        events, labels, features = read_dyglib_raw(file, bipartite=True)
        write_dataset(folder, name, events, labels, np.zeros((int(events.dst.max()), 1)), features)
    else:
        unpack(file, processed_files(folder, name))
    partial.unlink(missing_ok=True)


def _download(name: str, partial: Path, by_hand: Path) -> Path:
    import requests

    from utils.data.transfer import complete_file, get_json, open_session

    mirror = os.environ.get("DIFFDYG_MIRROR", "").rstrip("/")
    zenodo = mirror or "https://zenodo.org"
    url = f"{zenodo}/records/{_RECORD}/files/{name}.zip?download=1"
    if name == "myket":
        url = f"{mirror or 'https://raw.githubusercontent.com'}/{_MYKET_PATH}"
    advice = f"Try again, or get {url} and save it as {by_hand}."
    continued = partial.exists()
    note(f"{'Continuing the download of' if continued else 'Downloading'} {url}")
    try:
        with open_session() as session:
            expected = f"git:{MYKET_BLOB_ID}"
            if name != "myket":
                record = get_json(session, f"{zenodo}/api/records/{_RECORD}")
                expected = {file["key"]: file["checksum"] for file in record["files"]}[by_hand.name]
            complete_file(session, url, partial)
    except (requests.RequestException, KeyError, TypeError) as error:
        if isinstance(error, requests.HTTPError | requests.JSONDecodeError | KeyError | TypeError):
            cause = f"the server's answer was not the expected one ({error})"
        elif isinstance(error, requests.exceptions.ChunkedEncodingError):
            cause = "the download was cut off"
        elif isinstance(error, requests.exceptions.SSLError):
            cause = f"no secure connection could be made ({error})"
        else:
            cause = "the server cannot be reached"
        kept = " What has arrived is kept, and the next try continues from there." if partial.exists() else ""
        raise DiffDyGError(f"Could not download {name}: {cause}.{kept} {advice}") from error
    if _checksum(name, partial) == expected:
        return partial
    partial.unlink()
    if continued:  # the part that was kept may be of another version of the file
        return _download(name, partial, by_hand)
    raise DiffDyGError(f"Could not download {name}: the file does not match its checksum. {advice}")


def _checksum(name: str, file: Path) -> str:
    with file.open("rb") as content:
        if name != "myket":
            return f"md5:{hashlib.file_digest(content, 'md5').hexdigest()}"
        git_object = hashlib.sha1(b"blob %d\0" % file.stat().st_size)
        return f"git:{hashlib.file_digest(content, lambda: git_object).hexdigest()}"
