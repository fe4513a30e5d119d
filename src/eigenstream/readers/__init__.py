"""Read users' files as records. Ambiguous input is rejected with the option that resolves it."""

from collections.abc import Iterator
from importlib import import_module

from eigenstream.errors import EigenstreamError, InvalidInputError
from eigenstream.readers import csv_reader, formats, json_reader, text_reader
from eigenstream.readers.options import FileFormat, ReaderOptions
from eigenstream.readers.records import ReaderItem, ReaderMessage, RecordChunk, group_records
from eigenstream.readers.sources import InputFile

_TEXT_READERS = {
    "text": text_reader.read_whole_file,
    "lines": text_reader.read_lines,
    "paragraphs": text_reader.read_paragraphs,
}
_EXTRA_FORMATS = ("xlsx", "parquet", "html", "pdf", "docx")
"""Each has a module FORMAT_reader, with ``read_items`` and ``PARSER_ERRORS``, that needs the files extra."""
_PROSE_FORMATS = ("text", "paragraphs", "html", "pdf", "docx")


def _skip_or_reject(source: InputFile, cause: str) -> ReaderMessage:
    """Return the message for a file that no reader can open. It is an error only if the user named it."""
    if source.in_directory:
        return ReaderMessage(source.name, None, f"skipped: {cause}", "skipped")
    return ReaderMessage(source.name, None, cause)


def _read_with_extra(
    source: InputFile, options: ReaderOptions, file_format: FileFormat
) -> Iterator[ReaderItem]:
    try:
        reader = import_module(f"{__name__}.{file_format}_reader")
    except ImportError as error:
        remedy = "install the files extra: in a clone, run pip install '.[files]'"
        yield _skip_or_reject(source, f"reading {file_format} requires {error.name}; {remedy}")
        return
    item = None
    try:
        for item in reader.read_items(source, options):
            yield item
    except reader.PARSER_ERRORS as error:
        raise InvalidInputError(
            f"the file cannot be read as {file_format} ({error!s:.200}); correct it, or save it again"
        ) from error
    if item is None:
        yield ReaderMessage(source.name, None, "skipped: the file has no text", "empty")


def _read_file(
    source: InputFile, options: ReaderOptions, is_only_source: bool
) -> Iterator[RecordChunk | ReaderMessage]:
    if not (source.is_pipe or source.sample):
        yield ReaderMessage(source.name, None, "skipped: the file is empty", "empty")
        return
    if (file_format := formats.choose_format(source, options)) is None:
        yield _skip_or_reject(source, formats.explain_binary_file(source))
        return
    if not source.is_binary:
        source.validate_encoding()
    if options.kind == "pairs" and file_format in _PROSE_FORMATS:
        cause = f"the format {file_format} cannot hold pairs; choose a table, JSON or --format lines"
        yield _skip_or_reject(source, cause)
    elif file_format == "json":
        yield from json_reader.read_json(source, options)
    elif file_format == "jsonl":
        yield from json_reader.read_json_lines(source, options)
    elif file_format in ("csv", "tsv"):
        yield from group_records(source, csv_reader.read_table(source, options))
    elif file_format in _EXTRA_FORMATS:
        yield from group_records(source, _read_with_extra(source, options, file_format), is_buffered=True)
    else:
        if is_only_source and not options.format and not options.tokenized:
            default = "the file is one document" if file_format == "text" else "each line is one text"
            if file_format == "text" and options.chunk_size != 0:
                default += ", or several passages if it is long"
            yield ReaderMessage(source.name, None, f"{default}; --format has other ways to read it", "note")
        yield from group_records(source, _TEXT_READERS[file_format](source, options))


def read_records(
    source: InputFile, options: ReaderOptions, *, is_only_source: bool = False
) -> Iterator[RecordChunk | ReaderMessage]:
    """Yield the records of ``source`` and messages about the rest. A file-level error is the last message.

    ``is_only_source`` is true if the run has no other input. Plain text then gets a note on its splitting.
    """
    try:
        yield from _read_file(source, options, is_only_source)
    except EigenstreamError as error:
        detail = str(error)
        is_structured = (
            formats.TEXT_SUFFIX_FORMATS.get(source.suffix, "html") != "html" and not options.format
        )
        if source.in_directory and is_structured and options.kind == "documents":
            detail += ". With --format text, each file is one document; --exclude omits files"
        yield ReaderMessage(source.name, None, detail)
    except OSError as error:
        yield ReaderMessage(source.name, None, f"the file cannot be read: {error.strerror or error}")
