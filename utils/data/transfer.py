"""HTTP requests that wait when the server asks them to, and files that continue where they were cut off."""

from http import HTTPStatus
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from tqdm import tqdm
from urllib3 import BaseHTTPResponse, Retry

from utils.progress import note
from utils.version import VERSION

_TIMEOUT_SECONDS = 30


class _AnnouncedRetry(Retry):
    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        if response is not None:
            seconds = self.get_retry_after(response) or self.get_backoff_time()
            note(f"The server answered {response.status}. Asking again in {seconds:.0f} s.")
        super().sleep(response)


def open_session() -> requests.Session:
    session = requests.Session()
    # Zenodo may refuse a library's default agent. A range counts bytes as they are sent, so they must not be gzipped.
    session.headers.update({"User-Agent": f"diffdyg/{VERSION}", "Accept-Encoding": "identity"})
    # Without a network, or with a bad certificate, waiting does not help.
    retry = _AnnouncedRetry(
        total=6, connect=1, other=0, backoff_factor=1, status_forcelist=(429, *range(500, 600)), raise_on_status=False
    )
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def get_json(session: requests.Session, url: str) -> Any:
    response = session.get(url, timeout=_TIMEOUT_SECONDS)
    response.raise_for_status()
    return response.json()


def complete_file(session: requests.Session, url: str, file: Path) -> None:
    """Fetch what the file still lacks. Only a checksum can tell whether its start is still the server's."""
    have = file.stat().st_size if file.exists() else 0
    headers = {"Range": f"bytes={have}-"} if have else {}
    with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if have and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left
            return
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:  # a server may ignore the range
            have = 0
        length = response.headers.get("Content-Length")
        total = have + int(length) if length else None
        with (
            file.open("ab" if have else "wb") as output,
            tqdm(desc="Downloading", initial=have, total=total, unit="B", unit_scale=True, disable=None) as bar,
        ):
            for chunk in response.iter_content(2**16):
                bar.update(output.write(chunk))
