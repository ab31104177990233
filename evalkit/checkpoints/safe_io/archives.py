"""Zip archives, the limits on what a checkpoint may unpack to, and the error for a damaged file."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from evalkit._util.errors import EvalkitError, InputError, describe_exception

MAX_UNPACKED_BYTES = 16 * 2**30
MAX_MEMBERS = 100_000
MAX_NESTING = 100
# Weights hardly compress, so an archive that swells by more than this holds something else.
MAX_COMPRESSION_RATIO = 100
RATIO_APPLIES_ABOVE_BYTES = 64 * 2**20

ZIP_MAGIC = b"PK\x03\x04"
_ZIP64_END = struct.Struct("<4s28xQ58x")  # with the locator and the plain end record that follow it
_CHUNK_BYTES = 2**18  # still in the cache when its checksum is taken


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Report whatever goes wrong while parsing the file called ``name`` as damage to it."""
    try:
        yield
    except EvalkitError:
        raise
    except PermissionError as error:
        raise InputError(f"cannot read {name}: {error.strerror}", "Check its permissions.") from error
    except RecursionError as error:
        raise too_deep(name) from error
    except Exception as error:
        raise _damaged(name, describe_exception(error).splitlines()[0][:200]) from error


def _damaged(name: object, sign: str) -> InputError:
    hint = "Copy or download it again. If a training run is still writing it, wait for that to finish."
    return InputError(f"{name} is damaged or cut off ({sign})", hint, code="damaged")


def too_deep(name: object) -> InputError:
    """The error for data that is nested past the limit."""
    return InputError(f"{name} is nested past the limit of {MAX_NESTING} levels", "Save the policy's weights alone.")


def check_unpacked_size(name: object, unpacked: int, stored: int) -> None:
    """Refuse ``stored`` bytes that would take ``unpacked`` bytes of memory, if that is past the limits."""
    limit = min(MAX_UNPACKED_BYTES, max(RATIO_APPLIES_ABOVE_BYTES, MAX_COMPRESSION_RATIO * stored))
    if unpacked > limit:
        raise InputError(
            f"{name} would unpack to {unpacked:,} bytes, past the limit of {limit:,} for a file of its size",
            "Save the policy's weights alone, uncompressed.",
        )


def open_archive(source: Path | IO[bytes], name: object) -> zipfile.ZipFile:
    """Open a zip file that keeps to the limits. No member can be read past the size that it declares."""
    with reading(name):
        _check_members(name, _declared_members(source))  # before zipfile takes seconds to list them
        archive = zipfile.ZipFile(source)
    try:
        members = archive.infolist()
        _check_members(name, len(members))
        # zipfile looks from the end, and in a cut-off archive finds that of one which was stored within it.
        if min((member.header_offset for member in members), default=0):
            raise _damaged(name, "it ends within one of its members")
        # start_dir, unlike the members' compressed sizes, can't exceed the size of the file.
        check_unpacked_size(name, sum(member.file_size for member in members), archive.start_dir)
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise InputError(
                f"{name} is damaged, or compressed by a method other than deflate", "Zip it again.", code="damaged"
            )
    except InputError:
        archive.close()
        raise
    return archive


def _check_members(name: object, count: int) -> None:
    if count > MAX_MEMBERS:
        raise InputError(f"{name} has {count:,} members, past the limit of {MAX_MEMBERS:,}")


def _declared_members(source: Path | IO[bytes]) -> int:
    """The count in the zip64 end record, which any archive of over 65,535 members has; 0 without one."""
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        file.seek(max(file.seek(0, io.SEEK_END) - _ZIP64_END.size, 0))
        magic, count = _ZIP64_END.unpack(file.read().ljust(_ZIP64_END.size))
    return count if magic == b"PK\x06\x06" else 0


def read_member(archive: zipfile.ZipFile, name: str, most_bytes: int = MAX_UNPACKED_BYTES) -> bytes:
    """A member's bytes. Unlike ``ZipFile.read``, this never inflates more than the member declares."""
    member = archive.getinfo(name)
    if member.CRC == 0:
        del member.CRC  # torch can be told to write no checksums; without the attribute, zipfile checks none
    try:
        with archive.open(member) as file:
            return file.read(min(member.file_size, most_bytes))
    finally:
        member.CRC = getattr(member, "CRC", 0)


def seek_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    """The archive's own file, at the first byte of an uncompressed member, to read it without a copy."""
    file = archive.fp
    assert file is not None
    file.seek(member.header_offset)
    magic, name_length, extra_length = struct.unpack("<4s22xHH", file.read(30))
    if magic != ZIP_MAGIC:
        raise ValueError(f"no header for {member.filename}")
    file.seek(name_length + extra_length, 1)
    return file


def read_stored(archive: zipfile.ZipFile, member: zipfile.ZipInfo, into: memoryview | None = None) -> None:
    """Check an uncompressed member against its checksum, and read it straight ``into`` a buffer if there is one."""
    file: Any = seek_member(archive, member)
    scratch, checksum = memoryview(bytearray(_CHUNK_BYTES if into is None else 0)), 0
    for start in range(0, member.file_size, _CHUNK_BYTES):
        length = min(_CHUNK_BYTES, member.file_size - start)
        chunk = scratch[:length] if into is None else into[start : start + length]
        if file.readinto(chunk) != length:
            raise EOFError(f"{member.filename} ends early")
        checksum = zlib.crc32(chunk, checksum)
    if member.CRC not in (0, checksum):
        raise ValueError(f"wrong checksum for {member.filename}")
