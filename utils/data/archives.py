"""Taking files out of a zip archive, also where it uses Deflate64, as reddit.zip does and zipfile cannot read."""

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile, ZipFile, ZipInfo

from tqdm import tqdm

from utils.errors import DiffDyGError

_DEFLATE64 = 9
# A member's data follows a header that ends with the lengths of its name and extra field, and then those two.
_MEMBER_HEADER = struct.Struct("<26x2H")


def unpack(archive: Path, targets: Sequence[Path]) -> None:
    """Fill each target from the member with its file name. No path that the archive names is ever written to."""
    try:
        with ZipFile(archive) as opened:
            members = {PurePosixPath(member.filename).name: member for member in opened.infolist()}
            if missing := [target.name for target in targets if target.name not in members]:
                raise DiffDyGError(f"{archive} does not hold {', '.join(missing)}.")
            total = sum(members[target.name].file_size for target in targets)
            with tqdm(desc="Unpacking", total=total, unit="B", unit_scale=True, disable=None) as bar:
                for target in targets:
                    with target.open("wb") as output:
                        for chunk in _chunks(archive, opened, members[target.name]):
                            bar.update(output.write(chunk))
    except (BadZipFile, EOFError, NotImplementedError, struct.error, zlib.error) as error:
        raise DiffDyGError(f"{archive} is damaged or incomplete ({error}). Get it again.") from error


def _chunks(archive: Path, opened: ZipFile, member: ZipInfo) -> Iterator[bytes]:
    if member.compress_type == _DEFLATE64:
        yield from _inflate64(archive, member)
    else:
        with opened.open(member) as file:
            yield from iter(lambda: file.read(2**20), b"")


def _inflate64(archive: Path, member: ZipInfo) -> Iterator[bytes]:
    from inflate64 import Inflater

    inflater, crc = Inflater(), 0
    # One buffer, because inflate64 never frees its input. A small one, because zeros expand 30,000 times.
    packed = bytearray(2**10)
    with archive.open("rb") as file:
        file.seek(member.header_offset)
        file.seek(sum(_MEMBER_HEADER.unpack(file.read(_MEMBER_HEADER.size))), os.SEEK_CUR)
        while not inflater.eof and file.readinto(packed):
            try:
                chunk = inflater.inflate(packed)
            except ValueError as error:
                raise BadZipFile(f"{member.filename} cannot be decompressed") from error
            crc = zlib.crc32(chunk, crc)
            yield chunk
    if crc != member.CRC:
        raise BadZipFile(f"Bad CRC-32 for file {member.filename!r}")
