"""Writes that either happen whole or not at all, and the version check of our formats."""

import contextlib
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from utils.errors import DiffDyGError

# The version of each format that we write. A reader refuses later ones.
FORMAT_VERSIONS = {"result": 1, "checkpoint": 2, "dataset": 2}

Result = dict[str, Any]  # what a result file holds


class Damaged(DiffDyGError):
    """A file of ours that cannot be read."""


def _sibling(path: Path, suffix: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.parent / f".{uuid.uuid4().hex}.{suffix}"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path` if the block ends without an error. Links and modes are kept."""
    target = path.resolve()
    temporary = _sibling(target, "partial")
    try:
        temporary.touch()
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("ab") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def digest(content: Any) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode())


def read_json(path: Path, kind: str) -> dict[str, Any]:
    """A JSON file of one of our formats."""
    try:
        content = json.loads(path.read_bytes())
        check_version(content["format_version"], kind, path)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise Damaged(f"{path} is damaged or is not a DiffDyG {kind} file ({error}).") from error
    return dict(content)


def check_version(version: int, kind: str, path: Path) -> None:
    if version > FORMAT_VERSIONS[kind]:
        raise DiffDyGError(f"{path} has {kind} format {version}, which is newer than this DiffDyG. Upgrade DiffDyG.")


@contextlib.contextmanager
def staged_folder(path: Path) -> Iterator[Path]:
    """A scratch folder that takes the place of `path` if the block ends without an error."""
    staging, previous = _sibling(path, "partial"), _sibling(path, "previous")
    staging.mkdir()
    try:
        yield staging
        if path.exists():
            path.rename(previous)
        staging.rename(path)
    finally:
        if previous.exists() and not path.exists():
            previous.rename(path)
        shutil.rmtree(staging, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)


def data_folder(typed: str) -> Path:
    return Path(typed or os.environ.get("DIFFDYG_DATA") or "processed_data").expanduser()


def check_name(kind: str, name: str) -> str:
    """A user's name for something, refused unless it is a plain folder name."""
    if not name or len(name.encode()) > 100 or name[0] in ".-" or not all(c.isalnum() or c in "_-+. " for c in name):
        raise DiffDyGError(
            f"{name!r} cannot be a {kind} name, because it names a folder: use up to 100 letters, digits, "
            "spaces and _ - + . and start with a letter or digit."
        )
    return name
