"""One input file or pipe, as bytes, text or lines."""

import codecs
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import IO, NamedTuple, cast

from eigenstream import streams
from eigenstream.errors import InvalidInputError, TooLargeError
from eigenstream.schemas.fields import MAX_RECORD_CHARACTERS

STANDARD_INPUT = Path("-")
DOS_EOF = "\x1a"
_BUFFER_BYTES = 1 << 16
_GZIP_SIGNATURE = b"\x1f\x8b"
# These formats can begin with a long prefix that has no control characters.
_BINARY_SIGNATURES = {
    b"%PDF-": "PDF",
    b"PAR1\x15": "Parquet",
    b"PK\x03\x04": "ZIP",
    b"\xd0\xcf\x11\xe0": "OLE",
    b"{\\rtf": "RTF",
    b"BZh9": "bzip2",
    b"\x28\xb5\x2f\xfd": "Zstandard",
}
_MAX_UNZIPPED_BYTES = 1 << 30
# UTF-32 is first because its little-endian mark begins with that of UTF-16.
_BOMS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (codecs.BOM_UTF8,),
}


class InputDirectory(NamedTuple):
    path: Path
    key: bytes
    """The directory's identifier across runs of ``ingest``."""


class InputFile:
    """A file or pipe, found under ``directory`` if that is given. A pipe can be read once, unless spooled."""

    def __init__(
        self,
        path: Path,
        encoding: str | None = None,
        directory: InputDirectory | None = None,
        *,
        in_site: bool = False,
    ) -> None:
        self.path = path
        self.in_site = in_site
        """Whether the file is a page of a generated website."""
        self._directory = directory
        self.in_directory = directory is not None
        self._default_encoding = codecs.lookup(encoding or "utf-8").name
        self.name = "standard input" if path == STANDARD_INPUT else str(path)
        self.id = (path.relative_to(directory.path) if directory else _normalize_path(path)).as_posix()
        """The document id, if the whole file is one document."""
        self.is_pipe = path == STANDARD_INPUT or not path.is_file()
        self.size = 0 if self.is_pipe else path.stat().st_size
        self.key = None if self.is_pipe else os.fsencode(path.resolve())
        """The file's identifier across runs of ``ingest``."""
        self.sheet = ""
        """The only sheet that is read, if the reader finds a workbook and ``--sheet`` selects one."""
        self._spool_path: Path | None = None
        self._resources = ExitStack()
        self._open_file: IO[bytes] | None = None

    @property
    def root_key(self) -> bytes | None:
        """The identifier of the argument of ``ingest`` that led to the file: its directory, or itself."""
        return self._directory.key if self._directory else self.key

    @cached_property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @property
    def position(self) -> int:
        """The byte offset of the current read, before decompression."""
        return self._open_file.tell() if self._open_file else self.size

    def spool(self) -> None:
        """Copy a pipe to a temporary file, so that it can be read repeatedly until ``close``."""
        if self.is_pipe:
            self._spool_path = self._copy_to_temporary_file(self._pipe)
            self.is_pipe = False
            for cached_name in ("_head", "encoding", "sample", "is_binary"):
                vars(self).pop(cached_name, None)

    def close(self) -> None:
        self._resources.close()

    def _copy_to_temporary_file(self, content: IO[bytes]) -> Path:
        # Windows cannot reopen a NamedTemporaryFile.
        directory = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="eigenstream-"))
        with (path := Path(directory, "input")).open("wb") as file:
            shutil.copyfileobj(content, file)
        return path

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """Open the decompressed content for random access. Reject a ZIP file that expands past the limit."""
        self.spool()
        with self.open_binary() as file:
            if not file.seekable():
                self._spool_path = self._copy_to_temporary_file(file)
        with self.open_binary() as file:
            if self.binary_format == "ZIP":
                _validate_unzipped_size(file)
            yield file

    @cached_property
    def _pipe(self) -> io.BufferedReader:
        stream = cast(
            io.BufferedReader, sys.stdin.buffer if self.path == STANDARD_INPUT else self.path.open("rb")
        )
        return _open_decompressed(io.BufferedReader(streams.ChunkReader(_iter_chunks(stream)), _BUFFER_BYTES))

    @contextmanager
    def open_binary(self) -> Iterator[io.BufferedReader]:
        """Open the decompressed content at its start."""
        if self.is_pipe:
            yield self._pipe
            return
        # Reads can nest, and ``position`` then returns to the outer one.
        outer_file = self._open_file
        with (self._spool_path or self.path).open("rb") as file:
            self._open_file = file
            try:
                yield _open_decompressed(file)
            finally:
                self._open_file = outer_file

    @cached_property
    def _head(self) -> bytes:
        with self.open_binary() as file:
            return file.peek() if self.is_pipe else file.read(_BUFFER_BYTES)

    @cached_property
    def encoding(self) -> str:
        """The encoding of the byte-order mark, else that of ``--encoding``, else UTF-8."""
        return next(
            (name for name, boms in _BOMS.items() if self._head.startswith(boms)), self._default_encoding
        )

    @cached_property
    def sample(self) -> str:
        """The start of the text. For a pipe, only what has already arrived."""
        return self._head.decode(self.encoding, "replace").replace(streams.BOM, "")

    @property
    def binary_format(self) -> str | None:
        """The name of the format whose signature the file has, if any."""
        return next(
            (name for prefix, name in _BINARY_SIGNATURES.items() if self._head.startswith(prefix)), None
        )

    @cached_property
    def is_binary(self) -> bool:
        prefix = self.sample[:4096]
        # Text may have a stray control character. Random bytes have four times this fraction.
        control_count = sum(prefix.count(chr(code)) for code in (*range(8), *range(14, 26)))
        return bool(self.binary_format) or control_count > max(len(prefix) / 50, 1)

    def validate_encoding(self) -> None:
        """Reject a UTF-8 file in a directory of mixed encodings, which ``--encoding`` would garble."""
        if self.in_directory and not self.encoding.startswith("utf-8") and not self._head.isascii():
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            if "\ufffd" not in decoder.decode(self._head, final=len(self._head) < _BUFFER_BYTES):
                raise InvalidInputError(
                    f"the file is UTF-8, but --encoding is {self.encoding}; ingest it without --encoding"
                )

    def iter_text(self, chunk_bytes: int = _BUFFER_BYTES) -> Iterator[str]:
        """Yield the text, decoded by ``streams.decode_text`` from at most ``chunk_bytes`` at a time."""
        encoding = self.encoding
        try:
            with self.open_binary() as file:
                yield from streams.decode_text(_iter_chunks(file, chunk_bytes), encoding)
        except UnicodeError as error:
            raise InvalidInputError(
                f"the file is not valid {encoding} ({error}); check --encoding"
            ) from error

    def iter_lines(self) -> Iterator[str]:
        """Yield each line without its ending."""
        for _, lines in streams.split_lines(self.iter_text(), MAX_RECORD_CHARACTERS):
            yield from ("" if line == DOS_EOF else line for line in lines)


def _iter_chunks(file: io.BufferedReader, chunk_bytes: int = _BUFFER_BYTES) -> Iterator[bytes]:
    """Yield data as soon as it is available. ``read`` would wait for all of ``chunk_bytes``."""
    return iter(partial(file.read1, chunk_bytes), b"")


def _open_decompressed(file: io.BufferedReader) -> io.BufferedReader:
    if not file.peek().startswith(_GZIP_SIGNATURE):
        return file
    chunks = streams.decompress_gzip(_iter_chunks(file), 4 * _BUFFER_BYTES)
    return io.BufferedReader(streams.ChunkReader(chunks), _BUFFER_BYTES)


def _validate_unzipped_size(file: IO[bytes]) -> None:
    import zipfile

    try:
        size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
    except zipfile.BadZipFile as error:
        raise InvalidInputError(f"the file is corrupt or truncated ({error}); save it again") from error
    if size > _MAX_UNZIPPED_BYTES:
        raise TooLargeError(
            f"the file expands to {size} bytes, above the limit of {_MAX_UNZIPPED_BYTES}; split it"
        )
    file.seek(0)


def _normalize_path(path: Path) -> Path:
    """Return the same path for ``a.txt``, ``./a.txt`` and the absolute form."""
    absolute_path = Path(os.path.normpath(path.absolute()))
    is_inside = absolute_path.is_relative_to(Path.cwd())
    return absolute_path.relative_to(Path.cwd()) if is_inside else path.resolve()
