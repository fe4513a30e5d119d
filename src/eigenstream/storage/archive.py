"""One version of a model as a plain tar file, written and read as a stream.

    model.json    the format, settings, scalar state and the role of each part
    parts/N       the bundles, in the order of their roles
    SHA256SUMS    of all the above

The reader expects exactly these members in this order, so no name in an archive ever becomes a path.
Nothing is compressed, so nothing can grow as it is read.
"""

import hashlib
import mmap
import shutil
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Annotated, Any

from pydantic import BaseModel, Field, StringConstraints, ValidationError
from pydantic_core import from_json, to_json

from eigenstream.errors import InvalidInputError, StorageError, TooLargeError, UnsupportedFormatError
from eigenstream.storage import bundle
from eigenstream.storage.manifest import Manifest
from eigenstream.storage.migrations import CURRENT_FORMAT, upgrade_archive_index, validate_format
from eigenstream.storage.scratch import map_chunks
from eigenstream.storage.source_positions import MAX_SOURCES, SourcePosition

_INDEX_MEMBER, _CHECKSUM_MEMBER = "model.json", "SHA256SUMS"
_CHUNK_BYTES = 1 << 20
MAX_JSON_BYTES = 1 << 20
MAX_PARTS = 4096
_DISK_HEADROOM_BYTES = 64 << 20


class _FormatField(BaseModel):
    format: int


class ArchiveIndex(BaseModel):
    """The content of ``model.json``. The aliases are its stored keys."""

    settings: dict[str, Any] = Field(alias="settings")
    scalar_state: dict[str, Any] = Field(alias="facts")
    roles: list[Annotated[str, StringConstraints(pattern=r"^[a-z0-9_/]{1,64}$")]] = Field(
        alias="roles", max_length=MAX_PARTS
    )
    lineage: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{1,64}$")] | None = Field(alias="lineage")
    """None in format 1."""
    source_positions: dict[Annotated[str, StringConstraints(max_length=64)], SourcePosition] = Field(
        alias="source_positions", max_length=MAX_SOURCES
    )


def create_invalid_archive_error(reason: str) -> InvalidInputError:
    return InvalidInputError(
        f"the archive cannot be imported: {reason}; send the unmodified output of export?format=archive",
        code="invalid_archive",
    )


def _compute_padding(size: int) -> int:
    return -size % tarfile.BLOCKSIZE


def _write_member(
    name: str, chunks: Iterable[bytes | memoryview], checksum_lines: list[str]
) -> Iterator[bytes]:
    """Yield the bytes of one tar member, and append its line of SHA256SUMS to ``checksum_lines``."""
    views = list(chunks)
    header = tarfile.TarInfo(name)
    header.size = sum(map(len, views))
    yield header.tobuf(tarfile.GNU_FORMAT)
    digest = hashlib.sha256()
    for view in views:
        for offset in range(0, len(view), _CHUNK_BYTES):
            digest.update(chunk := bytes(view[offset : offset + _CHUNK_BYTES]))
            yield chunk
    yield bytes(_compute_padding(header.size))
    checksum_lines.append(f"{digest.hexdigest()}  {name}\n")


def write_archive(
    manifest: Manifest, scalar_state: Mapping[str, Any], parts: Mapping[str, bundle.Arrays]
) -> Iterator[bytes]:
    """Yield an archive of the model that ``manifest`` describes, with ``scalar_state`` and ``parts``."""
    index = ArchiveIndex(
        settings=manifest.settings,
        facts=dict(scalar_state),
        roles=sorted(parts),
        lineage=manifest.lineage,
        source_positions=manifest.source_positions,
    )
    checksum_lines: list[str] = []
    index_json = to_json({"format": CURRENT_FORMAT} | index.model_dump(by_alias=True), inf_nan_mode="null")
    yield from _write_member(_INDEX_MEMBER, [index_json], checksum_lines)
    for part_index, role in enumerate(index.roles):
        yield from _write_member(f"parts/{part_index}", bundle.iter_chunks(parts[role]), checksum_lines)
    yield from _write_member(_CHECKSUM_MEMBER, ["".join(checksum_lines).encode()], [])
    yield bytes(2 * tarfile.BLOCKSIZE)


class _ArchiveReader:
    """A tar reader. ``tarfile`` would follow extended headers of any length, so it gets only one block."""

    def __init__(self, source: IO[bytes]) -> None:
        self._source = source
        self.expected_checksums = ""
        """The expected content of SHA256SUMS for the members read so far."""

    def _read_exactly(self, size: int) -> bytes:
        if len(chunk := self._source.read(size)) < size:
            raise create_invalid_archive_error("it ends early")
        return chunk

    def read_header(self, name: str) -> int:
        """Read the next member's header, which must be a regular file called ``name``; return its size."""
        try:
            header = tarfile.TarInfo.frombuf(self._read_exactly(tarfile.BLOCKSIZE), "utf-8", "replace")
        except tarfile.HeaderError as error:
            raise create_invalid_archive_error(
                f"it is not an uncompressed tar file with {name} next"
            ) from error
        if header.name != name or header.type != tarfile.REGTYPE or header.size <= 0:
            raise create_invalid_archive_error(
                f"its next member is {header.name!r:.80}, expected the plain file {name}"
            )
        return header.size

    def iter_content(self, name: str, size: int) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for offset in range(0, size, _CHUNK_BYTES):
            digest.update(chunk := self._read_exactly(min(size - offset, _CHUNK_BYTES)))
            yield chunk
        self._read_exactly(_compute_padding(size))
        self.expected_checksums += f"{digest.hexdigest()}  {name}\n"

    def read_small_member(self, name: str) -> bytes:
        """Return the content of the next member, which may have up to ``MAX_JSON_BYTES``."""
        if (size := self.read_header(name)) > MAX_JSON_BYTES:
            raise create_invalid_archive_error(
                f"{name} has {size} bytes, above the limit of {MAX_JSON_BYTES}"
            )
        return b"".join(self.iter_content(name, size))


def _parse_index(text: bytes) -> ArchiveIndex:
    try:
        validate_format("the archive", _FormatField.model_validate_json(text).format, CURRENT_FORMAT)
        return ArchiveIndex.model_validate(upgrade_archive_index(from_json(text)))
    except UnsupportedFormatError as error:
        raise InvalidInputError(str(error), code="invalid_archive") from error
    except ValidationError as error:
        raise create_invalid_archive_error(
            f"{_INDEX_MEMBER} is not valid ({error.errors()[0]['msg']})"
        ) from error
    except (LookupError, TypeError, AttributeError) as error:
        raise create_invalid_archive_error(f"{_INDEX_MEMBER} has no valid settings and facts") from error


def _parse_part(content: mmap.mmap, role: str) -> bundle.Arrays:
    """Return the arrays of part ``role``. Anyone can compute checksums, so its header is not trusted."""
    if bundle.get_header_size(content) > MAX_JSON_BYTES:
        raise create_invalid_archive_error(f"part {role} has no header of a bundle's size")
    try:
        arrays = bundle.unpack_arrays(content, role)
    except (StorageError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise create_invalid_archive_error(
            f"part {role} is not a bundle of numbers that this release reads"
        ) from error
    if not all(
        array.dtype.kind in "biuf" and array.dtype.isnative and array.flags.aligned
        for array in arrays.values()
    ):
        raise create_invalid_archive_error(f"part {role} holds something other than plain numbers")
    # Overlapping arrays, or empty ones with a huge dimension, would expand when they were written or used.
    dimensions = [dimension for array in arrays.values() for dimension in array.shape]
    if sum(array.nbytes for array in arrays.values()) > len(content) or max(dimensions, default=0) >= 2**40:
        raise create_invalid_archive_error(f"part {role} declares more than it holds")
    return arrays


def _validate_disk_space(directory: Path, size: int) -> None:
    required_bytes, free_bytes = size + _DISK_HEADROOM_BYTES, shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise TooLargeError(
            f"the import needs at least {required_bytes} more bytes of disk, and {free_bytes} are free; "
            "free some space"
        )


def read_archive(source: IO[bytes], scratch_directory: Path) -> tuple[ArchiveIndex, dict[str, bundle.Arrays]]:
    """Return the index, and the parts by role, mapped from anonymous files in ``scratch_directory``."""
    reader = _ArchiveReader(source)
    index = _parse_index(reader.read_small_member(_INDEX_MEMBER))
    contents: dict[str, mmap.mmap] = {}
    spooled_bytes = 0
    for part_index, role in enumerate(index.roles):
        name = f"parts/{part_index}"
        size = reader.read_header(name)
        # This part is written twice: here, and then to the store with the earlier ones.
        _validate_disk_space(scratch_directory, spooled_bytes + 2 * size)
        contents[role] = map_chunks(scratch_directory, reader.iter_content(name, size))
        spooled_bytes += size
    expected_checksums = reader.expected_checksums.encode()
    if reader.read_small_member(_CHECKSUM_MEMBER) != expected_checksums:
        raise create_invalid_archive_error("its checksums do not match, so it is corrupt or was edited")
    return index, {role: _parse_part(content, role) for role, content in contents.items()}
